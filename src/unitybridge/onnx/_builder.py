"""Writes an ONNX graph in forms that Barracuda and Sentis read alike.

Barracuda keeps every tensor as four axes with the channels last, so its importer adds transposes,
guesses at layouts and merges nodes. The comments name the passes that go wrong in that, which are
Barracuda's unless they say Sentis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

import numpy as np
import onnx
from onnx import helper, numpy_helper

from unitybridge._values.steps import Array
from unitybridge.onnx._forms import CHANNEL_MOVES, looks_transposed
from unitybridge.onnx._shapes import BATCH, Shape, broadcast, with_rank, with_size

FLOAT: Final = np.dtype(np.float32)
BOOL: Final = np.dtype(np.bool_)

_LINEAR: Final = ("Add", "Mul", "Conv", "Gemm")
# Barracuda runs these as transposes, or as nothing. ConcatenateTransposesPass merges two transposes
# even if the first has another reader, so each reader gets a copy of its own.
_COPIED: Final = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Cast", "Identity")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the new graph. Without a name, it is written anew wherever it is read."""

    shape: Shape
    dtype: np.dtype[Any]
    name: str | None = None
    constant: Array | None = None
    operator: str | None = None
    inputs: tuple[Value, ...] = field(default=(), repr=False)
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return len(self.shape)


def constant(array: Any, dtype: Any = FLOAT) -> Value:
    array = np.asarray(array, dtype)
    return Value(array.shape, array.dtype, constant=array)


