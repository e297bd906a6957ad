"""What is queued on a side channel arrives in every launch that it is for, or is named."""

import numpy as np
import pytest
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

from support.side_channel_agents import LEVELS, Reader, listener_scene
from unitybridge import UnityEnv, UnityVectorEnv, UsageError, wrap
from unitybridge.testing import FakePlayer, FakeUnityEnvironment, Scene


def first_level(source, **arguments):
    with UnityEnv(source) as env:
        return env.reset(**arguments)[0].item()


def test_a_player_that_is_used_again_has_the_latest_of_its_settings(warned):
    channel = EnvironmentParametersChannel()
    player, levels = FakePlayer(Reader(), side_channels=[channel]), []
    for level in (3, None, 4, None):
        if level:
            channel.set_float_parameter("level", level)
        levels.append(first_level(player))

    assert levels == [3, 3, 4, 4] and not warned()


def test_a_player_that_is_used_again_has_its_custom_opening(warned):
    channel = RawBytesChannel(LEVELS)
    player, levels = FakePlayer(listener_scene(), side_channels=[channel]), []
    for level in (3, None, 4, None):
        if level:
            channel.send_raw_data(bytearray([level]))
        levels.append(first_level(player))

    assert levels == [3, 3, 4, 4] and not warned()


def test_every_launch_gets_the_custom_messages_that_were_queued_before_a_reset(warned):
    channel = RawBytesChannel(LEVELS)
    channel.send_raw_data(bytearray([1]))
    player = FakePlayer(listener_scene(), side_channels=[channel])
    with UnityEnv(player) as env:
        assert env.reset(seed=4)[0] == 1
        channel.send_raw_data(bytearray([2]))
        assert env.reset()[0] == 2

        assert env.reset(seed=5)[0] == 2

    assert first_level(player) == 2 and not warned()


@pytest.mark.parametrize("queued_again", [False, True])
def test_under_quick_reset_a_launch_names_the_messages_that_it_leaves_out(queued_again, warned):
    channel = RawBytesChannel(LEVELS)
    channel.send_raw_data(bytearray([1]))
    with UnityEnv(FakePlayer(listener_scene(), side_channels=[channel]), quick_reset=True) as env:
        assert env.reset(seed=4)[0] == 1 and not warned()
        channel.send_raw_data(bytearray([2]))
        assert env.reset()[0] == 2
        if queued_again:
            channel.send_raw_data(bytearray([2]))

        assert env.reset(seed=5)[0] == 1 + queued_again

    assert ["RawBytesChannel" in text for text in warned()] == ([] if queued_again else [True])


def test_players_and_envs_that_share_a_sampler_draw_other_values_and_the_first_keeps_its_seed():
    def source():
        channel = EnvironmentParametersChannel()
        channel.set_uniform_sampler_parameters("level", 0, 1, seed=7)
        return FakePlayer(Reader(), side_channels=[channel])

    with FakeUnityEnvironment(Reader(), side_channels=source().side_channels) as stock:
        stock.reset()
        unbridged = stock.get_steps("Reader?team=0")[0].obs[0].item()
    shared = source()
    with UnityVectorEnv([shared] * 3) as env, UnityEnv(shared) as other:
        levels = [*env.reset()[0].ravel().tolist(), other.reset()[0].item()]
    with UnityVectorEnv([source(), source()]) as env:
        own = env.reset()[0].ravel().tolist()

    assert len(set(levels)) == 4
    assert [levels[0], *own] == [unbridged] * 3


def test_a_message_reaches_every_open_env_that_shares_its_channel(warned):
    channel = EnvironmentParametersChannel()
    player = FakePlayer(Reader(), side_channels=[channel])
    with UnityEnv(player) as one, UnityEnv(player) as other:
        for level in (1, 2):
            channel.set_float_parameter("level", level)
            assert (one.reset()[0], other.reset()[0]) == (level, level)

    assert not warned()


def play_levels(levels, how):
    channel = EnvironmentParametersChannel()
    unity, seen = FakeUnityEnvironment(Reader(steps=1), side_channels=[channel]), []
    with wrap(unity, single_step=True) as env:
        for level in levels:
            how(env, channel, level)
            env.reset()
            [(name, spec)] = env.behavior_specs.items()
            seen.append(env.get_steps(name)[0].obs[0].item())
            env.set_actions(name, spec.action_spec.empty_action(1))
            env.step()
    return seen, unity.log


def by_channel(env, channel, level):
    channel.set_float_parameter("level", level)


def test_only_a_parameter_that_has_changed_costs_an_episode(warned):
    seen, log = play_levels([3] * 6 + [4] * 6, by_channel)

    assert seen == [3] * 6 + [4] * 6
    assert (log.resets, log.begins) == (1, 12 + 1 + 1) and not warned()


@pytest.mark.parametrize(
    "how", [by_channel, lambda env, _, level: env.set_parameters({"level": level})]
)
def test_a_new_value_before_each_reset_reaches_that_episode_with_no_reset_command(how, warned):
    seen, log = play_levels(range(12), how)

    assert seen == list(range(12)) and log.resets == 1 and not warned()


def test_a_message_over_unitys_limit_is_refused_and_nothing_else_is_lost(warned):
    channel = RawBytesChannel(LEVELS)
    player = FakePlayer(listener_scene(), side_channels=[channel])
    with UnityEnv(player) as env:
        env.reset()
        channel.send_raw_data(bytes(5_000_000))
        channel.send_raw_data(bytes([7]))
        with pytest.raises(UsageError, match=r"5,000,000 bytes.*4 MiB"):
            env.step([0.5])

        assert env.step([0.25])[:2] == (7, 1)
        for level in (8, 9):
            channel.send_raw_data(np.full(3_000_000, level, np.uint8).tobytes())
        assert [env.step([0])[0].item() for _ in range(2)] == [8, 9]

    assert player.scene.agents[0].calls[1] == ("act", 0.25)
    assert ["later steps" in text for text in warned()] == [True]


def test_a_new_id_gets_new_parameters_but_its_info_cannot_say_when_it_began():
    player = FakePlayer(Scene(Reader(steps=1), new_id_each_episode=True))
    with UnityEnv(player) as env:
        env.reset()
        env.step([0])
        for level in range(1, 6):
            env.set_parameters({"level": level})
            obs, info = env.reset()
            env.step([0])
            assert obs == level and "parameters" not in info

    assert len(player.logs) == 1
