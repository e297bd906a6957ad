"""A space as a flat list of array-shaped parts, and the checks on one part's values.

This is the one place that knows the rule for the batch axis: a value shaped like its part is one
row, a value with one more leading axis is a batch, and anything else is refused.
"""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium import Space, spaces

from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array
from unitybridge._values.tensors import without_tensors


class Part:
    """One array of a space.

    Attributes:
        name: what errors call it, such as "obs['camera']".
        dtype: float32 for any float, uint8 and bool as they are, int64 for the rest.
        start, count: for a discrete part, each entry's lowest value and number of values.
    """

    def __init__(self, space: Space[Any], name: str) -> None:
        if space.shape is None or space.dtype is None:
            raise UsageError(
                f"{name} is a {type(space).__name__} space, whose values have no fixed shape, so "
                "they cannot be batched. Map it to a Box with an observation or action wrapper."
            )
        self.space, self.name = space, name
        self.shape = tuple(int(size) for size in space.shape)
        self.dtype = _kept_dtype(np.dtype(space.dtype))
        self.start: Array | int = getattr(space, "start", 0)
        self.count: Array | None = None
        if isinstance(space, spaces.Discrete):
            self.count = np.asarray(space.n)
        elif isinstance(space, spaces.MultiDiscrete):
            self.count = space.nvec

    def rows(self, value: Any) -> Array:
        """The value as a checked batch of this part's dtype. It may share the value's memory."""
        array = self._numbers(value)
        if not self.has_batch_axis(array):
            array = array[None]
        elif isinstance(value, tuple):
            self.refuse(value, "Is there a comma too many? A batch is a list, array or tensor.")
        if array.dtype != self.dtype:
            array = self._cast(array)
        if self.count is not None:
            inside = (array >= self.start) & (array < self.start + self.count)
            self.require(inside, array, "values of", self.space)
        return array

    def tensor_rows(self, value: torch.Tensor) -> torch.Tensor:
        """A tensor as a batch. Only its shape is read, so its device never has to wait."""
        return value if self.has_batch_axis(value) else value[None]

    def has_batch_axis(self, value: Array | torch.Tensor) -> bool:
        shape = tuple(value.shape)
        if shape == self.shape:
            return False
        if shape[1:] != self.shape:
            self.refuse(value)
        return True

    def require(self, good: Array, rows: Array, *expected: object) -> None:
        """Refuse the first entry of `rows` that is not `good`."""
        if not good.all():
            where = tuple(np.argwhere(~good)[0])
            row = f" in row {where[0]}" if len(rows) > 1 else ""
            wanted = " ".join(f"{each!s:.200}" for each in expected)
            raise UsageError(f"{self.name} holds {rows[where]}{row}; expected {wanted}.")

    def refuse(self, value: Any, hint: str = "") -> NoReturn:
        raise UsageError(
            f"{self.name} is {describe(value)}; expected {self.dtype} of shape {self.shape}, with "
            f"or without a leading batch axis. {hint or _hint(value)}".rstrip()
        )

    def _cast(self, array: Array) -> Array:
        with np.errstate(all="ignore"):
            cast = array.astype(self.dtype)
        if self.dtype.kind != "f":
            self.require(cast == array, array, "whole numbers that fit", self.dtype)
        return cast

    def _numbers(self, value: Any) -> Array:
        if type(value) is np.ndarray and value.dtype == self.dtype:
            return value
        plain = without_tensors(value)
        if isinstance(plain, list) and len({getattr(each, "shape", ()) for each in plain}) > 1:
            self.refuse(value)  # numpy before 1.24 would only warn
        try:
            array = np.asarray(plain)
        except (TypeError, ValueError):
            self.refuse(value)
        if array.dtype.kind not in "biuf":
            self.refuse(value)
        return array


