"""ML-Agents' side of an agent: the private half of `Agent.cs`, with its policy and actuator."""

from __future__ import annotations

from array import array
from contextlib import AbstractContextManager
from typing import Any, Protocol

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.agent_script import ActionMask, AgentScript
from unitybridge.testing._unity.communicator import Actions
from unitybridge.testing._unity.sensors import Sensor, VectorSensor, in_wire_order


def float32(value: float, owner: str) -> float:
    try:
        return array("f", (value,))[0]
    except TypeError:
        raise SceneError(f"{owner} was given the reward {value!r}. Give one number.") from None


class Group(Protocol):
    id: int

    def unregister_agent(self, agent: Any) -> None: ...
    def _allowing_changes(self) -> AbstractContextManager[None]: ...


class AgentState:
    """One agent's state. What `enable` does not set outlives a disable, as in C#."""

    def __init__(self, agent: AgentScript) -> None:
        self.agent = agent
        self.engine = agent._engine
        self.academy = self.engine.academy
        self.reward = self.group_reward = self.cumulative_reward = 0.0
        self.step_count = self.completed_episodes = 0
        self.wants_decision = self.wants_action = self.initialized = False
        self.id = -1
        self.group: Group | None = None
        self._observing = self._beginning = False

    def record(self, kind: str, data: dict[str, Any]) -> None:
        self.engine.log._add(kind, self.engine.frame, self.agent.name, data)

    def make_requests(self, academy_step: int) -> None:
        """The DecisionRequester. It listens until it is destroyed, even while disabled."""
        agent = self.agent
        if not agent.decision_period:
            return
        if academy_step % agent.decision_period == agent.decision_step:
            self.wants_decision = self.wants_action = True
        elif agent.take_actions_between_decisions:
            self.wants_action = True

    def enable(self) -> None:
        agent, academy = self.agent, self.academy
        branches = tuple(agent.discrete_branches)
        self.initialized, self._done = True, False
        self.id = next(academy._agent_ids)
        self._make_policy()
        self._zeros = Actions((0.0,) * agent.continuous_actions, (0,) * len(branches))
        self._mask = ActionMask(branches, agent.name)
        academy._agents += (self,)
        self._reset_data()
        self.record("initialize", {"id": self.id})
        agent.initialize()
        self._attach_sensors()
        if academy.total_step_count:
            self._begin("enabled")

    def _make_policy(self) -> None:
        agent = self.agent
        name = f"{agent.behavior_name or type(agent).__name__}?team={agent.team_id}"
        # RemotePolicy learns the id from the first row, and until then reads agent 0's actions.
        self._policy_id = 0
        self._behavior = self.academy._communicator.subscribe(
            name, agent.continuous_actions, tuple(agent.discrete_branches)
        )

    def change_behavior(self) -> None:
        """`SetModel`. The terminal goes to the old behavior, and the step count runs on."""
        if not self.initialized:
            return
        if not self._done:
            self._notify_done("set_model")
        self._make_policy()
        self._check_shapes()

    def disable(self) -> None:
        if not self.academy._disposed:
            self.academy._agents = tuple(a for a in self.academy._agents if a is not self)
            self._notify_done("disabled")
        if self.group:
            self.group.unregister_agent(self.agent)
        self.initialized = False

    def _attach_sensors(self) -> None:
        agent = self.agent
        self._vector = VectorSensor(agent.observation_size, stack=agent.stacked_vectors)
        self._vector._is_agents_own = True
        held = [
            item
            for value in vars(agent).values()
            for item in (value if isinstance(value, list | tuple) else (value,))
            if isinstance(item, Sensor)
        ]
        sensors = list(dict.fromkeys(held))
        for sensor in (*sensors, self._vector):
            sensor._attach(self.engine.release, agent.name)
        self._sensors = in_wire_order(
            [*sensors, self._vector] if agent.observation_size else sensors
        )
        self._check_shapes()

    def _check_shapes(self) -> None:
        behavior = self._behavior
        shapes = [(*sensor.shape, sensor._stack) for sensor in self._sensors]
        if behavior.shapes not in (None, shapes):
            raise SceneError(
                f"{self.agent.name} has other sensors than the first agent of {behavior.name!r}. "
                "Give them the same sensors, or each its own behavior_name."
            )
        behavior.shapes = shapes

    def end(self, reason: str) -> None:
        self._notify_done(reason)
        self.reset(reason)

    def reset(self, cause: str) -> None:
        self._reset_data()
        self.step_count = 0
        self._begin(cause)

    def _reset_data(self) -> None:
        self.actions = self._zeros
        self._mask._clear()

    def _begin(self, cause: str) -> None:
        if self._beginning:
            raise self._recursion("on_episode_begin")
        self.record("begin", {"cause": cause})
        self._beginning = True
        self.agent.on_episode_begin()
        self._beginning = False

    def _observe(self) -> None:
        if self._observing:
            raise self._recursion("collect_observations")
        self._observing = True
        self.agent.collect_observations(self._vector)
        self._observing = False
        if not self.agent.observation_size and self._vector._values:
            raise SceneError(
                f"{self.agent.name} added {len(self._vector._values)} values in "
                "collect_observations, but its observation_size is 0. Set it to that number."
            )

    def _recursion(self, hook: str) -> SceneError:
        return SceneError(
            f"{self.agent.name} ended its episode inside {hook}, on which Unity throws. "
            "End it in on_action_received, update or a coroutine."
        )

    def _notify_done(self, reason: str) -> None:
        if self._done:  # no decision since the last end: no terminal, and the reward stays
            self.record("end", {"reason": reason, "reported": False})
            return
        self._done = True
        rewards = self.reward, self.group_reward
        if self.engine.release.updates_sensors_at_end:
            self._update_sensors()
        else:
            self._vector._clear()
        self._observe()
        self._put_row(*rewards, interrupted=reason in ("interrupt", "max_step"))
        self.record("end", {"reason": reason, "reported": True})
        for sensor in self._sensors:
            sensor._reset()
        self.completed_episodes += reason not in ("disabled", "set_model")
        self.reward = self.group_reward = self.cumulative_reward = 0.0
        self.wants_decision = self.wants_action = False
        if self.engine.scene.new_id_each_episode:
            self.id = next(self.academy._agent_ids)

    def _update_sensors(self) -> None:
        for sensor in self._sensors:
            sensor._update()

    def send_info(self) -> None:
        if not self.initialized:
            raise SceneError(
                f"{self.agent.name} was disabled while the agents were observing, on which Unity "
                "throws. Disable it in on_action_received, update or a coroutine."
            )
        self._update_sensors()
        self._observe()
        self._write_mask()
        self._done = False
        self._put_row(self.reward, self.group_reward, interrupted=False)
        self.reward = self.group_reward = 0.0
        self.wants_decision = False

    def _write_mask(self) -> None:
        if self._zeros.discrete:
            self._mask._clear()
            self.agent.write_discrete_action_mask(self._mask)

    def _put_row(self, reward: float, group_reward: float, *, interrupted: bool) -> None:
        self._policy_id = self.id
        row = self._behavior.add_row(
            reward=reward,
            done=self._done,
            max_step_reached=interrupted,
            id=self.id,
            action_mask=self._mask._forbidden,
            group_id=self.group.id if self.group else 0,
            group_reward=group_reward,
        )
        observation: list[float] = []
        for sensor in self._sensors:
            proto = row.observations.add()
            proto.MergeFromString(sensor._spec)
            observation += sensor._write(proto)
        self.academy._communicator.has_rows = True
        self.record(
            "terminal" if self._done else "decision",
            {"id": self.id, "observation": observation, "reward": reward},
        )

    def fetch_actions(self) -> None:
        self.actions = self._behavior.last_actions.get(self._policy_id) or self._zeros

    def act(self) -> None:
        if self.wants_action:
            self.wants_action = False
            actions = self.actions
            if self._zeros.continuous or self._zeros.discrete:
                self.record("action", {"continuous": actions[0], "discrete": actions[1]})
                self.agent.on_action_received(actions)
        if 0 < self.agent.max_step <= self.step_count:
            self.end("max_step")
