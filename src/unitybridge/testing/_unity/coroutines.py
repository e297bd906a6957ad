"""Unity's coroutines, as generators that are resumed once in a frame."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.academy import STEP, Academy
from unitybridge.testing._unity.communicator import Exchanges

Routine: TypeAlias = Generator[Any, None, None]


class Owner(Protocol):
    name: str

    @property
    def active(self) -> bool: ...


@dataclass
class _Coroutine:
    owner: Owner
    stack: list[Routine]
    due: int = 0
    wants_step: bool = False


class Coroutines:
    """The running coroutines, in the order in which they were started."""

    def __init__(self, academy: Academy, frame: Callable[[], int]) -> None:
        self._academy = academy
        self._frame = frame
        self.running: list[_Coroutine] = []

    def start(self, owner: Owner, routine: Routine) -> None:
        if not isinstance(routine, Generator):
            raise SceneError(
                f"{owner.name} passed {routine!r} to start_coroutine. Pass a call of a "
                "method that yields, as in start_coroutine(self.move())."
            )
        if not owner.active:
            raise SceneError(
                f"{owner.name} is inactive, so Unity cannot start a coroutine on it. "
                "Start it on a manager, such as self.scene."
            )
        coroutine = _Coroutine(owner, [routine])
        self.running.append(coroutine)
        self._resume(coroutine)

    def stop(self, owner: Owner) -> None:
        for coroutine in self.running:
            if coroutine.owner is owner:
                coroutine.stack.clear()

    def run_due(self) -> Exchanges[None]:
        for coroutine in self.running:  # also visits those that are started on the way
            if not coroutine.wants_step and coroutine.due <= self._frame():
                self._resume(coroutine)
            while coroutine.wants_step:
                coroutine.wants_step = False
                yield from self._academy._step()
                self._resume(coroutine)
        self.running = [coroutine for coroutine in self.running if coroutine.stack]

    def _resume(self, coroutine: _Coroutine) -> None:
        stack = coroutine.stack
        while stack:
            try:
                wait = next(stack[-1])
            except StopIteration:
                del stack[-1:]
                continue
            if isinstance(wait, Generator):
                if stack:
                    stack.append(wait)
            elif wait is STEP:
                self._academy._step_asked = False
                coroutine.wants_step = True
                return
            else:
                coroutine.due = self._frame() + _frames(wait, coroutine.owner)
                return


def _frames(wait: object, owner: Owner) -> int:
    if wait is None:
        return 1
    if isinstance(wait, numbers.Integral):
        return max(int(wait), 1)
    raise SceneError(
        f"A coroutine of {owner.name} yielded {wait!r}. The fake counts frames, not "
        "seconds: yield nothing, a whole number of frames, or another generator."
    )
