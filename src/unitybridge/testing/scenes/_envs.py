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
    """`num_envs` counts agents. A scene of many takes it as `arenas`; another gets more players."""
    if num_envs < 1:
        raise UsageError(f"num_envs is {num_envs}. Ask for 1 or more.")
    if SCENES[scene].vector:
        sources = [FakePlayer(scenes.make(scene, arenas=num_envs), process=process)]
    else:
        sources = [FakePlayer(scenes.make(scene), process=process)] * num_envs
    return unitybridge.UnityVectorEnv(sources, **options)
