"""The fake's package against the compiled one, in random scenes with a random client.

The client talks to the fake. The C# then gets the same replies, on the stand-ins and on the real
engine, and must say and do the same.
"""

import dataclasses
import random

import pytest

from support import dotnet, engine
from support.arena_probe import arenas_of
from support.package_probe import SHARED_EVENTS, FakeGame, scene_of
from support.raw_client import Heard, RawClient
from unitybridge._protocol import channel
from unitybridge._protocol.channel import Began, Ended, EndReason, GameEnded, Joined, Left, Refused

SEEDS = range(180)
WITH_ARENAS = SEEDS[120:]
EXCHANGES = 40


def random_agent(draw, index, levels=(0, 1, 2, 2)):
    level = draw.choice(levels)
    period = draw.choice([0, 1, 1, 3])
    faults = [None] * 6 + ["begin_hook", "end_hook"] + ["begin", "end_in_begin"] * (level == 2)
    agent = {
        "level": level,
        "period": period,
        "request_on_begin": period == 0,
        "request_on_action": period == 0,
        "act_between": draw.random() < 0.5,
        "max_step": draw.choice([0, 0, 4, 7]),
        "end_after_actions": draw.choice([0, 1, 2, 5]),
        "end_kind": draw.choice(["end", "interrupt"]),
        "end_delay_frames": draw.choice([0, 0, 2]),
        "end_repeats": draw.random() < 0.3,
        "end_calls": draw.choice([1, 1, 2]),
        "end_reward": 1000,
        "group": draw.choice([-1, 0]),
        "spawn_later": index == 3,
    }
    if level:
        agent.update(shows_episode=True, behavior="Hooked", label=draw.choice([None, "word"]))
        agent.update(fault=draw.choice(faults), fault_at=draw.randrange(4))
        agent.update(reports=draw.random() < 0.5)
        agent.update(ends_group=agent["group"] == 0 and draw.random() < 0.3)
    return agent


def random_scene(draw):
    """The first agent stays and decides at intervals, so that the player never falls silent."""
    agents = [random_agent(draw, index) for index in range(4)]
    agents[0].update(period=draw.choice([1, 3]), fault=None)
    off, on = draw.choice([("disable", "enable"), ("disable_component", "enable_component")])
    gone = draw.randrange(2, 15)
    timeline = [
        {"frame": 1, "every": 1, "op": "add_reward", "agent": draw.randrange(3), "value": 0.5},
        {"frame": 1, "every": 1, "op": "group_reward", "group": 0, "value": 0.25},
        {"frame": draw.randrange(1, 9), "every": 11, "op": "end", "agent": draw.randrange(2)},
        {"frame": draw.randrange(1, 30), "every": 13, "op": "end_group", "group": 0},
        {"frame": gone, "every": 17, "op": off, "agent": 2},
        {"frame": gone + draw.randrange(3), "every": 17, "op": on, "agent": 2},
        {"frame": 9, "op": "spawn", "agent": 3},
        {"frame": draw.randrange(9, 40), "op": "destroy", "agent": 3},
    ]
    return scene_of(*agents, timeline=timeline, stack=draw.choice([1, 2]))


def random_arenas(draw):
    """An agent of no arena, which keeps the player talking, and arenas of three and of two."""
    agents = [random_agent(draw, 0), *(random_agent(draw, 0, levels=[2]) for _ in range(5))]
    agents[0].update(period=draw.choice([1, 3]), fault=None, group=-1, ends_group=False)
    for member, arena in zip(agents[1:], (0, 0, 0, 1, 1), strict=True):
        member.update(arena=arena, group=arena, fault=draw.choice([None, member["fault"]]))
        member.update(at_end=draw.choice([None, None, "end_arena", "drop_out"]))
        member.update(end_after_actions=draw.choice([0, 0, 2, 5]))
    agents[3]["spawn_later"] = True
    gone, closed = draw.randrange(2, 15), draw.randrange(2, 60)
    timeline = [
        {"frame": gone, "every": 17, "op": "disable", "agent": 2},
        {"frame": gone + draw.randrange(9), "every": 17, "op": "enable", "agent": 2},
        {"frame": draw.randrange(1, 12), "op": "spawn", "agent": 3},
        {"frame": draw.randrange(1, 30), "every": 13, "op": "end_group", "group": 0},
        {"frame": draw.randrange(1, 12), "every": 9, "op": "end_arena", "arena": 0},
        {"frame": draw.randrange(1, 20), "every": 7, "op": "interrupt_arena", "arena": 1},
        {"frame": closed, "op": draw.choice(["disable_arena", "destroy_arena"]), "arena": 1},
        {"frame": 1, "every": 1, "op": "arena_reward", "arena": 0, "group": 0, "value": 0.25},
    ]
    if timeline[-2]["op"] == "disable_arena":
        timeline.append({"frame": closed + draw.randrange(5), "op": "enable_arena", "arena": 1})
    arenas = [
        {
            "max_step": draw.choice([0, 3, 6]),
            "members": draw.choice(["revive", "revive", "replace", "clear"]),
            "fault": draw.choice([None] * 4 + ["begin_hook", "end_hook", "end_in_begin"]),
            "fault_at": draw.randrange(4),
        }
        for _ in range(2)
    ]
    return arenas_of(arenas, *agents, timeline=timeline, stack=draw.choice([1, 2]))


