"""The class that a scene's agents derive from: the public half of `Agent.cs`."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Sequence
from typing import Final

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.agent_state import ActionMask, AgentLife, float32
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


class Agent(MonoBehaviour):
    """An ML-Agents agent, with its Behavior Parameters and Decision Requester as fields.

    Any `ImageSensor`, `BufferSensor` or `VectorSensor` that it holds in an attribute, or in a list
    in one, is attached when `initialize` returns.

    Attributes:
        behavior_name: the class's name by default. The wire adds `?team=` and `team_id`.
        observation_size: how many values `collect_observations` adds.
        stacked_vectors: how many of those observations are sent together.
        continuous_actions: how many floats an action has.
        discrete_branches: the size of each discrete branch.
        decision_period: decide once in this many Academy steps. With 0 there is no Decision
            Requester, and the agent calls `request_decision` itself.
        decision_step: which step of the period decides.
        take_actions_between_decisions: repeat the last action on the other steps.
        max_step: interrupt an episode after this many Academy steps; 0 means never.
    """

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

    _agent_life: AgentLife | None = None
    _model: object = None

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

    def add_reward(self, increment: float) -> None:
        life, name = self._life, self.name
        increment = float32(increment, name)
        life.reward = float32(life.reward + increment, name)
        life.cumulative_reward += increment

    def set_reward(self, reward: float) -> None:
        """Replace the reward that has built up since the last row."""
        life = self._life
        reward = float32(reward, self.name)
        life.cumulative_reward += reward - life.reward
        life.reward = reward

    def end_episode(self) -> None:
        """Queue a terminal, and begin the next episode at once."""
        self._started_life("ended an episode").end("end")

    def episode_interrupted(self) -> None:
        """Like `end_episode`, but Python sees a truncation."""
        self._started_life("ended an episode").end("interrupt")

    def set_model(self, behavior_name: str, model: object = None) -> None:
        """Move to another behavior, with the same id. `model` is any value that stands for one.

        Unless both are unchanged, this queues a terminal as a disable does, and begins nothing.
        """
        life = self._started_life("called set_model")
        if (behavior_name, model) != (self.behavior_name or type(self).__name__, self._model):
            self.behavior_name, self._model = behavior_name, model
            life.change_behavior()

    def request_decision(self) -> None:
        """Observe, ask Python and act in the next Academy step."""
        life = self._life
        life.wants_decision = life.wants_action = True

    def request_action(self) -> None:
        """Repeat the last action in the next Academy step."""
        self._life.wants_action = True

    @property
    def step_count(self) -> int:
        """Academy steps in this episode."""
        return self._life.step_count

    @property
    def completed_episodes(self) -> int:
        """How many terminals it has queued, not counting those for being disabled."""
        return self._life.completed_episodes

    @property
    def cumulative_reward(self) -> float:
        return self._life.cumulative_reward

    @property
    def agent_id(self) -> int:
        """Its id on the wire. It gets a new one each time that it is enabled."""
        return self._life.id

    @property
    def _life(self) -> AgentLife:
        if self._agent_life is None:
            self._agent_life = AgentLife(self)
        return self._agent_life

    def _started_life(self, deed: str) -> AgentLife:
        if not hasattr(self._life, "_sensors"):
            raise SceneError(
                f"{self.name} {deed} before it was initialized, on which Unity throws. "
                "Wait for its first on_episode_begin."
            )
        return self._life

    def _attach(self) -> None:
        self._check_fields()
        for hook in _CANNOT_WAIT:
            if inspect.isgeneratorfunction(getattr(self, hook)):
                raise SceneError(
                    f"{type(self).__name__}.{hook} has a yield, so it would never run. Move the "
                    "waiting to a method of its own, and pass that to start_coroutine."
                )
        self.academy.agent_pre_step.append(self._life.make_requests)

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

    def _enable(self) -> None:
        self._life.enable()
        self.on_enable()

    def _disable(self) -> None:
        self._life.record("disable", {})
        self.on_disable()
        self._life.disable()

    def _detach(self) -> None:
        if self._object.awake:
            self.academy.agent_pre_step.remove(self._life.make_requests)


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= least
