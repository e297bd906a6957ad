"""What the `Collector` needs of a reader, and the base for envs that have no episode ids.

To serve a new kind of env, subclass `Reader` or `SlotReader`, and list it in `_collector.py`.
"""

from __future__ import annotations

import abc
import itertools
from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from unitybridge._values.steps import Array, Info, StepKind, Steps
from unitybridge.torch._parts import Parts, plain


class Reader(abc.ABC):
    """Drives one kind of env, and tells what happened as one behavior's `Steps`.

    Attributes:
        options: the names of the `Collector`'s options that the constructor takes after the env.
    """

    options: ClassVar[tuple[str, ...]] = ()
    observation_space: Space[Any]
    action_space: Space[Any]

    def __init__(self, env: Any) -> None:
        self.env = env

    @abc.abstractmethod
    def reset(self, seed: int | None, options: Info | None) -> None:
        """Abandon the open episodes and reset the env."""

    @abc.abstractmethod
    def send(self, actions: list[Array]) -> None:
        """Answer the rows that wait. `actions` has one batch for each part of the space."""

    @abc.abstractmethod
    def read_on(self) -> None:
        """Go on until some row waits, beginning new episodes as the env requires."""

    @abc.abstractmethod
    def take(self) -> Steps | None:
        """The rows since the last call, if there are any."""


class _Row(NamedTuple):
    slot: int
    episode: int
    kind: StepKind
    obs: list[Array]
    action_mask: Array | None
    info: Info
    reward: float = 0.0
    truncated: bool = False


class SlotReader(Reader):
    """Numbers the episodes of an env that reports each agent under a key: a slot, name or id."""

    def __init__(self, env: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = observation_space, action_space
        self._obs = Parts(observation_space, "The env's obs")
        self._action = Parts(action_space, "actions")
        self._mask = plain("The env's action_mask", bool, (self._action.choices,)).each[0]
        self._all_allowed = np.ones((1, self._action.choices), bool)
        self._ids = itertools.count()
        self._rows: list[_Row] = []
        self._open: dict[Hashable, _Row] = {}
        self._waiting: dict[Hashable, int] = {}

    def slot(self, key: Any) -> int:
        return int(key)

    def begin(self, key: Hashable, obs: Any, info: Info) -> None:
        self._add(
            key, _Row(self.slot(key), next(self._ids), StepKind.FIRST, *self._seen(obs, info))
        )

    def advance(
        self, key: Hashable, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Info
    ) -> None:
        """Note the outcome of an agent's action. With no open episode, this begins one."""
        ended = bool(terminated or truncated)
        if key not in self._open:
            if not ended:  # otherwise it came and went before we could act
                self.begin(key, obs, info)
        elif info.get("aborted"):
            self.abort(key, info)
        else:
            kind = StepKind.LAST if ended else StepKind.MID
            seen, cut = self._seen(obs, info), ended and not terminated
            self._add(
                key, _Row(self.slot(key), self._open[key].episode, kind, *seen, float(reward), cut)
            )

    def abort(self, key: Hashable, info: Info) -> None:
        self._add(key, self._open[key]._replace(kind=StepKind.ABORT, reward=0.0, info=info))

    def abort_all(self) -> None:
        for key in list(self._open):
            self.abort(key, {})

    def waiting(self) -> list[Any]:
        """The keys that need an action, in the order of their rows."""
        return sorted(self._waiting, key=self._waiting.__getitem__)

    def by_key(self, actions: list[Array]) -> dict[Any, Any]:
        """Each waiting key's action, as its space would sample it."""
        batches = self.as_sampled(actions)
        return {
            key: self._action.build(batch[row] for batch in batches)
            for row, key in enumerate(self.waiting())
        }

    def as_sampled(self, actions: list[Array]) -> list[Array]:
        pairs = zip(self._action.each, actions, strict=True)
        return [batch.astype(part.space.dtype) for part, batch in pairs]

    def answered(self) -> None:
        self._waiting.clear()

    def take(self) -> Steps | None:
        rows, self._rows = sorted(self._rows, key=lambda row: row.slot), []
        if not rows:
            return None
        slot, episode, kind, obs, masks, infos, reward, truncated = zip(*rows, strict=True)
        return Steps(
            episode=np.array(episode, np.int64),
            player=np.zeros(len(rows), np.int64),
            agent=np.array(slot, np.int64),
            kind=np.array(kind, np.int8),
            obs=self._obs.build(map(np.concatenate, zip(*obs, strict=True))),
            reward=np.array(reward, np.float32),
            group_reward=np.array([info.get("group_reward", 0) for info in infos], np.float32),
            group=np.array([info.get("group", 0) for info in infos], np.int64),
            truncated=np.array(truncated, bool),
            action_mask=np.concatenate(masks) if self._action.choices else None,
            waiting=np.array(kind) < StepKind.LAST,
            info_by_row={row: info for row, info in enumerate(infos) if info},
        )

    def _seen(self, obs: Any, info: Info) -> tuple[list[Array], Array | None, Info]:
        # Copies, since envs may write their next observation into the same array.
        parts = [batch.copy() for batch in self._obs.rows(obs)]
        return parts, self._mask_of(obs, info), dict(info)

    def _mask_of(self, obs: Any, info: Info) -> Array | None:
        if not self._action.choices:
            return None
        # PettingZoo's board games put the mask in the observation.
        mask = info.get("action_mask", obs.get("action_mask") if isinstance(obs, dict) else None)
        if mask is None:
            return self._all_allowed
        if isinstance(mask, dict | tuple):
            mask = np.hstack(list(_branch_masks(self.action_space, mask)))
        return self._mask.rows(mask).copy()

    def _add(self, key: Hashable, row: _Row) -> None:
        self._rows.append(row)
        if row.kind < StepKind.LAST:
            self._open[key], self._waiting[key] = row, row.slot
        else:
            del self._open[key]
            self._waiting.pop(key, None)


def _branch_masks(space: Space[Any], mask: Any) -> Iterator[Any]:
    """The pieces of a mask that is nested as `space.sample` takes it. None allows everything."""
    if mask is None:
        yield np.ones(Parts(space, "actions").choices, bool)
    elif isinstance(space, spaces.Dict) and isinstance(mask, dict):
        for key, inner in space.items():
            yield from _branch_masks(inner, mask.get(key))
    elif isinstance(space, spaces.Tuple) and len(mask) == len(space):
        for inner, piece in zip(space, mask, strict=True):
            yield from _branch_masks(inner, piece)
    else:
        yield from mask if isinstance(mask, tuple) else [mask]
