"""Stepping stones across a river. Of the three in each row one holds, and the far bank earns 1.

The environment parameter `rows` says how far from that bank a crossing starts. Random hops cross
12 rows once in half a million tries, so a learner needs a curriculum that starts with fewer.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from unitybridge.testing import Actions, Agent, ImageSensor, Scene, VectorSensor

__all__ = ["Hopper", "stones_scene"]

_FIRM: Final = (1, 0, 2, 2, 1, 0, 0, 2, 1, 2, 0, 1)  # by row, from the far bank
_LANES: Final = 3
_CELL: Final = 4
_WATER, _STONE, _BANK, _HOPPER = (30, 70, 160), (150, 150, 150), (60, 160, 60), (250, 200, 40)


class Hopper(Agent):
    """Observes how many rows are left, and hops to one of the next row's three stones.

    Its camera shows the river from above. Half of its crossings start one row nearer.
    """

    observation_size = 1
    discrete_branches = (_LANES,)

    def initialize(self) -> None:
        self.camera = ImageSensor((3, (len(_FIRM) + 2) * _CELL, _LANES * _CELL), name="camera")

    def on_episode_begin(self) -> None:
        rows = self.academy.environment_parameters.get_with_default("rows", len(_FIRM))
        self.left = int(np.clip(round(rows) - self.random.integers(2), 1, len(_FIRM)))
        self.lane = 1

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add_observation(self.left)
        cells = np.full((len(_FIRM) + 2, _LANES, 3), _WATER, np.uint8)
        cells[0], cells[range(1, len(_FIRM) + 1), _FIRM] = _BANK, _STONE
        cells[self.left + 1, self.lane] = _HOPPER
        self.camera.image = cells.repeat(_CELL, 0).repeat(_CELL, 1).transpose(2, 0, 1)

    def on_action_received(self, actions: Actions) -> None:
        self.left, self.lane = self.left - 1, actions.discrete[0]
        is_dry = self.lane == _FIRM[self.left]
        if not (is_dry and self.left):
            self.add_reward(float(is_dry))
            self.academy.stats_recorder.add("stones/rows_left", self.left)
            self.end_episode()


def stones_scene(arenas: int = 8, **fields: Any) -> Scene:
    """One hopper for each arena. The fields are `Scene`'s."""
    return Scene(*(Hopper() for _ in range(arenas)), **fields)
