"""What a scene's author declares of an agent: the fields and the hooks that ML-Agents reads."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Sequence
from typing import Final

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.behaviour import MonoBehaviour
from unitybridge.testing._unity.communicator import Actions
from unitybridge.testing._unity.sensors import VectorSensor

_LEAST: Final = {
    "team_id": -(2**31),
    "observation_size": 0,
    "stacked_vectors": 1,
    "continuous_actions": 0,
    "decision_period": 0,
    "decision_step": 0,
    "max_step": 0,
}
_CANNOT_WAIT: Final = (
    "awake",
    "on_enable",
    "initialize",
    "on_environment_reset",
    "on_episode_begin",
    "collect_observations",
    "write_discrete_action_mask",
    "on_action_received",
    "on_disable",
)


class ActionMask:
    """What `write_discrete_action_mask` gets. Every action starts out enabled."""

    def __init__(self, branches: tuple[int, ...], owner: str) -> None:
        self._branches = branches
        self._owner = owner
        self._forbidden: list[bool] = []  # C# sends no mask until one entry has been set

    def set_action_enabled(self, branch: int, action: int, enabled: bool) -> None:
        """Allow or forbid one action of a branch, for this decision."""
        if not (0 <= branch < len(self._branches) and 0 <= action < self._branches[branch]):
            raise SceneError(
                f"{self._owner} masked action {action} of branch {branch}, but its "
                f"discrete_branches are {self._branches}. Both count from 0."
            )
        self._forbidden = self._forbidden or [False] * sum(self._branches)
        self._forbidden[sum(self._branches[:branch]) + action] = not enabled

    def _clear(self) -> None:
        if self._forbidden:
            self._forbidden = [False] * len(self._forbidden)


class AgentScript(MonoBehaviour):
    """The base of `Agent`, which describes these fields."""

    behavior_name: str = ""
    team_id: int = 0
    observation_size: int = 0
    stacked_vectors: int = 1
    continuous_actions: int = 0
    discrete_branches: Sequence[int] = ()
    decision_period: int = 1
    decision_step: int = 0
    take_actions_between_decisions: bool = True
    max_step: int = 0

    def initialize(self) -> None:
        """Runs each time that the agent is enabled."""

    def on_episode_begin(self) -> None:
        """Set up an episode."""

    def collect_observations(self, sensor: VectorSensor) -> None:
        """Observe, for a decision or a terminal."""

    def write_discrete_action_mask(self, mask: ActionMask) -> None:
        """Forbid discrete actions for this decision."""

    def on_action_received(self, actions: Actions) -> None:
        """Act. As in Unity, this never runs for an agent that has no actions."""

    def _check_fields(self) -> None:
        for name, least in _LEAST.items():
            if not _is_whole(value := getattr(self, name), least):
                raise SceneError(
                    f"{self.name}.{name} is {value!r}. Give a whole number, {least} or more."
                )
        branches = self.discrete_branches
        if not isinstance(branches, Sequence) or not all(_is_whole(n, 1) for n in branches):
            raise SceneError(
                f"{self.name}.discrete_branches is {branches!r}. Give each branch's size, "
                "as in (3,) or (3, 2)."
            )
        if 0 < self.decision_period <= self.decision_step:
            raise SceneError(
                f"{self.name} would never decide: its decision_step is {self.decision_step}. "
                f"Keep that below its decision_period, {self.decision_period}."
            )
        for hook in _CANNOT_WAIT:
            if inspect.isgeneratorfunction(getattr(self, hook)):
                raise SceneError(
                    f"{type(self).__name__}.{hook} has a yield, so it would never run. Move the "
                    "waiting to a method of its own, and pass that to start_coroutine."
                )


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= least
