"""The shape of every tensor inside a model, found by running it on two sizes of batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

import onnx

from unitybridge._values.steps import Array
from unitybridge.onnx._model import RANDOM, Model, ModelSession

Shape: TypeAlias = tuple[int, ...]

BATCH: Final = -1


@dataclass(frozen=True)
class Measured:
    """One tensor of a graph.

    Attributes:
        shape: an axis with a row for each agent is `BATCH`, and one with n rows for each is -n.
        constant: its value, unless that depends on the inputs or on the size of the batch.
        sample: its value for the smaller batch.
    """

    shape: Shape
    constant: Array | None
    sample: Array


def measure(model: Model, inputs: Mapping[str, Array]) -> dict[str, Measured]:
    """Every tensor by name. `inputs` is a batch of three.

    Raises:
        RunError: the model does not run on these inputs.
    """
    graph = model.proto.graph
    names = {name for node in graph.node for name in (*node.input, *node.output)}
    session = ModelSession(model, outputs=sorted(names - {"", *inputs}))
    two = {name: batch[:2] for name, batch in inputs.items()}
    smaller, larger = ({**batch, **session(batch)} for batch in (two, inputs))
    varying = set(inputs)
    for node in graph.node:
        reads_values = node.op_type not in ("Shape", "Size") and varying.intersection(node.input)
        if reads_values or node.op_type.startswith(RANDOM):
            varying.update(node.output)
    tensors = {}
    for name, sample in smaller.items():
        sizes = zip(sample.shape, larger[name].shape, strict=False)
        shape = tuple(few if few == many else -abs(many - few) for few, many in sizes)
        fixed = name not in varying and sample.tobytes() == larger[name].tobytes()
        tensors[name] = Measured(
            shape, sample if fixed and min(shape, default=0) >= 0 else None, sample
        )
    return tensors


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = zip(*(with_rank(shape, rank) for shape in shapes), strict=True)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)


def with_rank(shape: Shape, rank: int) -> Shape:
    """The shape as broadcasting reads it."""
    return (1,) * (rank - len(shape)) + shape


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
