"""In random scenes of many agents, each front end's transitions equal the game's own log."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import unitybridge
from support.extras import need_pettingzoo
from support.transcript import (
    Transcript,
    VectorDriver,
    first_launch_fails,
    play_aec,
    play_parallel,
    play_pool,
    probes,
)
from unitybridge import AgentPool, UnityVectorEnv

pytestmark = pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")
# Shrinking a failure takes minutes, and its draws are printed without that.
seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=120, phases=[Phase.generate]
)

ENDINGS = st.fixed_dictionaries(
    {
        "end_after_actions": st.integers(1, 6),
        "end_kind": st.sampled_from(["end", "interrupt"]),
        "end_delay_frames": st.sampled_from([0, 0, 1, 3]),
        "end_reward": st.sampled_from([0, 7]),
        "max_step": st.sampled_from([0, 0, 7]),
        "act_between": st.booleans(),
    }
)
PERIODS = st.sampled_from([1, 2, 5])
LEVELS = st.sampled_from([0, 0, 1, 2])


def player_of(draw, agents, level, **shared):
    crash = draw(st.none() | st.integers(8, 20))
    fields = first_launch_fails(crash) if crash else {}
    fields["new_id_each_episode"] = not level and draw(st.booleans())
    return probes(*agents, level=level, fields=fields, **shared)


def sent_no_reset(players):
    return all(log.resets <= 1 for player in players for log in player.logs)


@seeded
@given(st.data())
def test_vector_env(data):
    draw = data.draw
    mode = draw(st.sampled_from(["SAME_STEP", "NEXT_STEP", "DISABLED"]))
    single_step, scene_reset = draw(st.sampled_from([(0, 0), (0, 0), (0, 0), (1, 0), (0, 1)]))
    players, slots = [], []
    for index in range(draw(st.integers(1, 3))):
        level = draw(LEVELS)
        count = draw(st.integers(1, 4)) if mode != "NEXT_STEP" or level == 2 else 1
        alike = single_step or scene_reset
        agents = [draw(ENDINGS)] * count if alike else [draw(ENDINGS) for _ in range(count)]
        players.append(player_of(draw, agents, level, period=draw(PERIODS)))
        slots += [index] * count
    calls = draw(st.lists(st.sampled_from(["step"] * 6 + ["reset", "seed", "mask"]), max_size=12))
    options = {"single_step": single_step, "scene_reset": scene_reset, "relaunch": 1}
    options |= {"quick_reset": draw(st.booleans()), "actions_between_decisions": False}

    transcript = Transcript(single_step=single_step)
    with UnityVectorEnv(players, autoreset_mode=mode, **options) as env:
        driver = VectorDriver(env, transcript, slots)
        driver.reset()
        for _ in range(12):
            driver.step()
        assert scene_reset or sent_no_reset(players)
        for call in calls:
            if call == "step":
                driver.step()
            elif call == "mask":
                driver.reset(np.equal(slots, draw(st.sampled_from(slots))))
            else:
                driver.reset(seed=3 if call == "seed" else None)
        transcript.check(players)
    for told in transcript.episodes:
        assert told.observations[0][0] < slots.count(told.player)


@st.composite
def any_agent(draw):
    period = draw(st.integers(0, 4))
    pace = {"period": period, "offset": draw(st.integers(0, max(period - 1, 0)))}
    on_demand = {"request_on_begin": not period, "request_on_action": not period}
    return (
        draw(ENDINGS)
        | pace
        | on_demand
        | {"behavior": draw(st.sampled_from("AB")), "team": draw(st.integers(0, 1))}
    )


@st.composite
def comings_and_goings(draw, count):
    """Agent 0 stays, since a player with no active agent is silent."""
    timeline = []
    for agent in range(1, count):
        if draw(st.booleans()):
            gone, away = draw(st.integers(2, 12)), draw(st.integers(0, 4))
            timeline.append({"frame": gone, "op": "disable", "agent": agent})
            timeline.append({"frame": gone + away, "op": "enable", "agent": agent})
    return timeline


@seeded
@given(st.data())
def test_agent_pool(data):
    draw = data.draw
    single_step = draw(st.sampled_from([False, False, True]))
    players = []
    for _ in range(draw(st.integers(1, 3))):
        agents = [draw(ENDINGS), *draw(st.lists(any_agent(), max_size=3))]
        timeline = draw(comings_and_goings(len(agents)))
        players.append(player_of(draw, agents, draw(LEVELS), timeline=timeline))

    transcript, shuffle = Transcript(single_step=single_step), np.random.default_rng(0)
    options = {"quick_reset": draw(st.booleans()), "actions_between_decisions": False}
    with AgentPool(players, single_step=single_step, relaunch=1, **options) as pool:
        pool.reset()
        play_pool(pool, transcript, 20, shuffle)
        assert sent_no_reset(players)
        for seed in draw(st.lists(st.sampled_from([None, 3]), max_size=2)):
            pool.reset(seed)
            play_pool(pool, transcript, draw(st.integers(1, 8)), shuffle)
        transcript.check(players)


def games(draw, env, play, player):
    transcript = Transcript()
    with env:
        for _ in range(3):
            play(env, transcript, 200)
            assert not env.agents
        assert sent_no_reset([player])
        for seed in draw(st.lists(st.sampled_from([None, 3]), max_size=3)):
            play(env, transcript, draw(st.integers(0, 6)), seed=seed)
        transcript.check([player])


@settings(seeded, max_examples=60)
@given(st.data())
def test_parallel_env(data):
    need_pettingzoo()
    draw, level = data.draw, data.draw(LEVELS)
    ending = draw(ENDINGS)
    agents = [
        (draw(ENDINGS) if level == 2 else ending) | {"behavior": draw(st.sampled_from("AB"))}
        for _ in range(draw(st.integers(1, 4)))
    ]
    player = player_of(draw, agents, level, period=draw(PERIODS))
    games(draw, unitybridge.UnityParallelEnv(player, relaunch=1), play_parallel, player)


@settings(seeded, max_examples=60)
@given(st.data())
def test_aec_env(data):
    need_pettingzoo()
    draw, level = data.draw, data.draw(LEVELS)
    agents = draw(st.lists(any_agent(), min_size=1, max_size=4))
    timeline = []
    if level < 2:  # they must end together, so the manager ends them
        endless = {"end_after_actions": 0, "max_step": 0, "period": 4, "request_on_action": False}
        agents = [each | endless | {"request_on_begin": False} for each in agents]
        every = draw(st.integers(5, 11))
        timeline = [
            {"frame": every, "every": every, "op": "end", "agent": n} for n in range(len(agents))
        ]
    player = player_of(draw, agents, level, timeline=timeline)
    games(draw, unitybridge.UnityAECEnv(player, relaunch=1), play_aec, player)
