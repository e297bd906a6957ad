"""Turns any env, in any wrappers, or a pool into rows, for `evaluate` and the `Collector`."""

from __future__ import annotations

from typing import Any, Final

import gymnasium

from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._readers.keyed import AECReader, ParallelReader, SingleReader
from unitybridge._readers.pool_reader import PoolReader
from unitybridge._readers.reader import Reader
from unitybridge._readers.vector import GroupReader, SB3Reader, VectorReader
from unitybridge._readers.wrap_reader import WrapReader

# These are known by one of their methods, so that no optional library is imported.
_BY_METHOD: Final[dict[str, type[Reader]]] = {
    "step_wait": SB3Reader,
    "get_steps": WrapReader,
    "recv": PoolReader,
    "agent_iter": AECReader,
    "observation_space": ParallelReader,
}


def reader_type(env: Any) -> type[Reader] | None:
    """The reader for this env, or None if it is no env."""
    if isinstance(env, gymnasium.Env):
        return SingleReader
    if isinstance(env, gymnasium.vector.VectorEnv):
        return GroupReader if isinstance(env.unwrapped, UnityGroupEnv) else VectorReader
    return next((kind for method, kind in _BY_METHOD.items() if hasattr(env, method)), None)
