"""Makes a call safe to cut short: Ctrl-C is held back, and a step can be tried again.

A KeyboardInterrupt between two lines of bookkeeping would lose a message or answer one twice.
Inside `with guard:` it is only noted. It is raised by `guard.checkpoint()`, which the wait loop
calls at least every 50 ms, or at the end of the block. A second Ctrl-C is raised at once.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal`'s enum wrappers cost ten times more
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, TypeVar

from unitybridge._values.actions import Actions
from unitybridge._values.errors import UsageError

Outcome = TypeVar("Outcome")


class Guard:
    """One pool's calls. `if_cut_off` has functions to call if this one ends in any exception."""

    def __init__(self) -> None:
        self.if_cut_off: list[Callable[[], None]] = []
        self._depth = 0
        self._handler: Any = None
        self._pending = False

    def __enter__(self) -> None:
        # Python runs signal handlers on the main thread alone.
        on_main = not self._depth and threading.get_ident() == threading.main_thread().ident
        if on_main and callable(handler := _signal.getsignal(_signal.SIGINT)):
            _signal.signal(_signal.SIGINT, self._note)
            self._handler = handler
        self._depth += 1

    def __exit__(self, kind: object, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        handler, self._handler = self._handler, None
        callbacks, self.if_cut_off = self.if_cut_off, []
        try:
            if handler is not None:
                _signal.signal(_signal.SIGINT, handler)
                self._deliver(handler)
            if kind is None:
                callbacks = []
        finally:
            for callback in callbacks:
                callback()

    def checkpoint(self) -> None:
        if self._pending:
            self._deliver(self._handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._pending and self._handler is not None:
            self._deliver(self._handler)
        else:
            self._pending = True

    def _deliver(self, handler: Any) -> None:
        if self._pending:
            self._pending = False
            handler(_signal.SIGINT, None)


class Retry(Generic[Outcome]):
    """A front end's step. It sends once, however often it is tried, and keeps the outcome.

    Attributes:
        sent: the actions of a step that is under way, or None.
    """

    def __init__(self, guard: Guard) -> None:
        self.sent: list[Actions] | None = None
        self._outcome: Outcome | None = None
        self._guard = guard

    def forget(self) -> None:
        self.sent = self._outcome = None

    def step(
        self,
        actions: list[Actions] | None,
        send: Callable[[], None],
        collect: Callable[[], Outcome],
    ) -> Outcome:
        """`collect` must be able to go on from wherever an error left it.

        For a step that is under way, `actions` may be None, which stands for those that were sent.
        """
        with self._guard:
            if self.sent is None:
                self.sent = actions
                send()
            elif actions is not None and not _same(actions, self.sent):
                raise UsageError(
                    "The previous step() was cut short after its action had gone out, so the next "
                    "outcome belongs to that action. Call step() with the same action to get it, "
                    "or reset(). Nothing was sent."
                )
            if self._outcome is None:
                self._outcome = collect()
        outcome, self.sent, self._outcome = self._outcome, None, None
        return outcome


def _same(one: list[Actions], other: list[Actions]) -> bool:
    return len(one) == len(other) and all(map(Actions.same, one, other))
