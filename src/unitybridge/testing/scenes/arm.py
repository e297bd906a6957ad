"""A planar arm that gets one action to reach a random target.

An episode ends from a coroutine, a few frames after its action, and a manager steps the Academy by
hand. Under the stock library, a loop that resets before each action never moves this arm.
"""

from __future__ import annotations

import math
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unitybridge.testing import Actions, Agent, MonoBehaviour, Scene, VectorSensor
from unitybridge.testing._unity.coroutines import Routine

__all__ = ["Arm", "arm_scene", "joint_positions"]

_LENGTHS: Final = (0.55, 0.45)
# The elbow bends one way and the shoulder turns less than a circle, so each target has one pose.
_LIMITS: Final = ((-1.0, 2.0), (0.3, 2.5))
_TARGET_RANGE: Final = 0.9  # so that a policy with a tanh need not saturate
_MOVE_FRAMES: Final = 3


def _joints(action: list[float]) -> list[tuple[float, float]]:
    x = y = heading = 0.0
    points = [(x, y)]
    for value, (low, high), length in zip(action, _LIMITS, _LENGTHS, strict=True):
        heading += low + (high - low) * (min(max(value, -1.0), 1.0) + 1) / 2
        x, y = x + length * math.cos(heading), y + length * math.sin(heading)
        points.append((x, y))
    return points


def joint_positions(action: ArrayLike) -> NDArray[np.float64]:
    """The (x, y) of the shoulder, the elbow and the hand for one action, in three rows."""
    return np.array(_joints(np.ravel(action).tolist()))


class Arm(Agent):
    """Sees the target's (x, y), sets two joints from -1 to 1, and earns minus the hand's miss."""

    observation_size = 2
    continuous_actions = 2
    decision_period = 0

    def on_episode_begin(self) -> None:
        """Place a new target, and ask for a decision."""
        self.pose = [0.0, 0.0]
        self.target = _joints(self.random.uniform(-_TARGET_RANGE, _TARGET_RANGE, 2).tolist())[-1]
        self.request_decision()

    def collect_observations(self, sensor: VectorSensor) -> None:
        """Observe the target's place."""
        sensor.add_observation(self.target[0])
        sensor.add_observation(self.target[1])

    def on_action_received(self, actions: Actions) -> None:
        """Start to reach."""
        self.start_coroutine(self.reach(actions.continuous))

    def reach(self, goal: tuple[float, ...]) -> Routine:
        """The coroutine that moves the arm, pays the reward and ends the episode."""
        for frame in range(1, _MOVE_FRAMES + 1):
            yield
            self.pose = [angle * frame / _MOVE_FRAMES for angle in goal]
        self.add_reward(-math.dist(_joints(self.pose)[-1], self.target))
        self.end_episode()


class _Stepper(MonoBehaviour):
    def update(self) -> Routine:
        yield self.academy.environment_step()


def arm_scene(**fields: Any) -> Scene:
    """The arm and its manager. The fields are `Scene`'s."""
    return Scene(Arm(), _Stepper(), automatic_stepping=False, **fields)
