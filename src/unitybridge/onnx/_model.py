"""An ONNX file's tensors and constants, and a way to run it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from unitybridge._assets import files
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import Array
from unitybridge.onnx import _weights
from unitybridge.onnx._contract import CONTINUOUS, DISCRETE, MASKS, MEMORY_IN, OLD_ACTION

_OBSERVATION: Final = re.compile(r"obs_\d{1,4}|visual_observation_\d{1,4}|vector_observation")
RANDOM: Final = ("Multinomial", "RandomNormal", "RandomUniform", "Bernoulli")
_MOST_VALUES: Final = 2**24  # in one agent's inputs; a 2048x2048 RGB image has fewer
_SILENT: Final = 4  # onnxruntime's errors come as exceptions too


class RunError(Exception):
    """Why onnxruntime cannot load or run a model."""


class TensorType(NamedTuple):
    """An input or output as it is declared. A dimension that is not fixed is None."""

    dtype: str
    shape: tuple[int | None, ...]


class Model:
    """An ONNX graph, read as ML-Agents reads it.

    Attributes:
        weight_files: the other files that its weights were read from.
        unreadable: why those could not be read, if so.
    """

    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self.weight_files: list[Path] = []
        self.unreadable: str | None = None
        self._stored = {each.name: each for each in proto.graph.initializer}
        self.makers = {name: node for node in proto.graph.node for name in node.output}
        inputs = _tensors(proto.graph.input).items()
        self.inputs = {name: tensor for name, tensor in inputs if name not in self._stored}
        self._known = {"", *self.inputs, *self._stored, *self.makers}
        outputs = _tensors(proto.graph.output)
        # Models that were edited by hand declare outputs that nothing makes.
        self.dangling = [name for name in outputs if name not in self._known]
        self.outputs = {name: tensor for name, tensor in outputs.items() if name in self._known}

    @classmethod
    def load(cls, path: files.PathLike) -> Model:
        path = files.as_path(path)
        try:
            proto = onnx.ModelProto.FromString(files.load(path, "model"))
        except (DecodeError, UnicodeDecodeError):
            proto = onnx.ModelProto()
        if not proto.HasField("graph") or not proto.opset_import or not _has_sound_names(proto):
            raise UsageError(
                f"{path} is an ONNX model that is cut short or damaged. Copy it again."
            )
        model = cls(proto)
        try:
            model.weight_files = _weights.inline(proto, path)
        except _weights.WeightsError as error:
            model.unreadable = f"weights are in other files, and {error}"
        return model

    @property
    def opset(self) -> int | None:
        standard = (each for each in self.proto.opset_import if each.domain in ("", "ai.onnx"))
        return next((each.version for each in standard), None)

    @property
    def operators(self) -> set[str]:
        return {
            node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            for node in self.proto.graph.node
        }

    @property
    def undeclared(self) -> list[str]:
        """Tensors that the graph reads, and that nothing gives it."""
        return sorted({name for node in self.proto.graph.node for name in node.input} - self._known)

    @property
    def observations(self) -> dict[str, TensorType]:
        return {name: each for name, each in self.inputs.items() if _OBSERVATION.fullmatch(name)}

    @cached_property
    def version(self) -> int | None:
        return self.number("version_number")

    @cached_property
    def actions(self) -> ActionSpec:
        """The actions that the model declares. An old model may give only the branches' total."""
        if OLD_ACTION in self.outputs and not {CONTINUOUS.shape, DISCRETE.shape} & set(
            self.outputs
        ):
            size = self.numbers("action_output_shape")
            continuous = self.number("is_continuous_control")
            return ActionSpec(sum(size), ()) if continuous else ActionSpec(0, size)
        branches = tuple(size for size in self.numbers(DISCRETE.shape) if size)
        return ActionSpec(self.number(CONTINUOUS.shape) or 0, branches)

    @property
    def memory(self) -> int:
        """The width of `recurrent_in`, whatever `memory_size` says."""
        return math.prod(self.row_shape(MEMORY_IN)) if MEMORY_IN in self.inputs else 0

    @cached_property
    def buffer_sensors(self) -> dict[str, list[bool]]:
        """For each input with rows and columns, whether each node that reads it reorders it.

        ML-Agents 2.x fills such an input row by row, and Barracuda reads it column by column. The
        trainers of that time undo this with a Transpose, and a Reshape to the shape before.
        """
        nodes = self.proto.graph.node
        found = {}
        for name in self.observations:
            shape = self.row_shape(name)
            if len(shape) == 2 and min(shape) > 1:
                restored = {
                    node.input[0]
                    for node in nodes
                    if node.op_type == "Reshape"
                    and np.asarray(self._stored_value(node.input[-1])).tolist() == [-1, *shape]
                }
                found[name] = [
                    node.op_type == "Transpose" and bool(restored.intersection(node.output))
                    for node in nodes
                    if name in node.input
                ]
        return found

    @property
    def barracuda_buffers(self) -> list[str]:
        """The inputs that the model takes only as ML-Agents 2.x fills them."""
        return [name for name, reordered in self.buffer_sensors.items() if set(reordered) == {True}]

    def row_shape(self, name: str) -> tuple[int, ...]:
        """One agent's share of an input. Unity takes an open dimension as 1."""
        return tuple(1 if size is None else size for size in self.inputs[name].shape[1:])

    def number(self, name: str) -> int | None:
        return next(iter(self.numbers(name)), None)

    def numbers(self, name: str) -> tuple[int, ...]:
        """A constant output, read flat. Empty if there is none, or it holds no usable numbers."""
        if name not in self.outputs:
            return ()
        try:
            value = self._stored_value(name)
            value = self.trial(1)[name] if value is None else value
            return tuple(int(each) for each in np.ravel(value).tolist())
        except (RunError, TypeError, ValueError, OverflowError, KeyError):
            return ()

    def placeholders(self, count: int) -> dict[str, Array]:
        """Inputs that any model must take: zeros, with every action allowed."""
        shapes = {name: self.row_shape(name) for name in self.inputs}
        sizes = [size for shape in shapes.values() for size in shape]
        if min(sizes, default=0) < 0 or sum(map(math.prod, shapes.values())) > _MOST_VALUES:
            raise RunError("its inputs have sizes that no sensor has")
        try:
            return {
                name: np.full((count, *shapes[name]), name == MASKS, tensor.dtype)
                for name, tensor in self.inputs.items()
            }
        except (TypeError, ValueError) as error:
            raise RunError("its inputs are not all tensors of numbers") from error

    def trial(self, count: int) -> dict[str, Array]:
        return self._session(self.placeholders(count))

    @cached_property
    def _session(self) -> ModelSession:
        return ModelSession(self)

    def _stored_value(self, name: str) -> Array | None:
        for _ in range(8):  # a chain of Identity nodes, which may be a cycle
            node = self.makers.get(name)
            if node is not None and node.op_type == "Identity" and node.input:
                name = node.input[0]
        stored = self._stored.get(name)
        if node is not None and node.op_type == "Constant":
            stored = next((each.t for each in node.attribute if each.name == "value"), None)
        if stored is None or stored.data_location == onnx.TensorProto.EXTERNAL:
            return None
        try:
            return onnx.numpy_helper.to_array(stored)
        except (TypeError, ValueError, KeyError):  # it is damaged, which onnxruntime will say
            return None


