"""Collecting, evaluating, resets, interruptions and crashes in any order, against the log."""

import contextlib
import itertools
import signal
from collections import Counter

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import unitybridge
from support.agents import Countdown
from support.extras import adapter, need_pettingzoo
from support.faulty_builds import decisions, opening
from torch_kit.tape import ACTIONS, PLANS, Played, TapeEnv
from torch_kit.tape_scene import LONG, PERIODS, Log, agents
from unitybridge import (
    AgentPool,
    PlayerError,
    UnityEnv,
    UnityVectorEnv,
    UsageError,
    evaluate,
    wrap,
)
from unitybridge.testing import FakePlayer, Scene
from unitybridge.torch import Collector, Rollouts

pytestmark = pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")

OTHER_CALLS = ["reset", "evaluate", "evaluate cases", "own reset", "own step"]
CALLS = st.sampled_from([["step"] * 8, ["collect"] * 8, ["step", "collect"] * 4]).flatmap(
    lambda own: st.lists(st.sampled_from(own + OTHER_CALLS), min_size=8, max_size=20)
)
FRAMES = st.sets(st.integers(2, 40), max_size=5)


class OpponentError(Exception):
    pass


class Game(Scene):
    def awake(self):
        for agent in self.agents:
            if hasattr(agent, "tape"):
                agent.tape.episode += 1000 * self.launch


def ctrl_c(scene):
    signal.raise_signal(signal.SIGINT)


def played(batch):
    obs, next_obs = (
        map(tuple, (each[0] if isinstance(each, tuple) else each).int().tolist())
        for each in (batch.obs, batch.next_obs)
    )
    action, reward, *ends = (
        getattr(batch, name).tolist() for name in ("action", "reward", "terminated", "truncated")
    )
    return list(map(Played, obs, action, reward, next_obs, *ends))


def open_env(kind, plans, periods, log, timeline, opponent):
    def player(*own):
        return FakePlayer(Game(*own, Countdown(behavior_name="Opponent"), timeline=timeline))

    everyone = agents(plans, log, periods if "pool" in kind else (1, 1, 1))
    options = {"relaunch": 99, "others": {"Opponent": opponent}}
    together, apart = player(*everyone), [player(each) for each in everyone]
    if kind == "env":
        return gymnasium.wrappers.RecordEpisodeStatistics(UnityEnv(apart[0], **options))
    if "pool" in kind:
        return AgentPool(together if kind == "pool" else apart, **options)
    if kind == "sb3":
        return adapter("sb3").UnityVecEnv(together, **options)
    sources = together if kind == "SAME_STEP" else apart
    return UnityVectorEnv(sources, autoreset_mode=kind, **options)


class User:
    """Makes the calls, and keeps the observations that it has answered through the collector."""

    def __init__(self, env, log):
        self.env, self.log, self.collector = env, log, Collector(env)
        self.rollouts = Rollouts(self.collector, self.act, 4)
        self.random = np.random.default_rng(0)
        self.transitions, self.collected = [], set()

    def choose(self, obs):
        return self.random.integers(ACTIONS, size=np.shape(obs)[:-1])

    def act(self, obs, action_mask=None, state=None):
        self.collected |= {*map(tuple, obs.astype(int).tolist())}
        return self.choose(obs), torch.zeros(len(obs)), None

    def step(self):
        self.transitions += played(self.collector.step(self.act(self.collector.obs)[0]))

    def collect(self):
        self.transitions += played(self.rollouts.collect())

    def reset(self):
        self.collector.reset()

    def own_reset(self):
        self.env.reset()

    def own_step(self):
        if isinstance(self.env, AgentPool):
            steps = self.collector.steps
            self.env.send(steps.episode[steps.waiting], self.choose(steps.obs[steps.waiting]))
            self.env.recv()
        else:
            count = getattr(self.env, "num_envs", None)
            self.env.step(self.random.integers(ACTIONS, size=count))

    def evaluate_cases(self):
        self.evaluate(None, [{}] * 4)

    def evaluate(self, episodes=4, cases=None):
        def policy(obs, info=None):
            obs = obs.obs[obs.waiting] if info is None else obs
            answered.update(map(tuple, np.atleast_2d(obs).astype(int).tolist()))
            return self.choose(obs)

        answered, start = set(), len(self.log)
        result = evaluate(self.env, policy, episodes, cases=cases, progress=False)
        logged = {}
        for row in self.log[start:]:
            logged.setdefault(row.obs[:2], []).append(row)
        whole = Counter(
            (sum(row.reward for row in rows), len(rows))
            for rows in logged.values()
            if rows[0].obs[2] == 0
            and (rows[-1].terminated or rows[-1].truncated)
            and all(row.obs in answered for row in rows)
        )
        assert len(result.returns) == 4 and not result.inexact
        assert Counter(zip(result.returns.tolist(), result.lengths.tolist(), strict=True)) <= whole


