"""The models of ML-Agents' example scenes show on the wire what their C# does."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pytest

from support.stock import STOCK_PACKAGE
from support.unity_examples import EXAMPLES, GROUP_EXAMPLES, Stamp, games, stamp
from unitybridge.testing import FakeUnityEnvironment


class Row(NamedTuple):
    message: int
    behavior: str
    id: int
    kind: str  # decision, end or interrupt
    stamp: Stamp
    reward: float
    group: int
    group_reward: float


def play(name, messages=200, **options):
    """Each row that the stock library shows under random actions, and the game's log."""
    rows, draw = [], np.random.default_rng(0)
    with FakeUnityEnvironment(EXAMPLES[name](package_version=STOCK_PACKAGE, **options)) as env:
        env.reset()
        for message in range(messages):
            for behavior, spec in env.behavior_specs.items():
                decisions, terminals = env.get_steps(behavior)
                for steps in (terminals, decisions):
                    for agent in steps:
                        step = steps[agent]
                        ends = steps is terminals and ("interrupt" if step.interrupted else "end")
                        seen = stamp(step.obs[-1]), step.reward, step.group_id, step.group_reward
                        rows.append(Row(message, behavior, agent, ends or "decision", *seen))
                actions = spec.action_spec.empty_action(len(decisions))
                actions.discrete[:] = draw.integers(2, size=actions.discrete.shape)
                env.set_actions(behavior, actions)
            env.step()
        return rows, env.log


def kinds_by_message(rows):
    kinds = defaultdict(Counter)
    for row in rows:
        kinds[row.message][row.kind] += 1
    return list(kinds.values())


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_arena_plays_several_episodes_that_end_in_the_scenes_own_ways(name):
    rows, _ = play(name)
    ends = [row for row in rows if row.kind != "decision"]
    only = {"Basic": {"end"}, "FoodCollector": {"interrupt"}, "Match3": {"interrupt"}}

    assert {row.kind for row in ends} == only.get(name, {"end", "interrupt"})
    assert {row.stamp.arena for row in ends if row.stamp.game > 3} == {r.stamp.arena for r in rows}


def test_a_collision_sends_a_terminal_alone():
    assert Counter(end=1) in kinds_by_message(play("PushBlock")[0])


def test_a_walker_begins_more_often_than_it_ends():
    _, log = play("Walker")

    assert log.begins > log.count("terminal") + 20


def test_one_grid_agent_asks_a_step_early_and_then_all_decide_in_each_message():
    first, *later = (kinds["decision"] for kinds in kinds_by_message(play("GridWorld")[0]))

    assert (first, set(later)) == (1, {3})


def test_basic_has_a_new_id_for_each_episode():
    rows, _ = play("Basic")

    assert all(row.id == row.stamp.game for row in rows)


def test_match3s_boards_end_together_in_a_message_without_decisions():
    rows, _ = play("Match3")

    assert {*map(frozenset, map(dict.items, kinds_by_message(rows)))} == {
        frozenset({("decision", 6)}),
        frozenset({("interrupt", 6)}),
    }
    assert len({row.behavior for row in rows}) == 4


def test_wall_jumps_agents_change_behavior_and_keep_their_ids():
    rows, _ = play("WallJump")
    behaviors = ("SmallWallJump?team=0", "BigWallJump?team=0")

    assert {(row.id, row.behavior) for row in rows} == {(n, b) for n in range(3) for b in behaviors}
    assert [row.kind for row in rows if row.stamp.step == 0] == ["end"] * 3


@pytest.mark.parametrize("name", GROUP_EXAMPLES)
def test_the_log_of_games_accounts_for_every_members_rows(name):
    rows, log = play(name)
    last_step = rows[-1].stamp.step
    finished = [game for game in games(log) if game.ended and game.last_step < last_step]

    assert len(finished) > 20
    for game in finished:
        own = [row for row in rows if (row.group, row.stamp.game) == (game.group, game.index)]
        ends = sorted((r.stamp.step, r.stamp.member, r.kind) for r in own if r.kind != "decision")
        assert ends == sorted(
            [(step, member, "end") for step, member in game.drop_outs]
            + [(game.last_step, member, game.ended) for member in game.survivors]
        )
        assert sum(row.reward for row in own) == sum(value for *_, value in game.member_rewards)
        for member in game.survivors:
            heard = sum(row.group_reward for row in own if row.stamp.member == member)
            assert heard == sum(value for _, value in game.group_rewards)


def test_a_revived_member_decides_off_the_period_and_an_arena_can_stand_empty():
    rows, log = play("DungeonEscape", 400)
    first_rows = {row.id: row for row in reversed(rows)}
    off_period = [row for row in rows if row.kind == "decision" and row.stamp.step % 5 != 1]

    assert off_period
    assert all(first_rows[row.id] == row for row in off_period)
    assert any(game.ended and not game.survivors for game in games(log))
