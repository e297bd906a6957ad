"""No end is lost, whatever the scene destroys or disables on the way."""

import pytest

from support.arena_probe import arenas_of
from support.package_probe import REASONS, scene_of
from support.raw_client import HELLO, RawClient
from unitybridge import UnityGroupEnv
from unitybridge._protocol.channel import Ended, GameEnded, Joined, Pace

DISABLED = REASONS.index("disabled")
BEGIN_AT_ONCE = (HELLO, Pace(ahead=True, lockstep=False))


def notes_of(game, steps):
    with RawClient(game.source, BEGIN_AT_ONCE) as client:
        return client.heard.notes + [note for _ in range(steps) for note in client.say().notes]


def reports(notes, kind):
    return [note.report for note in notes if isinstance(note, kind)]


@pytest.mark.parametrize("level", [1, 2])
def test_destroying_an_agent_runs_the_end_handler_above_it(game_of, level):
    destroy = {"frame": 2, "op": "destroy", "agent": 1}
    game = game_of(scene_of({}, {}, level=level, reports=True, timeline=[destroy]))

    assert reports(notes_of(game, 3), Ended) == [{"actions": 2, "reason": DISABLED}]


def test_a_handler_that_was_switched_off_does_not_hear_of_the_destruction(csharp_game_of):
    timeline = [{"frame": n, "op": op, "agent": 1} for n, op in ((1, "mute"), (2, "destroy"))]
    game = csharp_game_of(scene_of({}, {}, level=2, reports=True, timeline=timeline))

    assert reports(notes_of(game, 3), Ended) == [{"actions": 2}]


def test_destroying_an_arena_ends_its_game_after_its_members(game_of):
    destroy = {"frame": 2, "op": "destroy_arena", "arena": 0}
    game = game_of(arenas_of([{}], {}, {"arena": 0}, level=2, timeline=[destroy]))
    notes = [note for note in notes_of(game, 3) if isinstance(note, Ended | GameEnded)]

    assert [type(note) for note in notes] == [Ended, GameEnded]
    assert reports(notes, GameEnded) == [{"game_reason": DISABLED}]


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("leaver", range(3))
def test_a_group_ends_whole_though_an_end_hook_disables_a_member(game_of, level, leaver):
    members = [{"group": 0, "at_end": "drop_out" if n == leaver else None} for n in range(3)]
    end = {"frame": 2, "op": "end_group", "group": 0}
    game = game_of(scene_of(*members, level=level, timeline=[end]))

    assert [note.agent for note in notes_of(game, 3) if isinstance(note, Ended)] == [0, 1, 2]
    assert game.complaints() == []


def test_an_arena_whose_members_leave_before_they_begin_plays_on(game_of):
    """The game that begins in frame 8 waits for its member's turn to decide, in frame 11."""
    timeline = [{"frame": frame, "op": "disable", "agent": 0} for frame in (7, 8)]
    members = [{"arena": n, "group": n} for n in range(2)]
    arenas = [{"max_step": 20}] * 2
    game = game_of(arenas_of(arenas, *members, level=2, period=5, timeline=timeline))
    with UnityGroupEnv(game.source) as env:
        env.reset()
        ends = sum(env.step([[[1.0]]] * 2)[3][0] for _ in range(20))
        obs, info = env.reset(seed=1)

    assert ends >= 3
    assert obs["alive"].tolist() == [[True], [True]]
    assert info["episode_seed"].tolist() == [1, 2]


def test_an_arena_has_the_name_that_it_was_given_after_it_woke(game_of):
    game = game_of(arenas_of([{"renamed": "Court"}], {"arena": 0}, level=2))

    assert [note.arena for note in notes_of(game, 0) if isinstance(note, Joined)] == ["Court"]
