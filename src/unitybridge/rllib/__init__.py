"""A scene as an RLlib multi-agent env. Each env runner launches a player of its own."""

from unitybridge._values.errors import needs_extra

with needs_extra("rllib", "unitybridge.rllib"):
    import ray.rllib  # noqa: F401

from unitybridge.rllib._config import make_config
from unitybridge.rllib._env import UnityMultiAgentEnv, log_returns

__all__ = ["UnityMultiAgentEnv", "log_returns", "make_config"]
