"""Exact episode control for Unity ML-Agents scenes.

Every episode begins once, every action gets its outcome, and no terminal is lost or invented.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

import _unitybridge_compat
from unitybridge import _fake_ids
from unitybridge._curriculum.curriculum import Curriculum
from unitybridge._evaluate.result import Evaluation
from unitybridge._evaluate.run import evaluate
from unitybridge._front.agent_pool import AgentPool
from unitybridge._front.entities import Entities
from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._front.gymnasium.unity_env import UnityEnv
from unitybridge._front.gymnasium.vector_env import UnityVectorEnv
from unitybridge._front.stock.wrap import wrap
from unitybridge._links.player import Player
from unitybridge._values.errors import (
    BridgeError,
    BridgeWarning,
    PlayerError,
    SceneError,
    UsageError,
)
from unitybridge._values.steps import StepKind, Steps

if TYPE_CHECKING:
    from unitybridge._front.pettingzoo.aec_env import UnityAECEnv as UnityAECEnv
    from unitybridge._front.pettingzoo.parallel_env import UnityParallelEnv as UnityParallelEnv

# The PettingZoo envs are left out, so that `import *` works without that extra.
__all__ = [
    "AgentPool",
    "BridgeError",
    "BridgeWarning",
    "Curriculum",
    "Entities",
    "Evaluation",
    "Player",
    "PlayerError",
    "SceneError",
    "StepKind",
    "Steps",
    "UnityEnv",
    "UnityGroupEnv",
    "UnityVectorEnv",
    "UsageError",
    "evaluate",
    "wrap",
]

_ON_FIRST_USE = {
    "UnityAECEnv": "_front.pettingzoo.aec_env",
    "UnityParallelEnv": "_front.pettingzoo.parallel_env",
}
_SUBMODULES = ("demo", "onnx", "rllib", "sb3", "testing", "torch", "torchrl", "wrappers")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _ON_FIRST_USE:
            return getattr(importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
        if name in _SUBMODULES:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_unitybridge_compat.install()  # for installs that run no .pth files
_fake_ids.register()
if "unitybridge/Unity-v0" not in gymnasium.registry:
    gymnasium.register("unitybridge/Unity-v0", entry_point="unitybridge:UnityEnv")
