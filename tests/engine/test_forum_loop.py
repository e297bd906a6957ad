"""The loop that started this project, on the real engine. The game pays the action it played."""

from contextlib import closing

import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple

from support import engine
from support.dotnet import read_events
from support.stock import stock_env
from unitybridge import wrap

pytestmark = pytest.mark.engine
SENT = [n / 16 for n in range(1, 9)]
DECIDING = {
    "on_demand": ["--period", "0"],
    "period_1": ["--period", "1"],
    "default_requester_with_hooks": ["--period", "5", "--hooks", "yes"],
}


def forum_loop(env, *, reset=True):
    """The rewards of the terminals that each iteration read."""
    env.reset()
    [behavior] = env.behavior_specs
    paid = []
    for action in SENT:
        if reset:
            env.reset()
        decisions, _ = env.get_steps(behavior)
        env.set_actions(behavior, ActionTuple(np.full((len(decisions), 2), action, np.float32)))
        env.step()
        paid.append(env.get_steps(behavior)[1].reward.tolist())
    return paid


def story(log):
    """The game's begins, and the actions that started a task."""
    events = [event for event in read_events(log) if event["e"] in ("begin", "action")]
    return [event.get("value", "begin") for event in events]


@pytest.mark.parametrize("reset", [True, False], ids=["with_reset", "without"])
@pytest.mark.parametrize("wait", ["frames", "fixed", "seconds", "realtime"])
@pytest.mark.parametrize("deciding", DECIDING)
def test_the_loop_is_exact_under_wrap(tmp_path, deciding, wait, reset):
    log = tmp_path / "events"
    player = engine.player("Seed", *DECIDING[deciding], "--wait", wait, "--events", log)
    with closing(wrap(player, single_step=True)) as env:
        assert forum_loop(env, reset=reset) == [[action] for action in SENT]
        assert story(log) == [*(each for action in SENT for each in ("begin", action)), "begin"]


def test_the_stock_library_loses_its_terminals_and_begins_twice(tmp_path):
    log = tmp_path / "events"
    arguments = [*engine.HEADLESS, "--period", "1", "--wait", "fixed", "--events", str(log)]
    with closing(stock_env(engine.build_path("Seed"), additional_args=arguments)) as env:
        assert forum_loop(env) != [[action] for action in SENT]
        assert story(log).count("begin") > len(SENT) + 1
        assert 0 in story(log)


@pytest.mark.parametrize(("hooks", "starts_on_zeros"), [("no", True), ("yes", False)])
def test_hooks_cure_the_default_requester_under_any_trainer(tmp_path, hooks, starts_on_zeros):
    log = tmp_path / "events"
    arguments = [*engine.HEADLESS, "--period", "5", "--wait", "fixed", "--hooks", hooks]
    path = engine.build_path("Seed")
    with closing(stock_env(path, additional_args=[*arguments, "--events", str(log)])) as env:
        forum_loop(env, reset=False)
        assert story(log).count("begin") > 2
        assert (0 in story(log)) == starts_on_zeros
