"""What a policy remembers within an episode: recent frames, or a recurrent state.

Both are keyed by episode id. Ids are never reused, so nothing can reach the next episode.
"""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import Space, spaces

from unitybridge import Entities
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array, StepKind, Steps
from unitybridge.torch._parts import Part, Parts, describe, whole_number
from unitybridge.torch._transitions import each_array

T = TypeVar("T")


class FrameStack:
    """Each episode's latest `frames` observations, oldest first, along a new leading axis.

    An episode starts with its first observation repeated. `len()` counts the episodes held.

    Attributes:
        observation_space: the space of the stacked observations.
    """

    def __init__(self, observation_space: Space[Any], frames: int) -> None:
        self._frames = whole_number("frames", frames)
        self._parts = Parts(observation_space, "steps.obs")
        self._stacks: dict[int, list[Array]] = {}
        self.observation_space = _stacked_space(observation_space, self._frames)

    def __len__(self) -> int:
        return len(self._stacks)

    def __call__(self, steps: Steps) -> Steps:
        """The same rows with stacked observations. Pass each batch once, whole and in order."""
        frames = self._parts.rows(require_steps(steps).obs)
        stacks = [np.repeat(part[:, None], self._frames, axis=1) for part in frames]
        rows = list(enumerate(zip(steps.episode.tolist(), steps.kind.tolist(), strict=True)))
        for row, (episode, kind) in rows:
            if kind in (StepKind.MID, StepKind.LAST):
                for stack, old in zip(stacks, held(self._stacks, episode, self), strict=True):
                    stack[row, :-1] = old[1:]
            elif kind == StepKind.ABORT and episode in self._stacks:  # it brings no new frame
                for stack, old in zip(stacks, self._stacks[episode], strict=True):
                    stack[row] = old
        for row, (episode, kind) in rows:
            if kind < StepKind.LAST:
                self._stacks[episode] = [stack[row].copy() for stack in stacks]
            else:
                self._stacks.pop(episode, None)
        return dataclasses.replace(steps, obs=self._parts.build(stacks))

    def _forget(self) -> None:
        self._stacks = {}


class RecurrentState:
    """Each episode's recurrent state. `len()` counts the episodes held.

    Args:
        initial: one agent's state at an episode's start, without a batch axis: a tensor, or a
            tuple or dict of them, such as `(h, c)`. States keep its device.
    """

    def __init__(self, initial: Any) -> None:
        self._initial = each_array(lambda part: _tensor(part).detach().clone(), initial)
        self._states: dict[int, Any] = {}  # None from read() until write()
        self._reading: list[int] = []
        self._last: tuple[Steps, Any] | None = None

    def __len__(self) -> int:
        return len(self._states)

    def read(self, steps: Steps) -> Any:
        """The states of the waiting rows, batched. Pass every batch, whole and in order."""
        if self._last is None or self._last[0] is not steps:
            self._last = (steps, self._advance(require_steps(steps)))
        return self._last[1]

    def write(self, state: Any) -> None:
        """Keep the new states of the rows that `read` last returned, without their gradients."""
        if self._last is None:
            raise UsageError("write() came before read(), so these states belong to no episode.")
        if _shapes(state) != _shapes(self._last[1]):
            raise UsageError(
                f"state is {_shapes(state)}; expected tensors shaped {_shapes(self._last[1])}, "
                "like those that the policy was given."
            )
        kept = each_array(lambda new, old: new.detach().to(old, copy=True), state, self._initial)
        for row, episode in enumerate(self._reading):
            self._states[episode] = each_array(lambda part, row=row: part[row], kept)

    def _forget(self) -> None:
        self._states, self._reading, self._last = {}, [], None

    def _advance(self, steps: Steps) -> Any:
        waiting = steps.episode[steps.waiting].tolist()
        starts = (steps.kind[steps.waiting] == StepKind.FIRST).tolist()
        rows = [self._state_of(*row) for row in zip(waiting, starts, strict=True)]
        for episode in steps.episode[steps.kind >= StepKind.LAST].tolist():
            self._states.pop(episode, None)
        self._states.update(dict.fromkeys(waiting))
        self._reading = waiting
        # Stacking the initial state too gives an empty batch its shape.
        return each_array(lambda *parts: torch.stack(parts)[1:], self._initial, *rows)

    def _state_of(self, episode: int, starts: bool) -> Any:
        state = self._initial if starts else held(self._states, episode, self)
        if state is None:
            raise UsageError(
                f"Episode {episode} has moved on, but its state was not written after the last "
                "read(), so the policy would forget that step. Call write() after each read()."
            )
        return state


def held(episodes: dict[int, T], episode: int, holder: object) -> T:
    if episode not in episodes:
        raise UsageError(
            f"This {type(holder).__name__} got a row of episode {episode}, which it has not seen "
            "begin or has seen end. Give it every batch of one behavior, once and in order."
        )
    return episodes[episode]


def require_steps(steps: Any) -> Steps:
    if not isinstance(steps, Steps):
        raise UsageError(
            f"steps is {describe(steps)}; expected one behavior's Steps, such as "
            "pool.recv()[behavior]. For any other front end, use Collector."
        )
    return steps


def _tensor(part: Any) -> torch.Tensor:
    if not isinstance(part, torch.Tensor):
        raise UsageError(
            f"The initial state holds {describe(part)}; expected tensors, such as torch.zeros(64)."
        )
    return part


def _shapes(state: Any) -> Any:
    return each_array(lambda x: x.shape if isinstance(x, torch.Tensor) else describe(x), state)


def _stacked_space(space: Space[Any], frames: int) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _stacked_space(part, frames)) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(_stacked_space(part, frames) for part in space.spaces)
    part = Part(space, "obs")

    def repeated(array: Any) -> Array:
        return np.broadcast_to(array, (frames, *part.shape)).copy()

    if part.count is not None:
        return spaces.MultiDiscrete(repeated(part.count), start=repeated(part.start))
    if isinstance(space, spaces.Box):
        kind = Entities if isinstance(space, Entities) else spaces.Box
        return kind(repeated(space.low), repeated(space.high), dtype=space.low.dtype.type)
    return spaces.MultiBinary((frames, *part.shape))
