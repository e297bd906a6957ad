"""Small ML-Agents models, written by hand."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
node = onnx.helper.make_node


def declare(name, *shape, dtype=onnx.TensorProto.FLOAT):
    return onnx.helper.make_tensor_value_info(name, dtype, shape)


def assemble(nodes, inputs, outputs, constants):
    stored = [onnx.numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    outputs = [*outputs, *(declare(name, *np.shape(v)) for name, v in constants.items())]
    graph = onnx.helper.make_graph(nodes, "test", inputs, outputs, stored)
    return onnx.helper.make_model(
        graph, ir_version=4, opset_imports=[onnx.helper.make_opsetid("", 9)]
    )


def counter(size=5):
    """Its one continuous action counts the decisions since its memory was last zero."""
    nodes = [
        node("Add", ["recurrent_in", "memory_size"], ["recurrent_out"]),
        node("Squeeze", ["recurrent_out"], ["continuous_actions"], axes=[1]),
    ]
    return assemble(
        nodes,
        [declare("obs_0", "batch", size), declare("recurrent_in", "batch", 1, 1)],
        [declare("continuous_actions", "batch", 1), declare("recurrent_out", "batch", 1, 1)],
        {"version_number": [3], "memory_size": [1], "continuous_action_output_shape": [1]},
    )


def doubler():
    """Its one continuous action is twice its one observation, by way of two sets of weights."""
    half = onnx.numpy_helper.from_array(np.float32([[0.5]] * 4))
    nodes = [
        node("Constant", [], ["down"], value=half),
        node("MatMul", ["obs_0", "up"], ["hidden"]),
        node("MatMul", ["hidden", "down"], ["continuous_actions"]),
    ]
    model = assemble(
        nodes,
        [declare("obs_0", "batch", 1)],
        [declare("continuous_actions", "batch", 1)],
        {"version_number": [3], "memory_size": [0], "continuous_action_output_shape": [1]},
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((1, 4), "f"), "up"))
    return model


def buffer_reader(*, reorders):
    """Its six actions are its 2x3 BufferSensor, which the trainers for 2.x reorder first."""
    shape = onnx.numpy_helper.from_array(np.int64([-1, 2, 3]))
    nodes = [
        node("Constant", [], ["shape"], value=shape),
        node("Transpose", ["obs_0"], ["turned"], perm=[0, 2, 1]),
        node("Reshape", ["turned", "shape"], ["rows"]),
    ]
    return assemble(
        [
            *nodes * reorders,
            node("Flatten", ["rows" if reorders else "obs_0"], ["continuous_actions"]),
        ],
        [declare("obs_0", "batch", 2, 3)],
        [declare("continuous_actions", "batch", 6)],
        {"version_number": [3], "memory_size": [0], "continuous_action_output_shape": [6]},
    )


def saved(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"
