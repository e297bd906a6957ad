"""The forms of a graph that Unity's engines are known to get wrong.

They were found by reading and running the importers of Barracuda 2.0.0 and Sentis 2.1.0.
Each rule takes a node, and says what the engine does with it if that is wrong.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, pairwise
from typing import Final, TypeAlias

import numpy as np
from onnx import NodeProto

from unitybridge.onnx._model import RANDOM, Model
from unitybridge.onnx._shapes import Measured, Shape, attributes, measure

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = CHANNEL_MOVES = (0, 2, 3, 1), (0, 3, 1, 2)

_REDUCTIONS: Final = "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"


class MeasuredGraph:
    """A model's nodes, with the tensors that they make from placeholders."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tensors = measure(model, model.placeholders(3))
        self.nodes = model.proto.graph.node
        self.has_convolution = "Conv" in model.operators
        # Barracuda works out a Shape at import, so these have one row, whatever the batch.
        self.single_rows: set[str] = set()
        for node in self.nodes:
            batched = (name for name in node.input if name and self._is_batched(name))
            if self.single_rows.issuperset(batched):
                self.single_rows.update(filter(self._is_batched, filter(None, node.output)))

    def input(self, node: NodeProto, index: int = 0) -> Measured:
        return self.tensors[node.input[index]]

    def shapes(self, node: NodeProto) -> tuple[Shape, Shape]:
        """Of its first input and its first output."""
        return self.input(node).shape, self.tensors[node.output[0]].shape

    def maker(self, node: NodeProto, operator: str) -> NodeProto | None:
        """The node that makes its first input, if it has this operator."""
        maker = self.model.makers.get(node.input[0])
        return maker if maker is not None and maker.op_type == operator else None

    def _is_batched(self, name: str) -> bool:
        return min(self.tensors[name].shape, default=0) < 0


Rule: TypeAlias = Callable[[MeasuredGraph, NodeProto], str | None]


def wrong_in_barracuda(graph: MeasuredGraph) -> Iterator[str]:
    for name, reordered in graph.model.buffer_sensors.items():
        if not any(reordered) and reordered:
            yield f"mixes up the rows and columns of {name}, a BufferSensor"
    for name in sorted(graph.single_rows.intersection(graph.model.outputs)):
        yield f"gives {name} for one agent only, since it takes its batch size from a Shape"
    yield from _apply(_BARRACUDA, graph)


def wrong_in_sentis(graph: MeasuredGraph) -> Iterator[str]:
    yield from _apply(_SENTIS, graph)


def merged_outputs(graph: MeasuredGraph) -> Iterator[tuple[str, str]]:
    """The pairs of outputs that Sentis makes one, since like nodes make them from like inputs."""
    firsts: dict[object, str] = {}
    same: dict[str, str] = {}  # for each tensor, the first that is made in the same way
    outputs = {}
    for node in graph.nodes:
        name, inputs = node.output[0], [same.get(each, each) for each in node.input]
        if node.op_type.startswith(RANDOM) or not name or graph.tensors[name].constant is not None:
            continue
        form = node.op_type, str(node.attribute), *inputs
        same[name] = inputs[0] if node.op_type == "Identity" else firsts.setdefault(form, name)
        if name in graph.model.outputs:
            outputs[name] = form
    return (pair for pair in combinations(outputs, 2) if outputs[pair[0]] == outputs[pair[1]])


def looks_transposed(before: Shape, after: Shape) -> bool:
    """Whether LayoutTransposeRemovalHelper takes a Reshape for a move of the channels."""
    if len(after) != 4 or len(before) > 4 or (after[0] > 0 and after[:1] != before[:1]):
        return False
    first, second, third = (*before[1:], 1, 1, 1)[:3]
    return before != after and after[1:] in ((third, first, second), (second, third, first))


def _apply(rules: Mapping[str, Rule], graph: MeasuredGraph) -> Iterator[str]:
    for operators, rule in rules.items():
        for node in graph.nodes:
            if node.op_type in operators.split() and (fault := rule(graph, node)):
                yield fault


def _where(graph: MeasuredGraph, node: NodeProto) -> str | None:
    condition, result = graph.shapes(node)
    return None if condition == result else "gives a Where the shape of its smaller condition"


def _flatten(graph: MeasuredGraph, node: NodeProto) -> str | None:
    shape = graph.input(node).shape
    if graph.has_convolution and len(shape) == 4 and shape[1] > 1 and math.prod(shape[2:]) > 1:
        return "puts the values of a Flatten after a convolution in another order"
    return None


def _transpose(graph: MeasuredGraph, node: NodeProto) -> str | None:
    """It drops each move of the channels, which is right if the graph moves them both ways."""
    orders = {tuple(attributes(each).get("perm", ())) for each in graph.nodes}
    moves = tuple(attributes(node).get("perm", ())) == TO_CHANNELS_FIRST
    if graph.has_convolution and moves and TO_CHANNELS_LAST not in orders:
        return "drops a Transpose that moves the channels before a convolution"
    return None


