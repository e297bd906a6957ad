"""Rewrites PyTorch's graph, node by node, into the forms that `Builder` writes.

A node that has no such form is copied, and `_engines` then says which packages can run it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Final

import numpy as np
import onnx

from unitybridge.onnx._builder import BOOL, FLOAT, Builder, Value, constant
from unitybridge.onnx._model import Model
from unitybridge.onnx._shapes import (
    BATCH,
    Measured,
    Shape,
    attributes,
    broadcast,
    with_rank,
    with_size,
)


@dataclass(frozen=True)
class _Node:
    """A node of the old graph, with its inputs in the new one and its first output's type."""

    operator: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def first(self) -> Value:
        first: Value = self.inputs[0]
        return first

    def axis(self, default: int) -> int:
        return int(self.attributes.get("axis", default) % self.first.rank)


def rewrite(model: Model, tensors: Mapping[str, Measured]) -> Model:
    old = model.proto.graph
    values = {name: _value(name, each) for name, each in tensors.items()}
    new = Builder(next(values[name] for name in model.observations if 0 not in values[name].shape))
    for name in model.buffer_sensors:
        values[name] = _buffer_sensor(new, values[name])
    for node in old.node:
        output = values[node.output[0]]
        if all(values[name].constant is not None for name in node.output if name):
            continue
        inputs = [values.get(name) for name in node.input]
        rule = _RULES.get(node.op_type)
        found = _Node(node.op_type, inputs, attributes(node), output.shape, output.dtype)
        result = rule(new, found) if rule and _has_one_batch_axis(found) else None
        if result is None:
            names = zip(node.output, new.copy(node, inputs), strict=True)
            values |= {name: replace(values[name], name=fresh) for name, fresh in names if name}
        else:
            results = result if isinstance(result, list) else [result]
            values.update(zip(node.output, results, strict=False))
    nodes, stored = new.finish({name: values[name] for name in model.outputs})
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    proto.graph.CopyFrom(onnx.helper.make_graph(nodes, old.name, old.input, old.output, stored))
    return Model(proto)


def _value(name: str, tensor: Measured) -> Value:
    dtype = FLOAT if tensor.sample.dtype.kind == "f" else tensor.sample.dtype  # as in Unity
    if tensor.constant is None:
        return Value(tensor.shape, dtype, name)
    return constant(tensor.constant, dtype)


def _has_one_batch_axis(node: _Node) -> bool:
    shapes = [node.shape, *(each.shape for each in node.inputs if each is not None)]
    return all(sum(size < 0 for size in shape) <= 1 for shape in shapes)


def _buffer_sensor(new: Builder, given: Value) -> Value:
    """A BufferSensor's rows and columns, which ML-Agents 2.x mixes up and later versions do not.

    No input suits both, so the graph asks which engine runs it: only Barracuda skips a Cast.
    """
    half = new.op("Cast", constant(0.5), dtype=np.int64, to=onnx.TensorProto.INT64)
    half_in_barracuda = new.cast(half, FLOAT)
    in_barracuda = new.op("Ceil", half_in_barracuda)
    elsewhere = new.op("Sub", constant(1), in_barracuda)
    turned = new.transpose(given, (0, 2, 1))
    reordered = new.op("Reshape", turned, constant(given.shape, np.int64), shape=given.shape)
    parts = new.op("Mul", reordered, in_barracuda), new.op("Mul", given, elsewhere)
    return new.op("Add", *parts)


def _convolution(new: Builder, node: _Node) -> Value:
    """Barracuda pads wrongly in groups, and where part of a kernel meets only padding."""
    (value, kernel, *bias), given = node.inputs, dict(node.attributes)
    spans = np.subtract(kernel.shape[2:], 1) * given.get("dilations", 1) + 1
    pads = np.reshape(given.get("pads", [0] * 2 * len(spans)), (2, -1))
    overhangs = np.any(spans > value.shape[2:]) or np.any(pads >= spans)
    if pads.any() and (overhangs or given.get("group", 1) > 1):
        before, after = pads.tolist()
        value = new.pad(value, [0, 0, *before], [0, 0, *after], 0)
        given["pads"] = [0] * 2 * len(spans)
    return new.op("Conv", value, kernel, *bias, shape=node.shape, **given)


