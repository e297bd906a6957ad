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


@pytest.mark.parametrize("queued_again", [False, True])
def test_a_seeded_relaunch_names_the_custom_messages_that_it_leaves_out(queued_again, warned):
    channel = RawBytesChannel(LEVELS)
    channel.send_raw_data(bytearray([1]))
    with UnityEnv(FakePlayer(listener_scene(), side_channels=[channel])) as env:
        assert env.reset(seed=4)[0] == 1 and not warned()
        channel.send_raw_data(bytearray([2]))
        assert env.reset()[0] == 2
        if queued_again:
            channel.send_raw_data(bytearray([2]))

        assert env.reset(seed=5)[0] == 1 + queued_again

    assert [str(LEVELS) in text for text in warned()] == ([] if queued_again else [True])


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


def test_a_message_that_only_one_of_two_open_envs_gets_is_named(warned):
    channel = EnvironmentParametersChannel()
    player = FakePlayer(Reader(), side_channels=[channel])
    with UnityEnv(player) as one, UnityEnv(player) as other:
        for level in (1, 2):
            channel.set_float_parameter("level", level)
            assert (one.reset()[0], other.reset()[0]) == (level, 0)

    [text] = warned()
    assert "set_parameters" in text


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


def test_a_parameter_that_has_not_changed_brings_no_reset(warned):
    seen, log = play_levels([3] * 6 + [4] * 6, by_channel)

    assert seen == [3] * 6 + [4] * 6
    assert log.resets == 2 and not warned()


def test_a_new_message_before_each_reset_is_named_once_and_set_parameters_cures_it(warned):
    seen, _ = play_levels(range(12), by_channel)
    [text] = warned()
    _, log = play_levels(range(12), lambda env, _, level: env.set_parameters({"level": level}))

    assert seen == list(range(12)) and "set_parameters" in text
    assert (log.resets, log.begins, warned()) == (1, 13, [text])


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


def test_info_has_the_parameters_that_the_game_read_when_each_episode_has_a_new_id():
    with UnityEnv(FakePlayer(Scene(Reader(steps=1), new_id_each_episode=True))) as env:
        told, read = [], []
        env.reset()
        env.step([0])  # The second id could still be an agent that was there at the RESET.
        for level in range(1, 6):
            env.set_parameters({"level": level})
            obs, info = env.reset()
            env.step([0])
            told.append(info["parameters"].get("level", 0))
            read.append(obs.item())

    assert told == read == [0, 1, 2, 3, 4]
