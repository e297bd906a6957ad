"""Under the stock library, or with no Python at all, agents begin and run by themselves."""

import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple

from support import dotnet, engine
from support.package_probe import CAUSES, REASONS, FakeGame, scene_of
from support.stock import stock_env


def open_stock(game, tmp_path):
    if isinstance(game, FakeGame):
        return stock_env(game.source.build(tmp_path / "Fake"))
    return stock_env(game.source.path, additional_args=game.arguments)


@pytest.mark.parametrize("level", [1, 2])
def test_agents_run_under_the_stock_library(game_of, tmp_path, level):
    game = game_of(scene_of(level=level, end_after_actions=2))
    env, terminals = open_stock(game, tmp_path), []
    try:
        env.reset()
        assert len(env.get_steps("Probe?team=0")[1]) == 0
        for step in range(6):
            env.set_actions("Probe?team=0", ActionTuple(np.full((1, 1), step + 1, np.float32)))
            env.step()
            terminals += env.get_steps("Probe?team=0")[1].reward.tolist()
        env.reset()
        env.step()
        seen = game.episodes()
        assert game.complaints() == []
    finally:
        env.close()

    assert terminals == [102, 104, 106]
    assert seen[:4] == [[1, 2], [3, 4], [5, 6], []]
    assert seen[4] == [0]  # the one that Python sent, and not the zero action that RESET adds


@pytest.fixture
def alone(on_engine, tmp_path):
    def play(scene, frames):
        if on_engine:
            events = engine.replay(scene, [], frames, tmp_path)
        else:
            [events] = dotnet.replay([(scene, [], frames)], tmp_path)
        return lambda kind, *keys: [tuple(e[key] for key in keys) for e in events if e["e"] == kind]

    return play


@pytest.mark.parametrize("level", [1, 2])
def test_agents_run_with_no_python(alone, level):
    seen = alone(scene_of(level=level, end_after_actions=2), 6)

    assert seen("action", "frame", "continuous") == [(frame, [0.5]) for frame in range(1, 7)]
    assert seen("hook_begin", "index", "cause")[:3] == [
        (0, CAUSES.index("first")),
        (1, CAUSES.index("after_end")),
        (2, CAUSES.index("after_end")),
    ]
    assert seen("hook_end", "index", "reason") == [
        (index, REASONS.index("ended")) for index in range(3)
    ]
    assert seen("log", "level").count(("info",)) == len(seen("log", "level"))


@pytest.mark.parametrize(("level", "frames"), [(0, range(1, 11)), (1, [1, 6])])
def test_with_no_python_hooks_hold_back_the_actions_that_nobody_decided(alone, level, frames):
    """A heuristic decides, in the place where a model would. Unlike Python, it repeats itself."""
    seen = alone(scene_of(level=level, period=5, end_after_actions=1), 10)

    assert seen("action", "frame", "continuous") == [(frame, [0.5]) for frame in frames]


def test_with_no_python_a_hook_that_throws_is_logged_and_the_episode_runs(alone):
    seen = alone(scene_of(level=2, end_after_actions=2, fault="begin_hook"), 4)

    assert seen("begin", "frame") == [(1,), (3,)] and len(seen("action")) == 4
    assert sum("The begin_hook broke" in text for (text,) in seen("log", "text")) == 1


def test_the_sample_reaches_by_itself(alone):
    assert alone({"arms": 1}, 12)("arm_end", "frame") == [(4,), (8,), (12,)]
