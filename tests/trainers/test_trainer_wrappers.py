"""Totals, metrics, parameters and the group's reward, through each trainer's own wrappers."""

import time

import numpy as np
import pytest

import unitybridge
from support.reward_agents import FixedReward, fixed_rewards
from unitybridge import UsageError
from unitybridge.testing import FakePlayer

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "error::unitybridge.BridgeWarning"
)
ZEROS = np.zeros((2, 1), np.float32)


@pytest.fixture
def sb3():
    return pytest.importorskip("stable_baselines3")


def test_sb3_logs_returns_without_a_monitor(sb3, tmp_path):
    with unitybridge.sb3.UnityVecEnv(fixed_rewards(3, 3, pay=0.5), episode_stats=True) as env:
        model = sb3.A2C("MlpPolicy", env, n_steps=7, device="cpu")
        model.set_logger(sb3.common.logger.configure(str(tmp_path), ["csv"]))
        model.learn(14, log_interval=1)

    [logged] = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True, ndmin=1)
    assert (logged["rolloutep_rew_mean"], logged["rolloutep_len_mean"]) == (1.5, 3)


def test_sb3s_totals_are_those_of_its_monitor(sb3):
    options = {"group_reward_weight": 0.5}
    ours = unitybridge.sb3.UnityVecEnv(
        fixed_rewards(2, 3, group_pay=4), episode_stats=True, **options
    )
    plain = unitybridge.sb3.UnityVecEnv(fixed_rewards(2, 3, group_pay=4), **options)
    totals = []
    with ours, plain:
        for env in (ours, sb3.common.vec_env.VecMonitor(plain)):
            env.reset()
            infos = [info for _ in range(6) for info in env.step(ZEROS)[3]]
            episodes = [info["episode"] for info in infos if "episode" in info]
            assert [each["t"] for each in episodes] == sorted(each["t"] for each in episodes)
            totals.append([(*each, each["r"], each["l"]) for each in episodes])
        assert not any("episode" in info for info in ours.reset_infos)

    assert totals[0] == totals[1] == [(*"rlt", 3 * steps, steps) for steps in (2, 3, 2, 2, 3)]


@pytest.mark.parametrize("by_env_method", [False, True])
def test_sb3s_wrappers_pass_on_metrics_and_parameters(sb3, by_env_method):
    with unitybridge.sb3.UnityVecEnv(fixed_rewards(1, 1)) as unity:
        wrappers = sb3.common.vec_env
        env = wrappers.VecMonitor(wrappers.VecNormalize(unity, norm_obs=False))
        env.reset()
        if by_env_method:
            env.env_method("set_parameters", {"level": 4})
        else:
            env.set_parameters({"level": 4})

        assert env.step(ZEROS)[0].tolist() == [[4], [4]]
        with pytest.raises(UsageError, match="Leave `indices` out"):
            env.env_method("metrics", indices=0)
        metrics = env.env_method("metrics") if by_env_method else [env.metrics()] * 2
        assert metrics == [{"episode/return": 1, "episode/length": 1}] * 2


def test_sb3s_step_async_sends_the_actions_once(sb3):
    player = fixed_rewards(3, 3)
    with unitybridge.sb3.UnityVecEnv(player) as env:
        env.reset()
        messages = env.stats.messages
        env.step_async(actions := ZEROS + 0.5)
        actions[:] = 9
        with pytest.raises(UsageError, match="same action"):
            env.step_async(ZEROS)

        assert env.step_wait()[1].tolist() == [1, 1]
        assert env.stats.messages == messages + 1
    assert [each.actions for each in player.log.episodes()] == [[[0.5]]] * 2


def test_the_player_works_between_step_async_and_step_wait(sb3):
    player = FakePlayer(FixedReward(), process=True)
    with unitybridge.sb3.UnityVecEnv(player) as env:
        env.reset()
        env.step_async(ZEROS[:1])
        deadline = time.monotonic() + 30
        while not player.log.count("action"):
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_torchrl_has_totals_metrics_and_parameters_under_its_transforms():
    envs = pytest.importorskip("torchrl.envs")
    options = {"episode_stats": True, "group_reward_weight": 0.5}
    with unitybridge.torchrl.UnityTorchRLEnv(fixed_rewards(2, 3, group_pay=4), **options) as unity:
        env = envs.TransformedEnv(unity, envs.RewardSum())
        env.set_parameters({"level": 4})
        rows = env.rollout(6, break_when_any_done=False)["next"]
        metrics = env.metrics()
        envs.check_env_specs(env)

    assert (rows["reward"] == 3).all() and (rows["group_reward"] == 4).all()
    assert (rows["observation"][:, -1] == 4).all()
    assert rows["episode", "r"].equal(rows["episode_reward"] * rows["done"])
    assert rows["episode", "l"].squeeze().tolist() == [[0, 2] * 3, [0, 0, 3] * 2]
    assert (rows["episode", "t"] > 0).equal(rows["done"])
    assert metrics["episode/return"] == pytest.approx(36 / 5)


@pytest.mark.parametrize("episode_stats", [False, True])
def test_rllibs_totals_hold_the_weighted_group_reward_across_a_cut(episode_stats):
    pytest.importorskip("ray.rllib")
    config = {"group_reward_weight": 0.5, "episode_stats": episode_stats, "horizon": 2}
    with unitybridge.rllib.UnityMultiAgentEnv(
        {"source": fixed_rewards(3, group_pay=4), **config}
    ) as env:
        for steps in (2, 1):
            [name] = env.reset()[0]
            outcomes = [env.step({name: ZEROS[0]}) for _ in range(steps)]
            assert [each[1][name] for each in outcomes] == [3] * steps
        totals = outcomes[-1][4][name]["episode"]

        assert (totals["r"], totals["l"], "t" in totals) == (9, 3, episode_stats)
        assert env.metrics()["episode/return"] == 9


@pytest.mark.parametrize("library", ["stable_baselines3", "torchrl", "ray.rllib"])
def test_without_a_weight_each_adds_the_whole_group_reward(library):
    pytest.importorskip(library)
    source = fixed_rewards(5, group_pay=4)
    if library == "torchrl":
        with unitybridge.torchrl.UnityTorchRLEnv(source) as env:
            rewards = env.rollout(3)["next", "reward"]
    elif library == "ray.rllib":
        with unitybridge.rllib.UnityMultiAgentEnv({"source": source}) as env:
            [name] = env.reset()[0]
            rewards = [env.step({name: ZEROS[0]})[1][name] for _ in range(3)]
    else:
        with unitybridge.sb3.UnityVecEnv(source) as env:
            env.reset()
            rewards = [env.step(ZEROS[:1])[1] for _ in range(3)]

    assert np.ravel(rewards).tolist() == [5, 5, 5]
