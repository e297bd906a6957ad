"""`UnityAECEnv`: agents that take turns, as a PettingZoo AEC env."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import numpy as np
from gymnasium.vector.utils import create_empty_array

from unitybridge._front.named_rows import Row
from unitybridge._front.pettingzoo.pettingzoo_env import AECEnv, PettingZooEnv
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import take

_BY_AGENT: Final = ("rewards", "_cumulative_rewards", "terminations", "truncations", "infos")


class UnityAECEnv(PettingZooEnv, AECEnv):  # type: ignore[misc]
    """One arena whose agents decide at any time. The turn goes to whoever Unity asks for.

    Unity says nothing of an agent before its first decision, so that is when it joins `agents`.
    Between its turns an agent's observation is that of its last one.

    Agents that ask together take their turns one by one. Inside TorchRL's and RLlib's own
    PettingZoo wrappers, `agents` lists all of `possible_agents` from the start, and an agent
    observes zeros until its first turn.

    Args:
        source, flatten_branches, others, render_mode, **options: as in `UnityParallelEnv`.
        possible_agents: every name that can appear. Without it the env has no such attribute.
    """

    _turns: list[str]  # the agents that Unity's last message was about, in the order of their turns
    _turn: int

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> None:
        """Start a game that has not been acted in. Unity begins one only if it has none."""
        with self._pool.guard:
            rows = self._new_game(seed, options)
            # The trainers' wrappers take the agents that they see after a reset for all that exist.
            absent = list(self._game.possible or ()) if self._for_trainer else []
            state: dict[str, Any] = {key: dict.fromkeys(absent, False) for key in _BY_AGENT}
            state["_cumulative_rewards"] = dict.fromkeys(absent, 0.0)
            state["infos"] = {name: self._absent_info(name) for name in absent}
            self.__dict__.update(self._with_news(state | {"agents": absent}, rows))

    def observe(self, agent: str) -> Any:
        """The agent's newest observation, or None before its first in this game."""
        row = self._game.latest.get(agent)
        if row is None and self._for_trainer:
            return take(create_empty_array(self.observation_space(agent), 1, np.zeros), 0)
        return None if row is None else row.obs

    def step(self, action: Any) -> None:
        """Act for `agent_selection`, with None if it has ended.

        After a timeout or Ctrl-C, call it again.
        """
        self._require_game()
        name = self.agent_selection
        if not self._has_ended(name):
            actions = [self._checked(name, action)]
        elif action is None or self._for_torchrl:  # TorchRL has no way to pass None
            actions = []
        else:
            raise UsageError(f"{name} has ended, so it takes no action. Call step(None).")
        changes = self._retry.step(actions, lambda: self._send(actions), self._outcome)
        # Nothing changes before this, so that a call which is cut short leaves the turn as it was.
        if actions and "_cumulative_rewards" not in changes:
            self._cumulative_rewards[name] = 0.0
        self.__dict__.update(changes)

    def _has_ended(self, name: str) -> bool:
        return bool(self.terminations[name] or self.truncations[name])

    def _send(self, actions: list[CheckedActions]) -> None:
        self._news: dict[str, Row] = {}
        for action in actions:
            self._game.send({self.agent_selection: action})

    def _outcome(self) -> dict[str, Any]:
        """The attributes that change. A dict that a user may have kept is copied, not changed."""
        mover, turn, game = self.agent_selection, self._turn + 1, self._game
        is_last, leaves = turn == len(self._turns), self._has_ended(mover)
        while is_last and game.live and not self._news:
            self._news = game.advance()
        state: dict[str, Any] = {}
        if leaves or self._news:
            state = {key: getattr(self, key).copy() for key in ("agents", *_BY_AGENT)}
            state["_cumulative_rewards"][mover] = 0.0
        if not self._turn:  # the rewards that came with this round have been shown
            state["rewards"] = dict.fromkeys(self.rewards, 0.0)
        if leaves:
            state["agents"].remove(mover)
            if not self._for_torchrl:
                for key in _BY_AGENT:
                    del state[key][mover]
        if self._news:
            return self._with_news(state, self._news)
        return state | {"_turn": turn, "agent_selection": mover if is_last else self._turns[turn]}

    def _with_news(self, state: dict[str, Any], news: dict[str, Row]) -> dict[str, Any]:
        """Starts a round: one turn for each of these rows, with those that have ended first."""
        if joined := [name for name in news if name not in state["infos"]]:
            state["agents"] = self._in_order([*state["agents"], *joined])
        for name, row in news.items():
            state["infos"][name] = self._info(name, row)
            state["terminations"][name], state["truncations"][name] = row.terminated, row.truncated
            earned = state["_cumulative_rewards"]
            earned[name] = earned.get(name, 0.0) + row.reward
        if joined:
            for key in _BY_AGENT[1:]:
                state[key] = {name: state[key][name] for name in self._in_order(state[key])}
        ended = {name for name, row in news.items() if row.ended}
        if self._for_trainer and not self._game.live:  # those that never came end with the game
            absent = {*state["agents"]} - self._game.latest.keys()
            flag = "truncations" if any(row.truncated for row in news.values()) else "terminations"
            state[flag] |= dict.fromkeys(absent, True)
            ended |= absent
        turns = [*filter(ended.__contains__, state["agents"])] if ended else []
        turns += self._in_order(self._game.waiting)
        rewards = dict.fromkeys(state["infos"], 0.0) | {n: row.reward for n, row in news.items()}
        state |= {"rewards": rewards, "agent_selection": turns[0], "_turns": turns, "_turn": 0}
        return state