def random_notes(draw, known, odds):
    notes = []
    if draw.random() < 0.08:
        notes.append(channel.Pace(ahead=draw.random() < 0.5, lockstep=draw.random() < 0.5))
    if draw.random() < 0.03:
        notes.append(b"\x03\x01")
    chosen = [agent for agent in (*known, 99) if draw.random() < (0.02 if agent == 99 else odds)]
    if chosen:
        draw.shuffle(chosen)
        seeds = {agent: draw.choice([channel.NO_SEED, draw.randrange(2**31)]) for agent in chosen}
        notes.append(channel.Begin(seeds, draw.choice([{}, {"x": 3, "word": "упал"}])))
    return notes


@dataclasses.dataclass
class Conversation:
    scene: dict
    replies: list
    messages: list
    events: list


def converse(seed):
    draw = random.Random(seed)
    game = FakeGame(scene := (random_arenas if seed in WITH_ARENAS else random_scene)(draw))
    known, parked = [], set()
    with RawClient(game.source) as client:
        for step in range(EXCHANGES):
            known += [note.agent for note in client.heard.of(Joined)]
            notes = random_notes(draw, known[-6:], odds=0.04 if seed in WITH_ARENAS else 0.2)
            for note in client.heard.notes if seed in WITH_ARENAS else ():
                if isinstance(note, Joined | Ended):
                    parked.add(note.agent)
                elif isinstance(note, Began | Left):
                    parked.discard(note.agent)
            if parked and draw.random() < 0.7:  # as the pool does
                notes.insert(0, channel.Begin(dict.fromkeys(sorted(parked), channel.NO_SEED)))
            client.say(*notes, action=step + 1, reset=draw.random() < 0.05)
        return Conversation(scene, client.replies, client.messages, game.all_events())


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    dotnet.build()
    conversations = [converse(seed) for seed in SEEDS]
    recordings = [(each.scene, each.replies, 1000) for each in conversations]
    return list(
        zip(conversations, dotnet.replay(recordings, tmp_path_factory.mktemp("plays")), strict=True)
    )


@pytest.fixture
def pair(request, seed, on_engine, tmp_path):
    if not on_engine:
        return request.getfixturevalue("pairs")[seed]
    conversation = converse(seed)
    return conversation, engine.replay(conversation.scene, conversation.replies, 1000, tmp_path)


def without_texts(message):
    """A refusal quotes an exception, which reads differently in each language."""
    heard = Heard.parse(message)
    notes = [Refused(n.agent, "") if isinstance(n, Refused) else n for n in heard.notes]
    return notes, heard.rows


def shared(events):
    return [
        {k: list(v) if isinstance(v, tuple) else v for k, v in event.items() if k not in left_out}
        for event in events
        if event["e"] in SHARED_EVENTS
        for left_out in [("n", "cause") if event["e"] == "begin" else ()]
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fake_says_and_does_what_the_package_does(pair):
    conversation, play = pair
    sends = [at for at, event in enumerate(play) if event["e"] == "sent"]
    sends = sends[: len(conversation.messages)]

    for at, message in zip(sends, conversation.messages, strict=True):
        assert without_texts(message) == without_texts(play[at]["message"])
    assert shared(conversation.events) == shared(play[: sends[-1]])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_package_keeps_the_order_that_the_pool_relies_on(pairs, seed):
    running, gone = {}, set()
    for event in (event for event in pairs[seed][1] if event["e"] == "sent"):
        heard = Heard.parse(event["message"])
        for note in heard.notes:
            if isinstance(note, Joined):
                assert note.agent not in (*running, *gone)
                running[note.agent] = None
            elif isinstance(note, Began):
                assert running[note.agent] is None
                running[note.agent] = note.index
            elif isinstance(note, Ended):
                assert running[note.agent] == note.index
                running[note.agent] = None
            elif isinstance(note, Left):
                assert running.pop(note.agent) is None
                gone.add(note.agent)
        rows = heard.rows.get("Hooked?team=0", [])
        assert {row.id for row in rows} <= {*running, *gone}
        promised = {
            n.agent for n in heard.of(Ended) if n.reported and n.reason != EndReason.DISABLED
        }
        assert promised <= {row.id for row in rows if row.done}
    assert len(running) + len(gone) >= sum(a["level"] > 0 for a in pairs[seed][0].scene["agents"])


def test_the_random_scenes_reach_every_kind_of_begin_and_end(pairs):
    notes = [
        n for each, _ in pairs for message in each.messages for n in Heard.parse(message).notes
    ]

    assert {n.cause for n in notes if isinstance(n, Began)} == set(channel.BeginCause)
    assert {n.reason for n in notes if isinstance(n, Ended)} == set(EndReason)
    for text in ("broke", "while beginning a game", "while ending a game", "A game was ended"):
        assert any(text in n.text for n in notes if isinstance(n, Refused))
    games = [n for n in notes if isinstance(n, GameEnded)]
    assert {game.report.get("game_reason") for game in games} - {None} == set(EndReason)
    assert any("unclaimed_group_reward/1" in game.report for game in games)
    assert any(n.index == -1 for n in notes if isinstance(n, Began))
