"""On each Unity front end, a collector hands out just what the fake game played."""

import contextlib
import functools

import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st

import unitybridge
from support.extras import need_pettingzoo
from support.reward_agents import fixed_rewards
from torch_kit.tape import (
    ACTIONS,
    CALLS,
    FRAMES,
    PLANS,
    assert_all_but_the_open_steps,
    play,
    rows_of,
)
from torch_kit.tape_scene import LONG, PERIODS, Log, agents
from unitybridge import AgentPool, SceneError, StepKind, UnityEnv, UnityVectorEnv, UsageError, wrap
from unitybridge.testing import Agent, AgentGroup, FakePlayer, FakeUnityEnvironment, Scene
from unitybridge.torch import Collector, FrameStack, Pairing, RecurrentState, Transitions

# These logs are to hold only the collector's steps, and so none that a reset plays out.
QUICK = {"quick_reset": True}
quickly = settings(derandomize=True, deadline=None, max_examples=10)

pytestmark = pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")


def together(plans, log):
    return FakePlayer(Scene(*agents(plans, log)))


def apart(plans, log):
    return [FakePlayer(agent) for agent in agents(plans, log, (1, 2, 3))]


def sb3_env(source, **options):
    pytest.importorskip("stable_baselines3")
    return unitybridge.sb3.UnityVecEnv(source, **options)


def pettingzoo_env(name, plans, log):
    need_pettingzoo()
    # PettingZoo has no revival, so an arena's agents end together.
    return getattr(unitybridge, name)(together([plans[0]] * len(plans), log), **QUICK)


IN_STEP = {
    "UnityEnv": lambda plans, log: UnityEnv(together(plans[:1], log), **QUICK),
    "SAME_STEP": lambda plans, log: UnityVectorEnv(together(plans, log), **QUICK),
    "NEXT_STEP": lambda *game: UnityVectorEnv(apart(*game), autoreset_mode="NEXT_STEP", **QUICK),
    "DISABLED": lambda *game: UnityVectorEnv(apart(*game), autoreset_mode="DISABLED", **QUICK),
    "SB3": lambda plans, log: sb3_env(together(plans, log), **QUICK),
    "parallel": lambda *game: pettingzoo_env("UnityParallelEnv", *game),
    "AEC": lambda *game: pettingzoo_env("UnityAECEnv", *game),
}


@pytest.mark.parametrize("front_end", IN_STEP)
@quickly
@given(PLANS, CALLS)
def test_nothing_crosses_an_episode_when_agents_move_in_step(front_end, plans, calls):
    with contextlib.closing(IN_STEP[front_end](plans, log := Log())) as env:
        seen = play(env, calls)
        if front_end == "AEC":
            assert_all_but_the_open_steps(seen, log)
        else:
            assert sorted(seen) == sorted(log)


@pytest.mark.parametrize(
    "front_end",
    [
        lambda scene: AgentPool(FakePlayer(scene), **QUICK),
        lambda scene: wrap(FakeUnityEnvironment(scene), **QUICK),
    ],
    ids=["pool", "wrap"],
)
@quickly
@given(PLANS, PERIODS, CALLS, st.booleans())
def test_nothing_crosses_an_episode_when_agents_do_not(front_end, plans, periods, calls, new_ids):
    scene = Scene(*agents(plans, log := Log(), periods), new_id_each_episode=new_ids)
    with front_end(scene) as env:
        seen = play(env, calls)
        assert_all_but_the_open_steps(seen, log)
        assert sum(row.terminated or row.truncated for row in seen) == env.stats.finished


