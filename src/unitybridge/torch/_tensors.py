"""From an env's values to tensors, and from Q-values to actions."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import Space, spaces

from unitybridge._values.errors import UsageError
from unitybridge.torch._parts import Part, Parts, describe, plain, require_rows

Device: TypeAlias = torch.device | str | None


def to_tensor(value: Any, space: Space[Any], *, device: Device = None) -> Any:
    """One value of a space, or a batch of them, as tensors with exactly one batch axis.

    A single value becomes a batch of one, and a batch stays as it is. Dicts and tuples are kept.
    Floats become float32, uint8 and bool stay, and other integers become int64. Arrays are
    copied. Tensors keep their gradients, and their device unless one is given.
    """
    parts = Parts(space, "value")
    pieces = zip(parts.each, parts.split(value), strict=True)
    return parts.build(parts.aligned([_convert(part, piece, device) for part, piece in pieces]))


def _convert(part: Part, value: Any, device: Device) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        dtype = getattr(torch, part.dtype.name)
        if value.dtype == dtype or dtype.is_floating_point:
            return part.tensor_rows(value).to(device, dtype)
        device = value.device if device is None else device  # Part.rows checks the cast
    return torch.from_numpy(part.rows(value).copy()).to(device)


def epsilon_greedy(
    q_values: torch.Tensor,
    action_space: Space[Any],
    *,
    epsilon: float,
    action_mask: Any = None,
    generator: torch.Generator | None = None,
) -> torch.Tensor:
    """Pick each row's best allowed action, or with the chance `epsilon` any allowed one.

    Args:
        q_values: one value for each action, with or without a batch axis. For `MultiDiscrete`,
            the branches end to end; a row that explores does so on all of them.
        action_space: one agent's `Discrete` or `MultiDiscrete` space.
        action_mask: laid out like `q_values`, true for allowed.
        generator: the source of chance, on any device. By default torch's own.

    Returns:
        int64 actions on the device of `q_values`, shaped (rows, *action_space.shape), whether
        they explore or not. One agent is one row.
    """
    if not isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete):
        raise UsageError(
            f"action_space is {action_space!s:.200}; expected one agent's Discrete or "
            "MultiDiscrete."
        )
    if not 0 <= epsilon <= 1:
        raise UsageError(f"epsilon is {epsilon}; expected a chance from 0 to 1.")
    if not isinstance(q_values, torch.Tensor):
        raise UsageError(f"q_values is {describe(q_values)}; expected your network's output.")
    part = Part(action_space, "action")
    branches = np.ravel(np.asarray(part.count)).tolist()
    q = Part(Space((sum(branches),), np.float32), "q_values").tensor_rows(q_values.detach())
    if not q.is_meta and q.isnan().any():
        raise UsageError("q_values holds NaN, so no action is best. The network has diverged.")

    where = q.device if generator is None else generator.device
    chance = torch.rand(len(q), 1 + q.shape[1], generator=generator, device=where).to(q.device)
    # The floor keeps an allowed action that is valued at -inf above the forbidden ones.
    lowest = torch.finfo(torch.float32).min
    scores = torch.where(chance[:, :1] < epsilon, chance[:, 1:], q.float().clamp(min=lowest))
    if action_mask is not None:
        scores = scores.masked_fill(~_allowed(action_mask, branches, len(q)).to(q.device), -np.inf)
    picks = torch.stack([branch.argmax(1) for branch in torch.split(scores, branches, 1)], 1)
    return picks.reshape(len(q), *part.shape) + torch.as_tensor(part.start, device=q.device)


def _allowed(action_mask: Any, branches: list[int], rows: int) -> torch.Tensor:
    (mask,) = plain("action_mask", bool, (sum(branches),)).rows(action_mask)
    require_rows("action_mask", len(mask), rows, "like q_values")
    some = np.logical_or.reduceat(mask, np.cumsum([0, *branches[:-1]]), axis=1)
    if not some.all():
        row, branch = np.argwhere(~some)[0]
        raise UsageError(
            f"action_mask allows nothing in row {row}, branch {branch}. Here true means allowed; "
            "in ML-Agents' DecisionSteps it means forbidden, so invert a mask from there."
        )
    return torch.from_numpy(mask.copy())
