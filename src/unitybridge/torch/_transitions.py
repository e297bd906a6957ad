"""The batch of transitions that collectors make and the replay buffer stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from unitybridge.torch._tensors import Device

_Batch = TypeVar("_Batch", bound="Transitions")


@dataclass(frozen=True, eq=False, kw_only=True)
class Transitions:
    """Tensors with one row for each transition. Dict and Tuple spaces keep their structure.

    `batch[rows]` selects rows. `truncated` is never true together with `terminated`. A mask is all
    true where the env gave none.

    Attributes:
        next_obs: at an episode's end, its real final observation.
        terminated: the episode is over and `next_obs` is worth nothing.
        truncated: the episode was cut short, so `next_obs` still has a value to bootstrap from.
        next_action: the action chosen for `next_obs`, for SARSA.
        action_mask: for `obs`. It is flat, and true for allowed.
        next_action_mask: the same for `next_obs`.
        episode: the id of the row's episode. A replay buffer does not keep it.
    """

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    next_action: Any = None
    action_mask: Any = None
    next_action_mask: Any = None
    episode: Any = None

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self: _Batch, rows: Any) -> _Batch:
        """The rows that a mask, indices or a slice selects. One index gives a batch of one."""
        index = torch.arange(len(self))[_on_cpu(rows)].reshape(-1)
        return _combine(lambda column: column[index], self)

    def to(self: _Batch, device: Device) -> _Batch:
        """The same rows on another device."""
        return _combine(lambda column: column.to(device), self)

    @staticmethod
    def cat(batches: Sequence[_Batch]) -> _Batch:
        """The rows of all batches, in order."""
        return _combine(lambda *columns: torch.cat(columns), *batches)


def _on_cpu(rows: Any) -> Any:
    return rows.cpu() if isinstance(rows, torch.Tensor) else rows


def _combine(function: Callable[..., Any], *batches: _Batch) -> _Batch:
    return type(batches[0])(**each_array(function, *map(vars, batches)))


def each_array(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function to the matching arrays of equally nested dicts and tuples."""
    if isinstance(trees[0], dict):
        return {key: each_array(function, *(tree[key] for tree in trees)) for key in trees[0]}
    if isinstance(trees[0], tuple):
        return tuple(each_array(function, *group) for group in zip(*trees, strict=True))
    return None if trees[0] is None else function(*trees)