def _reshape(graph: MeasuredGraph, node: NodeProto) -> str | None:
    if graph.has_convolution and looks_transposed(*graph.shapes(node)):
        return "takes a Reshape beside a convolution for a move of the channels, and drops it"
    if graph.input(node, 1).constant is None and node.output[0] not in graph.single_rows:
        return "fixes the batch size at 1 in a Reshape that takes it from a Shape"
    return None


def _second_transpose(graph: MeasuredGraph, node: NodeProto) -> str | None:
    """ConcatenateTransposesPass counts one reader too few."""
    maker = graph.maker(node, "Reshape") or graph.maker(node, "Transpose")
    if maker is None or len(graph.input(node).shape) < 3:
        return None
    steps = [each for each in graph.nodes if each.op_type != "Constant"]
    readers = [each for each in steps if node.input[0] in each.input]
    if len(readers) == 2 and (maker, node) in pairwise(steps):
        return f"merges a {node.op_type} into the {maker.op_type} before it, which has two readers"
    return None


def _expand(graph: MeasuredGraph, node: NodeProto) -> str | None:
    before, after = graph.shapes(node)
    if graph.input(node).constant is None and before != after and len(before) == len(after):
        return "does not broadcast in an Expand" if 1 in graph.input(node, 1).sample else None
    if len(before) < len(after) and math.prod(before) > 1:
        return "widens the wrong axis in an Expand that adds axes, as in Normal(mean, deviation)"
    return None


def _concat(graph: MeasuredGraph, node: NodeProto) -> str | None:
    if graph.single_rows.intersection(node.input) and node.output[0] not in graph.single_rows:
        return "fails on a Concat with a part that takes its batch size from a Shape"
    return None


def _split(graph: MeasuredGraph, node: NodeProto) -> str | None:
    return None if "split" in attributes(node) else "cannot import a Split without sizes"


def _after_split(graph: MeasuredGraph, node: NodeProto) -> str | None:
    split = graph.maker(node, "Split")
    if split is not None and node.input[0] != split.output[0]:
        return f"cannot import {node.op_type} on a Split's later output"
    return None


def _cast(graph: MeasuredGraph, node: NodeProto) -> str | None:
    before, after = graph.input(node), graph.tensors[node.output[0]]
    if before.constant is None and after.sample.dtype.kind != "f":
        changes = not np.array_equal(before.sample, after.sample)
        return f"skips a Cast to {after.sample.dtype}" if changes else None
    return None


def _cast_to_bool(graph: MeasuredGraph, node: NodeProto) -> str | None:
    before, after = graph.input(node).sample, graph.tensors[node.output[0]].sample
    if after.dtype == bool and not np.array_equal(before, after):
        return "takes a Cast to bool for a Cast to int"
    return None


def _swish(graph: MeasuredGraph, node: NodeProto) -> str | None:
    """ContractSubExpressionPass counts the inputs of x * sigmoid(x), and does not compare them."""
    factor, other = node.input
    maker = graph.model.makers.get(other)
    if maker is None or maker.op_type != "Sigmoid":
        return None
    alone = sum(other in each.input for each in graph.nodes) == 1
    if alone and (factor == other or graph.input(node).constant is not None):
        return "takes a Sigmoid that is scaled or squared for x * sigmoid(x)"
    return None


def _after_add(graph: MeasuredGraph, node: NodeProto) -> str | None:
    """Its merge of an Add and a Sub expects both constants on the same side."""
    for name in node.input:
        add = graph.model.makers.get(name)
        if add is None or add.op_type != "Add" or graph.tensors[name].constant is not None:
            continue
        first = [graph.input(each).constant for each in (add, node)]
        second = [graph.input(each, 1).constant for each in (add, node)]
        amounts = [each for each in first + second if each is not None and each.size > 1]
        if len(amounts) == 2 and (first[0] is None) != (first[1] is None):
            return "cannot import an Add and then a Sub of constants that stand on different sides"
    return None


def _gather(graph: MeasuredGraph, node: NodeProto) -> str | None:
    varies = graph.tensors[node.output[0]].constant is None and not graph.maker(node, "Shape")
    if varies and np.any(graph.input(node, 1).sample < 0):
        return "misreads a negative index in a Gather"
    return None


def _reduce(graph: MeasuredGraph, node: NodeProto) -> str | None:
    given, rank = attributes(node), len(graph.input(node).shape)
    axes = [axis % rank for axis in given.get("axes", ())]
    dropped = not given.get("keepdims", 1)
    if dropped and (rank > 4 or len(axes) > 2 or axes != sorted(axes)):
        return f"miscounts the axes that a {node.op_type} drops"
    return None


def _log_softmax(graph: MeasuredGraph, node: NodeProto) -> str | None:
    if len(graph.input(node).shape) > 2:
        return "takes a LogSoftmax of more than two axes over all of them"
    return None


def _broadcast(graph: MeasuredGraph, node: NodeProto) -> str | None:
    shapes = [graph.tensors[name].shape for name in node.input]
    if {*map(len, shapes)} == {2, 4} and min(shapes, key=len)[1] != 1:
        return f"misplaces the axes of a matrix that {node.op_type} broadcasts over a picture"
    return None


