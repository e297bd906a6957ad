"""Models that Unity ML-Agents runs: make one, check one, or run one against an env.

Only `export` needs PyTorch, which it loads when it is called.
"""

from unitybridge._values.errors import needs_extra as _needs_extra

with _needs_extra("onnx", "unitybridge.onnx"):
    import onnx as _onnx  # noqa: F401
    import onnxruntime as _onnxruntime  # noqa: F401

from unitybridge.onnx._export import export
from unitybridge.onnx._policy import Policy
from unitybridge.onnx._problems import Report, check

__all__ = ["Policy", "Report", "check", "export"]
