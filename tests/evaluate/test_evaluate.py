"""`evaluate` with a number of episodes: which ones count, through any env and its wrappers."""

import contextlib
import cProfile
import pstats

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

import unitybridge
from support.extras import adapter, need_pettingzoo
from support.parameter_agents import WindAgent, finished, wind_player
from unitybridge import (
    AgentPool,
    BridgeWarning,
    UnityEnv,
    UnityGroupEnv,
    UnityVectorEnv,
    UsageError,
    evaluate,
)
from unitybridge.testing import AgentGroup, FakePlayer, MonoBehaviour, Scene, scenes

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
MODES = ["SAME_STEP", "NEXT_STEP", "DISABLED"]


def still(obs, info):
    return np.zeros((*obs.shape[:-1], 1))


def still_rows(steps):
    return np.zeros((steps.waiting.sum(), 1))


def sb3_env(players, **options):
    return adapter("sb3").UnityVecEnv(players, **options)


def test_the_returns_are_the_games_own_and_no_episode_begins_twice():
    player = wind_player(3)
    with UnityEnv(player) as env:
        result = evaluate(env, lambda obs, info: obs[2:3])
    games = finished(player)

    assert result.returns == pytest.approx([sum(each.rewards) for each in games])
    assert result.lengths.tolist() == [3] * 100 and len({*result.returns}) == 100
    assert (player.log.begins, player.log.resets, result.inexact) == (101, 1, {})


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shared", [False, True])
def test_each_slot_has_an_equal_share_however_short_its_episodes(mode, shared):
    players = (
        [wind_player(1, 9, 4, level=2)]
        if shared
        else [wind_player(1), wind_player(9), wind_player(4)]
    )
    with UnityVectorEnv(players, autoreset_mode=mode, episode_stats=True) as env:
        result = evaluate(env, still, 7)

    assert result.lengths.tolist() == result.returns.tolist() == [1, 9, 4, 1, 9, 4, 1]
    assert [info["episode"]["l"] for info in result.infos] == result.lengths.tolist()


@pytest.mark.parametrize("mode", MODES)
def test_the_policy_sees_each_start_once(mode):
    def policy(obs, info):
        starts = info.get("_clean_start", np.zeros(2, bool))
        assert starts.tolist() == (obs[:, 3] == [2, 3]).tolist()
        return still(obs, info)

    with UnityVectorEnv([wind_player(2), wind_player(3)], autoreset_mode=mode) as env:
        assert evaluate(env, policy, 8).lengths.tolist() == [2, 3] * 4


@pytest.mark.parametrize("kind", [UnityEnv, UnityVectorEnv, sb3_env, AgentPool])
def test_an_aborted_episode_does_not_count(kind):
    with (
        kind(wind_player(5, crash=8), relaunch=1) as env,
        pytest.warns(BridgeWarning, match="Relaunch"),
    ):
        result = evaluate(env, still_rows if kind is AgentPool else still, 4)

    assert result.lengths.tolist() == [5] * 4 and env.stats.aborted == 1


@pytest.mark.parametrize("kind", [UnityEnv, UnityVectorEnv, sb3_env, AgentPool])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_in_mid_training_only_clean_episodes_with_the_newest_parameters_count(kind, level):
    policy = still_rows if kind is AgentPool else still
    with kind(wind_player(3, level=level)) as env:
        for wind in (2, 3):
            env.set_parameters({"wind": wind})
            result = evaluate(env, policy, 3)
            assert result.returns.tolist() == [3 * wind] * 3
            assert all(info["clean_start"] for info in result.infos)


def test_an_episode_that_a_reset_disturbed_is_played_out_and_left_out():
    player = wind_player(3, 3, take_actions_between_decisions=True)
    with UnityVectorEnv(player, quick_reset=True) as env:
        env.reset()
        env.step([[1], [1]])
        result = evaluate(env, lambda obs, info: [[1], [1]], 4)

    assert [[0], [1], [1]] in [each.actions for each in finished(player)]
    assert result.returns.tolist() == [6] * 4


def test_gymnasiums_wrappers_are_played_through():
    env = wrappers.TransformReward(UnityEnv(wind_player(3)), lambda reward: 10 * reward)
    with wrappers.FrameStackObservation(env, 2) as env:
        assert evaluate(env, lambda obs, info: [obs[0, 3]], 2).returns.tolist() == [110, 110]

    vector = wrappers.vector.TransformReward(
        UnityVectorEnv(wind_player(1, 2)), lambda reward: -reward
    )
    vector = wrappers.vector.DictInfoToList(vector)
    assert evaluate(vector, still, 4).returns.tolist() == [-1, -2, -1, -2]
    vector.close()


