"""One player's episodes as PettingZoo's games: a game lasts until all of its agents have ended.

Unity begins an agent again as soon as it ends. A FIRST that comes with or after a game's last
terminal is therefore kept for the next game, and one that comes earlier is a revival.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from unitybridge._front.names import Names
from unitybridge._pool.core import PoolCore
from unitybridge._values.actions import Actions
from unitybridge._values.errors import SceneError
from unitybridge._values.steps import StepKind, Steps, take


class Row(NamedTuple):
    """One of the pool's rows."""

    behavior: str
    steps: Steps
    at: int
    episode: int
    agent: int
    kind: int

    @property
    def obs(self) -> Any:
        return take(self.steps.obs, self.at)

    @property
    def reward(self) -> float:
        return float(self.steps.reward[self.at])

    @property
    def ended(self) -> bool:
        return self.kind in (StepKind.LAST, StepKind.ABORT)

    @property
    def truncated(self) -> bool:
        return self.kind == StepKind.ABORT or bool(self.steps.truncated[self.at])

    @property
    def terminated(self) -> bool:
        return self.ended and not self.truncated


class Match:
    """Callers hold `interrupts.guard`. Each method can be called again after an error.

    Attributes:
        possible: the only names that may appear, or None for any.
        latest: the newest row of each agent that has been in this game.
        live: the names of those that have not ended, by episode.
        waiting: the rows that need an action, by name.
    """

    def __init__(self, core: PoolCore, possible: list[str] | None) -> None:
        self.possible = possible
        self.latest: dict[str, Row] = {}
        self.live: dict[int, str] = {}
        self.waiting: dict[str, Row] = {}
        self._core = core
        self._seat = core.seats[0]
        self._names = Names()
        self._unplayed: dict[int, Row] = {}  # FIRST rows by episode, of this game or the next

    def name_crew(self) -> list[str]:
        """Name the agents that spoke first, in the order of their ids."""
        trackers = self._seat.talk.trackers.items()
        crew = [(name, agent) for name, each in trackers for agent in (*each.open, *each.parked)]
        return self._names.give(sorted(crew, key=lambda each: each[1]), (), ())

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> bool:
        """End the game, and return whether the seed took effect. `begin` must follow."""
        seeded = self._core.reset(seed, options)[0]
        self.latest, self.live, self.waiting = {}, {}, {}
        return seeded

    def begin(self) -> None:
        """Wait for the next game's first agents, which are then `waiting`."""
        while self._core.shared.backlog or not self._unplayed:
            self._drop(self._peek())
        self._enter(self._admit(list(self._unplayed.values())))

    def send(self, name: str, actions: Actions) -> None:
        episode = self.waiting.pop(name).episode
        self._unplayed.pop(episode, None)
        self._core.send(self._core.waiting([episode]), actions)

    def advance(self) -> dict[str, Row]:
        """Wait for the next rows, and return those of this game."""
        rows = self._peek()
        news = {self.live[row.episode]: row for row in rows if row.episode in self.live}
        if sum(row.ended for row in news.values()) < len(self.live):
            news |= self._admit([row for row in rows if row.kind == StepKind.FIRST])
        self._drop(rows)
        self._enter(news)
        return news

    def describe(self, names: Iterable[str]) -> str:
        return ", ".join(f"{name} (id {self.latest[name].agent})" for name in list(names)[:20])

    def _peek(self) -> list[Row]:
        return [
            Row(behavior, steps, at, *fields)
            for behavior, steps in self._core.peek().items()
            for at, fields in enumerate(
                zip(steps.episode.tolist(), steps.agent.tolist(), steps.kind.tolist(), strict=True)
            )
        ]

    def _drop(self, rows: list[Row]) -> None:
        self._core.shared.backlog.drop()
        for row in rows:
            if row.kind == StepKind.FIRST:
                self._unplayed[row.episode] = row
            else:
                self._unplayed.pop(row.episode, None)

    def _enter(self, news: dict[str, Row]) -> None:
        self.latest |= news
        for name, row in news.items():
            if row.ended:
                del self.live[row.episode]
                self._seat.talk.held.add(row.agent)  # an EpisodeAgent stays parked until reset
            else:
                self.live[row.episode], self.waiting[name] = name, row

    def _admit(self, firsts: list[Row]) -> dict[str, Row]:
        if not firsts:
            return {}
        agents = [(row.behavior, row.agent) for row in firsts]
        names = self._names.give(agents, self.latest, self._seat.talk.roster.members)
        joining = dict(zip(names, firsts, strict=True))
        for name, row in joining.items():
            if name in self.latest:
                raise self._revival(f"{name} (id {row.agent})")
            if self.possible is not None and name not in self.possible:
                raise self._stranger(name, row)
        return joining

    def _revival(self, who: str) -> SceneError:
        return SceneError(
            f"{who} began a new episode before the game of {self.describe(self.latest)} was over. "
            "PettingZoo does not let an agent come back. End the agents' episodes together, keep "
            "one that drops out disabled until the rest end, or derive them from the Unity "
            "package's EpisodeAgent. For independent arenas, use UnityVectorEnv or AgentPool."
        )

    def _stranger(self, name: str, row: Row) -> SceneError:
        return SceneError(
            f"Agent {row.agent} of {row.behavior!r} wants an action, and would be {name!r}, "
            f"which is not among the possible_agents {(self.possible or [])[:20]}. If it joins "
            "late, pass possible_agents= with every name. If it is an agent that ended and came "
            "back under a new id, PettingZoo forbids that: use UnityVectorEnv or AgentPool. For "
            "agents that take turns, use UnityAECEnv."
        )
