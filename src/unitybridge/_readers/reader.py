"""What all readers share: a step that is sent once, and knowing whether the rows still hold.

To serve a new kind of env, subclass `Reader` or `EnvReader`, and list it in `__init__.py`.
"""

from __future__ import annotations

import abc
import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from gymnasium import Space

from unitybridge._assets.behavior import library_classes
from unitybridge._front.base import FrontEnd
from unitybridge._values.errors import BridgeError, UsageError
from unitybridge._values.steps import Array, Info, StepKind, Steps, join

Batch: TypeAlias = list[tuple[str, Steps]]  # rows, each part with the name of its behavior
# Makes two checked batches of observations, and of their action masks as the env gave them.
Observer: TypeAlias = Callable[[Any, Sequence[Any] | Array], tuple[Any, Array | None]]

# By the id of an unwrapped env, the reader that reset it last.
_latest: weakref.WeakValueDictionary[int, Reader] = weakref.WeakValueDictionary()


def unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def single_envs(env: Any) -> list[Any]:
    """The envs that a library's batch steps in this process. Empty if this is no such batch."""
    inner = unwrapped(env)
    return inner.envs if library_classes(inner) & {"DummyVecEnv", "SyncVectorEnv"} else []


def front_ends(env: Any) -> list[FrontEnd]:
    """Our envs under these wrappers and batches. Empty unless all are ours and in this process."""
    found = [unwrapped(each) for each in single_envs(env) or [env]]
    return found if all(isinstance(each, FrontEnd) for each in found) else []


class Reader(abc.ABC):
    """Drives one kind of env, and tells what happened as rows that read FIRST, MID..., LAST.

    Attributes:
        options: the names of the `Collector`'s options that apply to this kind of env.
        observation_space, action_space: one agent's.
        observe: an env's rows have no observations or masks until this is set.
        under_way: a step has gone out, and the rows that wait after it have not been taken.
        guard: on our own envs, Ctrl-C is raised in it only at a wait for Unity, or at its end.
    """

    options: ClassVar[tuple[str, ...]] = ()
    observation_space: Space[Any]
    action_space: Space[Any]

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observe: Observer = lambda obs, masks: (None, None)
        self.under_way = False
        self._is_ours = isinstance(unwrapped(env), FrontEnd)
        self._pools = [each._pool for each in front_ends(env)]
        self.guard = self._pools[0].guard if self._is_ours else contextlib.nullcontext()
        self._batch: Batch = []
        self._unanswered: Any = None  # the actions of a step that the env has not returned from
        self._outcome_unknown = False  # an error may have cost the outcome of a step
        self._moves_seen = self._moves_before_step = self._moves()

    @property
    def is_current(self) -> bool:
        """Whether the env stands where the rows so far say that it does."""
        is_latest = _latest.get(id(unwrapped(self.env))) is self
        return is_latest and not self._outcome_unknown and self._moves() == self._moves_seen

    @property
    @abc.abstractmethod
    def ready(self) -> bool:
        """Whether the env takes actions now. If not, `read_on` comes first."""

    @abc.abstractmethod
    def read_on(self) -> None:
        """Make one call that brings the env nearer to `ready`, such as the reset after an end."""

    def play(self, policy: Callable[..., Any]) -> None:
        """Step with a policy that takes and gives what the env itself does."""
        raise NotImplementedError

    def reset(self, seed: Any, options: Info | None) -> None:
        """Reset the env. Open episodes get an ABORT, unless the reader is no longer current."""
        if not self.is_current:
            self.forget()
        _latest[id(unwrapped(self.env))], self._outcome_unknown = self, True
        for _, steps in self._batch:
            steps.waiting[:] = False
        self._reset(seed, options)
        self.under_way, self._unanswered = False, None
        self._moves_seen, self._outcome_unknown = self._moves(), False

    def forget(self) -> None:
        """Drop the open episodes without a row."""
        self._batch = []

    def step(self, actions: Any) -> None:
        """Answer the waiting rows with a batch of actions, and go on until the env is `ready`.

        While a step is `under_way` this finishes that one, and does not look at `actions`.
        """
        self._require_current()
        if not self.under_way:
            self._unanswered, self._moves_before_step = actions, self._moves_seen
            self.under_way = True
        if self._unanswered is not None:
            self._call(self._answer)
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        while not self.ready:
            self._call(self.read_on)

    def take(self) -> Batch:
        """The rows since the last call. Those that wait are kept back until the env is `ready`."""
        batch, self._batch = self._batch, []
        if self.ready and self._unanswered is None:
            self.under_way = False
            return batch
        self._batch = [(name, steps[steps.waiting]) for name, steps in batch if steps.waiting.any()]
        return [(name, steps[~steps.waiting]) for name, steps in batch if not steps.waiting.all()]

    @abc.abstractmethod
    def _reset(self, seed: Any, options: Info | None) -> None: ...

    @abc.abstractmethod
    def _send(self, actions: Any) -> None:
        """Step the env. If that raises, change nothing, so that the same call can be made again."""

    def _answer(self) -> None:
        self._send(self._unanswered)
        self._unanswered = None

    def _call(self, move: Callable[[], None]) -> None:
        """Move the env on, and after an error work out whether that can be tried again."""
        self._outcome_unknown, steps_before = True, self._finished_steps()
        try:
            move()
        except BaseException as error:
            has_moved = self._moves() != self._moves_before_step
            if self._is_ours:  # it keeps a step's outcome, unless a wrapper has been given that
                self._outcome_unknown = self._finished_steps() != steps_before
            elif self._pools:
                self._outcome_unknown = has_moved
            else:  # in a batch, some envs may have moved
                self._outcome_unknown = hasattr(self.env, "num_envs") or not isinstance(
                    error, BridgeError
                )
            if self._unanswered is not None and not has_moved:
                self.under_way, self._unanswered = False, None
            raise
        finally:
            self._moves_seen = self._moves()
        self._outcome_unknown = False

    def _moves(self) -> int:
        return sum(pool.moves for pool in self._pools)

    def _finished_steps(self) -> int:
        return sum(pool.guard.finished_steps for pool in self._pools)

    def _require_current(self) -> None:
        if self._outcome_unknown:
            raise UsageError(
                "The last step was cut short inside a wrapper or another library's env, so it is "
                "not known what the game has played. Call the collector's reset()."
            )
        if not self.is_current:
            raise UsageError(
                "The env has been stepped, reset or evaluated without this collector, so the "
                "episodes that it shows are over or have moved on. Call the collector's reset()."
            )


