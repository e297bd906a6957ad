"""The names, shapes and operators that ML-Agents expects of a model."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from unitybridge._protocol.images import as_chw
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import SensorSpec

OPSET: Final = 9
VERSION: Final = 3
MASKS: Final = "action_masks"
MEMORY_IN: Final = "recurrent_in"
MEMORY_OUT: Final = "recurrent_out"
OLD_VECTOR: Final = "vector_observation"
OLD_ACTION: Final = "action"


class Head(NamedTuple):
    """The three outputs for one kind of action."""

    plain: str
    deterministic: str
    shape: str


CONTINUOUS, DISCRETE = HEADS = tuple(
    Head(f"{kind}_actions", f"deterministic_{kind}_actions", f"{kind}_action_output_shape")
    for kind in ("continuous", "discrete")
)

# What the importers take: Barracuda 2.0.0 for package 2.0.1, and Sentis 2.1.0 for package 3.0.0.
_IN_BOTH: Final = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast
    Ceil Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout
    Elu Equal Exp Expand Flatten Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity
    ImageScaler InstanceNormalization LRN LSTM LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max
    MaxPool Mean Min Mul Multinomial Neg NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round Selu Shape Sigmoid Sign Sin
    Sinh Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh Tile TopK
    Transpose Unsqueeze Upsample Where Xor"""
_IN_SENTIS: Final = """
    Bernoulli CastLike Celu Compress CumSum Einsum Erf GatherElements GatherND Gelu GreaterOrEqual
    GridSample HardSigmoid HardSwish Hardmax IsInf IsNaN LayerNormalization Mod ReduceL1 ReduceL2
    ReduceLogSum ReduceLogSumExp ReduceSumSquare RoiAlign Scatter ScatterElements ScatterND Shrink
    Size Softsign ThresholdedRelu Trilu"""
_INSTEAD: Final = {
    "GRU": "Use torch.nn.GRUCell, which becomes plain operators.",
    "RNN": "Use torch.nn.RNNCell, which becomes plain operators.",
    "Erf": "It comes from GELU: use GELU(approximate='tanh'), SiLU or ReLU.",
    "If": "Take the branch out of the policy.",
    "Loop": "Write the loop in Python, with a fixed number of turns.",
}


def check_package(oldest_package: object) -> None:
    if oldest_package not in (2, 3, 4):
        raise UsageError(
            f"oldest_package={reprlib.repr(oldest_package)} is not one of (2, 3, 4). Pass the "
            "major version of com.unity.ml-agents in your project."
        )


def missing_operators(operators: Iterable[str], oldest_package: int) -> list[str]:
    """One sentence for each operator that Unity cannot import."""
    problems = []
    for name in sorted(set(operators) - set(_IN_BOTH.split())):
        instead = f" {_INSTEAD[name]}" if name in _INSTEAD else ""
        if name not in _IN_SENTIS.split():
            problems.append(f"Unity has no {name} operator.{instead}")
        elif oldest_package < 3:
            problems.append(
                f"ML-Agents 2.x (Barracuda) has no {name} operator.{instead} Later versions have "
                "it, so with one of those pass oldest_package=3."
            )
    return problems


def input_shape(sensor: SensorSpec) -> tuple[int, ...]:
    """One agent's share of the sensor's input. Images are channel-first in every version."""
    return as_chw(sensor.shape, sensor.layout) if sensor.layout else sensor.shape


def sensor_inputs(shapes: Sequence[tuple[int, ...]], version: int | None) -> dict[str, list[int]]:
    """For each observation input, the sensors that fill it, as in TensorGenerator."""
    inputs: dict[str, list[int]] = {}
    images = 0
    for index, shape in enumerate(shapes):
        name = f"obs_{index}"
        if version == 2 and len(shape) == 1:
            name = OLD_VECTOR
        elif version == 2 and len(shape) == 3:
            name, images = f"visual_observation_{images}", images + 1
        inputs.setdefault(name, []).append(index)
    return inputs
