"""Which agent plays in which slot of a vector env. A slot outlives its agents' ids."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from unitybridge._values.errors import SceneError
from unitybridge._values.steps import Array, StepKind, Steps

Index: TypeAlias = slice | Array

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

    def match(self, steps: Steps, episodes: Array) -> tuple[Index, Index, list[int]]:
        """The slots that want an action, their rows, and the slot of each row that has a note.

        `episodes` holds each slot's open episode from before, or -1.
        """
        player = steps.player.item(0)
        own = self.of_player[player]
        size = own.stop - own.start
        # Usually one player's ends come first, and then all its slots in order.
        if (
            steps.agent[-size:].tobytes() == self.agent[own].tobytes()
            and steps.waiting.tobytes() == bytes(len(steps) - size) + b"\x01" * size
            and (len(self.of_player) == 1 or not np.count_nonzero(steps.player != player))
        ):
            noted = [self._slot_of[_key(player, steps.agent.item(row))] for row in steps._notes]
            return own, slice(-size, None), noted
        keys = _keys(steps.player, steps.agent) if len(self.of_player) > 1 else steps.agent.tolist()
        found = list(map(self._slot_of.get, keys))
        if None in found:
            self._seat_newcomers(steps, keys, found, episodes)
        slots, rows = np.array(found, np.intp), steps.waiting.nonzero()[0]
        return slots[rows], rows, slots[list(steps._notes)].tolist()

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
