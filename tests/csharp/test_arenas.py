"""EpisodeArena through the public envs, in the fake and in the compiled package."""

import warnings
from collections import defaultdict

import numpy as np
import pytest

from support import dotnet
from support.arena_probe import arenas_of
from support.extras import need_pettingzoo
from support.package_probe import REASONS
from unitybridge import (
    AgentPool,
    BridgeWarning,
    SceneError,
    StepKind,
    UnityEnv,
    UnityGroupEnv,
    UnityVectorEnv,
)
from unitybridge.testing import Episode

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
MEMBER = {"level": 2, "shows_episode": True}
each_kind = pytest.mark.parametrize("members", ["revive", "replace", "clear"])


@pytest.fixture
def logged_exception():
    """A real player also has the exception in its log, which gives a warning of its own."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The game threw")
        yield


def three_arenas(members="revive", **shared):
    """Games of 4, 5 and 7 steps. The first member of each drops out after its second action."""
    leaver = {"end_after_actions": 2, "at_end": "drop_out"}
    agents = [{**own, "arena": n, "group": n} for n in range(3) for own in (leaver, {}, {})]
    arenas = [{"max_step": steps, "members": members} for steps in (4, 5, 7)]
    return arenas_of(arenas, *agents, **MEMBER, **shared)


def drive(pool, batches, restart_at=None):
    """Each agent's rows, by its index. An action depends on its agent's observation alone.

    A batch of only ABORTs is not counted. The last is not answered, so that the game stands still.
    """
    rows, batch = defaultdict(list), 0
    while batch < batches:
        [steps] = pool.recv().values()
        waiting = steps.waiting.copy()
        for row, obs in enumerate(steps.obs.tolist()):
            facts = obs[2:], steps.reward[row], steps.truncated[row], steps.info[row]
            rows[int(obs[0])].append((StepKind(steps.kind[row]), *facts))
        if batch == restart_at:
            chosen = waiting & (steps.obs[:, 0] == 8)
            pool.restart(steps.episode[chosen], seed=99, options={"x": 4})
            waiting &= ~chosen
        batch += (steps.kind != StepKind.ABORT).any()
        if batch < batches:
            pool.send(steps.episode[waiting], steps.obs[waiting, 2:3] + steps.obs[waiting, 4:5])
    return rows


def infos(rows, kind):
    return [row[-1] for row in rows if row[0] is kind]


def begins(game, arena):
    return [event for event in game.events("game_begin") if event["arena"] == arena]


@each_kind
def test_each_game_has_one_begin_and_one_seed_for_all_its_members(game_of, members):
    game = game_of(three_arenas(members))
    with AgentPool(game.source) as pool:
        pool.reset(seed=10, options={"x": 2})
        rows = drive(pool, 24)
        played = [begins(game, arena) for arena in range(3)]

    for arena, name in enumerate(["Arena", "Arena (1)", "Arena (2)"]):
        assert len(played[arena]) >= 3
        assert played[arena][0]["seed"] == 10 + 3 * arena
        assert played[arena][0]["draw"] == Episode(seed=10 + 3 * arena).random.random()
        assert [begin["x"] for begin in played[arena][:3]] == [2, -1, -1]
        for index in range(3 * arena, 3 * arena + 3):
            firsts = [row for row in rows[index] if row[0] is StepKind.FIRST]
            assert [(row[-1]["episode_seed"], row[1][-1]) for row in firsts] == [
                (begin["seed"], begin["x"]) for begin in played[arena]
            ]
            named = infos(rows[index], StepKind.FIRST) + infos(rows[index], StepKind.LAST)
            assert {(i["arena"], i["agent_name"]) for i in named} == {(name, f"Probe {index}")}
    assert pool.stats.phantoms == 0


def test_a_game_begins_before_its_members_and_ends_after_their_terminals(game_of):
    game = game_of(arenas_of([{"max_step": 2}], {}, {}, arena=0, **MEMBER))
    with AgentPool(game.source) as pool:
        pool.reset()
        rows = drive(pool, 4)
        kinds = ("game_begin", "begin", "hook_end", "game_end")
        seen = [event["e"] for event in game.all_events() if event["e"] in kinds]

    one_game = ["game_begin", "begin", "begin", "hook_end", "hook_end", "game_end"]
    assert seen == one_game + one_game[:3]
    assert [row[0] for row in rows[1]] == [
        StepKind.FIRST,
        StepKind.MID,
        StepKind.LAST,
        StepKind.FIRST,
    ]
    assert (rows[1][2][3], rows[1][2][4]["end_reason"]) == (True, "max_step")


@each_kind
@pytest.mark.parametrize("played", [0, 1, 3, 4])
def test_a_seeded_reset_gives_the_same_games_whoever_had_dropped_out(game_of, members, played):
    with AgentPool(game_of(three_arenas(members)).source) as pool:
        pool.reset(seed=10)
        fresh = drive(pool, 12)
        pool.reset(seed=77)
        drive(pool, played)
        pool.reset(seed=10)
        again = drive(pool, 12)

    for index in range(9):
        assert [row for row in again[index] if row[0] is not StepKind.ABORT] == fresh[index]


@pytest.mark.parametrize("members", ["revive", "replace"])
def test_restarting_one_member_restarts_its_arena_and_the_others_equal_a_control(game_of, members):
    def run(restart_at):
        game = game_of(three_arenas(members))
        with AgentPool(game.source) as pool:
            pool.reset(seed=10)
            return drive(pool, 20, restart_at), begins(game, 2)

    (control, _), (restarted, played) = run(None), run(3)

    assert all(restarted[index] == control[index] for index in range(6))
    assert [(begin["seed"], begin["x"]) for begin in played[:2]] == [(16, -1), (99, 4)]
    assert restarted[8][4][0] is StepKind.ABORT
    kind, _, _, truncated, info = restarted[7][4]  # its action never ran, so it has no outcome
    assert (kind, truncated, info) == (StepKind.ABORT, False, {"aborted": True})
    for index in (6, 7, 8):
        assert infos(restarted[index], StepKind.FIRST)[1]["episode_seed"] == 99


@pytest.mark.parametrize(
    ("op", "reason", "label"),
    [
        ("end_arena", "ended", "won"),
        ("interrupt_arena", "interrupted", "stuck"),
        ("end_group", "ended", ""),
    ],
)
def test_a_games_end_reaches_every_member_with_its_label_and_report(game_of, op, reason, label):
    timeline = [{"frame": 4, "op": op, "arena": 0, "group": 0}]
    scene = arenas_of([{}], {}, {"reports": True}, arena=0, group=0, timeline=timeline, **MEMBER)
    with AgentPool(game_of(scene).source) as pool:
        pool.reset()
        rows = drive(pool, 6)

    [plain], [reporting] = (infos(rows[index], StepKind.LAST) for index in range(2))
    code = REASONS.index(reason)
    assert (plain["end_reason"], plain["end_label"]) == (reason, label)
    assert plain["report"] == {"game_reason": code}
    assert reporting["report"] == {"game_reason": code, "reason": code, "actions": 3}


def test_group_reward_that_reached_nobody_is_reported(game_of):
    reward = {"op": "arena_reward", "arena": 0, "group": 0}
    timeline = [
        {"frame": 3, "op": "disable", "agent": 0},
        {"frame": 3, **reward, "value": 4},
        {"frame": 5, "op": "disable", "agent": 1},
        {"frame": 5, **reward, "value": -1},
        {"frame": 5, **reward, "value": -0.5},
    ]
    scene = arenas_of([{}], {}, {}, arena=0, group=0, timeline=timeline, **MEMBER)
    with AgentPool(game_of(scene).source) as pool:
        pool.reset()
        heard, reports = 0, []
        for _ in range(7):
            [steps] = pool.recv().values()
            heard += steps.group_reward.sum()
            reports += [info["report"] for info in steps.info if "report" in info]
            pool.send(steps.episode[steps.waiting], np.zeros((steps.waiting.sum(), 1)))

    assert heard == 4
    assert reports == [{"unclaimed_group_reward/1": -1.5, "game_reason": REASONS.index("disabled")}]


def test_a_member_that_ends_or_joins_in_mid_game_begins_in_the_same_game(game_of):
    agents = [{}, {"end_after_actions": 2}, {"spawn_later": True}]
    timeline = [{"frame": 4, "op": "spawn", "agent": 2}]
    game = game_of(arenas_of([{}], *agents, arena=0, timeline=timeline, **MEMBER))
    with AgentPool(game.source) as pool:
        pool.reset(seed=5, options={"x": 2})
        rows = drive(pool, 9)
        assert len(game.events("game_begin")) == 1

    firsts = [row for index in range(3) for row in rows[index] if row[0] is StepKind.FIRST]
    assert [len(infos(rows[index], StepKind.FIRST)) for index in range(3)] == [1, 3, 1]
    assert {(row[-1]["episode_seed"], row[1][-1]) for row in firsts} == {(5, 2)}
    assert len({row[1][-2] for row in firsts}) == 5  # each has a generator of its own


def test_in_the_vector_env_an_arena_takes_its_first_slots_seed_and_keeps_in_step(game_of):
    agents = [{"arena": n // 2} for n in range(4)]
    game = game_of(arenas_of([{"max_step": 7}, {"max_step": 15}], *agents, period=5, **MEMBER))
    with UnityVectorEnv(game.source) as env:
        with pytest.warns(BridgeWarning, match="The seed 30 did not reach"):
            _, info = env.reset(seed=[40, 30, None, 10])
        ends = [env.step(np.ones((4, 1)))[3].tolist() for _ in range(4)]
        assert [len(begins(game, arena)) for arena in range(2)] == [3, 2]

    assert info["episode_seed"].tolist() == [40, 40, 10, 10]
    assert info["arena"].tolist() == ["Arena", "Arena", "Arena (1)", "Arena (1)"]
    assert [[row[0], row[2]] for row in ends] == [[0, 0], [1, 0], [0, 1], [1, 0]]


def test_each_pettingzoo_reset_is_one_begin_with_every_member(game_of):
    need_pettingzoo()
    from unitybridge import UnityParallelEnv

    leaver = {"end_after_actions": 2, "at_end": "drop_out"}
    game = game_of(arenas_of([{"max_step": 12}], leaver, {}, {}, arena=0, period=5, **MEMBER))
    with UnityParallelEnv(game.source) as env:
        for seed in (3, None, 4):
            _, info = env.reset(seed=seed)
            assert len(env.agents) == 3
            assert len({each["episode_seed"] for each in info.values()}) == 1
            while env.agents:
                env.step(dict.fromkeys(env.agents, (1.0,)))
        seeds = [event["seed"] for event in game.events("game_begin")]

    assert seeds[::2] == [3, 4] and len(seeds) == 3


def test_a_reset_of_the_scene_ends_each_game_and_begins_a_whole_new_one(game_of):
    game = game_of(three_arenas())
    with AgentPool(game.source, scene_reset=True) as pool:
        pool.reset()
        drive(pool, 3)
        pool.reset(seed=10)
        rows = drive(pool, 1)
        assert [REASONS[event["reason"]] for event in game.events("game_end")] == ["reset"] * 3
        assert len(game.events("game_begin")) == 6

    seeds = [infos(rows[index], StepKind.FIRST)[0]["episode_seed"] for index in range(9)]
    assert seeds == [10] * 3 + [13] * 3 + [16] * 3


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("begin_hook", "beginning a game.*begin_hook broke"),
        ("end_hook", "ending a game.*end_hook broke"),
        ("end_in_begin", "beginning a game.*ended while it was still beginning"),
    ],
)
@pytest.mark.usefixtures("logged_exception")
def test_an_arenas_hook_that_throws_is_a_scene_error_and_the_next_reset_works(game_of, fault, text):
    scene = arenas_of([{"max_step": 1, "fault": fault, "fault_at": 1}], {"arena": 0}, **MEMBER)
    with UnityEnv(game_of(scene).source) as env:
        with pytest.raises(SceneError, match=f'(?s)Arena "Arena" threw while {text}'):
            for _ in range(3):
                env.reset()
                env.step([1.0])

        assert env.reset(seed=8)[1]["episode_seed"] == 8
        assert env.step([1.0])[3]


@pytest.mark.usefixtures("logged_exception")
def test_a_plain_agent_under_an_arena_is_named(csharp_game_of):
    scene = arenas_of([{}], {"level": 2}, {"level": 1}, arena=0, shows_episode=True)
    with AgentPool(csharp_game_of(scene).source) as pool:
        pool.reset()
        with pytest.raises(SceneError, match=r'"Probe 1" is under the arena.*EpisodeAgent'):
            drive(pool, 3)


def test_with_no_python_games_begin_by_themselves(tmp_path):
    [probes, sample] = dotnet.replay(
        [(three_arenas(), [], 9), ({"dungeons": 2}, [], 200)], tmp_path
    )
    begun = [e["frame"] for e in probes if e["e"] == "game_begin" and e["arena"] == 0]

    assert begun == [1, 5, 9]
    assert {e["label"] for e in sample if e["e"] == "dungeon_end"} == {"", "escaped"}
    assert [e for e in probes + sample if e["e"] == "log"] == []


def test_the_dungeon_sample_is_won_by_giving_up_one_explorer(csharp_game_of):
    game, ends = csharp_game_of({"dungeons": 2}), defaultdict(list)
    with AgentPool(game.source) as pool:
        pool.reset(options={"start": -1})
        for _ in range(5):
            [steps] = pool.recv().values()
            for row in np.flatnonzero(steps.kind == StepKind.LAST):
                info = steps.info[row]
                facts = info["end_reason"], info["end_label"], info.get("report")
                ends[info["arena"]].append((*facts, round(float(steps.group_reward[row]), 2)))
            _, is_open, nearest = steps.obs[steps.waiting].T
            pool.send(steps.episode[steps.waiting], np.where(nearest > is_open, 1, 2))
        assert game.complaints() == []

    won = ("ended", "escaped", {"door_open": 1}, 0.98)
    assert ends == {
        name: [("disabled", "", None, -0.02), won, won] for name in ("Dungeon", "Dungeon (1)")
    }


@each_kind
def test_a_group_env_has_each_arenas_games_and_seeds(game_of, members):
    with UnityGroupEnv(game_of(three_arenas(members)).source, episode_stats=True) as env:
        for seed in (10, 20):
            obs, info = env.reset(seed=seed)
            assert info["episode_seed"].tolist() == [seed, seed + 1, seed + 2]
            assert info["arena"].tolist() == ["Arena", "Arena (1)", "Arena (2)"]
            assert obs["alive"].all() and info["clean_start"].all()
            ends = []
            for _ in range(17):
                *_, truncated, info = env.step(env.action_space.sample())
                ends += [
                    (slot, info["episode"]["l"][slot], *info["final_obs"][slot]["alive"])
                    for slot in np.flatnonzero(truncated)
                ]
            games = [(0, 4)] * 4 + [(1, 5)] * 3 + [(2, 7)] * 2
            assert sorted(ends) == [(*game, False, True, True) for game in games]