class Parts:
    """The parts of a space, in the space's own order.

    Attributes:
        choices: the width of a flat mask over the discrete parts.
    """

    def __init__(self, space: Space[Any], name: str) -> None:
        if not isinstance(space, Space):
            raise UsageError(
                f"The space of {name} is {describe(space)}; expected a Gymnasium space, such as "
                "env.observation_space or env.action_space."
            )
        self.space, self.name = space, name
        self.each = list(_walk(space, name))
        self._nested = isinstance(space, spaces.Dict | spaces.Tuple)
        if not self.each:
            raise UsageError(f"The space of {name}, {space}, holds nothing.")
        self.choices = sum(int(part.count.sum()) for part in self.each if part.count is not None)

    def split(self, value: Any) -> list[Any]:
        """One piece for each part. Only the dicts and tuples around them are checked."""
        return list(_split(self.space, value, self.name)) if self._nested else [value]

    def build(self, pieces: Iterable[Any]) -> Any:
        """The reverse of `split`."""
        return _build(self.space, iter(pieces))

    def rows(self, value: Any) -> list[Array]:
        """One checked batch for each part, all equally long."""
        if not self._nested:
            return [self.each[0].rows(value)]
        pieces = zip(self.each, self.split(value), strict=True)
        return self.aligned([part.rows(piece) for part, piece in pieces])

    def aligned(self, batches: list[Any]) -> list[Any]:
        for part, batch in zip(self.each[1:], batches[1:], strict=True):
            require_rows(part.name, len(batch), len(batches[0]), f"like {self.each[0].name}")
        return batches


def plain(name: str, dtype: Any, shape: tuple[int, ...] = ()) -> Parts:
    """The parts of a value that has no space of its own: a reward, a flag or a mask."""
    return Parts(Space(shape, dtype), name)


def require_rows(name: str, found: int, expected: int, why: str) -> None:
    if found != expected:
        raise UsageError(f"{name} has {found} rows; expected {expected}, {why}.")


def whole_number(name: str, value: Any) -> int:
    """A count of at least 1. Floats such as 1e6 are taken."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or isinstance(value, bool) or value < 1 or not float(value).is_integer():
        raise UsageError(f"{name} is {describe(value)}; expected a whole number of at least 1.")
    return int(value)


def describe(value: Any) -> str:
    if isinstance(value, np.ndarray | torch.Tensor):
        kind = "an array" if isinstance(value, np.ndarray) else "a tensor"
        return f"{kind} of {value.dtype} and shape {tuple(value.shape)}"
    if inspect.isroutine(value):
        return f"the method or function {value.__name__}"
    if isinstance(value, Mapping):
        return f"a dict with the keys {reprlib.repr(list(value))}"
    if isinstance(value, tuple | list):
        kinds = ", ".join(dict.fromkeys(type(each).__name__ for each in value))
        return f"a {type(value).__name__} of length {len(value)} ({kinds})"
    return reprlib.repr(value)


def _hint(value: Any) -> str:
    if inspect.isroutine(value):
        return f"Did you mean to call it, as {value.__name__}()?"
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
        return "reset() returns a pair: write obs, info = env.reset()."
    return ""


def _kept_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f":
        return np.dtype(np.float32)
    return dtype if dtype in (np.uint8, np.bool_) else np.dtype(np.int64)


def _walk(space: Space[Any], name: str) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in _children(space):
            yield from _walk(inner, f"{name}[{key!r}]")
    else:
        yield Part(space, name)


def _children(space: spaces.Dict | spaces.Tuple) -> Iterable[tuple[Any, Space[Any]]]:
    return space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)


def _split(space: Space[Any], value: Any, name: str) -> Iterator[Any]:
    if isinstance(space, spaces.Dict):
        fits = isinstance(value, Mapping) and value.keys() == space.spaces.keys()
    elif isinstance(space, spaces.Tuple):
        fits = isinstance(value, tuple | list) and len(value) == len(space)
    else:
        yield value
        return
    if not fits:
        kind = "dict with the keys" if isinstance(space, spaces.Dict) else "tuple of length"
        size = list(space.spaces) if isinstance(space, spaces.Dict) else len(space)
        hint = _hint(value) or "Pass the parts as the env gave them."
        raise UsageError(f"{name} is {describe(value)}; expected a {kind} {size!s:.600}. {hint}")
    for key, inner in _children(space):
        yield from _split(inner, value[key], f"{name}[{key!r}]")


def _build(space: Space[Any], pieces: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _build(inner, pieces) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_build(inner, pieces) for inner in space.spaces)
    return next(pieces)
