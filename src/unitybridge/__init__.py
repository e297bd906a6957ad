"""Exact episode control for Unity ML-Agents scenes."""

import _unitybridge_compat

_unitybridge_compat.install()  # for installs that run no .pth files

from unitybridge._values.errors import (  # noqa: E402
    BridgeError,
    BridgeWarning,
    PlayerError,
    SceneError,
    UsageError,
)
from unitybridge._values.steps import StepKind, Steps  # noqa: E402

__all__ = [
    "BridgeError",
    "BridgeWarning",
    "PlayerError",
    "SceneError",
    "StepKind",
    "Steps",
    "UsageError",
]
