"""Games whose observations say which episode and step they belong to, and a check of that.

An observation is (agent, episode, step). Each game logs the transitions that it really played,
and `play` compares everything that a collector hands out with that log.
"""

import itertools
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from hypothesis import strategies as st

from unitybridge.torch import Collector

ACTIONS, FRAMES = 3, 3

# For each agent, the cycle of its episodes: how long each is, and whether it is cut short.
EPISODES = st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=3)
PLANS = st.lists(EPISODES, min_size=1, max_size=3)
CALLS = st.lists(st.sampled_from([0, 1, 2, 0, 1, 2, "reset"]), min_size=8, max_size=20)


class Played(NamedTuple):
    obs: tuple
    action: int
    reward: float
    next_obs: tuple
    terminated: bool
    truncated: bool


class Tape:
    """One agent's game."""

    def __init__(self, agent, plan, log):
        self.agent, self.plan, self.log = agent, plan, log
        self.episode = self.time = 0

    @property
    def obs(self):
        return (self.agent, self.episode, self.time)

    def begin(self):
        self.episode, self.time = self.episode + 1, 0

    def act(self, action):
        length, cut = self.plan[self.episode % len(self.plan)]
        before, self.time = self.obs, self.time + 1
        ends = (self.time == length and not cut, self.time == length and cut)
        self.log.append(Played(before, int(action), 10.0 * self.time + action, self.obs, *ends))
        return self.log[-1]


def mask_at(obs):
    return np.arange(ACTIONS) != sum(obs) % ACTIONS


class TapeEnv(gymnasium.Env):
    """Like many envs, it writes each observation into the same array."""

    observation_space = spaces.Box(0, np.inf, (3,))
    action_space = spaces.Discrete(ACTIONS)

    def __init__(self, agent, plan, log):
        self.tape, self.array = Tape(agent, plan, log), np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        self.tape.begin()
        self.array = self.array.copy()  # vector envs keep the final observation without a copy
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action)
        played = self.tape.act(action)
        obs, info = self.observe()
        return obs, played.reward, played.terminated, played.truncated, info

    def observe(self):
        self.array[:] = self.tape.obs
        return self.array, {"action_mask": self.action_masks()}

    def action_masks(self):
        return mask_at(self.tape.obs)


def newest(obs):
    """Each row's latest frame, once its older frames are shown to be the steps before it."""
    stacks = np.asarray(obs[0] if isinstance(obs, tuple) else obs).astype(int).tolist()
    for stack in stacks:
        agent, episode, time = stack[-1]
        assert stack == [[agent, episode, max(0, time - age)] for age in range(FRAMES)[::-1]]
    return [tuple(stack[-1]) for stack in stacks]


def play(env, calls, **options):
    """Check each frame, state, mask and episode id on the way, and return the transitions."""
    collector = Collector(env, frames=FRAMES, state=torch.full((3,), -1), **options)
    collector.reset()
    seen, ids = [], {}
    for call in calls:
        if call == "reset":
            collector.reset()
            continue
        now = newest(collector.obs)
        # The state that we store is the observation, so the one we get must be the previous one.
        assert collector.state.tolist() == [[a, e, t - 1] if t else [-1] * 3 for a, e, t in now]
        assert collector.action_mask.tolist() == [mask_at(obs).tolist() for obs in now]
        actions = [(call + obs[0]) % ACTIONS for obs in now]
        batch = collector.step(actions, state=torch.tensor(now))
        seen += rows_of(batch, ids)
    assert all(len(set(each)) == len(ids) for each in (ids, ids.values()))
    return seen


def rows_of(batch, ids):
    scalars = (batch.action, batch.reward, batch.terminated, batch.truncated)
    action, reward, *ends = (column.tolist() for column in scalars)
    rows = list(map(Played, newest(batch.obs), action, reward, newest(batch.next_obs), *ends))
    for i, row in enumerate(rows):
        assert ids.setdefault(row.obs[:2], batch.episode[i].item()) == batch.episode[i]
        assert batch.action_mask[i].tolist() == mask_at(row.obs).tolist()
        if not (row.terminated or row.truncated):
            assert batch.next_action_mask[i].tolist() == mask_at(row.next_obs).tolist()
    return rows


def assert_all_but_the_open_steps(seen, log):
    """Only an action whose outcome was still on its way may be missing."""
    assert len(set(seen)) == len(seen) and set(seen) <= set(log)
    for _, episode in itertools.groupby(sorted(log), key=lambda row: row.obs[:2]):
        assert set(list(episode)[:-1]) <= set(seen)
