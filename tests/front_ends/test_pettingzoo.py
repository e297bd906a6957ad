"""UnityParallelEnv and UnityAECEnv, and PettingZoo's own tests of them."""

import copy
import sys

import numpy as np
import pytest

import unitybridge
from support.extras import need_pettingzoo
from support.transcript import (
    Stubborn,
    Transcript,
    ctrl_c_in,
    first_launch_fails,
    lengths,
    play_aec,
    play_parallel,
    probes,
)
from unitybridge import BridgeWarning, PlayerError, SceneError, UsageError
from unitybridge.testing import FakePlayer, scenes

need_pettingzoo()
pettingzoo_tests = pytest.importorskip("pettingzoo.test")
conversions = pytest.importorskip("pettingzoo.utils.conversions")
Parallel, AEC = unitybridge.UnityParallelEnv, unitybridge.UnityAECEnv

BOTH = pytest.mark.parametrize(
    ("kind", "play"), [(Parallel, play_parallel), (AEC, play_aec)], ids=["parallel", "aec"]
)
SIDES = ["TicTacToe_team0_0", "TicTacToe_team1_0"]
A, B, C = (f"Probe_team0_{number}" for number in range(3))


def tictactoe():
    return FakePlayer(scenes.make("tictactoe"))


def together(**parameters):
    return probes({}, {"team": 1}, {"behavior": "Other"}, end_after_actions=4, **parameters)


ARENAS = {
    "continuous": together,
    "branches": lambda: together(continuous=0, branches=[3, 2], masks=True),
    "hybrid": lambda: together(branches=[3], masks=True),
    "dropping_out": lambda: probes(*lengths(2, 5, 3), level=2, period=3, shows_episode=True),
    "random": lambda: FakePlayer(scenes.make("cue", arenas=3)),
}
# PettingZoo's tests also give advice, such as on unbounded observations.
advice = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")
@pytest.mark.filterwarnings("error:(Live agent|Agent was given|No agents)")
@pytest.mark.parametrize("arena", ARENAS)
def test_pettingzoos_parallel_tests(arena):
    with Parallel(ARENAS[arena]()) as env:
        pettingzoo_tests.parallel_api_test(env)
    pettingzoo_tests.parallel_seed_test(lambda: Parallel(ARENAS[arena]()))


@advice
@pytest.mark.parametrize(
    "make",
    [
        *(lambda arena=arena: AEC(arena()) for arena in ARENAS.values()),
        lambda: AEC(tictactoe()),
        lambda: AEC(tictactoe(), possible_agents=SIDES),
        lambda: conversions.parallel_to_aec(Parallel(together())),
    ],
    ids=[*ARENAS, "turns", "declared_turns", "converted"],
)
def test_pettingzoos_aec_tests(make):
    env = make()
    try:
        pettingzoo_tests.api_test(env)
    finally:
        env.close()
    pettingzoo_tests.seed_test(make)


def test_a_game_of_tictactoe():
    player = tictactoe()
    with AEC(player, possible_agents=SIDES) as env:
        assert [space.n for space in env.action_spaces.values()] == [9, 9]
        for moves, rewards in [((4, 0, 3, 1, 5), [1, -1]), ((0, 1, 2, 4, 3, 5, 7, 6, 8), [0, 0])]:
            env.reset()
            assert (env.agents, env.observe(SIDES[1])) == (SIDES[:1], None)
            for turn, move in enumerate(moves):
                assert env.agent_selection == SIDES[turn % 2]
                mask = env.last()[4]["action_mask"]
                assert np.flatnonzero(mask == 0).tolist() == sorted(moves[:turn])
                env.step(move)
            assert env.rewards == dict(zip(SIDES, rewards, strict=True))
            for _ in env.agent_iter():
                obs, _, terminated, _, _ = env.last()
                assert (obs.sum(), terminated) == (len(moves), True)
                env.step(None)
        assert (player.log.resets, player.log.count("forbidden")) == (1, 0)


