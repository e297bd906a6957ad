"""Traces the graph at opset 9, and adds what the contract asks for."""

from __future__ import annotations

import inspect
import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Final

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as trees

from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array
from unitybridge.onnx import _contract
from unitybridge.onnx._contract import CONTINUOUS, DISCRETE, MASKS, MEMORY_IN, MEMORY_OUT
from unitybridge.onnx._graph import Graph
from unitybridge.onnx._model import Model
from unitybridge.onnx._policy import as_in_unity

_ROWS: Final = 3  # the model is later tried on other batch sizes, which shows if this one is fixed
_BATCH: Final = "batch"


def trace(graph: Graph, samples: Mapping[str, Array]) -> Model:
    spec = graph.policy.spec
    shapes = {f"obs_{i}": _contract.input_shape(sensor) for i, sensor in enumerate(spec.sensors)}
    arrays = [as_in_unity(sensor, samples[sensor.key][:_ROWS]) for sensor in spec.observed]
    if spec.actions.branches:
        shapes[MASKS] = (sum(spec.actions.branches),)
        arrays.append(np.ones((_ROWS, *shapes[MASKS]), np.float32))
    if graph.memory_size:
        shapes[MEMORY_IN] = (1, graph.memory_size)
        arrays.append(np.zeros((_ROWS, *shapes[MEMORY_IN]), np.float32))
    proto = _export(graph, tuple(torch.tensor(array).contiguous() for array in arrays))
    # Unused inputs are dropped by the exporter, and Unity wants each one.
    del proto.graph.input[:]
    proto.graph.input.extend(_declare(name, (_BATCH, *shape)) for name, shape in shapes.items())
    _declare_outputs(proto.graph, graph)
    _expand_log_sum_exp(proto.graph)
    return Model(proto)


class _Weights(TorchFunctionMode):
    """Finds the parameters that a call uses, wherever they live."""

    def __init__(self) -> None:
        self.found: dict[int, nn.Parameter] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        for leaf in trees.tree_flatten((args, kwargs))[0]:
            if isinstance(leaf, nn.Parameter):
                self.found[id(leaf)] = leaf
        return func(*args, **(kwargs or {}))


def _export(graph: Graph, inputs: tuple[Tensor, ...]) -> onnx.ModelProto:
    with _Weights() as weights:
        graph(*inputs)
    graph.weights = nn.ParameterList(weights.found.values())
    # From torch 2.9 the default is another exporter, which cannot write opset 9.
    known = inspect.signature(torch.onnx.export).parameters
    exporter: dict[str, Any] = {"dynamo": False} if "dynamo" in known else {}
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the comparison finds what the tracer warns about
            torch.onnx.export(
                graph,
                inputs,
                file,
                opset_version=_contract.OPSET,
                input_names=graph.input_names,
                output_names=graph.output_names,
                dynamic_axes={name: {0: _BATCH} for name in graph.input_names},
                **exporter,
            )
    except (RuntimeError, TypeError, AttributeError, AssertionError, IndexError) as error:
        raise UsageError(
            f"PyTorch cannot write this policy at opset 9, which Unity needs: {_gist(error)} "
            "Replace that operator in the policy."
        ) from error
    return onnx.ModelProto.FromString(file.getvalue())


def _gist(error: Exception) -> str:
    text = str(error).strip().partition("\n")[0]
    for advice in (" Support for this", " Please feel free", " [Caused by"):
        text = text.partition(advice)[0]
    return f"{text[:300].rstrip('. ')}."


def _declare(name: str, shape: Any, dtype: int = onnx.TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)


def _declare_outputs(proto: onnx.GraphProto, graph: Graph) -> None:
    actions = graph.policy.spec.actions
    constants: dict[str, Any] = {
        "version_number": [_contract.VERSION],
        "memory_size": [graph.memory_size],
    }
    outputs = []
    if actions.continuous:
        constants[CONTINUOUS.shape] = [actions.continuous]
        outputs += [_declare(name, (_BATCH, actions.continuous)) for name in CONTINUOUS[:2]]
    if actions.branches:
        constants[DISCRETE.shape] = [actions.branches]
        shape = (_BATCH, len(actions.branches))
        outputs += [_declare(name, shape, onnx.TensorProto.INT64) for name in DISCRETE[:2]]
    if graph.memory_size:
        outputs.append(_declare(MEMORY_OUT, (_BATCH, 1, graph.memory_size)))
    del proto.output[:]
    for name, value in constants.items():  # each an Identity of an initializer, as the trainer's
        array = np.array(value, np.float32)
        proto.initializer.append(onnx.numpy_helper.from_array(array, f"{name}.value"))
        proto.node.append(helper.make_node("Identity", [f"{name}.value"], [name], name))
        proto.output.append(_declare(name, array.shape))
    proto.output.extend(outputs)


def _expand_log_sum_exp(proto: onnx.GraphProto) -> None:
    """Every `Categorical` brings this operator, which Barracuda lacks."""
    nodes = []
    for node in proto.node:
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type != "ReduceLogSumExp" or not options.get("keepdims", 1):
            nodes.append(node)
            continue
        (values,), (result,) = node.input, node.output
        top, shifted, powers, total, log = (f"{result}.{step}" for step in range(5))
        nodes += [
            helper.make_node("ReduceMax", [values], [top], top, **options),
            helper.make_node("Sub", [values, top], [shifted], shifted),
            helper.make_node("Exp", [shifted], [powers], powers),
            helper.make_node("ReduceSum", [powers], [total], total, **options),
            helper.make_node("Log", [total], [log], log),
            helper.make_node("Add", [log, top], [result], node.name),
        ]
    proto.CopyFrom(
        helper.make_graph(nodes, proto.name, proto.input, proto.output, proto.initializer)
    )
