"""Which versions of ML-Agents can run a model's graph.

Package 2.x runs it in Barracuda. Later ones use Sentis, which 4.x calls the Inference Engine.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from typing import Final

from unitybridge._values.errors import UsageError
from unitybridge.onnx._forms import (
    MeasuredGraph,
    merged_outputs,
    wrong_in_barracuda,
    wrong_in_sentis,
)
from unitybridge.onnx._model import Model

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
# What gave onnxruntime's results in Barracuda, in the forms that `export` writes.
_VERIFIED: Final = """
    Abs Acos Add And ArgMax ArgMin Asin Atan AveragePool Cast Ceil Clip Concat Conv Cos Div Elu
    Equal Exp Floor Gather Gemm GlobalAveragePool GlobalMaxPool Greater Identity LeakyRelu Less
    Log Max MaxPool Min Mul Multinomial Neg Not Or Pad Pow RandomNormalLike Reciprocal
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Selu Sigmoid Sign Sin Slice
    Softmax Sqrt Squeeze Sub Tan Tanh Transpose Unsqueeze Where Xor"""
_LATER: Final = "With ML-Agents 3 or later, pass oldest_package=3."


def check_package(oldest_package: object) -> None:
    if oldest_package not in (2, 3, 4):
        raise UsageError(
            f"oldest_package={reprlib.repr(oldest_package)} is not one of (2, 3, 4). Pass the "
            "major version of com.unity.ml-agents in your project."
        )


def missing_operators(model: Model, oldest_package: int) -> Iterator[str]:
    """One sentence for each operator that Unity cannot import."""
    for name in sorted(model.operators - set(_IN_BOTH.split())):
        instead = f" {_INSTEAD[name]}" if name in _INSTEAD else ""
        if name not in _IN_SENTIS.split():
            yield f"Unity has no {name} operator.{instead}"
        elif oldest_package < 3:
            yield f"ML-Agents 2.x (Barracuda) has no {name} operator.{instead} {_LATER}"


def wrong_forms(model: Model, oldest_package: int) -> Iterator[str]:
    """One sentence for each form that an engine imports wrongly."""
    graph = MeasuredGraph(model)
    if oldest_package < 3:
        for fault in wrong_in_barracuda(graph):
            yield f"ML-Agents 2.x (Barracuda) {fault}. {_LATER}"
    for fault in wrong_in_sentis(graph):
        yield f"ML-Agents 3 and later (Sentis) {fault}."
    if oldest_package < 4:  # Sentis 2.1.1 can save them
        for one, other in merged_outputs(graph):
            yield (
                f"ML-Agents 3.0 (Sentis 2.1.0) cannot import a model whose {one} and {other} are "
                "the same tensor. Export it again, or update Sentis."
            )


def unverified(model: Model, oldest_package: int) -> list[str]:
    """One sentence for each form that is not known to be wrong, nor to be right."""
    if oldest_package >= 3:
        return []
    tensors = MeasuredGraph(model).tensors.values()
    forms = [f"this {name}" for name in sorted(model.operators - set(_VERIFIED.split()))]
    if any(len(each.shape) > 4 for each in tensors):
        forms.append("a tensor of more than four axes")
    if any(each.constant is None and not each.shape for each in tensors):
        forms.append("one value for a whole batch")
    if any(sum(size < 0 for size in each.shape) > 1 for each in tensors):
        forms.append("a tensor that pairs the agents of a batch")
    barracuda = "ML-Agents 2.x (Barracuda)"
    return [f"{barracuda} is not known to be right for {form}. {_LATER}" for form in forms]
