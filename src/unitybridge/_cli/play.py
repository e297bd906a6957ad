"""Plays any scene with random actions, and notes what happens."""

from __future__ import annotations

import dataclasses
import math
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from unitybridge._engine import Level, Pool
from unitybridge._links.log_text import LoggedException
from unitybridge._links.player import Player
from unitybridge._values.actions import check_actions
from unitybridge._values.errors import BridgeError
from unitybridge._values.options import Options
from unitybridge._values.random_actions import random_actions
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Array, Info, StepKind, Steps


class PlayedRow(NamedTuple):
    """One of the pool's rows, with a checksum for its observation. Messages count from 1.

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
    obs_checksum: int

    @property
    def reward_before_start(self) -> float:
        keys = ("reward_before_start", "group_reward_before_start")
        return float(sum(self.info.get(key, 0.0) for key in keys))

    @property
    def outcome(self) -> tuple[Any, ...]:
        """What is compared between two plays."""
        return self.kind, self.truncated, self.reward, self.reward_before_start, self.obs_checksum


@dataclass
class SensorValues:
    """What one sensor has shown, for each of its values.

    Attributes:
        other_starts: how many episodes began with another value than the very first.
    """

    first: Array
    low: Array
    high: Array
    other_starts: Array

    @classmethod
    def starting_with(cls, obs: Array) -> SensorValues:
        return cls(obs.copy(), obs.copy(), obs.copy(), np.zeros(obs.shape, int))

    def add(self, obs: Array, kind: Array) -> None:
        self.low = np.minimum(self.low, obs.min(axis=0))
        self.high = np.maximum(self.high, obs.max(axis=0))
        self.other_starts += (obs[kind == StepKind.FIRST] != self.first).sum(axis=0)


@dataclass
class Run:
    """What a play showed.

    Attributes:
        sensors: by behavior, and then by the sensor's key.
        waits: the seconds that each batch of rows took to come.
        phantoms: for each, the message by which it had come.
        levels: the Unity package's level of each agent that has one. None without the package.
        error: what ended the play early, if anything did.
        bridge_seconds: this thread's processor time in the pool. The rest there is waiting.
    """

    specs: dict[str, BehaviorSpec]
    stats: Stats
    exceptions: Counter[LoggedException]
    seed: int
    ml_agents: tuple[int, ...] | None
    start_seconds: float
    rows: list[PlayedRow] = field(default_factory=list)
    sensors: dict[str, dict[str, SensorValues]] = field(default_factory=lambda: defaultdict(dict))
    waits: list[float] = field(default_factory=list)
    phantoms: list[int] = field(default_factory=list)
    levels: dict[int, int] | None = None
    error: BridgeError | None = None
    interrupted: bool = False
    pool_seconds: float = 0.0
    bridge_seconds: float = 0.0

    @property
    def rate(self) -> float:
        """Messages a second."""
        return self.stats.messages / self.pool_seconds

    def rows_of(self, behavior: str) -> list[PlayedRow]:
        return [row for row in self.rows if row.behavior == behavior]


def play(
    source: Player,
    options: Options,
    *,
    steps: int,
    seconds: float = math.inf,
    keep_rows: bool = False,
    other_actions: Iterable[PlayedRow] = (),
    other_seed: int = 1,
    wait_out_silence: bool = True,
) -> Run:
    """A failure before the first decision is raised. A later one, or Ctrl-C, ends the play.

    The actions follow from the player's seed, so a game that repeats gives the same rows again.

    Args:
        keep_rows: also pace `EpisodeAgent`s as a vector env would.
        other_actions: decisions of an earlier play that get another random action this time.
        other_seed: for those actions.
        wait_out_silence: go past `seconds` while the player is silent, up to its timeout.
    """
    launched = time.perf_counter()
    own = dataclasses.replace(options, group_reward_weight=0, looks_ahead=True, blank_cameras=True)
    pool = Pool(source, own)
    try:
        [scene] = pool.connect()
        run = Run(
            pool.behaviors.specs,
            pool.stats,
            pool.exceptions,
            scene.seed,
            scene.ml_agents,
            start_seconds=time.perf_counter() - launched,
        )
        if keep_rows and scene.levels is not None and len(next(iter(scene.agents.values()))) > 1:
            pool.pace(0, ahead=True, lockstep=True)
        try:
            loop = _RandomLoop(pool, run, keep_rows, other_actions, other_seed)
            loop.go(steps, time.perf_counter() + seconds, wait_out_silence)
        except BridgeError as error:
            run.error = error
        except KeyboardInterrupt:
            run.interrupted = True
        if (levels := pool.connect()[0].levels) is not None:
            run.levels = {agent: min(each, Level.EPISODE_AGENT) for agent, each in levels.items()}
    finally:
        pool.close()
    return run


class _RandomLoop:
    def __init__(
        self,
        pool: Pool,
        run: Run,
        keep_rows: bool,
        other_actions: Iterable[PlayedRow],
        other_seed: int,
    ) -> None:
        self._pool = pool
        self._run = run
        self._keep_rows = keep_rows
        self._other_actions = {
            (row.message, row.agent) for row in other_actions if row.kind is not StepKind.LAST
        }
        self._random = np.random.default_rng(run.seed)
        self._other_random = np.random.default_rng([run.seed, other_seed])

    def go(self, steps: int, deadline: float, wait_out_silence: bool) -> None:
        pool, run = self._pool, self._run
        while True:
            asked = time.perf_counter()
            timeout = math.inf if wait_out_silence else deadline - asked
            if not (batch := self._timed(pool.peek, timeout=timeout)):
                return
            run.waits.append(time.perf_counter() - asked)
            pool.drop()
            due = pool.due_for_reset()
            run.phantoms += [run.stats.messages] * (run.stats.phantoms - len(run.phantoms))
            for name, rows in batch.items() if self._keep_rows else ():
                # A reset replaces the episodes that have just begun, so they are left out.
                kept = rows.kind == StepKind.LAST if due else rows.kind != StepKind.ABORT
                if kept.any():
                    self._keep(name, rows[kept])
            if run.stats.messages >= steps or time.perf_counter() > deadline:
                return
            if due:
                self._timed(pool.reset, reissue=True)
                continue
            for name, rows in batch.items():
                if rows.waiting.any():
                    self._act(name, rows[rows.waiting])

    def _act(self, behavior: str, rows: Steps) -> None:
        spec, message = self._run.specs[behavior].actions, self._run.stats.messages
        parts = random_actions(spec, len(rows), rows.action_mask, self._random)
        if self._other_actions:
            chosen = [(message, agent) in self._other_actions for agent in rows.agent.tolist()]
            others = random_actions(spec, len(rows), rows.action_mask, self._other_random)
            for key, part in parts.items():
                part[chosen] = others[key][chosen]
        self._timed(self._pool.send, rows.episode, check_actions(spec, parts, len(rows)))

    def _keep(self, behavior: str, rows: Steps) -> None:
        run, checksums = self._run, [0] * len(rows)
        for sensor in run.specs[behavior].observed:
            obs = rows.obs[sensor.key] if isinstance(rows.obs, dict) else rows.obs
            if sensor.key not in run.sensors[behavior]:
                run.sensors[behavior][sensor.key] = SensorValues.starting_with(obs[0])
            run.sensors[behavior][sensor.key].add(obs, rows.kind)
            checksums = [zlib.crc32(obs[at].tobytes(), old) for at, old in enumerate(checksums)]
        rewards = rows.reward + rows.group_reward
        columns = rows.agent, rows.kind, rows.truncated, rewards, rows.info, rows.group
        run.rows += [
            PlayedRow(run.stats.messages, behavior, agent, StepKind(kind), *rest)
            for agent, kind, *rest in zip(
                *(each.tolist() for each in (*columns, rows.group_reward)), checksums, strict=True
            )
        ]

    def _timed(self, call: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        wall, processor = time.perf_counter(), time.thread_time()
        with self._pool.guard:
            result = call(*args, **keywords)
        self._run.pool_seconds += time.perf_counter() - wall
        self._run.bridge_seconds += time.thread_time() - processor
        return result