def _after_matmul(graph: MeasuredGraph, node: NodeProto) -> str | None:
    product = graph.maker(node, "MatMul")
    if product is None or graph.input(node, 1).constant is None:
        return None
    if len(graph.input(product).shape) == 3 and graph.input(product, 1).constant is not None:
        return "adds what a Sub takes from a MatMul of three axes"
    return None


def _gemm(graph: MeasuredGraph, node: NodeProto) -> str | None:
    given = attributes(node)
    plain = given.get("alpha", 1) == given.get("beta", 1) == 1 and not given.get("transA")
    if not plain or any(graph.tensors[name].constant is None for name in node.input[1:] if name):
        return "runs a Gemm only as a plain layer with constant weights"
    return None


def _prelu(graph: MeasuredGraph, node: NodeProto) -> str | None:
    if len(graph.input(node).shape) == 2 and graph.input(node, 1).sample.size > 1:
        return "gives each agent of a batch another slope in a PRelu"
    return None


def _instance_norm(graph: MeasuredGraph, node: NodeProto) -> str | None:
    if graph.maker(node, "Reshape") and len(graph.input(node).shape) == 3:
        return "fails on the InstanceNormalization that GroupNorm becomes"
    return None


def _convolution(graph: MeasuredGraph, node: NodeProto) -> str | None:
    given, (before, after) = attributes(node), graph.shapes(node)
    if len(set(given.get("strides", ()))) > 1:
        return "swaps the two strides of a Conv"
    if given.get("group", 1) > 1 and not given["group"] == before[1] == after[1]:
        return "has no Conv in groups, except with one channel in each"
    if given.get("group", 1) > 1 and len(set(given.get("pads", ()))) > 1:
        return "misplaces uneven padding in a Conv in groups"
    shift = graph.maker(node, "Add")
    amounts = [graph.tensors[name].constant for name in shift.input] if shift else []
    if any(given.get("pads", ())) and any(each is not None and each.size == 1 for each in amounts):
        return "adds a constant to the padding of a Conv too, if an Add comes before it"
    return None


def _pool(graph: MeasuredGraph, node: NodeProto) -> str | None:
    given = attributes(node)
    pads = given.get("pads", [0] * 4)
    sizes = given["kernel_shape"], given.get("strides", [1, 1]), pads[:2], pads[2:]
    if any(len(each) != 2 or each[0] != each[1] for each in sizes):
        return f"has {node.op_type} only with a square window, stride and padding"
    return None


def _pool_options(graph: MeasuredGraph, node: NodeProto) -> str | None:
    given = attributes(node)
    counts_padding = given.get("count_include_pad") and any(given.get("pads", ()))
    if counts_padding or given.get("ceil_mode") or max(given.get("dilations", [1])) > 1:
        return f"ignores the count_include_pad, ceil_mode and dilations of {node.op_type}"
    return None


def _transposed_convolution(graph: MeasuredGraph, node: NodeProto) -> str | None:
    given = attributes(node)
    if given.get("group", 1) > 1 or max(given.get("dilations", [1])) > 1:
        return "ignores the groups and dilations of a ConvTranspose"
    return None


def _pad(graph: MeasuredGraph, node: NodeProto) -> str | None:
    before, after = graph.shapes(node)
    if len(before) < 4 or before[:2] != after[:2]:
        return "has a Pad only for the height and width of a picture"
    return None


def _lstm(graph: MeasuredGraph, node: NodeProto) -> str | None:
    forward = attributes(node).get("direction", b"forward") == b"forward"
    return None if forward and any(node.input[3:4]) else "has only a forward LSTM with a bias"


_BARRACUDA: Final[dict[str, Rule]] = {
    "Where": _where,
    "Flatten": _flatten,
    "Transpose": _transpose,
    "Reshape": _reshape,
    "Reshape Transpose": _second_transpose,
    "Expand": _expand,
    "Concat": _concat,
    "Split": _split,
    f"{_REDUCTIONS} ArgMax ArgMin Gather MatMul Squeeze Unsqueeze": _after_split,
    "Cast": _cast,
    "Gather": _gather,
    _REDUCTIONS: _reduce,
    "LogSoftmax": _log_softmax,
    "Add Div Greater Less Max Min Mul Pow Sub": _broadcast,
    "Sub": _after_matmul,
    "Gemm": _gemm,
    "PRelu": _prelu,
    "InstanceNormalization": _instance_norm,
    "Conv": _convolution,
    "AveragePool MaxPool": _pool,
    "Pad": _pad,
    "LSTM": _lstm,
    "TopK": lambda graph, node: None if len(node.input) > 1 else "has no TopK at opset 9",
}
_SENTIS: Final[dict[str, Rule]] = {
    "Cast": _cast_to_bool,
    "Mul": _swish,
    "Sub": _after_add,
    "AveragePool MaxPool": _pool_options,
    "ConvTranspose": _transposed_convolution,
}