@quickly
@given(PLANS, PERIODS, CALLS)
def test_the_parts_hold_only_the_open_episodes_of_a_pool(plans, periods, calls):
    players = list(map(FakePlayer, agents(plans, log := Log(), periods)))
    with AgentPool(players, **QUICK) as pool:
        (name,) = pool.behaviors
        frames = FrameStack(pool.observation_space(name), FRAMES)
        pairing = Pairing(frames.observation_space, pool.action_space(name))
        memory = RecurrentState((torch.zeros(1), torch.zeros(2)))
        seen, live, ids = [], set(), {}
        pool.reset()
        for call in calls:
            steps = frames(pool.recv()[name])
            seen += rows_of(pairing.observe(steps), ids)
            waiting, state = steps[steps.waiting], memory.read(steps)
            assert state[0][:, 0].tolist() == waiting.obs[:, -1, 2].tolist()
            memory.write((state[0] + 1, state[1]))
            live = (live | set(waiting.episode)) - set(steps.episode[steps.kind >= StepKind.LAST])
            assert len(frames) == len(pairing) == len(memory) == len(live)
            if call == "reset":
                pool.reset()
                continue
            for episode in waiting.episode[::-1]:
                pool.send([episode], [(episode + call) % ACTIONS])
                pairing.act(episode, (episode + call) % ACTIONS)
        assert_all_but_the_open_steps(seen, log)


@pytest.mark.parametrize("front_end", [UnityEnv, UnityVectorEnv, AgentPool, "NEXT_STEP", "SB3"])
def test_the_step_that_a_crash_cuts_off_is_no_transition(front_end):
    crash = {3: lambda scene: scene.launch or scene.crash()}
    player = FakePlayer(Scene(*agents([LONG], log := Log()), timeline=crash))
    make = {
        "NEXT_STEP": functools.partial(UnityVectorEnv, autoreset_mode=AutoresetMode.NEXT_STEP),
        "SB3": sb3_env,
    }.get(front_end, front_end)
    with contextlib.closing(make(player, relaunch=1)) as env:
        collector = Collector(env)
        collector.reset()
        rows = Transitions.cat([collector.step(1) for _ in range(6)])
        assert rows.obs[:, 2].tolist() == [0, 1, 0, 1, 2]
        assert not (rows.truncated | rows.terminated).any()
        assert len(log) == 6 and len(set(rows.episode.tolist())) == 2


@pytest.mark.parametrize("front_end", [UnityEnv, UnityVectorEnv, AgentPool, wrap])
def test_the_steps_that_a_reset_plays_out_are_no_transitions(front_end):
    with contextlib.closing(front_end(together([[(3, False)]], log := Log()))) as env:
        collector = Collector(env)
        collector.reset()
        batches = [collector.step(1)]
        collector.reset()
        batches += [collector.step(1) for _ in range(3)]
        played = [row.obs[1:] for row in log]

    assert played == [(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2)]
    assert sum(map(len, batches)) == 4 and Transitions.cat(batches).terminated.sum() == 1


@pytest.mark.parametrize(("clean_only", "episodes"), [(False, [1, 2, 2, 3]), (True, [1, 3])])
def test_an_episode_that_a_reset_may_have_disturbed_can_be_left_out(clean_only, episodes):
    with UnityEnv(together([[(2, False)]], Log()), **QUICK) as env:
        collector = Collector(env, clean_only=clean_only)
        collector.reset()
        batches = [collector.step(1)]
        collector.reset()
        batches += [collector.step(1) for _ in range(3)]
    assert Transitions.cat(batches).obs[:, 1].tolist() == episodes


@pytest.mark.parametrize("front_end", [UnityEnv, AgentPool, wrap])
def test_a_scene_that_is_silent_until_its_reset_goes_on(front_end):
    class Once(Agent):
        observation_size, continuous_actions, decision_period = 1, 1, 0

        def on_environment_reset(self):
            self.start_coroutine(self.ask_soon())

        def ask_soon(self):
            yield
            self.request_decision()

        def collect_observations(self, sensor):
            sensor.add_observation(0)

        def on_action_received(self, actions):
            self.add_reward(actions.continuous[0])
            self.end_episode()

    with front_end(FakePlayer(Once()), scene_reset=True) as env:
        collector = Collector(env)
        collector.reset()
        assert [collector.step([push]).reward.item() for push in (0.25, 0.5)] == [0.25, 0.5]


