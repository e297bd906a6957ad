"""Walkers that must each find a goal on a small grid. Episodes end both ways: won, or cut short."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from unitybridge.testing import Actions, Agent, Scene, VectorSensor

__all__ = ["Walker", "walker_scene"]

_SIDE: Final = 5
_MOVES: Final = ((0, 1), (1, 0), (0, -1), (-1, 0))


class Walker(Agent):
    """Sees its own (x, y) and the goal's. The goal earns 1, and any other move costs 0.05."""

    observation_size = 4
    discrete_branches = (len(_MOVES),)
    max_step = 20

    def on_episode_begin(self) -> None:
        cells = self.random.choice(_SIDE**2, 2, replace=False).tolist()
        self.place, self.goal = (divmod(cell, _SIDE) for cell in cells)

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add_observation(np.array([*self.place, *self.goal]) * 2 / (_SIDE - 1) - 1)

    def on_action_received(self, actions: Actions) -> None:
        move = _MOVES[actions.discrete[0]]
        x, y = self.place[0] + move[0], self.place[1] + move[1]
        if 0 <= x < _SIDE and 0 <= y < _SIDE:
            self.place = (x, y)
        if self.place == self.goal:
            self.add_reward(1.0)
            self.end_episode()
        else:
            self.add_reward(-0.05)


def walker_scene(arenas: int = 8, **fields: Any) -> Scene:
    """One walker for each arena. The fields are `Scene`'s."""
    return Scene(*(Walker() for _ in range(arenas)), **fields)
