"""The pool's rows one at a time, for the front ends that speak of agents by name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from unitybridge._engine import Pool
from unitybridge._values.actions import CheckedActions
from unitybridge._values.specs import team_of, without_team
from unitybridge._values.steps import StepKind, Steps, take


class Row(NamedTuple):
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


def rows_of(batch: Mapping[str, Steps]) -> list[Row]:
    return [
        Row(behavior, steps, at, *fields)
        for behavior, steps in batch.items()
        for at, fields in enumerate(
            zip(steps.episode.tolist(), steps.agent.tolist(), steps.kind.tolist(), strict=True)
        )
    ]


def answer(pool: Pool, rows: Iterable[Row], actions: Iterable[CheckedActions]) -> None:
    """Send each row's one action."""
    by_behavior = defaultdict(list)
    for row, action in zip(rows, actions, strict=True):
        by_behavior[row.behavior].append((row.episode, *action))
    for parts in by_behavior.values():
        episodes, *columns = zip(*parts, strict=True)
        pool.send(episodes, CheckedActions(*map(np.concatenate, columns)))


def agent_name(behavior: str, number: int) -> str:
    """The name that PettingZoo and RLlib know an agent by, such as `Striker_team1_0`."""
    return f"{without_team(behavior)}_team{team_of(behavior)}_{number}"
