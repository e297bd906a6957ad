"""A run that most likely trains on nonsense is named once, and the advice cures it."""

import numpy as np
import pytest
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

import unitybridge
from support.agents import Countdown
from support.extras import need_pettingzoo
from support.side_channel_agents import Pair, Reader
from unitybridge import AgentPool, UnityEnv, UnityVectorEnv, UsageError, wrap
from unitybridge.testing import FakePlayer


def single(**options):
    with UnityEnv(FakePlayer(Pair(1)), **options) as env:
        env.reset()
        return [(each[1], each[4]["group_reward"]) for each in map(env.step, [[0]] * 3)]


def vector(**options):
    with UnityVectorEnv(FakePlayer(Pair()), **options) as env:
        env.reset()
        steps = map(env.step, np.zeros((3, 2, 1)))
        return [(each[1][1], each[4]["group_reward"][1]) for each in steps]


def parallel(**options):
    need_pettingzoo()
    with unitybridge.UnityParallelEnv(FakePlayer(Pair()), **options) as env:
        name = next(iter(env.reset()[0]))
        steps = map(env.step, [dict.fromkeys(env.agents, (0,))] * 3)
        return [(each[1][name], each[4][name]["group_reward"]) for each in steps]


def aec(**options):
    need_pettingzoo()
    with unitybridge.UnityAECEnv(FakePlayer(Pair(1)), **options) as env:
        env.reset()
        steps = (env.step([0]) or env.last() for _ in range(3))
        return [(each[1], each[4]["group_reward"]) for each in steps]


@pytest.mark.parametrize("play", [single, vector, parallel, aec])
@pytest.mark.parametrize("weight", [1, 0, 0.5])
def test_the_groups_reward_is_added_by_its_weight_which_is_1_by_default(play, weight, warned):
    rewards = play(**({} if weight == 1 else {"group_reward_weight": weight}))

    assert rewards[0][1] == 10
    assert [own for own, _ in rewards] == [1 + weight * group for _, group in rewards]
    assert not warned()


def test_the_pool_and_wrap_keep_the_two_rewards_apart(warned):
    with AgentPool(FakePlayer(Pair())) as pool:
        pool.reset()
        pool.send(pool.recv()["Countdown?team=0"].episode, np.zeros((2, 1)))
        [steps] = pool.recv().values()

    assert (steps.reward.tolist(), steps.group_reward.tolist()) == ([1, 1], [10, 10])
    assert not warned()
    with pytest.raises(UsageError, match="group_reward_weight"):
        wrap(FakePlayer(Pair()), group_reward_weight=1)


@pytest.mark.parametrize("weight", ["1", float("nan"), [1], None])
def test_a_weight_that_is_no_number_is_refused(weight):
    with pytest.raises(UsageError, match="group_reward_weight"):
        UnityEnv(FakePlayer(Pair(1)), group_reward_weight=weight)


@pytest.mark.parametrize(
    ("steps", "options", "warnings"), [(120, {}, 1), (120, {"max_repeats": 500}, 0), (20, {}, 0)]
)
def test_single_step_in_a_scene_with_long_episodes_is_named(steps, options, warnings, warned):
    with UnityEnv(FakePlayer(Countdown(steps=steps)), single_step=True, **options) as env:
        for _ in range(3):
            env.reset()
            env.step([0.5])

    assert ["single_step" in text for text in warned()] == [True] * warnings


class Scorer(Reader):
    steps = 1

    def on_action_received(self, actions):
        self.academy.stats_recorder.add("score", 1)
        super().on_action_received(actions)


@pytest.mark.parametrize("reader", ["channel", "metrics", "nobody"])
@pytest.mark.parametrize("resets", [True, False])
def test_statistics_that_may_count_phantoms_are_named_to_who_reads_them(reader, resets, warned):
    channels = [StatsSideChannel()] if reader == "channel" else []
    with UnityEnv(FakePlayer(Scorer(), side_channels=channels), quick_reset=True) as env:
        for level in range(1, 5):
            if not resets:
                env.set_parameters({"level": level})
            env.reset(options={"level": level} if resets else None)
            env.step([0.5])
        if reader == "metrics":
            env.metrics()

        assert bool(env.stats.phantoms) == resets
    assert ["phantom" in text for text in warned()] == [True] * (resets and reader != "nobody")


@pytest.mark.parametrize("given", [{"path": "x" * 5000}, {"timeout": [0] * 5000}])
def test_a_huge_bad_value_gets_a_short_error(given):
    with pytest.raises(UsageError) as caught:
        UnityEnv(unitybridge.Player(**given))

    assert len(str(caught.value)) < 600
