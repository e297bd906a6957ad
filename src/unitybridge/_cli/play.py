"""Plays any scene with random actions, and notes what happens."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from unitybridge._engine import Level, Pool
from unitybridge._links.player import Player
from unitybridge._values.actions import check_actions
from unitybridge._values.errors import BridgeError
from unitybridge._values.options import Options
from unitybridge._values.random_actions import random_actions
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Info, StepKind, Steps, view


class Mark(NamedTuple):
    """One of the pool's rows, without its observation. Messages count from 1.

    `reward` includes `group_reward`.
    """

    message: int
    behavior: str
    agent: int
    kind: StepKind
    truncated: bool
    reward: float
    info: Info
    group: int
    group_reward: float


@dataclass
class Run:
    """What a play showed.

    Attributes:
        phantoms: for each, the message by which it had come.
        levels: the Unity package's level of each agent that has one. None without the package.
        error: what ended the play early, if anything did.
        bridge_seconds: this thread's processor time in the pool. The rest there is waiting.
    """

    specs: dict[str, BehaviorSpec] = field(default_factory=dict)
    stats: Stats = field(default_factory=Stats)
    marks: list[Mark] = field(default_factory=list)
    phantoms: list[int] = field(default_factory=list)
    ml_agents: tuple[int, ...] | None = None
    levels: dict[int, int] | None = None
    error: BridgeError | None = None
    interrupted: bool = False
    start_seconds: float = 0.0
    pool_seconds: float = 0.0
    bridge_seconds: float = 0.0


def play(
    source: Player, options: Options, *, steps: int, seconds: float = math.inf, survey: bool = False
) -> Run:
    """A failure before the first decision is raised. A later one, or Ctrl-C, ends the play.

    With `survey` the rows are kept, and `EpisodeAgent`s are paced as a vector env would pace them.
    """
    launched = time.perf_counter()
    pool = Pool(source, dataclasses.replace(options, group_reward_weight=0))
    try:
        [scene] = pool.connect()
        run = Run(pool.behaviors.specs, pool.stats, start_seconds=time.perf_counter() - launched)
        if survey and scene.levels is not None and len(next(iter(scene.agents.values()))) > 1:
            pool.pace(0, ahead=True, lockstep=True)
        run.ml_agents = scene.ml_agents
        try:
            _Session(pool, run, survey, scene.seed).go(steps, time.perf_counter() + seconds)
        except BridgeError as error:
            run.error = error
        except KeyboardInterrupt:
            run.interrupted = True
        if (levels := pool.connect()[0].levels) is not None:
            run.levels = {agent: min(each, Level.EPISODE_AGENT) for agent, each in levels.items()}
    finally:
        pool.close()
    return run


class _Session:
    def __init__(self, pool: Pool, run: Run, survey: bool, seed: int) -> None:
        self._pool = pool
        self._run = run
        self._survey = survey
        self._random = np.random.default_rng(seed)

    def go(self, steps: int, deadline: float) -> None:
        pool, run = self._pool, self._run
        while True:
            batch = self._timed(pool.peek)
            pool.drop()
            run.phantoms += [run.stats.messages] * (run.stats.phantoms - len(run.phantoms))
            for name, rows in batch.items() if self._survey else ():
                run.marks += _marks(run.stats.messages, name, rows)
            if run.stats.messages >= steps or time.perf_counter() > deadline:
                return
            for name, rows in batch.items():
                if len(episodes := rows.episode[rows.waiting]):
                    spec, mask = run.specs[name].actions, view(rows.action_mask, rows.waiting)
                    parts = random_actions(spec, len(episodes), mask, self._random)
                    actions = check_actions(spec, parts, len(episodes))
                    self._timed(pool.send, episodes, actions)

    def _timed(self, call: Callable[..., Any], *args: Any) -> Any:
        wall, processor = time.perf_counter(), time.thread_time()
        with self._pool.guard:
            result = call(*args)
        self._run.pool_seconds += time.perf_counter() - wall
        self._run.bridge_seconds += time.thread_time() - processor
        return result


def _marks(message: int, behavior: str, rows: Steps) -> list[Mark]:
    columns = (rows.agent, rows.kind, rows.truncated, rows.reward + rows.group_reward, rows.info)
    return [
        Mark(message, behavior, agent, StepKind(kind), *rest)
        for agent, kind, *rest in zip(
            *(each.tolist() for each in (*columns, rows.group, rows.group_reward)), strict=True
        )
    ]
