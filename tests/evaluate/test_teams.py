"""A team is scored by its games, on a pool as on the group env."""

from collections import defaultdict

import numpy as np
import pytest

from groups import drawn
from support.parameter_agents import ParkingWindAgent, WindAgent
from support.unity_examples import stamp
from unitybridge import AgentPool, SceneError, UnityGroupEnv, evaluate
from unitybridge.testing import AgentGroup, FakePlayer, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
each_env = pytest.mark.parametrize("kind", [AgentPool, UnityGroupEnv])


def score(env, episodes=None, **options):
    """Every member does nothing."""
    if isinstance(env, AgentPool):
        space = env.action_space(env.behaviors[0])

        def policy(steps):
            return np.zeros((steps.waiting.sum(), *space.shape), space.dtype)
    else:

        def policy(obs, info):
            return np.zeros(env.action_space.shape, env.action_space.dtype)

    return evaluate(env, policy, episodes, progress=False, **options)


def games_in(log):
    """By arena and team, the returns of its games: spans in which some member's episode is open."""
    games, totals, playing = defaultdict(list), defaultdict(float), defaultdict(set)
    parked = {each.agent for each in log.events if each.kind == "member_begin"}
    for kind, _, agent, data in log.events:
        if kind in ("member_begin", "member_end"):
            (parked.discard if kind == "member_begin" else parked.add)(agent)
        elif kind == "group_reward" and playing[group := tuple(data["key"])]:
            totals[group] += data["value"]
        elif kind in ("decision", "terminal") and agent not in parked:
            arena, member, *_ = stamp(data["observation"])
            members = playing[group := (arena, member % 2)]
            totals[group] += data["reward"] * (agent in members)
            if kind == "decision":
                members.add(agent)
            elif agent in members:
                members.remove(agent)
                games[group] += [] if members else [totals.pop(group)]
    return games


@pytest.mark.parametrize("manager", [drawn.Manager, drawn.Arena])
def test_on_a_pool_the_games_of_drawn_scenes_are_the_logs(manager):
    exact = 0
    for seed in range(16):
        rules, arenas = drawn.draw(seed)
        player = FakePlayer(drawn.scene(rules, arenas, manager), seed=seed)
        with AgentPool(player) as pool:
            result = score(pool, 3 * np.size(arenas))
        games = [own[:3] for _, own in sorted(games_in(player.log).items())]
        for at, expected in enumerate(np.transpose(games).flat):
            assert at in result.inexact or result.returns[at] == expected, (seed, at)
            exact += at not in result.inexact
    assert exact > 100


def test_members_that_decide_together_get_the_same_score_on_the_group_env():
    compared = 0
    for seed in range(16):
        rules, arenas = drawn.draw(seed)
        scene, count = drawn.scene(rules, arenas), 3 * np.size(arenas)
        with UnityGroupEnv(FakePlayer(scene, seed=seed), max_members=drawn.MOST_MEMBERS) as env:
            expected = score(env, count)
        if not env.stats.early_decisions:  # which only a pool lets the policy answer
            with AgentPool(FakePlayer(scene, seed=seed)) as pool:
                found = score(pool, count)
            assert found.lengths.tolist() == expected.lengths.tolist(), seed
            assert found.returns.tolist() == expected.returns.tolist() and not found.inexact
            compared += 1
    assert compared >= 6


class Timed(Scene):
    """All agents are one group, whose game has ten frames. Each pays the group 100."""

    clock = 0

    def awake(self):
        self.group = AgentGroup(self.academy)
        for agent in self.agents:
            self.group.register_agent(agent)

    def fixed_update(self):
        first = self.agents[0]
        if (
            first.episode.state == "running"
            if hasattr(first, "episode")
            else self.academy.total_step_count
        ):
            self.clock += 1
            self.group.add_group_reward(100)
        if self.clock == 10:
            self.clock = 0
            self.group.end_group_episode()


def test_members_that_decide_apart_share_one_game():
    agents = [WindAgent(steps=99, decision_period=2, decision_step=step) for step in (0, 1)]
    with AgentPool(FakePlayer(Timed(*agents))) as pool:
        result = score(pool, 3)

    for info in result.infos:
        assert info["group_return"] + info.get("group_reward_before_start", 0) == 1000


@pytest.mark.parametrize("kind", [AgentPool, UnityGroupEnv])
@pytest.mark.parametrize("agent", [WindAgent, ParkingWindAgent])
def test_the_rest_of_a_running_game_is_no_whole_game(kind, agent):
    with kind(FakePlayer(Timed(agent(steps=99)))) as env:
        env.reset()
        for _ in range(5):
            if kind is AgentPool:
                [steps] = env.recv().values()
                env.send(steps.episode, [[0]])
            else:
                env.step([[[0]]])
        result = score(env, 3)

    assert (result.returns // 100).tolist() == [10] * 3 and not result.inexact


class Solos(Scene):
    """Each agent is a group."""

    def awake(self):
        for agent in self.agents:
            AgentGroup(self.academy).register_agent(agent)


@each_env
def test_a_group_that_has_left_is_not_waited_for(kind):
    leave = {8: lambda scene: scene.agents[1].set_active(False)}
    with kind(FakePlayer(Solos(WindAgent(), WindAgent(), timeline=leave))) as env:
        assert len(score(env, 20).returns) == 20


def test_the_group_envs_metrics_leave_the_evaluation_out():
    with UnityGroupEnv(FakePlayer(Solos(WindAgent(steps=1)))) as env:
        env.reset()
        env.step([[[0.5]]])
        score(env, 5)
        assert env.metrics()["episode/return"] == 1.5


def test_a_group_whose_members_never_end_together_is_refused():
    class Endless(Timed):
        def fixed_update(self):
            pass

    player = FakePlayer(Endless(WindAgent(steps=1), WindAgent(steps=10**6)))
    with AgentPool(player) as pool, pytest.raises(SceneError, match="no games to score"):
        score(pool, 2)


def test_a_member_that_leaves_its_group_and_plays_on_is_refused():
    leave = {4: lambda scene: scene.group.unregister_agent(scene.agents[1])}
    scene = Timed(WindAgent(steps=99), WindAgent(steps=99), timeline=leave)
    with AgentPool(FakePlayer(scene)) as pool, pytest.raises(SceneError, match="left a group"):
        score(pool, 2)
