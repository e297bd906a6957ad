"""The one place that validates actions, before anything is sent."""

from __future__ import annotations

import functools
import math
import reprlib
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

import numpy as np

from unitybridge._values.errors import UsageError
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import FLOAT32_MAX, Array, all_finite
from unitybridge._values.tensors import without_tensors

_UNHARMED: Final = "Nothing was sent, so the same step can be tried again."


class CheckedActions(NamedTuple):
    """Float32 `[n, continuous]` and int32 `[n, branches]`, owned by us."""

    continuous: Array
    discrete: Array

    @classmethod
    def zeros(cls, spec: ActionSpec, count: int) -> CheckedActions:
        return cls(
            np.zeros((count, spec.continuous), np.float32),
            np.zeros((count, len(spec.branches)), np.int32),
        )

    def take(self, rows: Any) -> CheckedActions:
        return CheckedActions(self.continuous[rows], self.discrete[rows])

    def put(self, rows: Any, actions: CheckedActions) -> None:
        if self.continuous.size:
            self.continuous[rows] = actions.continuous
        if self.discrete.size:
            self.discrete[rows] = actions.discrete

    def same(self, other: CheckedActions) -> bool:
        return all(np.array_equal(ours, theirs) for ours, theirs in zip(self, other, strict=True))


def check_actions(
    spec: ActionSpec, actions: Any, count: int | None, *, flattened: bool = False
) -> CheckedActions:
    """Check a batch of `count` actions, or a single one if `count` is None.

    With `flattened`, the discrete part is one index over all combinations of the branches.
    """
    continuous, discrete = _split(spec, actions)
    rows = 1 if count is None else count
    return CheckedActions(
        _continuous(_shaped(continuous, spec.continuous, count, "continuous"))
        if spec.continuous
        else np.empty((rows, 0), np.float32),
        _discrete(discrete, spec.branches, count, flattened)
        if spec.branches
        else np.empty((rows, 0), np.int32),
    )


def check_member_actions(
    spec: ActionSpec, actions: Any, alive: Array, *, flattened: bool = False
) -> CheckedActions:
    """Check actions by group and member, and give a row for each place. Only `alive` ones count."""
    branches = min(len(spec.branches), 1) if flattened else len(spec.branches)
    parts = {}
    for part, value, width in zip(
        CheckedActions._fields, _split(spec, actions), (spec.continuous, branches), strict=True
    ):
        if width:
            array, wanted = _array(value, part), (*alive.shape, width)
            if array.shape != wanted and (width > 1 or array.shape != alive.shape):
                raise UsageError(
                    f"The {part} action has shape {array.shape}. Pass shape {wanted}: a row for "
                    f"each place of each group, alive or not. {_UNHARMED}"
                )
            parts[part] = array.reshape(-1, width)
            if not alive.all():
                parts[part] = np.where(alive.reshape(-1, 1), parts[part], array.dtype.type(0))
    flat = parts if len(parts) > 1 else next(iter(parts.values()), None)
    return check_actions(spec, flat, alive.size, flattened=flattened)


def by_branch(values: Array, branches: tuple[int, ...]) -> list[Array]:
    """Split the last axis, which has all branches' choices end to end, as a mask does."""
    return np.split(values, np.cumsum(branches)[:-1], axis=-1)


def mask_size(branches: tuple[int, ...], *, flattened: bool) -> int:
    return math.prod(branches) if flattened else sum(branches)


def flatten_mask(mask: Array, branches: tuple[int, ...]) -> Array:
    """From `[..., sum(branches)]` to `[..., prod(branches)]`, the last branch varying fastest."""
    first, *rest = by_branch(mask, branches)
    for branch in rest:
        size = first.shape[-1] * branch.shape[-1]
        first = (first[..., :, None] & branch[..., None, :]).reshape(*mask.shape[:-1], size)
    return first


def _split(spec: ActionSpec, actions: Any) -> tuple[Any, Any]:
    if type(actions) is np.ndarray or not isinstance(actions, Mapping):
        if not (spec.continuous and spec.branches):
            return actions, actions
    elif actions.keys() <= {"continuous", "discrete"} and all(
        key in actions if size else not _array(actions.get(key, ()), key).size
        for key, size in (("continuous", spec.continuous), ("discrete", spec.branches))
    ):
        return actions.get("continuous"), actions.get("discrete")
    wanted = "a dict with the keys 'continuous' and 'discrete'"
    raise UsageError(
        f"This behavior has {spec.continuous} continuous actions and the discrete branches "
        f"{list(spec.branches)}, but got {reprlib.repr(actions)}. "
        f"Pass {wanted if spec.continuous and spec.branches else 'an array'}. {_UNHARMED}"
    )


def _array(value: Any, part: str) -> Array:
    try:
        array = value if type(value) is np.ndarray else np.array(without_tensors(value), dtype=None)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError, RuntimeError, Warning):
        pass
    raise UsageError(
        f"The {part} action {reprlib.repr(value)} is not a regular array of numbers. "
        f"Pass a list, a numpy array or a tensor. {_UNHARMED}"
    )


def _shaped(value: Any, width: int, count: int | None, part: str) -> Array:
    array = _array(value, part)
    wanted = (1 if count is None else count, width)
    if array.shape == wanted:
        return array
    if count is None:
        fits = array.shape == (width,) or (width == 1 and array.shape == ())
    else:
        fits = array.shape == (count,) and (width == 1 or count == 0)
    if fits:
        return array.reshape(wanted)
    expected = f"({width},)" if count is None else f"{wanted}: a row for each of {count} agents"
    raise UsageError(
        f"The {part} action has shape {array.shape}. Pass shape {expected}. {_UNHARMED}"
    )


def _continuous(array: Array) -> Array:
    if array.dtype == np.float32:
        fits = all_finite(array)
    else:  # a NaN fails the comparison too
        fits = not array.size or float(np.abs(array).max()) <= FLOAT32_MAX
    if not fits:
        bad = ~(np.abs(array.astype(np.float64)) <= FLOAT32_MAX)
        row, column = np.argwhere(bad)[0]
        raise UsageError(
            f"Continuous action {column}{_of_row(row, array)} is {array[row, column]}, which is "
            "not finite as float32. A policy that gives NaN or inf has usually diverged: check "
            f"its learning rate and inputs. {_UNHARMED}"
        )
    return array.astype(np.float32)


def _discrete(value: Any, branches: tuple[int, ...], count: int | None, flattened: bool) -> Array:
    sizes = (math.prod(branches),) if flattened else branches
    array = _shaped(value, len(sizes), count, "discrete")
    lowest, limits = _bounds(sizes)
    valid = (array >= lowest) & (array < limits)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if not valid.all():
        row, column = np.argwhere(~valid)[0]
        raise UsageError(
            f"The discrete action for branch {column}{_of_row(row, array)} is "
            f"{array[row, column]}, which is fractional or out of range. "
            f"Pass a whole number from 0 to {sizes[column] - 1}. {_UNHARMED}"
        )
    if flattened:
        array = np.stack(np.unravel_index(array[:, 0].astype(np.int64), branches), axis=1)
    return array.astype(np.int32)


@functools.lru_cache(maxsize=64)
def _bounds(sizes: tuple[int, ...]) -> tuple[Array, Array]:
    return np.zeros(len(sizes), np.int64), np.array(sizes)


def _of_row(row: int, array: Array) -> str:
    return f" of row {row}" if len(array) > 1 else ""
