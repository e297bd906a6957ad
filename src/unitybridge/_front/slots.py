"""Which agent plays in which slot of a vector env. A slot outlives its agents' ids."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from unitybridge._values.errors import SceneError
from unitybridge._values.steps import Array, StepKind, Steps

_NOBODY = -1


class Slots:
    """Ordered by player, then by agent id at the start.

    Attributes:
        player, agent: by slot.
        of_player: each player's slots.
    """

    def __init__(self, behavior: str, crews: Sequence[Sequence[int]]) -> None:
        self._behavior = behavior
        self.player = np.repeat(np.arange(len(crews)), [len(crew) for crew in crews])
        self.agent = np.concatenate(crews).astype(np.int32)
        ends = list(itertools.accumulate(map(len, crews)))
        self.of_player = [slice(end - len(c), end) for end, c in zip(ends, crews, strict=True)]
        self._slot_of = {key: slot for slot, key in enumerate(_keys(self.player, self.agent))}

    def in_order(self, steps: Steps, rows: Array | None) -> slice | None:
        """One player's slots, if these rows, or all, are exactly those in order, as is usual."""
        player = steps.player.item(0)
        own = self.of_player[player]
        agents = steps.agent if rows is None else steps.agent[rows]
        if agents.tobytes() != self.agent[own].tobytes():
            return None
        return None if len(self.of_player) > 1 and (steps.player != player).any() else own

    def of(self, player: int, agent: int) -> int:
        return self._slot_of[_key(player, agent)]

    def find(self, steps: Steps, episodes: Array) -> Array:
        """Each row's slot. `episodes` holds each slot's open episode from before, or -1."""
        keys = _keys(steps.player, steps.agent) if len(self.of_player) > 1 else steps.agent.tolist()
        slots = list(map(self._slot_of.get, keys))
        if None in slots:
            self._seat_newcomers(steps, keys, slots, episodes)
        return np.array(slots, np.intp)

    def _seat_newcomers(
        self, steps: Steps, keys: list[int], slots: list[int | None], episodes: Array
    ) -> None:
        vacant = episodes == _NOBODY
        for slot, kind in zip(slots, steps.kind.tolist(), strict=True):
            if slot is not None:
                vacant[slot] = kind in (StepKind.LAST, StepKind.ABORT)
        # In wire order, which is the scene's. New ids follow the order in which the agents ended.
        for row in [row for row, slot in enumerate(slots) if slot is None]:
            player, agent = int(steps.player[row]), int(steps.agent[row])
            own = self.of_player[player]
            if not vacant[own].any():
                raise SceneError(
                    f"Agent {agent} of {self._behavior!r} wants an action, but its player's slots "
                    f"belong to the agents {self.agent[own].tolist()[:20]}. It was spawned late, "
                    "or decides on other steps than they do. Give all agents the same Decision "
                    "Period and Decision Step from the start, or use AgentPool."
                )
            slot = slots[row] = own.start + int(vacant[own].argmax())
            vacant[slot] = False
            del self._slot_of[_key(player, self.agent.item(slot))]
            self._slot_of[keys[row]] = slot
            self.agent[slot] = agent


def _key(player: Any, agent: Any) -> Any:
    """Of numbers, or of arrays."""
    return (player << 32) + agent


def _keys(player: Array, agent: Array) -> list[int]:
    keys: list[int] = _key(player.astype(np.int64), agent).tolist()
    return keys
