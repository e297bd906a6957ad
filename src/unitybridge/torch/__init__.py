"""Small parts for your own PyTorch loop. They take any Gymnasium space of fixed shape."""

from unitybridge._values.errors import needs_extra as _needs_extra

with _needs_extra("torch", "unitybridge.torch"):
    import torch as _torch  # noqa: F401

from unitybridge.torch._collector import Collector
from unitybridge.torch._encoder import Encoder
from unitybridge.torch._memory import FrameStack, RecurrentState
from unitybridge.torch._replay import ReplayBuffer
from unitybridge.torch._rollout import Rollout
from unitybridge.torch._rollouts import Rollouts
from unitybridge.torch._tensors import epsilon_greedy, to_tensor
from unitybridge.torch._transition_pairing import Pairing
from unitybridge.torch._transitions import Transitions

__all__ = [
    "Collector",
    "Encoder",
    "FrameStack",
    "Pairing",
    "RecurrentState",
    "ReplayBuffer",
    "Rollout",
    "Rollouts",
    "Transitions",
    "epsilon_greedy",
    "to_tensor",
]