class EnvReader(Reader):
    """For an env, whose agents have slots. Its episodes get their ids here."""

    _episodes = 0

    def take(self) -> Batch:
        """The rows go by slot."""
        batch = super().take()
        if len(batch) < 2:
            return batch
        steps = join([steps for _, steps in batch])
        return [("", steps[np.argsort(steps.agent, kind="stable")])]

    def _new_episodes(self, count: int) -> Array:
        self._episodes += count
        return np.arange(self._episodes - count, self._episodes, dtype=np.int64)

    def _add(
        self,
        slots: Any,
        episodes: Any,
        kinds: Any,
        seen: tuple[Any, Array | None],
        infos: Sequence[Info],
        rewards: Any = 0.0,
        truncated: Any = False,
    ) -> None:
        """Add a row for each slot. `kinds`, `rewards` and `truncated` may be one value for all."""
        count, slot = len(slots), np.array(slots, np.int64)
        kind = np.full(count, kinds, np.int8)
        steps = Steps(
            episode=np.array(episodes, np.int64),
            player=np.zeros(count, np.int64),
            agent=slot,
            kind=kind,
            obs=seen[0],
            reward=np.where(kind == StepKind.ABORT, 0.0, np.asarray(rewards, np.float64)),
            group_reward=np.zeros(count, np.float32),
            group=np.zeros(count, np.int64),
            truncated=(kind == StepKind.LAST) & truncated,
            action_mask=seen[1],
            waiting=kind < StepKind.LAST,
            info_by_row={row: info for row, info in enumerate(infos) if info},
            index=slot,
        )
        for row, info in enumerate(infos):
            if "group_reward" in info:
                steps.group_reward[row] = info["group_reward"]
                steps.group[row] = info.get("group", 0)
        self._batch.append(("", steps))


def end_kind(info: Info) -> StepKind:
    """An env tells of an episode that a relaunch cut off as of a truncated one, with a mark."""
    return StepKind.ABORT if info.get("aborted") else StepKind.LAST
