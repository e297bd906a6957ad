"""The reset decision as a table, with no player. docs/episodes.md has the same table in words."""
# ruff: noqa: E501

import pytest

from unitybridge._engine.plan import WARNINGS, Command, Facts, History, Unplayed, decide

ADOPT, BEGIN, RESET, RELAUNCH = Command
FIRST = {"fresh": True, "launch_seed": 0}
ENDED = {"resets": 1, "sends": 4, "played": True, "fresh": True, "launch_seed": 0}
PLAYING = ENDED | {"acted": True, "fresh": False}
AGAIN = ENDED | {"sends": 0}
EDITOR = {"launchable": False}

# fmt: off
CASES = {
    # what happens                          facts                                   unmodified  package
    "the first reset":                      (FIRST,                                 ADOPT,    ADOPT),
    "after an end":                         (ENDED,                                 ADOPT,    ADOPT),
    "in mid-episode":                       (PLAYING,                               RESET,    BEGIN),
    "twice in a row":                       (AGAIN,                                 RESET,    BEGIN),
    "twice, and nothing has begun":         (AGAIN | {"fresh": False},              ADOPT,    ADOPT),
    "twice, the first cut short":           (AGAIN | {"retry": True},               ADOPT,    ADOPT),
    "twice under wrap":                     (AGAIN | {"unplayed": Unplayed.KEEP},   ADOPT,    ADOPT),
    "forced":                               (ENDED | {"unplayed": Unplayed.RESTART}, RESET,   BEGIN),
    "the seed that it was launched with":   (FIRST | {"seed": 0},                   ADOPT,    BEGIN),
    "that seed, once it is played":        (ENDED | {"seed": 0},                   RELAUNCH, BEGIN),
    "that seed, with options":              (FIRST | {"seed": 0, "parameters": True}, RELAUNCH, BEGIN),
    "another seed":                         (FIRST | {"seed": 1},                   RELAUNCH, BEGIN),
    "a seed for the Editor":                (ENDED | EDITOR | {"seed": 1},          ADOPT,    BEGIN),
    "a seed for a later slot only":         (ENDED | {"later_seeds": True},         ADOPT,    BEGIN),
    "numbers as options":                   (ENDED | {"parameters": True},          RESET,    BEGIN),
    "text as options":                      (ENDED | {"other_options": True},       ADOPT,    BEGIN),
    "queued side-channel messages":         (ENDED | {"messages": True},            RESET,    RESET),
    "the scene's error":                    (ENDED | {"failed": True},              RESET,    RESET),
    "scene_reset, the first time":          (FIRST | {"scene_reset": True},         ADOPT,    ADOPT),
    "scene_reset, after an end":            (ENDED | {"scene_reset": True},         RESET,    RESET),
}
# fmt: on


def plan_for(**facts):
    past = {name: facts.pop(name) for name in facts.keys() - Facts._fields}
    return decide(Facts(**facts), History(**past))


@pytest.mark.parametrize("case", CASES)
def test_the_command(case):
    facts, *commands = CASES[case]

    assert [plan_for(**facts, package=each).command for each in (False, True)] == commands


@pytest.mark.parametrize(
    ("facts", "seeded", "order", "warnings"),
    [
        (ENDED | {"seed": 1}, True, False, ()),
        (ENDED | EDITOR | {"seed": 1}, False, False, ("unseeded",)),
        (FIRST | EDITOR | {"seed": 0}, True, False, ()),
        (FIRST | EDITOR | {"seed": 0, "launch_seed": None}, False, False, ("unseeded",)),
        (ENDED | EDITOR | {"seed": 1, "package": True}, True, True, ()),
        (ENDED | {"seed": 1, "package": True, "scene_reset": True}, True, True, ()),
        (ENDED | {"package": True, "scene_reset": True}, True, False, ()),
        (ENDED | {"seed": 1, "seed_relaunches": 3}, True, False, ("seed relaunches",)),
        (ENDED | {"other_options": True}, False, False, ("options",)),
        (PLAYING | {"resets_after_one_action": 3}, False, False, ("single step",)),
        (PLAYING | {"resets_after_one_action": 3, "resets": 20}, False, False, ()),
        (PLAYING | {"resets_after_one_action": 3, "single_step": True}, False, False, ()),
    ],
)
def test_the_rest_of_the_plan(facts, seeded, order, warnings):
    plan = plan_for(**facts)

    assert (plan.seeded, plan.order, plan.warnings) == (seeded, order, warnings)
    assert set(warnings) <= WARNINGS.keys()