class Sleeper(Agent):
    """After its episode's end, it asks for no decision until the next RESET."""

    observation_size, continuous_actions, decision_period = 1, 1, 0
    length: int

    def on_environment_reset(self):
        self.moves = 0
        self.start_coroutine(self.ask_soon())

    def ask_soon(self):
        yield
        self.request_decision()

    def collect_observations(self, sensor):
        sensor.add_observation(self.length)

    def on_action_received(self, actions):
        self.moves += 1
        if self.moves == self.length:
            self.end_episode()
        else:
            self.start_coroutine(self.ask_soon())


@pytest.mark.parametrize("min_rows", [None, 2])
def test_each_player_of_a_pool_gets_its_own_scene_reset(min_rows):
    players = [FakePlayer(Sleeper(length=length)) for length in (3, 7)]
    with AgentPool(players, scene_reset=True) as pool:
        collector = Collector(pool, min_rows=min_rows)
        collector.reset()
        rows = Transitions.cat([collector.step(torch.ones(collector.obs.shape)) for _ in range(40)])
        assert pool.stats.aborted == 0
        resets = [player.log.resets for player in players]
    ends = rows[rows.terminated]
    for episode, (length,) in zip(ends.episode, ends.obs, strict=True):
        assert (rows.episode == episode).sum() == length
    finished = [int((ends.obs == length).sum()) for length in (3, 7)]
    assert min(finished) >= 2 and resets == [count + 1 for count in finished]


@pytest.mark.parametrize("front_end", ["UnityParallelEnv", "UnityAECEnv", "wrap", "AgentPool"])
@pytest.mark.parametrize("branches", [(3,), (3, 2)])
def test_hybrid_actions_arrive_whole_and_their_masks_are_flat(front_end, branches):
    class Hybrid(Agent):
        observation_size, continuous_actions, discrete_branches = 1, 1, branches

        def collect_observations(self, sensor):
            sensor.add_observation(0)

        def write_discrete_action_mask(self, mask):
            mask.set_action_enabled(0, 1, False)

    if front_end.startswith("Unity"):
        need_pettingzoo()
    player = FakePlayer(Scene(Hybrid(), Hybrid()))
    choice = [2, 1][: len(branches)]
    with getattr(unitybridge, front_end)(player) as env:
        collector = Collector(env)
        collector.reset()
        for _ in range(4):
            rows = len(collector.action_mask)
            allowed = [True, False, True, True, True][: sum(branches)]
            assert collector.action_mask.tolist() == [allowed] * rows
            discrete = torch.tensor([choice] * rows).squeeze(1)
            collector.step({"continuous": [[0.5]] * rows, "discrete": discrete})
        assert [each.actions[0] for each in player.log.episodes()] == [[0.5, *choice]] * 2


@quickly
@given(PLANS, PERIODS, CALLS)
def test_one_policy_can_serve_all_the_behaviors_of_a_pool(plans, periods, calls):
    everyone = agents(plans, log := Log(), periods)
    for team, agent in enumerate(everyone):
        agent.team_id = team
    with AgentPool(FakePlayer(Scene(*everyone)), **QUICK) as pool:
        assert_all_but_the_open_steps(play(pool, calls, share_policy=True), log)


@quickly
@given(PLANS, CALLS, st.integers(1, 4))
def test_nothing_crosses_an_episode_in_larger_batches(plans, calls, min_rows):
    with AgentPool(apart(plans, log := Log()), **QUICK) as pool:
        assert_all_but_the_open_steps(play(pool, calls, min_rows=min_rows), log)


