"""Tells a loop on an `AgentPool` when a player is due for its reset under `scene_reset`."""

from __future__ import annotations

import numpy as np

from unitybridge._values.steps import StepKind, Steps


class DueResets:
    """A player is due when all the episodes that were open in it have ended, as in a vector env."""

    def __init__(self, scene_reset: bool) -> None:
        self._scene_reset = scene_reset
        self._open: dict[int, int | None] = {}  # each episode's player, until that player is reset

    def note_reset(self) -> None:
        """All players were reset, so an end that is still on its way calls for no other reset."""
        self._open = dict.fromkeys(self._open)

    def sift(self, batch: dict[str, Steps]) -> tuple[dict[str, Steps], list[int]]:
        """Take each batch of `recv`. Returns the rows to use, and the players to reset next.

        An agent can begin again in the message that brings its terminal. The reset replaces that
        episode, so its rows are left out: its FIRST now, and its ABORT in a later batch.
        """
        if not self._scene_reset:
            return batch, []
        known, ended = list(self._open), set[int]()
        for steps in batch.values():
            for row in np.flatnonzero(steps.kind >= StepKind.LAST).tolist():
                player = self._open.pop(steps.episode.item(row), None)
                if player is not None and steps.kind[row] == StepKind.LAST:
                    ended.add(player)
        due, kept = sorted(ended.difference(self._open.values())), {}
        for behavior, steps in batch.items():
            begun = (steps.kind == StepKind.FIRST) & ~np.isin(steps.player, due)
            self._open.update(np.c_[steps.episode, steps.player][begun].tolist())
            if (rows := begun | np.isin(steps.episode, known)).any():
                kept[behavior] = steps[rows]
        return kept, due
