"""One player's episodes as PettingZoo's games: a game lasts until all of its agents have ended.

Unity begins an agent again as soon as it ends. A FIRST that comes with or after a game's last
terminal therefore waits for the next game, and one that comes earlier is a revival.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Final

from unitybridge._engine import Pool
from unitybridge._front.named_rows import Row, agent_name, answer, rows_of
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import SceneError
from unitybridge._values.steps import StepKind

_IN_GROUPS: Final = (
    "These agents are in groups, so use UnityGroupEnv: there each group has its own games, as in a "
    "scene with several arenas, and a member may come back."
)


class Game:
    """Callers hold the pool's guard. Each method can be called again after an error.

    Attributes:
        possible: the only names that may appear, each with its place in order, or None for any.
        ids: the latest behavior and id of each name that has appeared.
        latest: the newest row of each agent that has been in this game, by name.
        live: the names of those that have not ended, by episode.
        waiting: the rows that need an action, by name.
    """

    def __init__(self, pool: Pool, possible: list[str] | None, *, together: bool) -> None:
        self.possible = {name: at for at, name in enumerate(possible)} if possible else None
        self.ids: dict[str, tuple[str, int]] = {}
        self._pool, self._together = pool, together
        self.clear()

    def clear(self) -> None:
        self.latest: dict[str, Row] = {}
        self.live: dict[int, str] = {}
        self.waiting: dict[str, Row] = {}

    def begin(self) -> None:
        """Wait for the next game's first agents, which are then `waiting`."""
        self._enter(self._admit(rows_of(self._pool.waiting())))

    def send(self, actions: Mapping[str, CheckedActions]) -> None:
        answer(self._pool, list(map(self.waiting.pop, actions)), actions.values())

    def advance(self) -> dict[str, Row]:
        """Wait for the next rows, and return those of this game."""
        rows = rows_of(self._pool.peek())
        news = {self.live[row.episode]: row for row in rows if row.episode in self.live}
        if sum(row.ended for row in news.values()) < len(self.live):
            news |= self._admit([row for row in rows if row.kind == StepKind.FIRST])
        self._pool.drop()
        self._enter(news)
        return news

    def describe(self, names: Iterable[str]) -> str:
        return ", ".join(f"{name} (id {self.latest[name].agent})" for name in list(names)[:20])

    def _enter(self, news: dict[str, Row]) -> None:
        self.latest |= news
        for name, row in news.items():
            if row.ended:
                del self.live[row.episode]
            else:
                self.live[row.episode], self.waiting[name] = name, row

    def _admit(self, firsts: list[Row]) -> dict[str, Row]:
        joining = dict(zip(self._names(firsts), firsts, strict=True)) if firsts else {}
        for name, row in joining.items():
            if name in self.latest:
                raise self._revival(name, row)
            if self.possible is not None and name not in self.possible:
                raise self._stranger(name, row)
        return joining

    def _names(self, rows: list[Row]) -> list[str]:
        """A name's number is the agent's index, unless this game has used that name already."""
        known = {owner: name for name, owner in self.ids.items()}
        names = [known.get((row.behavior, row.agent), "") for row in rows]
        busy = {*self.latest, *names}
        for at, row in enumerate(rows):
            if not names[at]:
                numbers = itertools.chain([row.steps.index.item(row.at)], itertools.count())
                choices = (agent_name(row.behavior, number) for number in numbers)
                names[at] = next(each for each in choices if each not in busy)
                self.ids[names[at]] = row.behavior, row.agent
                busy.add(names[at])
        return names

    def _revival(self, name: str, row: Row) -> SceneError:
        cure = (
            "If the scene has several arenas, use UnityVectorEnv or AgentPool. If it is one game, "
            "end the agents' episodes together, keep one that drops out disabled until the rest "
            "end, or derive them from the Unity package's EpisodeAgent."
        )
        return SceneError(
            f"{name} (id {row.agent}) began a new episode before the game of "
            f"{self.describe(self.latest)} was over. PettingZoo does not let an agent come back. "
            f"{_IN_GROUPS if row.steps.group[row.at] else cure}"
        )

    def _stranger(self, name: str, row: Row) -> SceneError:
        turns = " For agents that take turns, use UnityAECEnv." if self._together else ""
        return SceneError(
            f"Agent {row.agent} of {row.behavior!r} wants an action, and would be {name!r}, "
            f"which is not among the possible_agents {list(self.possible or ())[:20]}. If it joins "
            "late, pass possible_agents= with every name. If it is an agent that ended and came "
            "back under a new id or another behavior, PettingZoo forbids that: use "
            f"{'UnityGroupEnv' if row.steps.group[row.at] else 'AgentPool'}.{turns}"
        )
