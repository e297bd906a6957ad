import itertools

import pytest

from support.package_probe import CSharpGame, EngineGame, FakeGame

COMPILED = [
    pytest.param(CSharpGame, id="stand_ins"),
    pytest.param(EngineGame, id="engine", marks=pytest.mark.engine),
]


def maker(kind, tmp_path):
    numbers = itertools.count()
    return lambda scene, **options: kind(scene, tmp_path / str(next(numbers)), **options)


@pytest.fixture(params=[pytest.param(FakeGame, id="fake"), *COMPILED])
def game_of(request, tmp_path):
    """Makes games from scenes: in the fake, and in the compiled package over real gRPC."""
    return maker(request.param, tmp_path)


@pytest.fixture(params=COMPILED)
def csharp_game_of(request, tmp_path):
    return maker(request.param, tmp_path)


@pytest.fixture(params=["stand_ins", pytest.param("engine", marks=pytest.mark.engine)])
def on_engine(request):
    """Runs a test twice: on the stand-ins, and on the real engine."""
    return request.param == "engine"
