"""`UnityAECEnv`: agents that take turns, as a PettingZoo AEC env."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unitybridge._front.pettingzoo.base import AECEnv, PettingZooEnv
from unitybridge._front.rows import Row
from unitybridge._values.actions import Actions
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Info


class UnityAECEnv(PettingZooEnv, AECEnv):  # type: ignore[misc]
    """One arena whose agents decide at any time. The turn goes to whoever Unity asks for.

    Unity says nothing of an agent before its first decision, so that is when it joins `agents`.
    Between its turns an agent's observation is that of its last one.

    Args:
        source, flatten_branches, **options: as in `UnityParallelEnv`.
        possible_agents: every name that can appear. Without it the env has no such attribute.
    """

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> None:
        """Start a game that has not been acted in. Unity begins one only if it has none."""
        with self._pool.guard:
            infos = self._new_game(seed, options)
            self._rows = {name: self._game.latest[name] for name in infos}
            self.__dict__.update(self._state(self._rows, infos, {}, {}))

    def observe(self, agent: str) -> Any:
        """The agent's newest observation, or None before its first in this game."""
        row = self._game.latest.get(agent)
        return None if row is None else row.obs

    def step(self, action: Any) -> None:
        """Act for `agent_selection`, with None if it has ended.

        After a timeout or Ctrl-C, call it again.
        """
        self._require_game()
        name = self.agent_selection
        if not self._rows[name].ended:
            actions = [self._checked(name, action)]
        elif action is None:
            actions = []
        else:
            raise UsageError(f"{name} has ended, so it takes no action. Call step(None).")
        # In one go and last, so that a call which is cut short leaves the turn where it was.
        self.__dict__.update(self._retry.step(actions, lambda: self._send(actions), self._outcome))

    def _send(self, actions: list[Actions]) -> None:
        self._news: dict[str, Row] = {}
        for action in actions:
            self._game.send({self.agent_selection: action})

    def _outcome(self) -> dict[str, Any]:
        mover, game, news = self.agent_selection, self._game, self._news
        rows = {name: row for name, row in self._rows.items() if name != mover or not row.ended}
        untold = any(row.ended for row in rows.values())
        while game.live and not (untold or news or game.waiting):
            news |= game.advance()
        infos = self.infos | {name: self._info(name, row) for name, row in news.items()}
        rewards = {name: row.reward for name, row in news.items()}
        return self._state(rows | news, infos, rewards, self._cumulative_rewards | {mover: 0.0})

    def _state(
        self,
        rows: dict[str, Row],
        infos: dict[str, Info],
        rewards: dict[str, float],
        earned: dict[str, float],
    ) -> dict[str, Any]:
        """The attributes of an AECEnv. Agents that have ended take their turns first."""
        agents = self._in_order(rows)
        turns = [name for name in agents if rows[name].ended] or self._in_order(self._game.waiting)
        return {
            "_rows": rows,
            "agents": agents,
            "agent_selection": turns[0] if turns else self.agent_selection,
            "rewards": {name: rewards.get(name, 0.0) for name in agents},
            "_cumulative_rewards": {n: earned.get(n, 0.0) + rewards.get(n, 0.0) for n in agents},
            "terminations": {name: rows[name].terminated for name in agents},
            "truncations": {name: rows[name].truncated for name in agents},
            "infos": {name: infos[name] for name in agents},
        }