@pytest.mark.parametrize(
    "kind", ["env", "SAME_STEP", "NEXT_STEP", "DISABLED", "sb3", "pool", "pools"]
)
@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(
    PLANS,
    PERIODS,
    CALLS,
    FRAMES,
    FRAMES,
    st.integers(2, 40),
)
def test_every_score_and_transition_is_the_games(
    kind, plans, periods, calls, interrupts, errors, crash
):
    def opponent(steps):
        if in_use and next(turns) in errors:
            raise OpponentError
        return np.zeros((len(steps), 1))

    def once(event):
        return lambda scene: event(scene) if in_use and not scene.launch else None

    timeline = dict.fromkeys(interrupts, once(ctrl_c)) | {crash: once(Scene.crash)}
    turns, log, in_use = itertools.count(), Log(), False
    with contextlib.closing(open_env(kind, plans, periods, log, timeline, opponent)) as env:
        user, needs_reset = User(env, log), True
        for call in [*calls, "step"]:
            try:
                in_use = True
                if call in ("step", "collect") and needs_reset:
                    with contextlib.suppress(UsageError):  # it is right, or it is refused
                        getattr(user, call)()
                    user.reset()
                    needs_reset = False
                needs_reset |= call not in ("step", "collect")
                with contextlib.suppress(*[UsageError] * (call == "own step")):
                    getattr(user, call.replace(" ", "_"))()
                needs_reset &= call != "reset"
            except (KeyboardInterrupt, OpponentError):
                pass
            finally:
                in_use = False

    assert len(set(user.transitions)) == len(user.transitions)
    assert set(user.transitions) <= set(log)
    assert all(row.obs in user.collected for row in user.transitions)
    if "collect" not in calls:  # then each step that the collector saw the end of was returned
        seen = {row for row in log if {row.obs, row.next_obs} <= user.collected}
        assert seen <= set(user.transitions) or "own step" in calls


def pettingzoo_env(name):
    need_pettingzoo()
    return getattr(unitybridge, name)


FRONT_ENDS = {
    "env": UnityEnv,
    "wrapped": lambda player: gymnasium.wrappers.TransformReward(UnityEnv(player), float),
    "vector": UnityVectorEnv,
    "next step": lambda player: UnityVectorEnv(player, autoreset_mode="NEXT_STEP"),
    "disabled": lambda player: UnityVectorEnv(player, autoreset_mode="DISABLED"),
    "sb3": lambda player: adapter("sb3").UnityVecEnv(player),
    "pool": AgentPool,
    "wrap": wrap,
    "parallel": lambda player: pettingzoo_env("UnityParallelEnv")(player),
    "AEC": lambda player: pettingzoo_env("UnityAECEnv")(player),
}
each_front_end = pytest.mark.parametrize("front_end", FRONT_ENDS.values(), ids=FRONT_ENDS)


