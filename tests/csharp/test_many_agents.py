"""Restarts, groups, agents that come back, and agents that must keep in step."""

from collections import defaultdict

import numpy as np
import pytest

from support.package_probe import scene_of
from unitybridge import AgentPool, StepKind, UnityVectorEnv, UsageError


def drive(source, batches, restart_at=None):
    """Each agent's rows, by its index. An action depends on its agent's observation alone."""
    rows = defaultdict(list)
    with AgentPool(source) as pool:
        pool.reset(seed=10)
        for batch in range(batches):
            for steps in pool.recv().values():
                obs, waiting = steps.obs[:, -6:], steps.waiting.copy()
                for row, index in enumerate(obs[:, 0].astype(int).tolist()):
                    facts = steps.obs[row].tolist(), steps.reward[row], steps.group_reward[row]
                    rows[index].append((StepKind(steps.kind[row]), *facts, steps.info[row]))
                if batch == restart_at:
                    chosen = waiting & (obs[:, 0] == 2)
                    pool.restart(steps.episode[chosen], seed=99, options={"x": 4})
                    waiting &= ~chosen
                pool.send(steps.episode[waiting], 1 + obs[waiting, 2:3] + obs[waiting, 4:5])
    return rows


def kinds(rows):
    return [row[0] for row in rows]


@pytest.mark.parametrize("level", [1, 2])
def test_restarting_one_agent_of_four_leaves_the_others_equal_to_a_control_run(game_of, level):
    lengths = [{"end_after_actions": n} for n in (3, 4, 9, 5)]
    scene = scene_of(*lengths, level=level, shows_episode=True, stack=2, end_delay_frames=1)
    control, restarted = drive(game_of(scene).source, 30), drive(game_of(scene).source, 30, 4)

    for index in (0, 1, 3):
        assert restarted[index] == control[index]
        assert kinds(control[index]).count(StepKind.LAST) >= 3
    assert restarted[2][:5] == control[2][:5]
    (aborted, *_), (first, obs, *_, info) = restarted[2][5:7]
    assert (aborted, first) == (StepKind.ABORT, StepKind.FIRST)
    assert (info["episode_seed"], info["reward_before_start"], info["clean_start"]) == (99, 0, True)
    assert obs[:6] == [0] * 6 and (obs[8], obs[11]) == (0, 4)


def test_an_agent_without_hooks_cannot_be_restarted(game_of):
    with AgentPool(game_of(scene_of({"level": 1}, {})).source) as pool:
        pool.reset()
        [steps] = pool.recv().values()
        with pytest.raises(UsageError, match="has no EpisodeHooks"):
            pool.restart(steps.episode[steps.obs[:, 0] == 1])


def test_a_group_ends_once_and_keeps_its_reward_to_the_episode(game_of):
    drip = {"frame": 1, "every": 1, "op": "group_reward", "group": 0, "value": 0.5}
    ender = {"end_after_actions": 3, "ends_group": True}
    scene = scene_of({}, ender, {}, level=2, shows_episode=True, group=0, timeline=[drip])
    rows = drive(game_of(scene).source, 12)

    for index in range(3):
        assert kinds(rows[index]) == [StepKind.FIRST, StepKind.MID, StepKind.MID, StepKind.LAST] * 3
        assert [row[3] for row in rows[index]] == [0, 0.5, 0.5, 0] * 3
        assert not any("group_reward_before_start" in row[4] for row in rows[index])


@pytest.mark.parametrize("how", ["", "_component"], ids=["object", "component"])
def test_an_agent_that_is_enabled_again_starts_a_whole_new_episode(game_of, how):
    timeline = [
        {"frame": 4, "op": f"disable{how}", "agent": 1},
        {"frame": 5, "op": "add_reward", "agent": 1, "value": 9},
        {"frame": 6, "op": f"enable{how}", "agent": 1},
    ]
    late_end = {"max_step": 5, "end_after_actions": 3, "end_delay_frames": 6}
    scene = scene_of({}, late_end, level=2, shows_episode=True, timeline=timeline)
    rows = drive(game_of(scene).source, 14)[1]
    firsts, lasts = ([row for row in rows if row[0] is k] for k in (StepKind.FIRST, StepKind.LAST))

    assert [(row[4]["end_reason"], row[1][2]) for row in lasts] == [
        ("disabled", 3),
        ("max_step", 5),
    ]
    assert [row[4]["reward_before_start"] for row in firsts] == [0] * len(firsts)
    assert len({row[4]["episode_seed"] for row in firsts}) == len(firsts)


def test_twelve_agents_at_period_five_keep_in_step_when_one_ends_between_ticks(game_of):
    agents = [{"end_after_actions": 3}, *[{}] * 11]
    game = game_of(scene_of(*agents, level=2, period=5))
    with UnityVectorEnv(game.source) as env:
        env.reset(seed=0)
        ends = [env.step(np.full((12, 1), step + 1.0))[2].tolist() for step in range(4)]
        assert game.episodes(0)[:4] == [[1] * 3, [2] * 3, [3] * 3, [4] * 3]
        assert game.episodes(7) == [[1] * 5 + [2] * 5 + [3] * 5 + [4] * 5]

    assert ends == [[True] + [False] * 11] * 4


def test_an_agent_that_waits_for_its_turn_is_not_made_to_decide(game_of):
    turn = {"frame": 6, "op": "request", "agent": 1}
    waiter = {"period": 0, "waits_for_turn": True}
    game = game_of(scene_of({}, waiter, level=2, shows_episode=True, timeline=[turn]))
    rows = drive(game.source, 9)

    assert kinds(rows[1]) == [StepKind.FIRST]
    assert [event["frame"] for event in game.events("action", agent=1)] == [7]