@pytest.mark.parametrize("mode", ["SameStep", "NextStep", "Disabled"])
def test_a_sync_vector_env_of_wrapped_envs(mode):
    makers = [
        lambda n=n: wrappers.RecordEpisodeStatistics(UnityEnv(wind_player(n))) for n in (1, 4)
    ]
    env = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    result = evaluate(env, still, 4)
    env.close()

    assert [info["episode"]["r"] for info in result.infos] == result.returns.tolist() == [1, 4] * 2


def test_sb3s_wrappers_are_played_through_and_the_policy_gets_masks_and_starts():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    player, starts = FakePlayer(scenes.make("dials", arenas=3)), []

    def policy(obs, info):
        assert obs.shape == (3, 12)
        starts.append(info.get("_clean_start", np.zeros(3)).sum())
        return info["action_mask"].reshape(3, 6, 3).argmax(2)

    with sb3_env(player) as env:
        result = evaluate(vec_env.VecFrameStack(vec_env.VecMonitor(env), 2), policy, 6)

    assert result.returns == pytest.approx([info["episode"]["r"] for info in result.infos])
    assert player.log.count("jam") == 0 and sum(starts) >= 6


@pytest.mark.parametrize("kind", [UnityEnv, UnityVectorEnv, sb3_env, AgentPool])
def test_an_onnx_policys_memory_starts_anew_with_each_episode(kind, tmp_path):
    from support.model_files import counter, saved

    with kind(wind_player(3)) as env:
        policy = unitybridge.onnx.Policy(saved(counter(4), tmp_path), env)
        assert evaluate(env, policy, 3).returns.tolist() == [3 + 1 + 2 + 3] * 3


@pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
@pytest.mark.parametrize("kind", ["single", "vector", "sb3"])
def test_a_wrapper_that_normalizes_rewards_is_off_for_just_the_evaluation(kind):
    if kind == "sb3":
        sb3 = pytest.importorskip("stable_baselines3.common.vec_env")
        env = sb3.VecNormalize(sb3.DummyVecEnv([lambda: UnityEnv(wind_player(3))]))
    elif kind == "vector":
        env = wrappers.vector.NormalizeReward(UnityVectorEnv(wind_player(3)))
    else:
        env = wrappers.NormalizeReward(UnityEnv(wind_player(3)))
    with contextlib.closing(env):
        assert evaluate(env, still, 2).returns.tolist() == [3, 3]

        env.reset()
        assert env.step(np.zeros(1 if kind == "single" else (1, 1)))[1] != 1


def test_a_time_limit_is_exact_unless_its_resets_are_quick():
    with UnityEnv(wind_player(9)) as env:
        exact = evaluate(wrappers.TimeLimit(env, 2), still, 3)
    with UnityEnv(wind_player(9), quick_reset=True) as env:
        result = evaluate(wrappers.TimeLimit(env, 2), still, 3)

    assert exact.returns.tolist() == [2] * 3 and not exact.inexact
    assert list(result.inexact) == [1, 2] and "Inexact in 2" in str(result)


@pytest.mark.parametrize("kind", [UnityEnv, UnityVectorEnv, AgentPool])
def test_a_scene_that_is_reset_for_each_episode(kind):
    player = wind_player(2, decision_period=5)
    with kind(player, scene_reset=True) as env:
        result = evaluate(env, still_rows if kind is AgentPool else still, 4)

    assert len(result.returns) == 4 and player.log.resets >= 4 and not result.inexact


def test_a_pools_agents_have_equal_shares_whenever_they_decide():
    agents = (
        WindAgent(steps=1, decision_period=3),
        WindAgent(steps=7, decision_period=3, decision_step=1),
    )
    with AgentPool([FakePlayer(Scene(*agents)), wind_player(2)]) as pool:
        result = evaluate(pool, still_rows, 12)

    assert sorted(result.lengths) == sorted(result.returns) == [1] * 4 + [2] * 4 + [7] * 4


