"""A ball to keep on a plate, in many arenas. Episodes end both ways: a fall, or the time limit."""

from __future__ import annotations

from typing import Any, Final

from unitybridge.testing import Actions, Agent, Scene, VectorSensor

__all__ = ["Balancer", "balance_scene"]

_SECONDS: Final = 0.1  # for each step
_PULL: Final = 2.0  # the ball's acceleration at full tilt, in plate radii per second squared


class Balancer(Agent):
    """Sees the ball's (x, z) and its velocity, and sets the plate's tilt along both axes.

    Each step on the plate earns 0.1 and a fall costs 1, so the best return is 10.
    """

    observation_size = 4
    continuous_actions = 2
    max_step = 100

    def on_episode_begin(self) -> None:
        start = self.random.uniform(-0.5, 0.5, 4).tolist()
        self.place, self.velocity = start[:2], start[2:]

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add_observation([*self.place, *self.velocity])

    def on_action_received(self, actions: Actions) -> None:
        for axis, tilt in enumerate(actions.continuous):
            self.velocity[axis] += _PULL * min(max(tilt, -1.0), 1.0) * _SECONDS
            self.place[axis] += self.velocity[axis] * _SECONDS
        if max(map(abs, self.place)) > 1:
            self.add_reward(-1.0)
            self.end_episode()
        else:
            self.add_reward(0.1)


def balance_scene(arenas: int = 12, **fields: Any) -> Scene:
    """One plate for each arena. The fields are `Scene`'s."""
    return Scene(*(Balancer() for _ in range(arenas)), **fields)
