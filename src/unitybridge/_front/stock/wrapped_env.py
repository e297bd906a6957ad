"""The stock `UnityEnvironment` interface over the pool."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from mlagents_envs import base_env

from unitybridge._engine import Source, Unplayed
from unitybridge._front.base import FrontEnd
from unitybridge._front.stock import classes as stock
from unitybridge._values.actions import CheckedActions, check_actions
from unitybridge._values.errors import BridgeError, PlayerError, UsageError
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec, Layout
from unitybridge._values.steps import Array, StepKind, Steps, join


class WrappedEnv(FrontEnd, base_env.BaseEnv):  # type: ignore[misc]
    """What `wrap` returns. Attributes that it lacks are those of the wrapped env.

    `_env_state` and `_env_specs` have the stock names and contents, since people's code reads them.
    """

    def __init__(self, source: Source, options: Options, *, layout: Layout | None) -> None:
        self._layout, self._connected = layout, False
        self._arrived: dict[str, list[Steps]] = {}
        self._waiting: dict[str, Array] = {}  # the episodes of the decisions that are shown
        self._actions: dict[str, CheckedActions] = {}
        self._unset: dict[str, set[int]] = {}
        self._late_error: BridgeError | None = None
        self._source: Any = source
        # An env that was already reset is shown as it stands.
        self._env_specs: dict[str, Any] = dict(getattr(source, "_env_specs", {}))
        self._env_state: dict[str, tuple[Any, Any]] = dict(getattr(source, "_env_state", {}))
        with self._open_pool(source, options):
            sensors = [o for spec in self._env_specs.values() for o in spec.observation_specs]
            if any(len(sensor.shape) == 3 for sensor in sensors):
                self._take_over_images()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)

    @property
    def behavior_specs(self) -> Mapping[str, Any]:
        """The stock `BehaviorSpec` of each behavior that has spoken, by name."""
        specs: Mapping[str, Any] = base_env.BehaviorMapping(self._env_specs)
        return specs

    @property
    def scene_reset(self) -> bool:
        """The option's value."""
        return self._pool.options.scene_reset

    @property
    def due_for_reset(self) -> bool:
        """Under `scene_reset`, whether all episodes have ended, so that `reset` must come next."""
        return bool(self._pool.due_for_reset())

    def reset(self, *, force: bool = False) -> None:
        """Show episodes that have not been acted in. `force` restarts them even so."""
        self._raise_late_error()
        try:
            with self._pool.guard:
                self._pool.connect()
                # The RESET that connects has just begun the episodes, so `force` needs no other.
                restart = force and (self._connected or bool(self._env_state))
                self._pool.reset(unplayed=Unplayed.RESTART if restart else Unplayed.KEEP)
                self._retry.forget()
                self._begin()
        except PlayerError as error:
            raise stock.stock_error(error) from None

    def step(self) -> None:
        """Send the actions, and go on until some agent needs another."""
        self._raise_late_error()
        if not self._connected and not any(len(each[0]) for each in self._env_state.values()):
            self.reset()  # as the stock class does
            return
        self._take_over()
        unset = [name for name, rows in self._unset.items() if rows]
        if unset and self._retry.sent is None:
            self._pool.warn(
                f"Some agents of {unset} were given no action, and get zeros as in the stock "
                "library. Call set_actions for each behavior that has decision steps.",
                once="unset actions",
            )
        try:
            self._retry.step(self._actions_given(), self._send, self._read_on)
        except PlayerError as error:
            raise stock.stock_error(error) from None

    def get_steps(self, behavior_name: str) -> tuple[Any, Any]:
        """A behavior's `DecisionSteps` and `TerminalSteps` from the last `step` or `reset`."""
        self._require(behavior_name)
        if self._waiting:  # an interrupted step whose outcome is being read needs no retry
            self._retry.forget()
        return self._env_state[behavior_name]

    def set_actions(self, behavior_name: str, action: Any) -> None:
        """Set the actions of a behavior's deciding agents, for the next `step`."""
        self._require(behavior_name)
        count = len(self._env_state[behavior_name][0])
        checked = self._checked(behavior_name, action, count)
        if count:
            self._take_over()
            self._actions[behavior_name] = checked
            self._unset[behavior_name] = set()

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: Any) -> None:
        """Set one deciding agent's action, for the next `step`."""
        self._require(behavior_name)
        decisions, _ = self._env_state[behavior_name]
        row = decisions.agent_id_to_index.get(agent_id)
        if row is None:
            raise stock.StockAgentError(
                f"Agent {agent_id!s:.80} of {behavior_name!r} has not asked for a decision. Set "
                f"actions for these only: {decisions.agent_id[:20].tolist()}."
            )
        checked = self._checked(behavior_name, action, 1)
        self._take_over()
        if self._retry.sent is not None:  # what was sent must stay as it was, to be compared
            self._actions[behavior_name] = CheckedActions(
                *map(np.copy, self._actions[behavior_name])
            )
        self._actions[behavior_name].put([row], checked)
        self._unset[behavior_name].discard(row)

    def _actions_given(self) -> list[CheckedActions] | None:
        """Returns None for a retry in which the caller has set no action again."""
        untouched = all(len(self._unset[n]) == len(rows) for n, rows in self._waiting.items())
        if self._retry.sent is not None and (self._waiting or not self._actions) and untouched:
            return None
        return list(self._actions.values())

    def _require(self, name: str) -> None:
        if name not in self._env_specs:
            cure = (
                f"Use one of {list(self._env_specs)}." if self._env_specs else "Call reset() first."
            )
            raise stock.StockActionError(f"No behavior named {name!r:.80} has spoken. {cure}")

    def _checked(self, name: str, action: Any, count: int) -> CheckedActions:
        if isinstance(action, base_env.ActionTuple):
            parts = {"continuous": action.continuous, "discrete": action.discrete}
            action = {key: part for key, part in parts.items() if part is not None}
        spec = self._env_specs[name].action_spec
        try:
            return check_actions(ActionSpec(*spec), action, count)
        except UsageError as error:
            raise stock.StockActionError(f"{name!r}: {error}") from None

    def _raise_late_error(self) -> None:
        error, self._late_error = self._late_error, None
        if error is not None:
            raise stock.stock_error(error)

    def _take_over(self) -> None:
        """Adopt the decisions that an env which was already reset is holding."""
        if not self._connected:
            standing = dict(self._env_state)
            with self._pool.guard:
                self._pool.connect()
                self._begin()
            for name, (_, ended) in standing.items():
                if self._layout:
                    ended = stock.in_layout(self._pool.behaviors.specs[name], ended, self._layout)
                self._env_state[name] = self._env_state[name][0], ended

    def _take_over_images(self) -> None:
        """Stock has not kept which images were PNGs, so those that it holds may be scrambled."""
        self._env_specs.clear()  # only the pool can give them the layout
        self._take_over()
        specs = self._pool.behaviors.specs.values()
        if any(stock.is_reordered(sensor) for spec in specs for sensor in spec.sensors):
            WrappedEnv.reset(self, force=True)

    def _begin(self) -> None:
        self._waiting, self._arrived = {}, {}
        self._show(self._pool.waiting())
        self._connected = True

    def _send(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for name, episodes in waiting.items():
            self._pool.send(episodes, self._actions[name])

    def _read_on(self) -> bool:
        pool = self._pool
        try:
            while True:
                batch = pool.peek()
                pool.drop()
                for name, steps in batch.items():
                    self._arrived.setdefault(name, []).append(steps)
                if self.due_for_reset or any(steps.waiting.any() for steps in batch.values()):
                    break
        except BridgeError as error:
            if not self._arrived:
                raise
            self._late_error = error
        arrived, self._arrived = self._arrived, {}
        self._show({name: join(parts) for name, parts in arrived.items()})
        return True

    def _show(self, batch: dict[str, Steps]) -> None:
        self._actions, self._unset = {}, {}
        for name, spec in self._pool.behaviors.specs.items():
            if name not in self._env_specs:
                self._env_specs[name] = stock.stock_spec(spec, self._layout)
            if (steps := batch.get(name)) is None:
                decisions = base_env.DecisionSteps.empty(self._env_specs[name])
                self._env_state[name] = (
                    decisions,
                    base_env.TerminalSteps.empty(self._env_specs[name]),
                )
                continue
            rows = steps.waiting.nonzero()[0]
            ended = (steps.kind == int(StepKind.LAST)).nonzero()[0]
            self._env_state[name] = (
                stock.decision_steps(spec, steps, rows),
                stock.terminal_steps(spec, steps, ended),
            )
            if self._layout:
                moved = [
                    stock.in_layout(spec, each, self._layout) for each in self._env_state[name]
                ]
                self._env_state[name] = moved[0], moved[1]
            if len(rows):
                self._waiting[name] = steps.episode[rows]
                self._actions[name] = CheckedActions.zeros(spec.actions, len(rows))
                self._unset[name] = set(range(len(rows)))