def test_an_agent_that_has_left_for_good_is_not_waited_for():
    leave = {3: lambda scene: scene.agents[1].destroy()}
    with AgentPool(
        FakePlayer(Scene(WindAgent(steps=1), WindAgent(steps=9), timeline=leave))
    ) as pool:
        assert sorted(evaluate(pool, still_rows, 6).lengths)[:5] == [1] * 5


def test_a_pool_of_several_behaviors_is_refused_with_the_cure():
    scene = Scene(WindAgent(), WindAgent(behavior_name="Pirate", steps=1))
    with AgentPool(FakePlayer(scene)) as pool, pytest.raises(UsageError, match="`others`"):
        evaluate(pool, still_rows, 2)
    with AgentPool(FakePlayer(scene), others={"Pirate": still_rows}) as pool:
        assert evaluate(pool, still_rows, 2).lengths.tolist() == [3, 3]


def test_groups_wait_for_games_that_begin_by_themselves():
    player = FakePlayer(scenes.make("dungeon", arenas=1))
    with UnityGroupEnv(player) as env:
        env.action_space.seed(0)
        env.reset()
        env.step(env.action_space.sample())
        result = evaluate(env, lambda obs, info: env.action_space.sample(), 12)
    games = [each.data for each in player.log.events if each.kind == "game"][1:13]

    assert result.lengths.tolist() == [game["steps"] for game in games]
    assert result.returns == pytest.approx([game["won"] - 0.02 * game["steps"] for game in games])
    assert all(info["clean_start"] for info in result.infos)


class Pair(MonoBehaviour):
    """A group of two that is disabled for three frames after each game."""

    def __init__(self, frames):
        self.frames, self.agents = frames, [WindAgent(steps=99), WindAgent(steps=99)]

    def start(self):
        self.start_coroutine(self.play(AgentGroup(self.academy)))

    def play(self, group):
        while True:
            for agent in self.agents:
                agent.set_active(True)
                group.register_agent(agent)
            yield self.frames
            for agent in self.agents:
                agent.set_active(False)
            yield 3


def test_a_groups_length_leaves_out_the_steps_in_which_it_stood_empty():
    groups = Pair(2), Pair(5)
    player = FakePlayer(Scene(*groups, *(each for group in groups for each in group.agents)))
    with UnityGroupEnv(player) as env:
        result = evaluate(env, lambda obs, info: obs["members"][..., :1] * 0, 6)
    games = [player.log.episodes(name)[:3] for name in ("WindAgent", "WindAgent (2)")]

    assert result.lengths.tolist() == [
        len(each.actions) for pair in zip(*games, strict=True) for each in pair
    ]
    assert result.lengths.tolist()[2:] == [2, 5] * 2


def test_a_slow_player_is_waited_for():
    slow = FakePlayer(Scene(WindAgent(steps=2), frame_seconds=0.1), process=True)
    with AgentPool([wind_player(1), slow]) as pool:
        assert evaluate(pool, still_rows, 4).lengths.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize("kind", [UnityEnv, UnityVectorEnv, sb3_env, AgentPool])
def test_the_env_goes_on_only_after_a_reset(kind):
    with kind(wind_player(3)) as env:
        evaluate(env, still_rows if kind is AgentPool else still, 2)
        for _ in range(2):
            with pytest.raises(UsageError, match=r"reset\(\)"):
                env.recv() if kind is AgentPool else env.step(env.action_space.sample() * 0)
        env.reset()
        env.recv() if kind is AgentPool else env.step(env.action_space.sample())


class Recording(WindAgent):
    def on_action_received(self, actions):
        self.academy.stats_recorder.add("push", actions.continuous[0])
        super().on_action_received(actions)


def test_metrics_have_the_training_before_and_after_and_nothing_of_the_evaluation():
    def train(push):
        env.reset()
        env.step([[push]] * 2)

    with UnityVectorEnv(FakePlayer(Scene(Recording(steps=1), Recording(steps=1)))) as env:
        train(0.25)
        evaluate(env, lambda obs, info: [[1], [1]], 30)
        train(0.75)
        assert env.metrics() == {"push": 0.5, "episode/return": 1.5, "episode/length": 1}


def test_a_step_of_the_evaluation_that_is_still_on_its_way_stays_out_of_the_metrics():
    scenes = [Scene(WindAgent(steps=1), frame_seconds=seconds) for seconds in (0, 0.05)]
    with AgentPool([FakePlayer(scene, process=True) for scene in scenes]) as pool:
        for _ in range(3):
            evaluate(pool, still_rows, 3)
            pool.reset()
            assert pool.metrics() == {}


