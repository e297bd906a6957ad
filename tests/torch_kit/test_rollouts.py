"""Rollouts hold what the game played, with the advantages that a plain sum gives."""

import itertools
import random
import threading
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from torch_kit.tape import ACTIONS, PLANS, Played, TapeEnv, assert_all_but_the_open_steps
from torch_kit.tape_scene import LONG, PERIODS, Log, agents
from unitybridge import AgentPool, PlayerError, UsageError
from unitybridge.testing import FakePlayer, Scene
from unitybridge.torch import Collector, ReplayBuffer, Rollout, Rollouts, Transitions

GAMMA, LAMBDA = 0.9, 0.7

pytestmark = pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")


class Marker(nn.Module):
    """Its `log_prob` is the observation and its own weight, and its state is the observation."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))

    def forward(self, obs, action_mask, state):
        assert not torch.is_grad_enabled()
        obs = torch.as_tensor(obs)
        marks = torch.cat([obs, self.weight.expand(len(obs), 1)], 1)
        return obs.sum(1).long() % ACTIONS, marks, None if state is None else obs

    def update(self):
        self.weight.data += 1


def value(obs):
    return torch.sin(torch.as_tensor(obs, dtype=torch.float64) @ torch.tensor([1, 2, 4.0]).double())


def played(rollout):
    obs, next_obs = (map(tuple, each.int().tolist()) for each in (rollout.obs, rollout.next_obs))
    action, reward, *ends = (
        getattr(rollout, name).tolist() for name in ("action", "reward", "terminated", "truncated")
    )
    return list(map(Played, obs, action, reward, next_obs, *ends))


def plain_advantages(rows):
    """From the definition. The observations tell which row follows which."""
    by_obs = {row.obs: row for row in rows}

    def advantage(row):
        future = 0 if row.terminated else value(row.next_obs).item()
        error = row.reward + GAMMA * future - value(row.obs).item()
        after = by_obs.get(row.next_obs)
        return error + (GAMMA * LAMBDA * advantage(after) if after else 0)

    return list(map(advantage, rows))


def advantages(rollout):
    next_values = value(rollout.next_obs).masked_fill(rollout.terminated, torch.nan)
    return rollout.advantages(value(rollout.obs), next_values, gamma=GAMMA, gae_lambda=LAMBDA)


CALLS = st.lists(st.sampled_from(["learn", "background", "reset", "step"]), min_size=3, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(PLANS, PERIODS, st.booleans(), st.integers(1, 12), CALLS, st.integers(2, 30))
def test_rollouts_of_drawn_scenes_match_the_game(plans, periods, apart, size, calls, crash_at):
    def crash(scene):
        if not scene.launch:
            scene.crash()

    def new_numbers(scene):
        for agent in scene.agents:
            agent.tape.episode += 1000 * scene.launch

    everyone = agents(plans, log := Log(), periods)
    groups = [[agent] for agent in everyone] if apart else [everyone]
    kind = type("Game", (Scene,), {"awake": new_numbers, "timeline": {crash_at: crash}})
    players = [FakePlayer(kind(*group)) for group in groups]
    with AgentPool(players, relaunch=1, quick_reset=True) as pool:
        collector, policy = Collector(pool, state=torch.full((3,), -1.0)), Marker()
        rollouts, seen = Rollouts(collector, policy, size), []
        collector.reset()
        for version, call in enumerate([*calls, "learn"]):
            rollout = rollouts.collect()
            rows = played(rollout)
            seen += rows

            assert len(rollout) >= size
            order = list(zip(rollout.episode.tolist(), rollout.step.tolist(), strict=True))
            assert order == sorted(set(order))
            assert rollout.step.tolist() == rollout.obs[:, 2].tolist()
            assert advantages(rollout).tolist() == pytest.approx(plain_advantages(rows))
            some = rollout[torch.arange(len(rollout)) % 3 != 1]
            assert advantages(some).tolist() == pytest.approx(plain_advantages(played(some)))
            assert rollout.log_prob[:, :3].equal(rollout.obs)
            assert rollout.log_prob[:, 3].tolist() == rollout.version.tolist()
            assert rollout.version.max() <= version
            assert rollout.next_state.equal(rollout.obs)
            before = [[a, e, t - 1] if t else [-1] * 3 for a, e, t in rollout.obs.tolist()]
            assert rollout.state.tolist() == before

            if call == "background":
                with rollouts.in_background():
                    policy.update()
                continue
            policy.update()
            if call == "reset":
                collector.reset()
            elif call == "step":
                collector.step([0] * len(collector.obs), state=torch.tensor(collector.obs))
    assert len(set(seen)) == len(seen) and set(seen) <= set(log)
    if "step" not in calls:
        assert_all_but_the_open_steps(seen, log)


def test_each_kind_of_end_has_its_advantage():
    # Episode 1 is truncated, 2 terminates, 3 is aborted by the crash, and 4 is still open.
    plan = [(2, False), (2, True), (2, False), (9, False)]
    scene = Scene(*agents([plan], Log()), timeline={6: lambda scene: scene.launch or scene.crash()})
    with AgentPool(FakePlayer(scene), relaunch=1) as pool:
        collector = Collector(pool)
        collector.reset()
        rollout = Rollouts(collector, lambda *_: ([0], torch.zeros(1), None), 6).collect()
    assert rollout.reward.tolist() == [10, 20, 10, 20, 10, 10]
    found = rollout.advantages(torch.zeros(6), torch.full((6,), 8.0), gamma=0.5, gae_lambda=1)
    assert found.tolist() == [14 + 24 / 2, 24, 14 + 20 / 2, 20, 14, 14]


class Watched(TapeEnv):
    """Tells the test when it has taken a number of steps, and can fail at one."""

    def __init__(self, fails_at=None):
        super().__init__(0, [(3, False)], [])
        self.steps, self.fails_at = itertools.count(1), fails_at
        self.reached = defaultdict(threading.Event, {n: threading.Event() for n in range(20)})

    def step(self, action):
        self.reached[count := next(self.steps)].set()
        if count == self.fails_at:
            raise PlayerError("gone")
        return super().step(action)


def started(env, policy, size=4):
    collector = Collector(env)
    collector.reset()
    return collector, Rollouts(collector, policy, size)


def test_the_game_goes_on_while_the_learner_updates_but_for_one_rollout_only():
    _, rollouts = started(env := Watched(), policy := Marker())
    assert rollouts.collect().version.tolist() == [0] * 4
    with rollouts.in_background():
        policy.update()
        assert env.reached[8].wait(60)
    assert len(env.tape.log) == 8
    rollout = rollouts.collect()
    assert rollout.version.tolist() == rollout.log_prob[:, 3].tolist() == [0] * 4
    assert rollouts.collect().version.tolist() == [2] * 4
    assert played(rollout) == env.tape.log[4:8]


def test_an_error_in_the_background_is_raised_and_loses_no_row():
    _, rollouts = started(env := Watched(fails_at=7), Marker().forward)
    rollouts.collect()
    with pytest.raises(PlayerError, match="gone"), rollouts.in_background():
        assert env.reached[7].wait(60)
    rollout = rollouts.collect()
    assert played(rollout) == env.tape.log[4:8]
    assert rollout.version.tolist() == [0, 0, 1, 1]


def test_the_learners_error_stops_the_thread():
    collector, rollouts = started(Watched(), Marker())
    rollouts.collect()
    rollouts._size, threads = 10**9, threading.active_count()
    with pytest.raises(ZeroDivisionError), rollouts.in_background():
        raise ZeroDivisionError
    assert threading.active_count() == threads and len(collector.obs) == 1


def test_the_collector_is_out_of_reach_while_the_thread_has_it():
    collector, rollouts = started(Watched(), Marker())
    with pytest.raises(UsageError, match=r"collect\(\) first"), rollouts.in_background():
        pass
    rollouts.collect()
    with rollouts.in_background():
        again = rollouts.in_background().__enter__
        for call in (collector.reset, lambda: collector.step(0), rollouts.collect, again):
            with pytest.raises(UsageError, match="only outside the in_background"):
                call()
    assert len(rollouts.collect()) == 4


def test_a_policy_that_cannot_be_copied_is_refused_for_the_background():
    network = Marker()
    _, rollouts = started(Watched(), lambda *given: network(*given))
    rollouts.collect()
    with pytest.raises(UsageError, match=r"torch\.nn\.Module"), rollouts.in_background():
        pass


NOISES = {
    "torch": (torch.Generator, lambda generator: torch.rand((), generator=generator).item()),
    "numpy": (lambda: np.random.default_rng(0), lambda generator: generator.random()),
    "python": (lambda: random.Random(0), lambda generator: generator.random()),
}


@pytest.mark.parametrize("library", NOISES)
def test_a_policy_with_its_own_generator_draws_new_noise_in_each_rollout(library):
    make, draw = NOISES[library]

    class Noisy(nn.Module):
        def forward(self, obs, action_mask, state):
            return [0], torch.tensor([draw(self.noise["generator"])]), None

    policy = Noisy()
    policy.noise = {"generator": make()}
    _, rollouts = started(env := Watched(), policy)
    drawn = rollouts.collect().log_prob.tolist()
    for steps in (8, 12, 16):
        with rollouts.in_background():
            assert env.reached[steps].wait(60)
        drawn += rollouts.collect().log_prob.tolist()
    assert len(set(drawn)) == 16


def test_a_policy_that_keeps_its_last_distribution_acts_in_the_background():
    class Keeper(nn.Linear):
        def act(self, obs, action_mask, state):
            self.choice = torch.distributions.Categorical(logits=self(torch.as_tensor(obs)))
            actions = self.choice.sample()
            return actions, self.choice.log_prob(actions), None

    policy = Keeper(3, ACTIONS)
    _, rollouts = started(env := Watched(), policy.act)
    _, log_prob, _ = policy.act(rollouts.collect().obs, None, None)
    with rollouts.in_background():
        log_prob.sum().backward()
        assert env.reached[8].wait(60)
    assert rollouts.collect().version.tolist() == [0] * 4

    policy.lock = threading.Lock()
    with pytest.raises(UsageError, match=r"cannot be copied.*lock"), rollouts.in_background():
        pass


def test_ctrl_c_leaves_the_block_while_a_step_hangs_and_that_step_is_not_lost():
    class Hanging(Watched):
        def step(self, action):
            result = super().step(action)
            assert len(self.tape.log) != 6 or released.wait(60)
            return result

    released = threading.Event()
    _, rollouts = started(env := Hanging(), Marker())
    rollouts.collect()
    with pytest.raises(KeyboardInterrupt), rollouts.in_background():
        assert env.reached[6].wait(60)
        raise KeyboardInterrupt
    released.set()
    assert played(rollouts.collect()) == env.tape.log[4:8]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ([0], r"expected \(actions, log_prob, next_state\)"),
        (([0], torch.zeros(()), None), "log_prob .* 1 rows"),
        (([0], torch.zeros(1), torch.zeros(1, 2)), r"state=initial"),
        (([7], torch.zeros(1), None), "actions holds 7"),
    ],
)
def test_a_policys_bad_result_is_refused_before_the_game_sees_it(result, message):
    _, rollouts = started(env := Watched(), lambda *_: result)
    with pytest.raises(UsageError, match=message):
        rollouts.collect()
    assert env.tape.log == []


def test_values_of_the_wrong_shape_are_refused_since_they_would_broadcast():
    rollout = started(Watched(), Marker())[1].collect()
    with pytest.raises(UsageError, match=r"next_values .* \(4, 1\).*squeeze"):
        rollout.advantages(torch.zeros(4), torch.zeros(4, 1))
    with pytest.raises(UsageError, match="gamma is 99"):
        rollout.advantages(torch.zeros(4), torch.zeros(4), gamma=99)


def test_a_rollout_serves_wherever_transitions_do():
    with AgentPool(FakePlayer(Scene(*agents([LONG], Log())))) as pool:
        collector = Collector(pool, sarsa_policy=lambda obs, mask: [0] * len(obs))
        collector.reset()
        rollout = Rollouts(collector, Marker(), 5).collect()
    assert rollout.next_action[:-1].equal(rollout.action[1:])
    buffer = ReplayBuffer(9, collector.observation_space, collector.action_space)
    buffer.extend(rollout)
    assert len(buffer) == 5 and rollout.to("meta").version.is_meta
    for kind in (Rollout, Transitions):
        assert kind.cat([rollout[:2], rollout[2:]]).step.equal(rollout.step)
