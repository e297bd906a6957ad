"""`episode_stats` has the form of Gymnasium's own recorders, and stands in where they are wrong."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import vector

import unitybridge
from support.extras import need_pettingzoo
from support.reward_agents import fixed_rewards
from unitybridge import UnityEnv, UnityGroupEnv, UnityVectorEnv, UsageError

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
MODES = ["SAME_STEP", "NEXT_STEP", "DISABLED"]
IS_MENDED = tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4)


def make(mode, **options):
    return UnityVectorEnv(
        [fixed_rewards(2, pay=0.5), fixed_rewards(3)], autoreset_mode=mode, **options
    )


def run(env, mode):
    """Each step's info, with the slots that ended in it."""
    env.reset()
    for _ in range(8):
        _, _, ended, _, info = env.step(np.zeros((2, 1)))
        yield ended, info
        if mode == "DISABLED" and ended.any():
            env.reset(options={"reset_mask": ended})


def test_one_env_gives_what_the_recorder_does():
    with UnityEnv(fixed_rewards(3, pay=0.5), episode_stats=True) as unity:
        env = gymnasium.wrappers.RecordEpisodeStatistics(unity, stats_key="theirs")
        for _ in range(2):
            env.reset()
            *before, info = [env.step([0])[4] for _ in range(3)]

            assert not any("episode" in each for each in before)
            assert info["episode"] == info["theirs"] | {"t": pytest.approx(0, abs=5)}
            assert list(map(type, info["episode"].values())) == [float, int, float]


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_env_has_the_totals_of_the_slots_that_ended(mode):
    ends = 0
    with make(mode, episode_stats=True) as env:
        for ended, info in run(env, mode):
            assert info.get("_episode", np.zeros(2, bool)).tolist() == ended.tolist()
            if ended.any():
                assert info["episode"]["r"].tolist() == (ended * [1, 3]).tolist()
                assert info["episode"]["l"].tolist() == (ended * [2, 3]).tolist()
                assert (info["episode"]["t"] > 0).tolist() == ended.tolist()
            ends += ended.sum()

    assert ends >= 5


@pytest.mark.parametrize("mode", ["NEXT_STEP", "DISABLED"] + ["SAME_STEP"] * IS_MENDED)
def test_the_vector_recorder_agrees(mode):
    with make(mode, episode_stats=True) as unity:
        env = vector.RecordEpisodeStatistics(unity, stats_key="theirs")
        infos = [copy.deepcopy(info) for ended, info in run(env, mode) if ended.any()]

    assert len(infos) >= 4
    assert set(env.return_queue) == {1, 3}
    for info in infos:
        columns = [(info["episode"][key], info["theirs"][key]) for key in "rl"]
        for ours, theirs in [(info["_episode"], info["_theirs"]), *columns]:
            assert (ours.tolist(), ours.dtype) == (theirs.tolist(), theirs.dtype)


def test_gymnasium_can_split_the_totals_by_slot():
    with make("NEXT_STEP", episode_stats=True) as unity:
        _, (_, infos), *_ = run(vector.DictInfoToList(unity), "NEXT_STEP")

    assert (infos[0]["episode"]["r"], "episode" in infos[1]) == (1, False)


@pytest.mark.skipif(IS_MENDED, reason="Gymnasium 1.4 has mended the recorder")
@pytest.mark.parametrize("kind", [UnityVectorEnv, UnityGroupEnv])
def test_a_vector_recorder_that_would_drop_steps_is_refused_with_the_cures(kind):
    with kind(fixed_rewards(2, 2, group_pay=1)) as unity:
        recorder = vector.RecordEpisodeStatistics(unity)
        with pytest.raises(UsageError, match=r"episode_stats=True.*Gymnasium 1\.4"):
            recorder.reset()

        assert unity.reset()[1]["clean_start"].all()


def test_both_pettingzoo_envs_have_each_agents_totals():
    need_pettingzoo()
    options = {"episode_stats": True, "group_reward_weight": 0.5}
    with unitybridge.UnityParallelEnv(fixed_rewards(2, 2, group_pay=4), **options) as env:
        env.reset()
        first, last = (env.step(dict.fromkeys(env.agents, (0,)))[4].values() for _ in range(2))
    with unitybridge.UnityAECEnv(fixed_rewards(2, 2, group_pay=4), **options) as env:
        env.reset()
        turns = []
        for _ in env.agent_iter():
            turns.append(env.last()[4])
            env.step(None if env.last()[2] else [0])

    assert not any("episode" in info for info in [*first, *turns[:4]])
    assert [(i["episode"]["r"], i["episode"]["l"]) for i in [*last, *turns[4:]]] == [(6, 2)] * 4
