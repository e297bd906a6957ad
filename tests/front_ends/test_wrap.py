"""`wrap` as a drop-in: the stock interface, classes and exceptions."""

import numpy as np
import pytest
from mlagents_envs import base_env, exception
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from support.agents import Countdown, Vanishing
from support.probe import probe_scene
from unitybridge import BridgeWarning, PlayerError, UnityEnv, UsageError, wrap

PROBE, COUNTDOWN = "Probe?team=0", "Countdown?team=0"


def act(env, name, value=1):
    spec, count = env.behavior_specs[name].action_spec, len(env.get_steps(name)[0])
    shapes = (count, spec.continuous_size), (count, spec.discrete_size)
    env.set_actions(name, ActionTuple(*(np.full(shape, value) for shape in shapes)))


def shown(env):
    def rows(steps):
        return type(steps), [steps[agent] for agent in steps]

    return {name: [rows(each) for each in env.get_steps(name)] for name in env.behavior_specs}


@pytest.mark.parametrize("scene", ["h2", "k2", "f1", "g1", "j"])
def test_where_stock_is_right_wrap_shows_the_same(fake_unity_environment, scene):
    stock, env = (fake_unity_environment(probe_scene(scene)) for _ in range(2))
    env = wrap(env)

    for each in (stock, env):
        each.reset()
    for _ in range(12):
        assert dict(env.behavior_specs) == dict(stock.behavior_specs)
        np.testing.assert_equal(shown(env), shown(stock))
        for each in (stock, env):
            for name in each.behavior_specs:
                act(each, name)
            each.step()

    assert isinstance(env, base_env.BaseEnv)
    assert env.academy_capabilities.hybridActions


def test_a_second_reset_does_nothing_unless_forced(fake_unity_environment):
    stock = fake_unity_environment(Countdown())
    env = wrap(stock)

    env.reset()
    env.reset()
    assert (stock.log.begins, len(env.get_steps(COUNTDOWN)[0])) == (1, 1)
    env.reset(force=True)
    assert (stock.log.begins, len(env.get_steps(COUNTDOWN)[0])) == (2, 1)


def test_an_env_that_was_already_reset_is_taken_over_as_it_stands(fake_unity_environment):
    stock = fake_unity_environment(probe_scene("k2"))
    stock.reset()
    for _ in range(3):
        act(stock, PROBE)
        stock.step()
    standing, begins = shown(stock), stock.log.begins

    env = wrap(stock)
    np.testing.assert_equal(shown(env), standing)
    act(env, PROBE)
    np.testing.assert_equal(shown(env), standing)
    env.step()

    assert env.get_steps(PROBE)[1].agent_id.tolist() == [0]
    assert (stock.log.resets, stock.log.begins) == (1, begins + 1)


def test_so_it_is_by_the_gymnasium_env(fake_unity_environment):
    agent = Countdown(steps=1)
    stock = fake_unity_environment(agent)
    stock.reset()

    env = UnityEnv(stock)
    assert env.reset()[0].tolist() == [1]
    assert env.step([2])[2]
    assert agent.calls == ["begin", ("act", 2), "begin"]


def test_one_env_cannot_be_driven_twice(fake_unity_environment):
    stock = fake_unity_environment(Countdown())
    env = wrap(stock)

    for again in (stock, env):
        with pytest.raises(UsageError, match=r"drives it already|not wrapped yet"):
            wrap(again)


def test_unset_actions_are_zeros_with_one_warning(fake_unity_environment):
    agent = Countdown()
    env = wrap(fake_unity_environment(agent))

    with pytest.warns(BridgeWarning, match="get zeros") as caught:
        for _ in range(3):
            env.step()  # the first resets, as the stock one does

    assert agent.calls == ["begin", ("act", 0), ("act", 0)]
    assert len(caught) == 1


def test_a_failed_wait_for_the_next_decision_still_delivers_the_terminal(fake_unity_environment):
    env = wrap(fake_unity_environment(Vanishing()))
    env.reset()
    act(env, COUNTDOWN)

    env.step()

    assert [len(steps) for steps in env.get_steps(COUNTDOWN)] == [0, 1]
    with pytest.raises(exception.UnityTimeOutException, match="scene_reset=True") as caught:
        env.reset()
    assert isinstance(caught.value, PlayerError)


def test_with_scene_reset_that_scene_plays_on(fake_unity_environment):
    env = wrap(fake_unity_environment(Vanishing()), scene_reset=True)

    for _ in range(3):
        env.reset()
        act(env, COUNTDOWN)
        env.step()
        assert len(env.get_steps(COUNTDOWN)[1]) == 1


def test_wrong_calls_raise_what_stock_raises_and_name_the_cure(fake_unity_environment):
    agent = Countdown()
    env = wrap(fake_unity_environment(agent))
    with pytest.raises(exception.UnityActionException, match=r"Call reset\(\) first"):
        env.get_steps(COUNTDOWN)
    env.reset()
    act(env, COUNTDOWN, 5)

    for call, stock_error, text in [
        (lambda: env.get_steps("Countdown"), exception.UnityActionException, r"\?team=0"),
        (lambda: act(env, COUNTDOWN, np.nan), exception.UnityActionException, "not finite"),
        (lambda: env.set_actions(COUNTDOWN, ActionTuple()), UsageError, "Pass an array"),
        (lambda: env.set_action_for_agent(COUNTDOWN, 9, [[1]]), IndexError, r"only: \[0\]"),
    ]:
        with pytest.raises(stock_error, match=text) as caught:
            call()
        assert isinstance(caught.value, UsageError)
    env.step()

    assert agent.calls == ["begin", ("act", 5)]


def test_the_users_side_channels_still_hear_from_the_game(fake_unity_environment):
    stats = StatsSideChannel()
    env = wrap(fake_unity_environment(probe_scene("l"), side_channels=[stats]))
    env.reset()
    act(env, PROBE, 4)

    env.step()

    assert [value for value, _ in stats.get_and_reset_stats()["probe/last"]] == [4]
