"""`UnityParallelEnv`: agents that decide together, as a PettingZoo parallel env."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from unitybridge._front import refusals
from unitybridge._front.named_rows import Row
from unitybridge._front.pettingzoo.pettingzoo_env import ParallelEnv, PettingZooEnv
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Info

Outcome: TypeAlias = tuple[
    dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], dict[str, Info]
]


class UnityParallelEnv(PettingZooEnv, ParallelEnv):  # type: ignore[misc]
    """One arena, of any behaviors and teams, whose agents end together or drop out.

    An agent's name is its behavior, its team and a number, as in `Striker_team1_0`. A scene in
    which an agent begins again before the others have ended is refused.

    CheckedActions for `possible_agents` that are not in `agents` are ignored. These points hold for
    `UnityAECEnv` too:

    - Until a team has spoken, its spaces are taken from another team of its behavior, and checked
      when it does. The spaces of a behavior that has not spoken at all are not known.
    - `info["action_mask"]` has the form that `action_space(agent).sample` takes. It is `int8` with
      1 for allowed, a tuple for several branches, and a dict for hybrid actions.
    - A relaunch truncates the game, with reward 0, the last real observations and
      `info["aborted"]`.
    - There is no `state()`.
    - Inside TorchRL's own PettingZoo wrapper, infos hold only numbers under fixed keys.
      `episode_stats` gives `episode_r`, `episode_l` and `episode_t` there, and a hybrid action's
      mask is `discrete_mask`.

    Args:
        source: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`.
        possible_agents: every name that can appear. By default, the agents that decide first.
        flatten_branches: offer the discrete branches as one `Discrete` of all combinations.
        others: as in `AgentPool`. Those behaviors' agents are not among `agents`.
        render_mode, **options: as in `UnityEnv`.
    """

    _together = True

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Info]]:
        """Start a game that has not been acted in. Unity begins one only if it has none."""
        with self._pool.guard:
            rows = self._new_game(seed, options)
            infos = {name: self._info(name, row) for name, row in rows.items()}
            self.agents = list(rows)
            return {name: row.obs for name, row in rows.items()}, infos

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        """Send one action for each of `agents`. After a timeout or Ctrl-C, call it again."""
        self._require_game()
        self._check_names(actions)
        checked = {name: self._checked(name, actions[name]) for name in self.agents}
        outcome: Outcome = self._retry.step(
            list(checked.values()), lambda: self._send(checked), self._outcome
        )
        self.agents = self._in_order(self._game.waiting)
        return outcome

    def _check_names(self, actions: Mapping[str, Any]) -> None:
        """Actions for the other `possible_agents` are ignored, since trainers send them all."""
        if not isinstance(actions, Mapping):
            problem = f"Got a {type(actions).__name__}"
        elif missing := [name for name in self.agents if name not in actions]:
            problem = f"There is no action for {missing[:20]}"
        elif unknown := actions.keys() - set(self.possible_agents):
            problem = f"There are no agents named {list(unknown)!r:.200}"
        else:
            return
        raise UsageError(
            f"{problem}. Pass a dict with an action for each of {self.agents[:20]}. "
            "Nothing was sent."
        )

    def _send(self, actions: dict[str, CheckedActions]) -> None:
        self._news: dict[str, Row] = {}
        self._game.send(actions)

    def _outcome(self) -> Outcome:
        game = self._game
        while late := [name for name in self.agents if name not in self._news]:
            if game.waiting:
                cure = f"{refusals.SAME_PERIOD}, or use UnityAECEnv or AgentPool."
                raise refusals.out_of_step(game.describe(game.waiting), game.describe(late), cure)
            self._news |= game.advance()
        rows = [(name, self._news[name]) for name in self._in_order(self._news)]
        return (
            {name: row.obs for name, row in rows},
            {name: row.reward for name, row in rows},
            {name: row.terminated for name, row in rows},
            {name: row.truncated for name, row in rows},
            {name: self._info(name, row) for name, row in rows},
        )
