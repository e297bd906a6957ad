"""When a reset sends a command, and when it takes the episode that Unity has begun."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.agents import Countdown, Dice, Vanishing
from support.parameter_agents import HookedWindAgent
from support.probe import probe_scene
from unitybridge import (
    AgentPool,
    BridgeWarning,
    PlayerError,
    SceneError,
    StepKind,
    UnityEnv,
    UsageError,
)
from unitybridge.testing import FakePlayer, Scene


def bridge_warnings(caught):
    return [str(each.message) for each in caught if each.category is BridgeWarning]


def trajectory(env, **reset):
    return [env.reset(**reset)[0].tolist(), *(env.step([0.5])[0].tolist() for _ in range(3))]


@pytest.mark.parametrize("period", [1, 4], ids=["one_message", "two_messages"])
def test_reset_after_the_end_begins_nothing_new(fake_player, period):
    agent = Countdown(steps=1, decision_period=period)
    env = UnityEnv(fake_player(agent))

    for push in (0.25, 0.5):
        env.reset()
        _, _, terminated, _, _ = env.step([push])
        assert terminated

    assert agent.calls == ["begin", ("act", 0.25), "begin", ("act", 0.5), "begin"]


def test_step_after_the_end_names_reset_which_adds_no_begin(fake_player):
    player = fake_player(Countdown(steps=1))
    env = UnityEnv(player)
    env.reset()
    env.step([1])

    with pytest.raises(UsageError, match=r"after the episode ended.*reset\(\)"):
        env.step([1])
    env.reset()

    assert (player.log.begins, player.log.resets) == (2, 1)


def test_a_quick_reset_flags_the_episode_that_a_zero_action_entered(fake_player):
    player = fake_player(probe_scene("a3"))
    env = UnityEnv(player, quick_reset=True)
    env.reset()
    env.step([1])

    _, info = env.reset()

    assert player.log.episodes()[-1].actions == [[0]]
    assert info == {"clean_start": False, "reward_before_start": 100}


@pytest.mark.parametrize(("quick", "counts"), [(False, (0, 0, 1)), (True, (0, 99, 100))])
def test_no_terminal_comes_out_of_a_hundred_resets(fake_player, quick, counts):
    player = fake_player(probe_scene("a"))
    env = UnityEnv(player, quick_reset=quick)

    for _ in range(100):
        obs, info = env.reset()
        assert (obs[2], info["clean_start"]) == (0, True)

    assert (env.stats.finished, env.stats.phantoms, player.log.resets) == counts
    assert env.step([7])[1:3] == (107, True)


def test_single_step_plays_out_the_episode_that_a_quick_reset_disturbed(fake_player):
    player = fake_player(probe_scene("c2"))
    env = UnityEnv(player, single_step=True, quick_reset=True)
    env.reset()

    _, info = env.reset()
    env.step([5])

    assert info["clean_start"]
    assert [each.actions for each in player.log.episodes()] == [[], [[0]], [[5]], []]
    assert env.stats.phantoms == 1


def test_scene_reset_returns_the_episode_that_its_reset_began(fake_player):
    player = fake_player(probe_scene("c1"))
    env = UnityEnv(player, single_step=True, scene_reset=True)
    env.reset()
    env.step([5])

    obs, info = env.reset()

    assert player.log.episodes()[int(obs[1]) - 1].cause == "reset_command"
    assert (player.log.resets, info["clean_start"]) == (2, False)


def test_an_agent_that_returns_only_on_a_reset_works_with_scene_reset(fake_player):
    env = UnityEnv(fake_player(Vanishing()), scene_reset=True)

    for _ in range(3):
        env.reset()
        assert env.step([1])[2]


def test_without_scene_reset_that_terminal_comes_and_the_error_names_the_flag(fake_player):
    env = UnityEnv(fake_player(Vanishing()))
    env.reset()

    assert env.step([1])[2]
    with pytest.raises(PlayerError, match="scene_reset=True"):
        env.reset()


@pytest.mark.parametrize("process", [False, True], ids=["in_process", "child"])
def test_equal_seeds_give_equal_trajectories(fake_player, process):
    with UnityEnv(fake_player(Dice(), process=process)) as env:
        first, again, other = (trajectory(env, seed=seed) for seed in (1, 1, 2))

    assert first == again != other


def test_an_untouched_player_that_has_the_seed_is_not_launched_again(fake_player):
    player = fake_player(Dice(), seed=3)

    assert UnityEnv(player).reset(seed=3)[1]["seeded"] is True
    assert [(log.seed, log.begins) for log in player.logs] == [(3, 1)]


def test_any_seed_is_folded_into_31_bits_and_constant_relaunches_warn_once(fake_player):
    player = fake_player(Dice())
    env = UnityEnv(player)

    with pytest.warns(BridgeWarning) as caught:
        for seed in (1, 2**31 - 1, 2**31, 2**32 + 1, 2**64, 2**200, np.int64(5)):
            env.reset(seed=seed)

    seeds = [log.seed for log in player.logs]
    assert len(set(seeds)) == 8
    assert all(0 <= seed < 2**31 for seed in seeds)
    assert len(bridge_warnings(caught)) == 1


def test_a_player_that_is_not_ours_cannot_be_seeded_and_says_so_once(fake_unity_environment):
    env = UnityEnv(fake_unity_environment(Dice()))

    with pytest.warns(BridgeWarning, match="seed was not applied") as caught:
        assert [env.reset(seed=seed)[1]["seeded"] for seed in (0, 1)] == [False, False]

    assert len(bridge_warnings(caught)) == 1


@pytest.mark.parametrize("seed", [None, 4], ids=["unseeded", "seeded"])
def test_options_after_an_end_show_in_the_first_observation(fake_player, seed):
    env = UnityEnv(fake_player(probe_scene("l")))
    env.reset()
    while not env.step([1])[2]:
        pass

    assert env.reset(seed=seed, options={"p": np.int8(3)})[0][4] == 3


def test_options_that_cannot_be_sent_are_refused_and_the_episode_goes_on(fake_player):
    env = UnityEnv(fake_player(Countdown(steps=1)))
    env.reset()

    with pytest.raises(UsageError, match=r"\['level', 'größe'\].*Unity package"):
        env.reset(options={"level": "cave", "größe": 2})

    assert env.step([1])[2]


def test_under_quick_reset_they_warn_once_and_send_no_reset(fake_player):
    player = fake_player(Countdown(steps=1))
    env = UnityEnv(player, quick_reset=True)

    with pytest.warns(BridgeWarning, match=r"\['level', 'größe'\].*Unity package") as caught:
        for _ in range(2):
            env.reset(options={"level": "cave", "größe": 2})
            env.step([1])

    assert (len(bridge_warnings(caught)), player.log.resets) == (1, 1)


@pytest.mark.parametrize(
    "bad",
    [{"seed": -1}, {"seed": 1.5}, {"options": [1]}, {"options": {"p": float("nan")}}],
    ids=str,
)
def test_a_bad_reset_leaves_the_episode_running(fake_player, bad):
    agent = Countdown(steps=2)
    env = UnityEnv(fake_player(agent))
    env.reset()
    env.step([1])

    with pytest.raises(UsageError, match="Pass a"):
        env.reset(**bad)

    assert env.step([2])[2]
    assert agent.calls == ["begin", ("act", 1), ("act", 2), "begin"]


def test_a_player_launched_for_a_seed_gets_the_parameters_again(fake_player):
    parameters = EnvironmentParametersChannel()
    env = UnityEnv(fake_player(probe_scene("l"), side_channels=[parameters]))
    for value in (8, 9):
        parameters.set_float_parameter("p", value)
        assert env.reset()[0][4] == value

    assert env.reset(seed=1)[0][4] == 9


def test_the_time_scale_arrives_before_the_first_action(fake_player):
    player = fake_player(Countdown(steps=1))
    UnityEnv(player).reset()

    assert (player.log.time_scale, player.log.count("action")) == (20, 0)


def test_a_time_scale_on_the_users_own_channel_wins(fake_player):
    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(time_scale=3)
    player = fake_player(Countdown(steps=1), side_channels=[engine])

    UnityEnv(player).reset()

    assert (player.log.time_scale, player.log.resets) == (3, 1)


def test_players_that_share_a_channel_all_get_its_messages(fake_player):
    parameters = EnvironmentParametersChannel()
    parameters.set_float_parameter("p", 6)
    player = fake_player(probe_scene("l"), side_channels=[parameters])

    with AgentPool([player] * 3) as pool:
        pool.reset()
        assert pool.recv()["Probe?team=0"].obs[:, 4].tolist() == [6, 6, 6]

    assert [log.seed for log in player.logs] == [0, 1, 2]


def test_a_pool_reset_delivers_the_outcome_that_was_on_its_way(fake_player):
    with AgentPool(fake_player(probe_scene("a3"))) as pool:
        pool.reset()
        pool.send(pool.recv()["Probe?team=0"].episode, [[1]])
        pool.reset()
        outcome, after = (pool.recv()["Probe?team=0"] for _ in range(2))

    assert (outcome.kind.tolist(), outcome.reward[0]) == ([StepKind.MID], 101)
    assert after.kind.tolist() == [StepKind.ABORT, StepKind.FIRST]
    assert [*outcome.waiting, *after.waiting] == [False, False, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda player: gymnasium.make("unitybridge/FakeArm-v0").unwrapped,
        lambda player: gymnasium.make("unitybridge/Unity-v0", source=player(Dice())).unwrapped,
        lambda player: UnityEnv(player(probe_scene("k1")), flatten_branches=True),
        lambda player: UnityEnv(player(probe_scene("k3"))),
        lambda player: UnityEnv(player(probe_scene("k1", continuous=2))),
        lambda player: UnityEnv(player(Scene(Dice()), process=True)),
    ],
    ids=["arm", "by_id", "flattened", "images", "hybrid", "child"],
)
def test_gymnasiums_own_check_passes(fake_player, make):
    with make(fake_player) as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_env(env, skip_render_check=True)

    expected = ("infinity", "launched the player again")
    assert not [each for each in caught if not any(word in str(each.message) for word in expected)]


class Respawning(HookedWindAgent):
    """The zero action that runs before a requested begin ends its episode, and gives a new id."""

    steps = 1

    def arrive(self):
        self.set_active(False)
        self.set_active(True)


def test_options_that_cannot_reach_their_agent_are_refused_before_any_action():
    player = FakePlayer(Respawning())
    with UnityEnv(player) as env:
        env.reset()
        env.step([0])
        env.reset(options={"port": "away"})
        with pytest.raises(SceneError, match=r"could not be given the options.*EpisodeAgent"):
            env.step([0.25])
        assert all([0.25] not in episode.actions for episode in player.log.episodes())

        env.reset()
        assert env.step([0.5])[1:3] == (1.5, True)


def test_a_seed_that_cannot_reach_its_agent_is_marked():
    with UnityEnv(FakePlayer(Respawning())) as env:
        env.reset()
        env.step([0])
        with pytest.warns(BridgeWarning, match="began without the seed"):
            _, info = env.reset(seed=3)

    assert info["seeded"] is False
