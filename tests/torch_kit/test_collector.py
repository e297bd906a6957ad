"""On other libraries' envs, a collector hands out just what the game played."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings

from torch_kit.tape import (
    CALLS,
    PLANS,
    TapeEnv,
    assert_all_but_the_open_steps,
    play,
)
from unitybridge import PlayerError, StepKind, UsageError
from unitybridge.torch import Collector, Encoder, ReplayBuffer, Transitions

quickly = settings(derandomize=True, deadline=None, max_examples=15)


def makers(plans, log):
    return [functools.partial(TapeEnv, agent, plan, log) for agent, plan in enumerate(plans)]


@quickly
@given(PLANS, CALLS)
def test_nothing_crosses_an_episode_in_one_env(plans, calls):
    log = []
    assert play(TapeEnv(0, plans[0], log), calls) == log


@pytest.mark.parametrize("mode", AutoresetMode)
@quickly
@given(PLANS, CALLS)
def test_nothing_crosses_an_episode_in_a_vector_env(mode, plans, calls):
    log = []
    assert play(SyncVectorEnv(makers(plans, log), copy=False, autoreset_mode=mode), calls) == log


@quickly
@given(PLANS, CALLS)
def test_nothing_crosses_an_episode_in_sb3(plans, calls):
    vec_env, log = pytest.importorskip("stable_baselines3.common.vec_env"), []
    assert play(vec_env.DummyVecEnv(makers(plans, log)), calls) == log


def arena(plans, log):
    """A PettingZoo env whose agents drop out one by one."""

    class Arena(pytest.importorskip("pettingzoo").ParallelEnv):
        def __init__(self):
            self.metadata, self.render_mode = {}, None
            self.envs = {f"agent_{i}": make() for i, make in enumerate(makers(plans, log))}
            self.possible_agents = list(self.envs)

        def observation_space(self, agent):
            return self.envs[agent].observation_space

        def action_space(self, agent):
            return self.envs[agent].action_space

        def reset(self, seed=None, options=None):
            self.agents = list(self.envs)
            return self.by_name([env.reset() for env in self.envs.values()])

        def step(self, actions):
            result = self.by_name([self.envs[name].step(actions[name]) for name in self.agents])
            self.agents = [name for name in self.agents if not (result[2][name] or result[3][name])]
            return result

        def by_name(self, rows):
            return [dict(zip(self.agents, each, strict=True)) for each in zip(*rows, strict=True)]

    return Arena()


@quickly
@given(PLANS, CALLS)
def test_nothing_crosses_an_episode_in_pettingzoo(plans, calls):
    log = []
    assert play(arena(plans, log), calls) == log
    in_turns, log = pytest.importorskip("pettingzoo.utils").parallel_to_aec, []
    assert_all_but_the_open_steps(play(in_turns(arena(plans, log)), calls), log)


def test_pettingzoo_agents_with_different_spaces_are_refused():
    env = arena([[(1, False)]] * 2, [])
    env.envs["agent_1"].action_space = spaces.Discrete(9)
    with pytest.raises(UsageError, match=r"'agent_0' and 'agent_1'.*AgentPool"):
        Collector(env)


def test_sarsa_gets_the_action_really_taken_and_asks_only_where_there_is_none():
    asked = []

    def policy(obs, action_mask):
        asked.extend(obs.int().tolist())
        assert action_mask.shape == (len(obs), 3)
        return [0] * len(obs)

    collector = Collector(TapeEnv(0, [(3, True)], []), sarsa_policy=policy)
    collector.reset()
    batches = [collector.step(action) for action in (1, 2, 1, 2)]
    collector.reset()
    rows = Transitions.cat([*batches, collector.step(1)])
    assert rows.action.tolist() == [1, 2, 1, 2]
    assert rows.next_action.tolist() == [2, 1, 0, 0]
    assert rows.truncated.tolist() == [False, False, True, False]
    assert asked == [[0, 1, 3], [0, 2, 1]]


def test_a_refused_step_changes_nothing():
    collector = Collector(TapeEnv(0, [(9, False)], log := []), state=torch.zeros(2))
    with pytest.raises(UsageError, match=r"reset\(\) first"):
        collector.step(0)
    collector.reset()
    state = torch.ones(1, 2)
    for actions, options, message in [
        (3, {"state": state}, "actions holds 3"),
        ([0, 1], {"state": state}, "2 rows; expected 1"),
        (0, {}, r"state=next_state"),
        (0, {"state": state[0]}, r"\[2\].*\[1, 2\]"),
        (0, {"state": state.float}, "method"),
    ]:
        with pytest.raises(UsageError, match=message):
            collector.step(actions, **options)
    assert log == [] and collector.state.tolist() == [[0, 0]]
    assert collector.step(2, state=state).action.tolist() == [2]
    assert collector.state.tolist() == [[1, 1]]
    with pytest.raises(UsageError, match="expected a Gymnasium env"):
        Collector("unitybridge/FakeArm-v0")


def test_an_end_is_delivered_even_if_no_next_episode_comes():
    class Dying(TapeEnv):
        def reset(self, **_):
            if self.tape.episode:
                raise PlayerError("gone")
            return super().reset()

    collector = Collector(Dying(0, [(1, False)], []))
    collector.reset()
    assert collector.step(1).terminated.tolist() == [True]
    with pytest.raises(PlayerError, match="gone"):
        collector.step(1)


def test_a_stock_env_with_a_tuple_space_feeds_the_buffer_and_the_encoder():
    collector = Collector(gymnasium.make("Blackjack-v1"), frames=2)
    buffer = ReplayBuffer(8, collector.observation_space, collector.action_space, masks=True)
    collector.reset(seed=0)
    buffer.extend(collector.step(0))
    steps = collector.steps
    assert steps[steps.waiting].kind.tolist() == [StepKind.FIRST]
    assert collector.observation_space.contains(tuple(part[0] for part in collector.obs))
    assert Encoder(collector.observation_space)(buffer.sample(5).next_obs).shape == (5, 128)


def test_large_frames_stack_four_deep_as_bytes_and_start_afresh():
    class Camera(TapeEnv):
        observation_space = spaces.Box(0, 255, (160, 260, 3), np.uint8)

        def observe(self):
            return np.full((160, 260, 3), 10 * self.tape.episode + self.tape.time, np.uint8), {}

    collector = Collector(Camera(0, [(2, False)], []), frames=4)
    buffer = ReplayBuffer(1, collector.observation_space, collector.action_space)
    collector.reset()
    for _ in range(2):
        buffer.extend(collector.step(0))
    final = buffer.sample(1).next_obs
    assert (final.shape, final.dtype) == ((1, 4, 160, 260, 3), torch.uint8)
    assert final[0, :, 0, 0, 0].tolist() == [10, 10, 11, 12]
    assert collector.obs[0, :, 0, 0, 0].tolist() == [20] * 4
    assert Encoder(collector.observation_space)(final).shape == (1, 128)
