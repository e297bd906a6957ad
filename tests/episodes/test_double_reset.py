"""The loop that started this project, after its one changed line."""

import pytest
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.probe import Tally, forum_loop, probe_scene
from support.stock import stock_env
from unitybridge import wrap
from unitybridge.testing import FakePlayer

with_and_without_reset = pytest.mark.parametrize("reset", [True, False], ids=["reset", "no_reset"])


@with_and_without_reset
@pytest.mark.parametrize("scene", ["a", "c6", "b2", "c1", "c2", "c3", "c4", "c5"])
def test_each_action_gets_its_own_episode(fake_unity_environment, scene, reset):
    stock = fake_unity_environment(probe_scene(scene))

    assert forum_loop(wrap(stock, single_step=True), stock.log, reset=reset) == Tally(8, 9)
    assert stock.log.resets == 1


@with_and_without_reset
def test_episodes_that_play_themselves_out_are_never_shown(fake_unity_environment, reset):
    stock = fake_unity_environment(probe_scene("b1"))

    tally = forum_loop(wrap(stock, single_step=True), stock.log, reset=reset)

    # The eighth terminal ends the 36th episode, and EndEpisode begins the 37th.
    reported = [n for n, episode in enumerate(stock.log.episodes(), 1) if episode.reported]
    assert (tally.exact, reported[-1] + 1) == (8, 37)
    # The last step() reads on to the next decision, which is four unseen episodes away.
    assert tally.begins == 37 + 4
    assert stock.log.resets == 1


@pytest.mark.parametrize("scene", ["a", "c2"])
def test_a_parameter_before_each_reset_reaches_that_episode(fake_unity_environment, scene):
    parameters = EnvironmentParametersChannel()
    stock = fake_unity_environment(
        probe_scene(scene, side_channels=True), side_channels=[parameters]
    )

    tally = forum_loop(
        wrap(stock, single_step=True),
        stock.log,
        reset=True,
        before_reset=lambda iteration: parameters.set_float_parameter("p", iteration + 1),
    )

    assert (tally.exact, stock.log.resets) == (8, 1)
    played = [each for each in stock.log.episodes() if any(a != [0] for a in each.actions)]
    assert [(each.observations[0][4], each.actions) for each in played] == [
        (n, [[n]]) for n in range(1, 9)
    ]


def test_without_the_flag_no_iteration_gets_anothers_terminal(fake_unity_environment):
    stock = fake_unity_environment(probe_scene("c1"))

    with wrap(stock) as env:
        for action in range(1, 9):
            env.reset()
            env.set_actions("Probe?team=0", [[action]])
            env.step()
            assert len(env.get_steps("Probe?team=0")[1]) == 0

    assert [each.actions[0] for each in stock.log.episodes()] == [[n] for n in range(1, 9)]


@pytest.mark.parametrize("transport", [stock_env, str], ids=["stock_server", "our_server"])
def test_the_loop_is_exact_against_a_build(tmp_path, transport):
    player = FakePlayer(probe_scene("c2"))

    with wrap(transport(player.build(tmp_path / "Arm")), single_step=True) as env:
        assert forum_loop(env, player_log(env, player), reset=True) == Tally(8, 9)


def player_log(env, player):
    env.reset()  # a child has a log once it has connected
    return player.log