def test_min_rows_waits_for_a_slower_player():
    fast, slow = agents([LONG, LONG], Log())
    players = [FakePlayer(fast), FakePlayer(Scene(slow, frame_seconds=0.02), process=True)]
    with AgentPool(players) as pool:
        collector = Collector(pool, min_rows=2)
        collector.reset()
        assert [len(collector.step([0, 0])) for _ in range(4)] == [2] * 4


def test_behaviors_with_different_spaces_cannot_share_a_policy():
    one, other = agents([LONG, LONG], Log())
    other.behavior_name, other.discrete_branches = "Other", (5,)
    with (
        AgentPool(FakePlayer(Scene(one, other))) as pool,
        pytest.raises(SceneError, match=r"different spaces.*Pairing"),
    ):
        Collector(pool, share_policy=True)


class Team(Scene):
    def start(self):
        self.group = AgentGroup(self.academy)
        self.group.register_agent(self.agents[0])

    def update(self):
        self.group.add_group_reward(2)


@pytest.mark.parametrize("front_end", [AgentPool, wrap])
@pytest.mark.parametrize(("weight", "reward"), [(None, 22), (0, 20), (0.5, 21)])
def test_a_group_reward_is_added_by_its_weight_which_is_1_by_default(front_end, weight, reward):
    with front_end(FakePlayer(Team(*agents([LONG], Log())))) as env:
        collector = Collector(env, group_reward_weight=weight)
        collector.reset()
        rows = Transitions.cat([collector.step(0) for _ in range(3)])
    assert rows.reward[1] == reward


@pytest.mark.parametrize("front_end", [AgentPool, wrap, UnityEnv, UnityVectorEnv])
def test_a_group_reward_counts_once_on_each_front_end(front_end):
    with front_end(fixed_rewards(3, pay=1.0, group_pay=2.0)) as env:
        collector = Collector(env)
        collector.reset()
        assert collector.step([[0.0]]).reward.tolist() == [3]


def test_a_part_that_misses_a_call_says_which():
    with AgentPool(together([LONG], Log())) as pool:
        (name,) = pool.behaviors
        spaces = pool.observation_space(name), pool.action_space(name)
        pairing, memory = Pairing(*spaces), RecurrentState(torch.zeros(2, device="meta"))
        with pytest.raises(UsageError, match=r"before read\(\)"):
            memory.write(torch.zeros(1, 2))
        pool.reset()
        first = pool.recv()[name]
        pairing.observe(first)
        assert memory.read(first).is_meta
        pool.send(first.episode, [0])
        second = pool.recv()

    for call, steps, message in [
        (pairing.observe, second, r"pool.recv\(\)\[behavior\]"),
        (pairing.observe, second[name], r"Call act\("),
        (memory.read, second[name], r"Call write\("),
        (FrameStack(spaces[0], 2), second[name], "FrameStack .* has not seen begin"),
    ]:
        with pytest.raises(UsageError, match=message):
            call(steps)
    pairing.act(first.episode, [2])
    with pytest.raises(UsageError, match="has its action already"):
        pairing.act(first.episode, [1])
    assert pairing.observe(second[name]).action.tolist() == [2]


def test_what_a_collector_cannot_serve_is_refused_with_the_cure():
    with wrap(stock := FakeUnityEnvironment(*agents([LONG], Log()))) as env:
        with pytest.raises(UsageError, match=r"wrap\(env\)"):
            Collector(stock)
        with pytest.raises(UsageError, match="takes no seed"):
            Collector(env).reset(seed=1)
    one, other = agents([LONG, LONG], Log())
    other.team_id = 1
    with (
        AgentPool(FakePlayer(Scene(one, other))) as pool,
        pytest.raises(SceneError, match="Pairing"),
    ):
        Collector(pool)
    with UnityEnv(together([LONG], Log())) as env:
        with pytest.raises(UsageError, match=r"takes no share_policy\. Use an AgentPool"):
            Collector(env, share_policy=True)
        with pytest.raises(UsageError, match="Pass it to the Unity env"):
            Collector(env, group_reward_weight=1)
