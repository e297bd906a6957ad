"""The built-in scenes that have groups."""

import gymnasium
import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple

from unitybridge import AgentPool, SceneError, UsageError
from unitybridge.testing import Agent, AgentGroup, FakePlayer, FakeUnityEnvironment, Scene, scenes


def play(name, *policies, steps=300):
    """With a policy for each team. Returns the logged games, and each team's terminal steps."""
    ends = [[] for _ in policies]
    with FakeUnityEnvironment(scenes.make(name, arenas=4, log_limit=None)) as env:
        env.reset()
        for _ in range(steps):
            for behavior, policy in zip(sorted(env.behavior_specs), policies, strict=True):
                choices = [[policy(*seen)] for seen in env.get_steps(behavior)[0].obs[0]]
                env.set_actions(behavior, ActionTuple(discrete=np.array(choices)))
            env.step()
            for behavior, own in zip(sorted(env.behavior_specs), ends, strict=True):
                own += env.get_steps(behavior)[1].values()
        return [event.data for event in env.log.events if event.kind == "game"], ends


def at_random(choices):
    draw = np.random.default_rng(0)
    return lambda *_: draw.integers(choices)


def to_the_flag(x, y, _):
    return 4 if x > 0 else 2 if x < 0 else 3 if y > 0 else 1


def test_the_dungeon_is_won_by_giving_up_one_explorer():
    games, [ends] = play("dungeon", lambda _, is_open, nearest: 2 - int(nearest and not is_open))
    winners = [end for end in ends if end.group_reward > 0.9]

    assert len(games) > 200
    assert all(game["won"] and game["steps"] <= 4 for game in games)
    assert len(winners) == 2 * len(games)
    assert {end.group_id for end in winners} == {1, 2, 3, 4}


def test_the_dungeon_is_never_won_if_all_run_for_the_door_and_seldom_by_chance():
    selfish, [ends] = play("dungeon", lambda *_: 2)
    aimless, _ = play("dungeon", at_random(3))

    assert {(game["won"], game["steps"]) for game in selfish} == {(False, 16)}
    assert all(end.interrupted for end in ends)
    assert 0 < np.mean([game["won"] for game in aimless]) < 0.6


@pytest.mark.parametrize("better", [0, 1])
def test_the_better_side_wins_the_duel_and_the_other_loses_as_much(better):
    policies = [at_random(5)] * 2
    policies[better] = to_the_flag
    games, ends = play("duel", *policies)
    totals = [sum(end.group_reward for end in own) / 2 for own in ends]

    assert totals[0] == -totals[1] == sum(game["score"] for game in games)
    assert totals[better] > 0.9 * len(games)
    assert [{end.group_id for end in own} for own in ends] == [{1, 3, 5, 7}, {2, 4, 6, 8}]


def test_perfect_play_draws_the_duel():
    games, _ = play("duel", to_the_flag, to_the_flag, steps=30)

    assert games == [{"score": 0, "steps": 3}] * 40


def test_half_an_arena_of_the_duel_is_refused():
    with pytest.raises(UsageError, match="has 2 groups"):
        gymnasium.make_vec("unitybridge/FakeDuel-v0", num_envs=3)


def test_disabling_a_member_while_its_group_ends_is_refused_as_unity_throws():
    class Leaver(Agent):
        continuous_actions = 1

        def on_episode_begin(self):
            self.set_active(self.completed_episodes == 0)

    class Team(Scene):
        def update(self):
            group = AgentGroup(self.academy)
            for agent in self.agents:
                group.register_agent(agent)
            group.end_group_episode()

    with AgentPool(FakePlayer(Team(Leaver(), Leaver()))) as pool:
        pool.reset()
        [steps] = pool.recv().values()
        with pytest.raises(SceneError, match="gained or lost a member"):
            pool.send(steps.episode, [[0.0]] * 2)
            pool.recv()
