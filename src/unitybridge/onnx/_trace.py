"""Traces the graph at opset 9, and adds what the contract asks for."""

from __future__ import annotations

import inspect
import io
import warnings
from collections.abc import Mapping
from typing import Any, Final

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor

from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array
from unitybridge.onnx import _contract
from unitybridge.onnx._contract import CONTINUOUS, DISCRETE, MASKS, MEMORY_IN, MEMORY_OUT
from unitybridge.onnx._graph import PolicyGraph
from unitybridge.onnx._model import Model, RunError
from unitybridge.onnx._policy import as_in_unity
from unitybridge.onnx._rewrite import rewrite
from unitybridge.onnx._shapes import measure

_ROWS: Final = 3  # the model is later tried on other batch sizes, which shows if this one is fixed
_BATCH: Final = "batch"


def trace(graph: PolicyGraph, samples: Mapping[str, Array]) -> Model:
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
    model = Model(proto)
    inputs = model.placeholders(_ROWS) | dict(zip(graph.input_names, arrays, strict=True))
    try:
        return rewrite(model, measure(model, inputs))
    except RunError:  # which the checks then report
        return model


def _export(graph: PolicyGraph, inputs: tuple[Tensor, ...]) -> onnx.ModelProto:
    graph(*inputs)  # outside the trace, so that the copies of its weights become constants
    # The exporter turns its log on, and would print the whole graph beside any error.
    graph.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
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


def _declare_outputs(proto: onnx.GraphProto, graph: PolicyGraph) -> None:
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