def test_a_reset_in_mid_game_gives_an_empty_board_and_a_taken_cell_loses():
    player = tictactoe()
    with AEC(player) as env:
        assert not hasattr(env, "possible_agents")
        assert list(env.action_spaces) == SIDES[:1]
        env.reset()
        env.step(4)
        assert list(env.action_spaces) == list(env.observation_spaces) == SIDES
        env.reset()
        assert (env.agent_selection, env.last()[0].sum()) == (SIDES[0], 0)
        env.step(4)
        env.step(4)
        assert (list(env.rewards.values()), player.log.count("forbidden")) == ([1, -1], 1)


@BOTH
def test_agents_drop_out_and_keep_their_names_under_new_ids(kind, play):
    timeline = [
        {"frame": frame, "every": 6, "op": op, "agent": agent}
        for frame, op, agent in [
            *((2, "disable", 2), (4, "disable", 1)),
            *((6, "end", 0), (6, "enable", 1), (6, "enable", 2)),
        ]
    ]
    player, transcript = probes({}, {}, {}, timeline=timeline), Transcript()
    with kind(player) as env:
        for _ in range(3):
            play(env, transcript, 100)
        transcript.check([player])
        started = env.reset()
        shown = started[0] if started else {name: env.observe(name) for name in env.agents}
    assert {name: obs[0] for name, obs in shown.items()} == {A: 0, B: 1, C: 2}
    assert player.log.resets == 1
    assert [len(told.actions) for told in transcript.episodes] == [6, 4, 2] * 3


def test_a_late_joiner_must_be_among_the_possible_agents():
    def player():
        timeline = [{"frame": 2, "op": "spawn", "agent": 1}]
        return probes(*lengths(5), {"spawn_later": True, "end_after_actions": 3}, timeline=timeline)

    with (
        Parallel(player()) as env,
        pytest.raises(SceneError, match=f"Agent 1 .*{B}.*possible_agents="),
    ):
        play_parallel(env, Transcript(), 9)
    source, transcript = player(), Transcript()
    with Parallel(source, possible_agents=[A, B]) as env:
        play_parallel(env, transcript, 9)
        transcript.check([source])
    assert transcript.count("terminated") == 2


@BOTH
def test_an_early_revival_is_refused_until_a_reset(kind, play):
    with kind(probes(*lengths(2, 9))) as env:
        for _ in range(2):
            with pytest.raises(SceneError, match=rf"{A} \(id 0\) began.*AgentPool.*EpisodeAgent"):
                play(env, Transcript(), 20)


def test_agents_out_of_step_are_refused_by_the_parallel_env():
    with Parallel(probes({"period": 1}, {"period": 2})) as env:
        env.reset()
        with pytest.raises(SceneError, match=rf"{A} \(id 0\) want.*{B} \(id 1\).*UnityAECEnv"):
            env.step({A: [1], B: [1]})


@BOTH
def test_a_relaunch_truncates_the_game_and_the_next_one_runs(kind, play):
    player, transcript = together(fields=first_launch_fails(3)), Transcript()
    with kind(player, relaunch=1) as env:
        with pytest.warns(BridgeWarning, match="Relaunch 1 of 1"):
            play(env, transcript, 100)
        play(env, transcript, 100)
        transcript.check([player])
        assert (env.stats.aborted, env.stats.relaunches) == (3, 1)
    assert [told.ending for told in transcript.episodes] == ["aborted"] * 3 + ["terminated"] * 3


@BOTH
def test_a_step_cut_short_by_ctrl_c_is_sent_once(kind, play):
    player = probes(
        *lengths(2, 9), level=2, period=2, act_between=False, fields=ctrl_c_in(range(4, 19, 2))
    )
    transcript = Transcript()
    with kind(player) as env:
        play(stubborn := Stubborn(env), transcript, 100)
        transcript.check([player])
    assert stubborn.interrupts > 5
    assert transcript.count("terminated") == 2


def test_a_turn_runs_as_many_lines_with_many_agents_as_with_few():
    def lines_in_a_turn(agents):
        lines = []

        def trace(frame, event, _):
            lines.append(event)
            return trace

        with AEC(probes(*lengths(*[5] * agents))) as env:
            env.reset()
            env.step([1])
            before = sys.gettrace()
            sys.settrace(trace)
            env.step([1])
            sys.settrace(before)
        return len(lines)

    assert lines_in_a_turn(64) == lines_in_a_turn(4)