class ModelSession:
    """A model in onnxruntime, on one CPU thread, since an env's players want the others.

    Args:
        greedy: take the likeliest value wherever the model would draw one.
        deviations: with `greedy`, how far above its mean a normal draw falls.
        outputs: the tensors to return, if not the model's own outputs.
    """

    def __init__(
        self,
        model: Model,
        *,
        seed: int | None = None,
        greedy: bool = False,
        deviations: float = 0.0,
        outputs: Iterable[str] | None = None,
    ) -> None:
        if model.unreadable:  # onnxruntime would look for the files itself, wherever they are
            raise RunError(f"its {model.unreadable}")
        proto = onnx.ModelProto()
        proto.CopyFrom(model.proto)
        graph = proto.graph
        # The trainer declares output shapes that hold for one agent only.
        del graph.value_info[:], graph.output[:]
        self._outputs = list(model.outputs if outputs is None else outputs)
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, self._outputs))
        seeds = np.random.default_rng(seed)
        for node in graph.node:
            if greedy:
                _remove_chance(node, deviations)
            if node.op_type.startswith(RANDOM):
                _set(node, seed=float(seeds.integers(1, 2**24)))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _SILENT
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no other base
            raise RunError(_gist(error)) from error

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            values = list(map(np.asarray, self._session.run(self._outputs, inputs)))
        except Exception as error:
            raise RunError(_gist(error)) from error
        return dict(zip(self._outputs, values, strict=True))


def _has_sound_names(proto: onnx.ModelProto) -> bool:
    """Protobuf hands out bytes for a name that is not UTF-8."""
    graph = proto.graph
    names: list[object] = [proto.producer_name, proto.producer_version]
    names += [each.name for each in (*graph.input, *graph.output)]
    for node in graph.node:
        names += [node.op_type, node.domain, *node.input, *node.output]
    return all(isinstance(name, str) for name in names)


def _remove_chance(node: onnx.NodeProto, deviations: float) -> None:
    if node.op_type == "Multinomial":
        node.op_type = "ArgMax"
        del node.attribute[:]
        _set(node, axis=1, keepdims=1)
    elif node.op_type in ("RandomNormal", "RandomNormalLike"):
        node.op_type = node.op_type.replace("Normal", "Uniform")  # whose spread may be zero
        given = {each.name: each.f for each in node.attribute}
        value = given.get("mean", 0.0) + deviations * given.get("scale", 1.0)
        _set(node, mean=None, scale=None, low=value, high=value)


def _set(node: onnx.NodeProto, **values: Any) -> None:
    for index in reversed(range(len(node.attribute))):
        if node.attribute[index].name in values:
            del node.attribute[index]
    given = ((name, value) for name, value in values.items() if value is not None)
    node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in given)


def _tensors(values: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorType]:
    tensors = {}
    for value in values:
        kind = value.type.tensor_type
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") else None for dim in kind.shape.dim
        )
        try:
            dtype = str(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        except (KeyError, ValueError):
            dtype = "untyped"
        tensors[value.name] = TensorType(dtype, shape)
    return tensors


def _gist(error: Exception) -> str:
    """The error's text, without onnxruntime's codes and its C++ paths and signatures."""
    text = " ".join(str(error).split())
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    return re.sub(r"\S+\.(?:cc|h):\d+ [^(]*\([^)]*\)(?: const)? ", "", text)[:400].rstrip(".")
