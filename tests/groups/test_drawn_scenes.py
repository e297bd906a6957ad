"""`UnityGroupEnv` against the game's log, in drawn scenes and in Unity's four group scenes."""

from collections import Counter

import numpy as np
import pytest

from groups import drawn
from groups.log_check import LogCheck, play
from support.unity_examples import GROUP_EXAMPLES
from unitybridge import UnityGroupEnv
from unitybridge.testing import FakePlayer

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def hold(players, counts, team_of, steps=40, **options):
    """Plays, and returns what was told and each player's LogCheck. `counts` are their groups."""
    with UnityGroupEnv(players, episode_stats=True, **options) as env:
        told, metrics, stats = play(env, steps), env.metrics(), env.stats
    bounds = np.cumsum([0, *counts]).tolist()
    assert bounds[-1] == env.num_envs
    checks = [
        LogCheck(told, slots, team_of).read(player.log)
        for player, slots in zip(players, map(range, bounds, bounds[1:]), strict=True)
    ]
    games = sorted(game for check in checks for game in check.games)
    assert games == sorted(
        (slot, each.info["episode"]["r"][slot], each.info["episode"]["l"][slot])
        for each in told
        for slot in np.flatnonzero(each.info.get("_episode", ()))
    )
    assert [metrics["episode/return"], metrics["episode/length"]] == pytest.approx(
        np.mean(games, 0)[1:]
    )
    assert stats.early_decisions == sum(check.seen["early"] for check in checks)
    assert all(player.log.resets == 1 for player in players)
    return told, checks


def hold_drawn(seed, kind):
    draws = [drawn.draw(seed + 1000 * player) for player in range(1 + (seed % 4 == 0))]
    players = [FakePlayer(drawn.scene(*each, kind), seed=seed) for each in draws]
    counts = [np.size(arenas) for _, arenas in draws]
    _, checks = hold(players, counts, lambda member: member % 2, max_members=drawn.MOST_MEMBERS)
    for (rules, _), check in zip(draws, checks, strict=True):
        slots = [slot for _, own in sorted(check.slots_of.items()) for slot in own]
        assert rules.reloads or slots == list(range(slots[0], slots[0] + len(check.slots_of)))
    return sum((check.seen for check in checks), Counter())


@pytest.mark.parametrize(
    ("kind", "scenes"), [pytest.param(drawn.Manager, 40, marks=pytest.mark.slow), (drawn.Arena, 20)]
)
def test_every_step_of_drawn_scenes_is_what_the_game_played(kind, scenes):
    seen = sum((hold_drawn(seed, kind) for seed in [*range(scenes), 164]), Counter())

    assert min(seen[case] for case in ("terminated", "truncated", "dropped", "joined")) > 20
    if kind is drawn.Manager:
        assert min(seen["early"], seen["empty"]) > 20
    else:  # an arena's members wait for their step, so none of their decisions is passed over
        assert not seen["early"]


@pytest.mark.parametrize("arenas", [1, 3])
@pytest.mark.parametrize(
    ("name", "teams", "options"),
    [
        ("PushBlockCollab", [0, 0, 0], {}),
        ("SoccerTwos", [0, 0, 1, 1], {}),
        (
            "SoccerTwos",
            [None, None, 1, 1],
            {"others": {"SoccerTwos?team=0": lambda s: [1] * len(s)}},
        ),
        ("StrikersVsGoalie", [0, 0, None], {"others": {"Goalie": lambda s: [1] * len(s)}}),
        ("DungeonEscape", [0, 0, 0], {}),
    ],
)
def test_unitys_group_scenes_are_served_as_shipped(name, teams, options, arenas):
    player = FakePlayer(GROUP_EXAMPLES[name](arenas))
    groups = arenas * len({*teams} - {None})

    told, [check] = hold([player], [groups], teams.__getitem__, steps=120, **options)

    assert len(check.games) >= 10 * groups
    assert bool(check.seen["early"]) == (name == "DungeonEscape")
    for each in told:  # no game starts with members missing
        assert each.obs["alive"][each.info.get("_clean_start", [])].all()
