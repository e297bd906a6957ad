"""Two scenes with a choice of two doors: the right one earns 1, and the other costs 1.

A policy that lacks one of the signpost's two sensors, or a memory for the cue, earns 0 on average.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from unitybridge.testing import Actions, Agent, ImageSensor, Scene, VectorSensor

__all__ = ["Cue", "Signpost", "cue_scene", "signpost_scene"]

_SIDE: Final = 84
_LAMP: Final = 24
_WAIT: Final = 3


class _Chooser(Agent):
    observation_size = 2
    discrete_branches = (2,)

    def on_episode_begin(self) -> None:
        self.door = int(self.random.integers(2))

    def on_action_received(self, actions: Actions) -> None:
        self.add_reward(1.0 if actions.discrete[0] == self.door else -1.0)
        self.end_episode()


class Signpost(_Chooser):
    """Its camera shows a lamp over one door. Its vector says whether the lamp tells the truth."""

    def initialize(self) -> None:
        self.camera = ImageSensor((1, _SIDE, _SIDE))

    def on_episode_begin(self) -> None:
        super().on_episode_begin()
        self.lies = int(self.random.integers(2))
        top = self.random.integers(_SIDE - _LAMP)
        left = self.random.integers(_SIDE // 2 - _LAMP) + (self.door ^ self.lies) * _SIDE // 2
        picture = np.zeros(self.camera.shape, np.uint8)
        picture[:, top : top + _LAMP, left : left + _LAMP] = 255
        self.camera.image = picture

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add_one_hot_observation(self.lies, 2)


class Cue(_Chooser):
    """Its first observation names the door. Only its fourth action counts, when nothing does."""

    def on_episode_begin(self) -> None:
        super().on_episode_begin()
        self.waited = 0

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add_observation(0 if self.waited else 2 * self.door - 1)
        sensor.add_observation(float(self.waited == _WAIT))

    def on_action_received(self, actions: Actions) -> None:
        if self.waited == _WAIT:
            super().on_action_received(actions)
        else:
            self.waited += 1


def signpost_scene(arenas: int = 8, **fields: Any) -> Scene:
    """One signpost for each arena. The fields are `Scene`'s."""
    return Scene(*(Signpost() for _ in range(arenas)), **fields)


def cue_scene(arenas: int = 8, **fields: Any) -> Scene:
    """One cue for each arena. The fields are `Scene`'s."""
    return Scene(*(Cue() for _ in range(arenas)), **fields)
