"""Which of a player's episodes play in the current RLlib episode, and under which names.

RLlib wants every name in advance, lets none come back, and keeps an episode's data until it ends.
Unity's agents begin again for ever. So each of their episodes takes the next unused name, and
RLlib's episode is cut before the names run out. The agents play on, under new names, in the next.

RLlib cannot carry an action over from one episode to the next. A cut is therefore exact only at a
moment when every action has had its outcome.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Final

import numpy as np

from unitybridge._engine import Pool
from unitybridge._front.named_rows import Row, agent_name, answer, rows_of
from unitybridge._values.actions import CheckedActions, check_actions
from unitybridge._values.errors import SceneError
from unitybridge._values.random_actions import random_actions
from unitybridge._values.specs import without_team
from unitybridge._values.steps import StepKind, view

_HORIZONS_TO_WAIT_FOR_A_CUT: Final = 10
_MOST_RANDOM_STEPS: Final = 10_000


@dataclass
class News:
    """One step's news, by name.

    Attributes:
        answered: those whose action has had its outcome.
        joined: those that RLlib has not seen before.
        unanswered: those whose action was still out at a lossy cut.
        last: whether RLlib's episode ends here.
    """

    answered: dict[str, Row]
    joined: dict[str, Row]
    unanswered: dict[str, Row]
    last: bool


class RLlibEpisode:
    """Callers hold the pool's guard. Each method can be called again after an error.

    Attributes:
        capacity: how many names each behavior has. Empty until the behaviors are known.
        names: of the episodes that play in RLlib's, by id. Empty once that is over.
        waiting: the episodes that need an action, by id, named or not.
    """

    def __init__(self, pool: Pool, horizon: int, lossy_cuts: bool) -> None:
        self.capacity: dict[str, int] = {}
        self.names: dict[int, str] = {}
        self.waiting: dict[int, Row] = {}
        self._pool = pool
        self._horizon = horizon
        self._lossy_cuts = lossy_cuts
        self._open: dict[int, Row] = {}
        self._ended: dict[int, Row] = {}  # named, and not handed out yet
        self._used: Counter[str] = Counter()
        self._steps = 0

    @property
    def under_way(self) -> bool:
        """Whether an open episode has been acted in."""
        return any(
            row.kind != StepKind.FIRST or id_ not in self.waiting for id_, row in self._open.items()
        )

    def end(self) -> None:
        """End RLlib's episode. The episodes in Unity go on."""
        self.names, self._ended, self._used, self._steps = {}, {}, Counter(), 0

    def listen(self) -> None:
        """Wait until an agent needs an action."""
        while self._pool.peek(()) or not self.waiting:
            self._absorb()

    def meet(self, behaviors: Collection[str]) -> None:
        """Play at random until these behaviors have spoken."""
        specs, random = self._pool.behaviors.specs, np.random.default_rng()
        for _ in range(_MOST_RANDOM_STEPS):
            if not (awaited := sorted({*behaviors} - {*specs, *map(without_team, specs)})):
                return
            self.step_at_random(random)
        raise SceneError(
            f"The late_behaviors {awaited!r:.200} did not speak in {_MOST_RANDOM_STEPS} steps "
            f"of random play; only {list(specs)} did. Check the names, or let them decide sooner."
        )

    def step_at_random(self, random: np.random.Generator) -> None:
        """Answer the agents that wait, and take in the next rows."""
        self.listen()
        rows, actions = list(self.waiting.values()), []
        for row in rows:
            spec = self._pool.behaviors.specs[row.behavior].actions
            mask = view(row.steps.action_mask, slice(row.at, row.at + 1))
            actions.append(check_actions(spec, random_actions(spec, 1, mask, random), 1))
        self.send(rows, actions)
        self._absorb()

    def begin(self) -> dict[str, Row]:
        self.listen()
        if crowded := self._out_of_names(share=1):
            raise SceneError(
                f"More agents of {crowded!r} want an action than its {self.capacity[crowded]} "
                "names allow. Raise max_agents to several times the most that play at once."
            )
        return self._name_newcomers()

    def send(self, rows: list[Row], actions: list[CheckedActions]) -> None:
        for row in rows:
            del self.waiting[row.episode]
        answer(self._pool, rows, actions)

    def advance(self) -> News:
        """Wait until an agent needs an action, or all that have a name have ended."""
        while not self.waiting and len(self._ended) < len(self.names):
            self._absorb()
        heard = self._ended | self.waiting
        answered = {name: heard[id_] for id_, name in self.names.items() if id_ in heard}
        silent = {name: self._open[id_] for id_, name in self.names.items() if id_ not in heard}
        if len(self._ended) == len(self.names) or self._cut_is_due(silent):
            self.end()
            return News(answered, {}, silent, last=True)
        for episode in self._ended:
            del self.names[episode]
        self._ended = {}
        self._steps += 1
        return News(answered, self._name_newcomers(), {}, last=False)

    def _cut_is_due(self, silent: dict[str, Row]) -> bool:
        crowded = self._out_of_names(share=1 if silent else 0.5)
        horizon = self._horizon * (_HORIZONS_TO_WAIT_FOR_A_CUT if silent else 1)
        due = crowded is not None or self._steps + 1 >= horizon
        if due and silent and not self._lossy_cuts:
            limit = f"horizon={self._horizon}"
            if crowded is not None:
                limit = f"max_agents={self.capacity[crowded]}"
            agents = sorted(row.agent for row in silent.values())
            raise SceneError(
                f"RLlib's episode has reached the bound that {limit} sets, but the agents "
                f"{agents[:20]} still wait for their actions' outcomes, and the scene has had no "
                "recent step on which none did. RLlib cannot carry an action into its next "
                "episode. Raise that option if such steps are only rare. Otherwise let the agents "
                "decide together or end together, or pass lossy_cuts=True to give up one "
                "transition for each such agent at each cut."
            )
        return due

    def _out_of_names(self, *, share: float) -> str | None:
        """Returns a behavior whose newcomers would take it past this share of its names."""
        new = Counter(row.behavior for row in self._newcomers().values())
        for behavior, count in new.items():
            if behavior not in self.capacity:
                raise SceneError(
                    f"The behavior {behavior!r} spoke for the first time after RLlib had asked "
                    f"for the spaces, when only {list(self.capacity)} had. "
                    f"Put 'late_behaviors': [{behavior!r}] in env_config."
                )
            if self._used[behavior] + count > share * self.capacity[behavior]:
                return behavior
        return None

    def _newcomers(self) -> dict[int, Row]:
        return {id_: row for id_, row in self.waiting.items() if id_ not in self.names}

    def _name_newcomers(self) -> dict[str, Row]:
        joined = {}
        for episode, row in self._newcomers().items():
            behavior = row.behavior
            self.names[episode] = name = agent_name(behavior, self._used[behavior])
            self._used[behavior] += 1
            joined[name] = row
        return joined

    def _absorb(self) -> None:
        rows = rows_of(self._pool.peek())
        self._pool.drop()
        for row in rows:
            self._take(row)

    def _take(self, row: Row) -> None:
        self._open[row.episode] = row
        if not row.ended:
            self.waiting[row.episode] = row
            return
        del self._open[row.episode]
        self.waiting.pop(row.episode, None)
        if row.episode in self.names:
            self._ended[row.episode] = row