def test_the_dicts_of_an_earlier_turn_stay_as_they_were():
    with AEC(probes(*lengths(2, 2))) as env:
        env.reset()
        kept = []
        for _ in env.agent_iter():
            shown = [env.agents, env.rewards, env.terminations, env.truncations, env.infos]
            kept.append((shown, copy.deepcopy(shown)))
            env.step(None if env.last()[2] else [1])

    assert len(kept) == 6
    assert all(shown == then for shown, then in kept)


def test_after_a_timeout_only_the_same_action_is_taken():
    player = probes(fields=first_launch_fails(1, "hang"), player={"timeout": 0.1})
    with AEC(player) as env:
        env.reset()
        with pytest.raises(PlayerError):
            env.step([1])
        with pytest.raises(UsageError, match="same action"):
            env.step([2])


def test_the_game_logs_exactly_the_actions_and_none_that_was_refused():
    player = probes(*lengths(1, 1), continuous=2)
    with Parallel(player) as env:
        with pytest.raises(UsageError, match=r"before any game.*reset\(\)"):
            env.step({})
        env.reset()
        for wrong, complaint in [
            ([[1, 1]] * 2, "Got a list"),
            ({A: [1, 1]}, f"no action for .*{B}"),
            ({A: [1, 1], B: [1, 1], C: [1, 1]}, f"no agents named .*{C}"),
            ({A: [1, 1], B: [1]}, f"{B}: .*shape"),
        ]:
            with pytest.raises(UsageError, match=complaint):
                env.step(wrong)
        env.step({B: [0.5, 2], A: [0.25, -0.75]})
        with pytest.raises(UsageError, match=r"after the game.*reset\(\)"):
            env.step({A: [1, 1], B: [1, 1]})
        assert [each.actions for each in player.log.episodes()[:2]] == [[[0.25, -0.75]], [[0.5, 2]]]


def test_an_agent_that_has_ended_takes_only_none():
    player = probes(*lengths(1), continuous=2)
    with AEC(player) as env:
        env.reset()
        with pytest.raises(UsageError, match=f"{A}: "):
            env.step(None)
        env.step([0.25, -0.75])
        with pytest.raises(UsageError, match=r"step\(None\)"):
            env.step([1, 1])
        env.step(None)
        assert (env.agents, player.log.episodes()[0].actions) == ([], [[0.25, -0.75]])


def test_teams_group_rewards_options_and_flattened_branches():
    reward = {"frame": 1, "every": 1, "op": "group_reward", "group": 0, "value": 0.5}
    actions = {"continuous": 0, "branches": [3, 2], "masks": True}
    player = probes(
        {"group": 0}, {"team": 1}, level=2, shows_episode=True, timeline=[reward], **actions
    )
    with Parallel(player, flatten_branches=True) as env:
        assert env.possible_agents == [A, "Probe_team1_0"]
        obs, infos = env.reset(seed=5, options={"x": 3})
        assert [(obs[n][-1], infos[n]["episode_seed"]) for n in env.agents] == [(3, 5), (3, 6)]
        assert infos[A]["action_mask"].tolist() == [0, 0, 1, 0, 1, 0]
        infos = env.step(dict.fromkeys(env.agents, 4))[4]
        assert [info.get("group_reward") for info in infos.values()] == [0.5, None]
        assert player.log.episodes()[-1].actions == [[2, 0]]


def test_spaces_that_are_not_known_yet_are_not_made_up():
    late = {"team": 1, "continuous": 2, "period": 2, "offset": 1, "act_between": False}
    with AEC(probes({}, late)) as env:
        with pytest.raises(UsageError, match="not known"):
            env.action_space("Other_team0_0")
        env.action_space("Probe_team1_0")
        env.reset()
        with pytest.raises(SceneError, match="its own differ"):
            env.step([1])
        env.step([1])
        assert env.action_space("Probe_team1_0").shape == (2,)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"possible_agents": A}, "Pass a list"),
        ({"possible_agents": [A, A]}, "each name once"),
        ({"possible_agents": ["player_0"]}, "no agent's name"),
        ({"singlestep": True}, "no option singlestep"),
    ],
)
def test_wrong_arguments_launch_nothing(arguments, complaint):
    player = probes()
    with pytest.raises(UsageError, match=complaint):
        Parallel(player, **arguments)
    assert not player.logs
