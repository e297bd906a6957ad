import itertools

import pytest

from support.package_probe import CSharpGame, FakeGame


def maker(kind, tmp_path):
    numbers = itertools.count()
    return lambda scene, **options: kind(scene, tmp_path / str(next(numbers)), **options)


@pytest.fixture(params=[FakeGame, CSharpGame], ids=["fake", "csharp"])
def game_of(request, tmp_path):
    """Makes games from scenes: once in the fake, once in the compiled package over real gRPC."""
    return maker(request.param, tmp_path)


@pytest.fixture
def csharp_game_of(tmp_path):
    return maker(CSharpGame, tmp_path)
