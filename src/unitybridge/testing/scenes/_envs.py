"""What the built-in scenes' Gymnasium ids make."""

from __future__ import annotations

from typing import Any

import unitybridge
from unitybridge._fake_ids import SCENES
from unitybridge._values.errors import UsageError
from unitybridge.testing import scenes
from unitybridge.testing._players.fake_player import FakePlayer


def make_env(scene: str, *, process: bool = False, **options: Any) -> Any:
    return unitybridge.UnityEnv(FakePlayer(scenes.make(scene), process=process), **options)


def make_vector_env(scene: str, *, num_envs: int = 1, process: bool = False, **options: Any) -> Any:
    """`num_envs` counts agents or groups. A scene with no arenas gets one player for each."""
    built_in = SCENES[scene]
    if num_envs < 1:
        raise UsageError(f"num_envs is {num_envs}. Ask for 1 or more.")
    arenas, odd = divmod(num_envs, built_in.groups or 1)
    if odd:
        raise UsageError(
            f"num_envs is {num_envs}, but each arena of {scene!r} has {built_in.groups} groups. "
            "Ask for a multiple of that."
        )
    if built_in.vector:
        sources = [FakePlayer(scenes.make(scene, arenas=arenas), process=process)]
    else:
        sources = [FakePlayer(scenes.make(scene), process=process)] * num_envs
    front_end = "UnityGroupEnv" if built_in.groups else "UnityVectorEnv"
    return getattr(unitybridge, front_end)(sources, **options)