class Builder:
    """Collects nodes. `observation` is any of the graph's inputs, which gives the batch size."""

    def __init__(self, observation: Value) -> None:
        self._observation = observation
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, Array] = {}
        self._numbers = itertools.count()

    def op(
        self,
        operator: str,
        *inputs: Value,
        shape: Shape | None = None,
        dtype: Any = None,
        **attributes: Any,
    ) -> Value:
        """One node. Its output has the first input's shape and dtype, unless those are given."""
        if operator in _LINEAR and any(each.constant is not None for each in inputs):
            # FuseLinearLayersPass would move a bias across a convolution's padding.
            inputs = tuple(
                self.op("Identity", each) if each.operator in _LINEAR else each for each in inputs
            )
        value = Value(
            inputs[0].shape if shape is None else shape,
            inputs[0].dtype if dtype is None else np.dtype(dtype),
            operator=operator,
            inputs=inputs,
            attributes=attributes,
        )
        return value if operator in _COPIED else replace(value, name=self._write(value))

    def copy(self, node: onnx.NodeProto, inputs: Sequence[Value | None]) -> list[str]:
        """A node as it is. Returns the new names of its outputs."""
        copied = onnx.NodeProto()
        copied.CopyFrom(node)
        copied.input[:] = ["" if each is None else self._write(each) for each in inputs]
        copied.output[:] = [name and self._fresh(node.op_type) for name in node.output]
        self._nodes.append(copied)
        return list(copied.output)

    def elementwise(self, operator: str, *inputs: Value, dtype: Any = None) -> Value:
        """Broadcasts between equal ranks only, since CorrectForBroadcast misplaces some axes.

        A constant goes last, where Sentis looks for it when it merges nodes.
        """
        if operator in ("Add", "Mul", "Sub") and inputs[0].constant is not None:
            first, second = inputs
            inputs = (self.op("Neg", second) if operator == "Sub" else second, first)
            operator = "Add" if operator == "Sub" else operator
        shape = broadcast(*(each.shape for each in inputs))
        aligned = [self.reshape(each, with_rank(each.shape, len(shape))) for each in inputs]
        for index, each in enumerate(aligned):
            if each.constant is not None and each.constant.size == 1:  # Sentis has fast forms
                aligned[index] = self.reshape(each, ())
        return self.op(operator, *aligned, shape=shape, dtype=dtype)

    def reshape(self, value: Value, shape: Shape) -> Value:
        """With a constant shape, since Barracuda works out others once, for a batch of one."""
        if value.constant is not None:
            return constant(value.constant.reshape(shape), value.dtype)
        if value.operator == "Reshape":
            value = value.inputs[0]
        if value.shape == shape:
            return value
        # A Reshape to or from one axis shares memory that a later run then hands out twice.
        if value.rank == 1:
            value = self.op("Unsqueeze", value, shape=(*value.shape, 1), axes=[1])
        if len(shape) == 1:
            return self.op("Squeeze", self.reshape(value, (*shape, 1)), shape=shape, axes=[1])
        if looks_transposed(value.shape, shape):
            if 1 in shape[1:]:
                axis = shape.index(1, 1)
                fewer = self.reshape(value, shape[:axis] + shape[axis + 1 :])
                return self.op("Unsqueeze", fewer, shape=shape, axes=[axis])
            flat = (shape[0], math.prod(shape[1:]))
            value = self.op("Reshape", value, _sizes(flat), shape=flat)
        if value.shape == shape:
            return value
        return self.op("Reshape", value, _sizes(shape), shape=shape)

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if value.constant is not None:
            return constant(value.constant.transpose(order), value.dtype)
        if tuple(order) in CHANNEL_MOVES:  # LayoutTransposeRemovalHelper would take it out
            swap = (0, 1, 3, 2)
            return self.transpose(self.transpose(value, swap), [swap[axis] for axis in order])
        shape = tuple(value.shape[axis] for axis in order)
        return self.op("Transpose", value, shape=shape, perm=list(order))

    def cast(self, value: Value, dtype: Any) -> Value:
        """Barracuda skips a Cast, and Sentis has no booleans, so it changes the values first."""
        dtype = np.dtype(dtype)
        if value.constant is not None:
            return constant(value.constant.astype(dtype), dtype)
        if value.dtype == dtype:
            return value
        if dtype == BOOL:
            size = self.op("Abs", self.cast(value, FLOAT))
            return self.elementwise("Greater", size, constant(0), dtype=BOOL)
        if value.dtype.kind == "f" and dtype.kind != "f":
            size = self.op("Floor", self.op("Abs", value))
            value = self.elementwise("Mul", self.op("Sign", value), size)
        return self.op("Cast", value, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def expand(self, value: Value, shape: Shape) -> Value:
        """Adds zeros, since Barracuda's Expand knows no batch size and widens the wrong axis."""
        if with_rank(value.shape, len(shape)) == shape:
            return self.reshape(value, shape)
        zeros = constant(np.zeros([max(size, 1) for size in shape]))
        wide = self.cast(value, FLOAT)
        if BATCH in shape and BATCH not in value.shape:
            one_number = self.slice(self.reshape(self._observation, self._row()), 1, 0, 1)
            false = self.op("Less", one_number, one_number, dtype=BOOL)
            column = self.reshape(self.cast(false, FLOAT), tuple(min(size, 1) for size in shape))
            wide = self.elementwise("Add", column, wide)
        if wide.shape != shape:
            wide = self.elementwise("Add", wide, zeros)
        return self.cast(wide, value.dtype)

    def slice(self, value: Value, axis: int, start: int, end: int) -> Value:
        shape = with_size(value.shape, axis, end - start)
        if shape == value.shape:
            return value
        return self.op("Slice", value, shape=shape, axes=[axis], starts=[start], ends=[end])

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        values = [each for each in values if each.shape[axis]] or values
        if len(values) == 1:
            return values[0]
        shape = with_size(values[0].shape, axis, sum(each.shape[axis] for each in values))
        return self.op("Concat", *values, shape=shape, axis=axis)

    def pad(self, value: Value, before: Sequence[int], after: Sequence[int], fill: float) -> Value:
        """As a Concat, since Barracuda pads only the height and the width of a picture."""
        for axis, widths in enumerate(zip(before, after, strict=True)):
            if any(widths):
                shapes = (with_size(value.shape, axis, width) for width in widths)
                head, tail = (self.expand(constant(fill, value.dtype), each) for each in shapes)
                value = self.concat([head, value, tail], axis)
        return value

    def reduce(self, operator: str, value: Value, axes: Sequence[int]) -> Value:
        """One axis at a time, each kept. Barracuda miscounts the axes that remain otherwise."""
        for axis in axes:
            shape = with_size(value.shape, axis, 1)
            value = self.op(operator, value, shape=shape, axes=[axis], keepdims=1)
        return value

    def dense(self, value: Value, weight: Array, bias: Any = 0.0) -> Value:
        """`value @ weight + bias` on two axes. On three, FuseDense3Pass takes a Sub for a bias."""
        rows = (math.prod(value.shape[:-1]), value.shape[-1])
        width = weight.shape[1]
        weights = constant(weight.T), constant(np.broadcast_to(bias, width))
        output = self.op(
            "Gemm", self.reshape(value, rows), *weights, shape=(rows[0], width), transB=1
        )
        return self.reshape(output, (*value.shape[:-1], width))

    def finish(
        self, outputs: Mapping[str, Value]
    ) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """The nodes and the initializers that these outputs need."""
        distinct: list[Value] = []
        for value in outputs.values():
            # Sentis' RemoveDuplicatesPass makes equal outputs one, which its ModelWriter fails on.
            distinct.append(self.op("Neg", self.op("Neg", value)) if value in distinct else value)
        # These go last. A Concat that is read after its Identity has its memory handed out twice.
        for name, value in zip(outputs, distinct, strict=True):
            self._nodes.append(helper.make_node("Identity", [self._write(value)], [name], name))
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        stored = ((name, array) for name, array in self._constants.items() if name in needed)
        return nodes[::-1], [numpy_helper.from_array(array, name) for name, array in stored]

    def _row(self) -> Shape:
        return (BATCH, math.prod(self._observation.shape[1:]))

    def _fresh(self, kind: str) -> str:
        return f"{kind}_{next(self._numbers)}"

    def _write(self, value: Value) -> str:
        if value.name is not None:
            return value.name
        name = self._fresh(value.operator or "constant")
        if value.operator is None:
            self._constants[name] = np.asarray(value.constant)
        else:
            inputs = [self._write(each) for each in value.inputs]
            node = helper.make_node(value.operator, inputs, [name], name, **value.attributes)
            self._nodes.append(node)
        return name


def _sizes(shape: Shape) -> Value:
    return constant([max(size, -1) for size in shape], np.int64)