def test_the_result_has_the_time_scale_that_the_game_was_sent():
    channel = EngineConfigurationChannel()
    with UnityEnv(wind_player(1, launch={"time_scale": 4, "side_channels": [channel]})) as env:
        assert "at time scale 4." in str(evaluate(env, still, 2))
        channel.set_configuration_parameters(time_scale=1.5)
        assert evaluate(env, still, 2).time_scale == 1.5
    with UnityEnv(wind_player(1, launch={"time_scale": None})) as env:
        assert evaluate(env, still, 2).time_scale is None


def python_calls(function):
    profile = cProfile.Profile()
    profile.runcall(function)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", [UnityVectorEnv, AgentPool])
def test_the_work_grows_in_step_with_the_slots(kind):
    def calls(slots):
        with kind(wind_player(*[1] * slots)) as env:
            policy = still_rows if kind is AgentPool else still
            return python_calls(lambda: evaluate(env, policy, 3 * slots, progress=False))

    calls(2)
    assert calls(300) < 12 * calls(30)


def test_the_work_grows_in_step_with_the_cases():
    def calls(count):
        cases = [{"options": {"wind": wind}} for wind in range(count)]
        with UnityVectorEnv(wind_player(1, 1, level=2)) as env:
            env.set_parameters({"wind": 1})
            return python_calls(lambda: evaluate(env, still, cases=cases, progress=False))

    calls(2)
    assert calls(200) < 12 * calls(20)


@pytest.mark.parametrize("count", [2, 3, 10, 400])
def test_the_interval_is_students(count):
    stats = pytest.importorskip("scipy.stats")
    with UnityEnv(wind_player(1)) as env:
        result = evaluate(env, lambda obs, info: obs[2:3], count)
    low, high = stats.ttest_1samp(result.returns, 0).confidence_interval()

    assert result.interval == pytest.approx((low, high), abs=1e-5)
    assert f"{result.returns.mean():.4g} (95% interval {low:.4g} to {high:.4g})" in str(result)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_is_shown_unless_it_is_turned_off(progress, capsys):
    with UnityEnv(wind_player(1)) as env:
        assert "no interval" in str(evaluate(env, still, 1, progress=progress))

    assert ("0/1" in capsys.readouterr().err) == progress


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"episodes": 0}, "episodes=0"),
        ({"episodes": 2.5}, "episodes=2.5"),
        ({"episodes": [{"seed": 1}]}, "use cases="),
        ({"episodes": 1, "cases": [{}]}, "both"),
        ({"policy": "model.onnx"}, "onnx.Policy"),
        ({"policy": lambda obs: obs}, r"policy\(obs, info\)"),
        ({"cases": []}, "empty"),
        ({"cases": {"seed": 1}}, "Pass a list"),
        ({"cases": [1]}, r"cases\[0\]: 1 is no dict"),
        ({"cases": [{}, {"wind": 2}]}, r"cases\[1\].*wind"),
        ({"cases": [{}, {"seed": -1}]}, r"cases\[1\].*seed -1"),
        ({"cases": [{}, {"options": {"wind": np.nan}}]}, r"cases\[1\].*wind"),
        ({"cases": [{"options": [1]}]}, r"cases\[0\].*options"),
    ],
)
def test_bad_input_is_named_before_anything_is_played(arguments, named):
    player = wind_player(2)
    with UnityEnv(player) as env:
        with pytest.raises(UsageError, match=named):
            evaluate(env, **{"policy": still, **arguments})
        assert (player.log.begins, player.log.count("action")) == (1, 0)
        assert evaluate(env, still, 1).mean == 2


def test_the_other_front_ends_are_refused_with_the_cure():
    need_pettingzoo()
    for kind in (unitybridge.UnityParallelEnv, unitybridge.UnityAECEnv, unitybridge.wrap):
        with (
            kind(wind_player(2)) as env,
            pytest.raises(UsageError, match=r"UnityGroupEnv.*AgentPool"),
        ):
            evaluate(env, still, 1)


def test_the_figures_of_gymnasiums_vector_recorder_are_in_the_infos():
    with UnityVectorEnv([wind_player(2), wind_player(3)], autoreset_mode="NEXT_STEP") as env:
        result = evaluate(wrappers.vector.RecordEpisodeStatistics(env), still, 4)

    assert [info["episode"]["r"] for info in result.infos] == [2, 3, 2, 3]