def _elementwise(new: Builder, node: _Node) -> Value:
    if node.operator == "Div" and node.dtype.kind != "f":  # Barracuda has only floats
        floats = (new.cast(each, FLOAT) for each in node.inputs)
        return new.cast(new.elementwise("Div", *floats), node.dtype)
    if node.operator == "Mul" and node.first is node.inputs[1] and node.dtype == FLOAT:
        return new.elementwise("Pow", node.first, constant(2))  # Sentis may take it for a Swish
    return new.elementwise(node.operator, *node.inputs, dtype=node.dtype)


def _where(new: Builder, node: _Node) -> Value:
    """Barracuda gives the result the condition's shape."""
    condition = new.expand(node.first, node.shape)
    return new.elementwise("Where", condition, *node.inputs[1:], dtype=node.dtype)


def _expand(new: Builder, node: _Node) -> Value | None:
    value = node.first
    if node.operator == "ConstantOfShape":
        fill = node.attributes.get("value")
        value = constant(0 if fill is None else onnx.numpy_helper.to_array(fill).item(), node.dtype)
    grown = zip(with_rank(value.shape, len(node.shape)), node.shape, strict=True)
    if any(size < BATCH and size != before for before, size in grown):
        return None
    return new.expand(value, node.shape)


def _tile(new: Builder, node: _Node) -> Value | None:
    value = node.first
    for axis, (before, size) in enumerate(zip(value.shape, node.shape, strict=True)):
        if before == 1 and size >= BATCH:
            value = new.expand(value, with_size(value.shape, axis, size))
        elif before * size > 0:
            value = new.concat([value] * (size // before), axis)
        else:
            return None
    return value


def _slice(new: Builder, node: _Node) -> Value | None:
    value, given = node.first, node.attributes
    axes = given.get("axes", range(len(given["starts"])))
    for axis, start, end in zip(axes, given["starts"], given["ends"], strict=True):
        if value.shape[axis] < 0:
            return None
        kept = range(value.shape[axis])[start:end]
        value = new.slice(value, axis % value.rank, kept.start, kept.start + len(kept))
    return value


def _split(new: Builder, node: _Node) -> list[Value] | None:
    """Barracuda knows nothing of a Split's later outputs."""
    value, axis = node.first, node.axis(0)
    if value.shape[axis] < 0:
        return None
    equal = [node.shape[axis]] * (value.shape[axis] // max(node.shape[axis], 1))
    edges = pairwise(accumulate(node.attributes.get("split", equal), initial=0))
    return [new.slice(value, axis, start, end) for start, end in edges]


def _gather(new: Builder, node: _Node) -> Value | None:
    """With one axis of indices, none of them negative, which is all that Barracuda takes."""
    (value, indices), axis = node.inputs, node.axis(0)
    if value.shape[axis] < 0:
        return None
    if indices.constant is not None:
        places = np.asarray(indices.constant % value.shape[axis])
        indices = constant(places, np.int64)
        if places.size == 1:
            start = places.item()
            return new.reshape(new.slice(value, axis, start, start + 1), node.shape)
    else:
        given = new.cast(indices, FLOAT)
        wrapped = new.elementwise("Add", given, constant(value.shape[axis]))
        negative = new.elementwise("Less", given, constant(0), dtype=BOOL)
        indices = new.cast(new.op("Where", negative, wrapped, given, dtype=FLOAT), np.int64)
    count = math.prod(indices.shape)
    shape = with_size(value.shape, axis, count)
    picked = new.op("Gather", value, new.reshape(indices, (count,)), shape=shape, axis=axis)
    return new.reshape(picked, node.shape)


def _pad(new: Builder, node: _Node) -> Value | None:
    value, pads = node.first, node.attributes["pads"]
    before, after = pads[: value.rank], pads[value.rank :]
    pads_batch = any(
        size < 0 and (a or b) for size, a, b in zip(value.shape, before, after, strict=True)
    )
    if node.attributes.get("mode", b"constant") != b"constant" or min(pads) < 0 or pads_batch:
        return None
    return new.pad(value, before, after, node.attributes.get("value", 0))


def _reduce(new: Builder, node: _Node) -> Value:
    value = node.first
    axes = [axis % value.rank for axis in node.attributes.get("axes", range(value.rank))]
    if node.operator == "ReduceLogSumExp":  # every Categorical brings it, and Barracuda lacks it
        return new.reshape(_log_sum_exp(new, value, axes), node.shape)
    return new.reshape(new.reduce(node.operator, value, axes), node.shape)


def _arg_extreme(new: Builder, node: _Node) -> Value:
    value, axis = node.first, node.axis(0)
    shape = with_size(value.shape, axis, 1)
    index = new.op(node.operator, value, shape=shape, dtype=node.dtype, axis=axis, keepdims=1)
    return new.reshape(index, node.shape)


def _log_sum_exp(new: Builder, value: Value, axes: Sequence[int]) -> Value:
    top = new.reduce("ReduceMax", value, axes)
    total = new.reduce("ReduceSum", new.op("Exp", new.op("Sub", value, top)), axes)
    return new.op("Add", new.op("Log", total), top)


def _softmax(new: Builder, node: _Node) -> Value:
    """On two axes, where the engines agree with opset 9. Barracuda's LogSoftmax underflows."""
    shape, axis = node.shape, node.axis(1)
    rows = new.reshape(node.first, (math.prod(shape[:axis]), math.prod(shape[axis:])))
    if node.operator == "Softmax":
        return new.reshape(new.op("Softmax", rows, axis=1), shape)
    return new.reshape(new.op("Sub", rows, _log_sum_exp(new, rows, [1])), shape)


def _softplus(new: Builder, node: _Node) -> Value:
    """Barracuda's own overflows above 88."""
    small = new.op("Exp", new.op("Neg", new.op("Abs", node.first)))
    rest = new.op("Log", new.elementwise("Add", small, constant(1)))
    return new.op("Add", new.op("Relu", node.first), rest)


def _prelu(new: Builder, node: _Node) -> Value:
    value, slope = node.inputs
    below = new.elementwise("Mul", new.op("Relu", new.op("Neg", value)), slope)
    return new.op("Sub", new.op("Relu", value), below)


def _normalization(new: Builder, node: _Node) -> Value:
    value, epsilon = node.first, node.attributes.get("epsilon", 1e-5)
    channels = (value.shape[1], *(1,) * (value.rank - 2))
    scale, bias, *statistics = (new.reshape(each, channels) for each in node.inputs[1:])
    if statistics:
        mean, variance = statistics
        centred = new.elementwise("Sub", value, mean)
        deviation = constant(np.sqrt(np.asarray(variance.constant) + epsilon))
    else:
        places = range(2, value.rank)
        centred = new.elementwise("Sub", value, new.reduce("ReduceMean", value, places))
        variance = new.reduce("ReduceMean", new.op("Mul", centred, centred), places)
        deviation = new.op("Sqrt", new.elementwise("Add", variance, constant(epsilon)))
    scaled = new.elementwise("Mul", new.elementwise("Div", centred, deviation), scale)
    return new.elementwise("Add", scaled, bias)


def _pool(new: Builder, node: _Node) -> Value | None:
    """A window over a whole picture need not be square, which Barracuda's pools must be."""
    value, given = node.first, node.attributes
    if tuple(given["kernel_shape"]) != value.shape[2:] or any(given.get("pads", ())):
        return None
    operator = "ReduceMax" if node.operator == "MaxPool" else "ReduceMean"
    return new.reduce(operator, value, range(2, value.rank))


def _matmul(new: Builder, node: _Node) -> Value:
    left, right = node.inputs
    if right.constant is not None and right.rank <= 2:
        return new.reshape(new.dense(left, right.constant.reshape(right.shape[0], -1)), node.shape)
    left = new.reshape(left, with_rank(left.shape, 2))
    right = new.reshape(right, (*right.shape, 1)) if right.rank == 1 else right
    stack = broadcast(left.shape[:-2], right.shape[:-2])
    # Barracuda's own MatMul of stacks goes wrong on its CPU device, once that reuses its tensors.
    left, right = (
        new.reshape(new.expand(each, stack + each.shape[-2:]), (math.prod(stack), *each.shape[-2:]))
        for each in (left, right)
    )
    rows = new.reshape(left, (*left.shape, 1))
    columns = new.reshape(right, (right.shape[0], 1, *right.shape[1:]))
    product = new.reduce("ReduceSum", new.elementwise("Mul", rows, columns), [2])
    return new.reshape(product, node.shape)


def _gemm(new: Builder, node: _Node) -> Value:
    left, right, bias = node.inputs
    given = node.attributes
    left, right = (
        new.transpose(each, (1, 0)) if given.get(flag) else each
        for each, flag in ((left, "transA"), (right, "transB"))
    )
    alpha, beta = given.get("alpha", 1.0), given.get("beta", 1.0)
    if right.constant is not None and bias.constant is not None and bias.rank <= 1:
        return new.dense(left, alpha * right.constant, beta * bias.constant)
    product = _matmul(new, replace(node, inputs=(left, right)))
    scaled = (
        new.elementwise("Mul", *pair)
        for pair in ((product, constant(alpha)), (bias, constant(beta)))
    )
    return new.elementwise("Add", *scaled)


def _lstm(new: Builder, node: _Node) -> list[Value] | None:
    """Step by step, since Barracuda runs LSTM only as mlagents-learn arranges it."""
    given: list[Any] = [*node.inputs, *[None] * (8 - len(node.inputs))]
    sequence, weight, recurrent, bias, lengths, hidden, cell, peepholes = given
    size, rows = node.attributes["hidden_size"], sequence.shape[1]
    if node.attributes.keys() != {"hidden_size"} or lengths or peepholes or sequence.shape[0] < 0:
        return None
    weights = np.hstack([weight.constant[0], recurrent.constant[0]]).T
    biases = 0.0 if bias is None else bias.constant.reshape(2, -1).sum(0)
    zeros = new.expand(constant(0), (rows, size))
    hidden, cell = (new.reshape(each, (rows, size)) if each else zeros for each in (hidden, cell))
    outputs = []
    for step in range(sequence.shape[0]):
        now = new.reshape(new.slice(sequence, 0, step, step + 1), sequence.shape[1:])
        gates = new.dense(new.concat([now, hidden], 1), weights, biases)
        write, read, keep, fresh = (
            new.op(activation, new.slice(gates, 1, index * size, (index + 1) * size))
            for index, activation in enumerate(("Sigmoid", "Sigmoid", "Sigmoid", "Tanh"))
        )
        cell = new.op("Add", new.op("Mul", keep, cell), new.op("Mul", write, fresh))
        hidden = new.op("Mul", read, new.op("Tanh", cell))
        outputs.append(hidden)
    last = (new.reshape(each, (1, rows, size)) for each in (hidden, cell))
    return [new.reshape(new.concat(outputs, 0), node.shape), *last]


def _for(operators: str, rule: Callable[[Builder, _Node], Any]) -> dict[str, Any]:
    return dict.fromkeys(operators.split(), rule)


_RULES: Final[dict[str, Callable[[Builder, _Node], Value | list[Value] | None]]] = {
    **_for("Add And Div Equal Greater Less Max Min Mul Or Pow Sub Xor", _elementwise),
    **_for(
        "Flatten Reshape Squeeze Unsqueeze", lambda new, node: new.reshape(node.first, node.shape)
    ),
    **_for("ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", _reduce),
    **_for("ArgMax ArgMin", _arg_extreme),
    **_for("AveragePool MaxPool", _pool),
    **_for("BatchNormalization InstanceNormalization", _normalization),
    **_for("ConstantOfShape Expand", _expand),
    **_for("LogSoftmax Softmax", _softmax),
    "Cast": lambda new, node: new.cast(node.first, node.dtype),
    "Concat": lambda new, node: new.concat(node.inputs, node.axis(0)),
    "Conv": _convolution,
    "Gather": _gather,
    "Gemm": _gemm,
    "Identity": lambda new, node: node.first,
    "LSTM": _lstm,
    "MatMul": _matmul,
    "PRelu": _prelu,
    "Pad": _pad,
    "Slice": _slice,
    "Softplus": _softplus,
    "Split": _split,
    "Tile": _tile,
    "Transpose": lambda new, node: new.transpose(node.first, node.attributes["perm"]),
    "Where": _where,
}
