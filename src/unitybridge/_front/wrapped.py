"""The stock `UnityEnvironment` interface over the pool."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from mlagents_envs import base_env

from unitybridge._front import stock
from unitybridge._pool.core import PoolCore
from unitybridge._pool.flight import Flight
from unitybridge._pool.interrupts import guard
from unitybridge._pool.resets import Unplayed
from unitybridge._pool.sources import Source
from unitybridge._values.actions import Actions, check_actions
from unitybridge._values.errors import BridgeError, PlayerError, UsageError
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Array, StepKind, Steps, join


class WrappedEnv(base_env.BaseEnv):  # type: ignore[misc]
    """What `wrap` returns. Attributes that it lacks are those of the wrapped env."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source = source
        self._core = PoolCore(source, options)
        self._flight: Flight[bool] = Flight()
        self._connected = False
        self._specs: dict[str, Any] = {}
        self._shown: dict[str, tuple[Any, Any]] = {}
        self._arrived: dict[str, list[Steps]] = {}
        self._waiting: dict[str, tuple[Steps, Array]] = {}
        self._actions: dict[str, Actions] = {}
        self._unset: dict[str, set[int]] = {}
        self._late_error: BridgeError | None = None
        if self._core.seats[0].talk.link.was_running:
            self._specs = dict(source.behavior_specs)  # type: ignore[union-attr]
            self._shown = {name: source.get_steps(name) for name in self._specs}  # type: ignore[union-attr]

    def __enter__(self) -> WrappedEnv:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source, name)

    @property
    def behavior_specs(self) -> Mapping[str, Any]:
        specs: Mapping[str, Any] = base_env.BehaviorMapping(self._specs)
        return specs

    @property
    def stats(self) -> Stats:
        return dataclasses.replace(self._core.stats)

    def reset(self, *, force: bool = False) -> None:
        """Show episodes that have not been acted in. `force` restarts them even so."""
        self._raise_late_error()
        try:
            with guard:
                self._core.connect()
                # The RESET that connects has just begun the episodes, so `force` needs no other.
                restart = force and (self._connected or bool(self._shown))
                self._core.reset(unplayed=Unplayed.RESTART if restart else Unplayed.KEEP)
                self._flight.forget()
                self._begin()
        except PlayerError as error:
            raise stock.stock_error(error) from None

    def step(self) -> None:
        """Send the actions, and go on until some agent needs another."""
        self._raise_late_error()
        if not self._connected and not any(len(each[0]) for each in self._shown.values()):
            self.reset()  # as the stock class does
            return
        self._take_over()
        unset = [] if self._flight.under_way else [n for n, rows in self._unset.items() if rows]
        if unset:
            self._core.shared.notices.warn(
                f"Some agents of {unset} were given no action, and get zeros as in the stock "
                "library. Call set_actions for each behavior that has decision steps.",
                once="unset actions",
            )
        try:
            self._flight.step(self._actions_given(), self._send, self._read_on)
        except PlayerError as error:
            raise stock.stock_error(error) from None

    def get_steps(self, behavior_name: str) -> tuple[Any, Any]:
        self._require(behavior_name)
        if self._waiting:  # an interrupted step whose outcome is being read needs no retry
            self._flight.forget()
        return self._shown[behavior_name]

    def set_actions(self, behavior_name: str, action: Any) -> None:
        self._require(behavior_name)
        count = len(self._shown[behavior_name][0])
        checked = self._checked(behavior_name, action, count)
        if count:
            self._take_over()
            self._actions[behavior_name] = checked
            self._unset[behavior_name] = set()

    def set_action_for_agent(self, behavior_name: str, agent_id: int, action: Any) -> None:
        self._require(behavior_name)
        row = self._shown[behavior_name][0].agent_id_to_index.get(agent_id)
        if row is None:
            raise stock.StockAgentError(
                f"Agent {agent_id} of {behavior_name!r} has not asked for a decision. Set actions "
                f"for these only: {self._shown[behavior_name][0].agent_id.tolist()}."
            )
        checked = self._checked(behavior_name, action, 1)
        self._take_over()
        if self._flight.under_way:  # what was sent must stay as it was, to be compared
            self._actions[behavior_name] = Actions(*map(np.copy, self._actions[behavior_name]))
        self._actions[behavior_name].put([row], checked)
        self._unset[behavior_name].discard(row)

    def close(self) -> None:
        """Close the wrapped env. Safe to call twice."""
        self._core.close()

    def _actions_given(self) -> list[Actions] | None:
        """None for a retry in which the caller has set no action since the outcome was shown."""
        untouched = all(len(self._unset[n]) == len(rows) for n, (_, rows) in self._waiting.items())
        if self._flight.under_way and (self._waiting or not self._actions) and untouched:
            return None
        return list(self._actions.values())

    def _require(self, name: str) -> None:
        if name not in self._specs:
            cure = f"Use one of {list(self._specs)}." if self._specs else "Call reset() first."
            raise stock.StockActionError(f"No behavior named {name!r} has spoken. {cure}")

    def _checked(self, name: str, action: Any, count: int) -> Actions:
        if isinstance(action, base_env.ActionTuple):
            parts = {"continuous": action.continuous, "discrete": action.discrete}
            action = {key: part for key, part in parts.items() if part is not None}
        spec = self._specs[name].action_spec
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
            standing = dict(self._shown)
            with guard:
                self._core.connect()
                self._begin()
            self._shown |= {
                name: (self._shown[name][0], each[1]) for name, each in standing.items()
            }

    def _begin(self) -> None:
        for name, (steps, _) in self._waiting.items():  # shown again, if the reset kept them
            self._arrived.setdefault(name, []).insert(0, steps)
        self._waiting = {}
        while self._core.shared.backlog or not self._anyone_waits():
            self._receive()
        self._connected = True
        self._show(terminals=False)

    def _send(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for name, (steps, rows) in waiting.items():
            self._core.send(self._core.waiting(steps.episode[rows]), self._actions[name])

    def _read_on(self) -> bool:
        talk = self._core.seats[0].talk
        try:
            self._receive()
            while not self._anyone_waits():
                # Such a scene may fall silent if it is stepped on, and then cannot be reset.
                if self._core.options.scene_reset and not any(each.open for each in talk.shown):
                    break
                self._receive()
        except BridgeError as error:
            if not self._arrived:
                raise
            self._late_error = error
        self._show(terminals=True)
        return True

    def _receive(self) -> None:
        for name, steps in self._core.recv().items():
            self._arrived.setdefault(name, []).append(steps)

    def _anyone_waits(self) -> bool:
        return any(tracker.unanswered for tracker in self._core.seats[0].talk.trackers.values())

    def _show(self, *, terminals: bool) -> None:
        arrived, self._arrived = self._arrived, {}
        self._actions, self._unset = {}, {}
        for name, spec in self._core.specs.items():
            if name not in self._specs:
                self._specs[name] = stock.stock_spec(spec)
            if name not in arrived:
                empty = base_env.DecisionSteps.empty, base_env.TerminalSteps.empty
                self._shown[name] = empty[0](self._specs[name]), empty[1](self._specs[name])
                continue
            steps = join(arrived[name])
            rows = steps.waiting.nonzero()[0]
            ended = (steps.kind == int(StepKind.LAST)).nonzero()[0]
            if not terminals:
                open_now = self._core.shared.ledger.episodes
                rows = rows[[episode in open_now for episode in steps.episode[rows].tolist()]]
                ended = ended[:0]
            self._shown[name] = (
                stock.decision_steps(spec, steps, rows),
                stock.terminal_steps(spec, steps, ended),
            )
            if len(rows):
                self._waiting[name] = steps, rows
                self._actions[name] = Actions.zeros(spec.actions, len(rows))
                self._unset[name] = set(range(len(rows)))
