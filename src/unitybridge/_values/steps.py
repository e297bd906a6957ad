"""The rows that the pool hands out."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from unitybridge._values.specs import BehaviorSpec

Array: TypeAlias = NDArray[Any]
Info: TypeAlias = dict[str, Any]

FLOAT32_MAX: Final = float(np.finfo(np.float32).max)


class StepKind(enum.IntEnum):
    """Where a row stands. An episode reads FIRST, MID..., then one LAST or ABORT."""

    FIRST = 0
    MID = 1
    LAST = 2
    ABORT = 3


@dataclass(eq=False)
class Steps:
    """Rows of one behavior, as arrays with one entry for each row.

    An agent can appear twice (LAST, then FIRST); an episode cannot. `steps[mask]` selects rows.

    Attributes:
        episode: the id that `send` takes. Never reused within a pool.
        player: the index of the row's source.
        agent: Unity's id for the agent, unique within its player.
        kind: `StepKind` values. ABORT is no transition: it repeats the last observation.
        obs: an array, or a dict of arrays by sensor name, batched like the behavior's space.
        reward: earned since the episode's previous row. 0 on FIRST and ABORT.
        group_reward: the same for the agent's group.
        group: the id of the agent's group, or 0.
        truncated: true on a LAST row that MaxStep or `EpisodeInterrupted` caused.
        action_mask: branches end to end, true for allowed. None without discrete actions.
        waiting: true for the rows that need an action.
        info_by_row: the infos of the rows that have one, which are all but the MID rows.
        index: the agent's number within its behavior and player. It outlives Unity's ids.
    """

    episode: Array
    player: Array
    agent: Array
    kind: Array
    obs: Any
    reward: Array
    group_reward: Array
    group: Array
    truncated: Array
    action_mask: Array | None
    waiting: Array
    info_by_row: dict[int, Info] = field(default_factory=dict, repr=False)
    index: Any = field(default=None, repr=False)

    @cached_property
    def info(self) -> Array:
        """One dict for each row."""
        rows = (self.info_by_row.get(row, {}) for row in range(len(self)))
        return np.fromiter(rows, dtype=object, count=len(self))

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: Array | Sequence[int] | slice) -> Steps:
        """Copy the rows that a mask, a list of indices or a slice selects."""
        index = np.atleast_1d(np.arange(len(self))[rows])
        infos = self.info_by_row
        return Steps(
            **{name: take(getattr(self, name), index) for name in _COLUMNS},
            info_by_row={
                new: dict(infos[old]) for new, old in enumerate(index.tolist()) if old in infos
            },
        )


def handed_out(steps: Steps) -> Steps:
    """A copy for the user, who may change it."""
    return Steps(
        steps.episode.copy(),
        steps.player.copy(),
        steps.agent.copy(),
        steps.kind.copy(),
        copy(steps.obs),
        steps.reward.copy(),
        steps.group_reward.copy(),
        steps.group.copy(),
        steps.truncated.copy(),
        copy(steps.action_mask),
        steps.waiting.copy(),
        {row: dict(info) for row, info in steps.info_by_row.items()},
        copy(steps.index),
    )


_COLUMNS = tuple(name for name in Steps.__annotations__ if name != "info_by_row")


def all_finite(values: Array) -> bool:
    return int(np.count_nonzero(np.isfinite(values))) == values.size


def all_zeros(batches: Iterable[Array]) -> Array:
    """For each row, whether it is zero in every batch."""
    seen = [batch.any(axis=tuple(range(1, batch.ndim))) for batch in batches]
    return np.asarray(~np.any(seen, axis=0))


def blank(spec: BehaviorSpec, count: int) -> tuple[Any, Any]:
    """Observations of zeros, and action masks that allow everything, for `count` rows."""
    obs = {each.key: np.zeros((count, *each.shape), each.dtype) for each in spec.observed}
    mask = np.ones((count, sum(spec.actions.branches)), bool) if spec.actions.branches else None
    return next(iter(obs.values())) if len(obs) == 1 else obs, mask


def take(batch: Any, rows: int | Array) -> Any:
    """Copy one row, or some, out of an array, dicts and tuples of arrays, or None."""
    if isinstance(batch, np.ndarray):
        # `take` would first copy all of an array that is transposed, as raw images are.
        if isinstance(rows, int) or not batch.flags.c_contiguous:
            return batch[rows].copy()
        return batch.take(rows, 0)
    if isinstance(batch, dict):
        return {name: take(part, rows) for name, part in batch.items()}
    return None if batch is None else tuple(take(part, rows) for part in batch)


def view(batch: Any, rows: int | slice | Array) -> Any:
    """Select rows of an array, a dict of arrays or None. One row or a slice is not copied."""
    if isinstance(batch, dict):
        return {name: part[rows] for name, part in batch.items()}
    return None if batch is None else batch[rows]


def put(batch: Any, rows: int | Array, values: Any) -> None:
    """Write `values` into these rows of a batch. It is the reverse of `take`."""
    if isinstance(batch, np.ndarray):
        batch[rows] = values
    elif batch is not None:
        for key in batch if isinstance(batch, dict) else range(len(batch)):
            put(batch[key], rows, values[key])


def copy(batch: Any) -> Any:
    """Copy an array, a dict or tuple of arrays, or None."""
    if isinstance(batch, dict):
        return {name: part.copy() for name, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map(copy, batch))
    return None if batch is None else batch.copy()


def concatenate(batches: Sequence[Any]) -> Any:
    """Join batches of one structure along the rows."""
    if isinstance(batches[0], dict):
        return {name: concatenate([each[name] for each in batches]) for name in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(concatenate(parts) for parts in zip(*batches, strict=True))
    return None if batches[0] is None else np.concatenate(batches)


def join(parts: Sequence[Steps]) -> Steps:
    """The rows of all parts, in order."""
    if len(parts) == 1:
        return parts[0]
    infos: dict[int, Info] = {}
    offset = 0
    for part in parts:
        infos.update({offset + row: info for row, info in part.info_by_row.items()})
        offset += len(part)
    columns = {name: concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS}
    return Steps(**columns, info_by_row=infos)