def started(front_end, scene, stack):
    env = stack.enter_context(contextlib.closing(front_end(FakePlayer(scene))))
    collector = Collector(env, state=torch.zeros(1))
    collector.reset()
    return env, collector


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def step(collector, action):
    """The state counts the episode's steps, as the observation does."""
    obs = collector.obs[0] if isinstance(collector.obs, tuple) else collector.obs
    assert collector.state[:, 0].tolist() == obs[:, 2].tolist()
    return played(collector.step([action] * len(obs), state=collector.state + 1))


@each_front_end
def test_after_ctrl_c_at_any_step_no_transition_is_lost_or_has_another_action(front_end, stack):
    timeline = dict.fromkeys((2, 3, 6, 8, 11), ctrl_c)
    scene = Scene(*agents([[(3, False), (1, True)]], log := Log()), timeline=timeline)
    (_, collector), seen, interrupts = started(front_end, scene, stack), [], 0
    for call in range(20):
        try:
            seen += step(collector, call % ACTIONS)
        except KeyboardInterrupt:
            interrupts += 1

    assert seen == log and interrupts >= 4 and len(log) >= 15


@each_front_end
def test_after_anothers_reset_a_step_is_refused_until_the_collectors_own(front_end, stack):
    env, collector = started(front_end, Scene(*agents([LONG], log := Log())), stack)
    step(collector, 1)
    env.reset()
    with pytest.raises(UsageError, match=r"without this collector.*reset\(\)"):
        step(collector, 1)
    collector.reset()

    assert step(collector, 2) == log[-1:] and log[-1].obs[2] == 0


def test_an_evaluation_of_another_librarys_env_is_noticed_and_costs_sarsa_no_transition():
    env = TapeEnv(0, LONG, log := [])
    collector = Collector(env, sarsa_policy=lambda obs, mask: [2] * len(obs))
    collector.reset()
    assert not collector.step(1)
    evaluate(env, lambda obs, info: 0, 1, progress=False)
    with pytest.raises(UsageError, match="evaluated"):
        collector.step(1)
    collector.reset()
    batch = collector.step(1)

    assert played(batch) == log[:1] and batch.next_action.tolist() == [2]


def test_a_timeout_is_tried_again_with_the_action_that_went_out(faulty_build):
    build = faulty_build([*opening(0, 1), ("wait", "go"), *decisions(2, 3)])
    with UnityVectorEnv(player := unitybridge.Player(build, timeout=30)) as env:
        collector = Collector(env)
        collector.reset()
        collector.step([[0.25]])
        player.timeout = 0.1
        with pytest.raises(PlayerError):
            collector.step([[0.5]])
        player.timeout = 30
        build.release("go")
        batches = [collector.step([[action]]) for action in (0.75, 1.0)]

    assert [(each.obs.item(), each.action.item()) for each in batches] == [(1, 0.5), (2, 1)]
    assert build.actions() == [0.25, 0.5, 1]


class Twice(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


@pytest.mark.parametrize("around", ["frame skip", "batch"])
def test_a_step_that_cannot_be_finished_is_refused_and_not_played_twice(around):
    def make(timeline):
        return UnityEnv(FakePlayer(Scene(*agents([LONG], log), timeline=timeline)))

    log = Log()
    if around == "batch":
        env = SyncVectorEnv([lambda: make({}), lambda: make({2: ctrl_c})])
    else:
        env = Twice(make({3: ctrl_c}))
    with contextlib.closing(env):
        collector = Collector(env)
        collector.reset()
        actions = [1] * len(collector.obs)
        with pytest.raises(KeyboardInterrupt):
            for _ in range(3):
                collector.step(actions)
        count = len(log)
        with pytest.raises(UsageError, match=r"cut short.*reset\(\)"):
            collector.step(actions)
        assert len(log) == count
        collector.reset()
        assert collector.step(actions).obs[:, 2].tolist() == [0] * len(actions)
