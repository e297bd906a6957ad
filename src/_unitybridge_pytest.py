"""The pytest plugin. It lives outside the package so that pytest starts without loading it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from unitybridge.testing import Agent, FakePlayer, FakeUnityEnvironment, Scene


@pytest.fixture
def fake_player() -> Iterator[Callable[..., FakePlayer]]:
    """`fake_player(scene, **options)` makes a FakePlayer of seed 0, which stops with the test."""
    from unitybridge.testing import FakePlayer

    with contextlib.ExitStack() as cleanup:

        def make(scene: Scene | Agent, **options: Any) -> FakePlayer:
            player = FakePlayer(scene, **{"seed": 0, **options})
            cleanup.enter_context(player._closing_links())
            return player

        yield make


@pytest.fixture
def fake_unity_environment() -> Iterator[Callable[..., FakeUnityEnvironment]]:
    """`fake_unity_environment(scene, **options)` makes a stock env that closes with the test."""
    from unitybridge.testing import FakeUnityEnvironment

    with contextlib.ExitStack() as cleanup:
        yield lambda scene, **options: cleanup.enter_context(FakeUnityEnvironment(scene, **options))


@pytest.fixture
def fake_build(tmp_path: Path) -> Callable[[Scene | Agent], Path]:
    """`fake_build(scene)` writes an executable, for code that takes the path of a build."""
    from unitybridge.testing import FakePlayer

    numbers = itertools.count()
    return lambda scene: FakePlayer(scene).build(tmp_path / f"FakeBuild{next(numbers)}")
