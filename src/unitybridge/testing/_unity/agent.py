"""The class that a scene's agents derive from: the public half of `Agent.cs`."""

from __future__ import annotations

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.agent_script import AgentScript
from unitybridge.testing._unity.agent_state import AgentState, float32


class Agent(AgentScript):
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

    _agent_state: AgentState | None = None
    _model: object = None

    def add_reward(self, increment: float) -> None:
        """Add to the reward that the next row carries."""
        state, name = self._internals, self.name
        increment = float32(increment, name)
        state.reward = float32(state.reward + increment, name)
        state.cumulative_reward += increment

    def set_reward(self, reward: float) -> None:
        """Replace the reward that has built up since the last row."""
        state = self._internals
        reward = float32(reward, self.name)
        state.cumulative_reward += reward - state.reward
        state.reward = reward

    def end_episode(self) -> None:
        """Queue a terminal, and begin the next episode at once."""
        self._started("ended an episode").end("end")

    def episode_interrupted(self) -> None:
        """Like `end_episode`, but Python sees a truncation."""
        self._started("ended an episode").end("interrupt")

    def set_model(self, behavior_name: str, model: object = None) -> None:
        """Move to another behavior, with the same id. `model` is any value that stands for one.

        Unless both are unchanged, this queues a terminal as a disable does, and begins nothing.
        """
        state = self._started("called set_model")
        if (behavior_name, model) != (self.behavior_name or type(self).__name__, self._model):
            self.behavior_name, self._model = behavior_name, model
            state.change_behavior()

    def request_decision(self) -> None:
        """Observe, ask Python and act in the next Academy step."""
        state = self._internals
        state.wants_decision = state.wants_action = True

    def request_action(self) -> None:
        """Repeat the last action in the next Academy step."""
        self._internals.wants_action = True

    @property
    def step_count(self) -> int:
        """Academy steps in this episode."""
        return self._internals.step_count

    @property
    def completed_episodes(self) -> int:
        """How many terminals it has queued, not counting those for being disabled."""
        return self._internals.completed_episodes

    @property
    def cumulative_reward(self) -> float:
        """The sum of this episode's rewards so far."""
        return self._internals.cumulative_reward

    @property
    def agent_id(self) -> int:
        """Its id on the wire. It gets a new one each time that it is enabled."""
        return self._internals.id

    @property
    def _internals(self) -> AgentState:
        if self._agent_state is None:
            self._agent_state = AgentState(self)
        return self._agent_state

    def _started(self, deed: str) -> AgentState:
        if not hasattr(self._internals, "_sensors"):
            raise SceneError(
                f"{self.name} {deed} before it was initialized, on which Unity throws. "
                "Wait for its first on_episode_begin."
            )
        return self._internals

    def _attach(self) -> None:
        self._check_fields()
        self.academy.agent_pre_step.append(self._internals.make_requests)

    def _enable(self) -> None:
        self._internals.enable()
        self.on_enable()

    def _disable(self) -> None:
        self._internals.record("disable", {})
        self.on_disable()
        self._internals.disable()

    def _detach(self) -> None:
        if self._object.awake:
            self.academy.agent_pre_step.remove(self._internals.make_requests)
