"""The reset decision as a table, with no player. docs/episodes.md has the same table in words."""
# ruff: noqa: E501

import pytest

from unitybridge._engine.plan import Command, Facts, History, Unplayed, decide

ADOPT, BEGIN, PLAY_OUT, RELAUNCH, RESET = Command
FIRST = {"fresh": True, "launch_seed": 0}
ENDED = {"resets": 1, "sends": 4, "played": True, "fresh": True, "launch_seed": 0}
PLAYING = ENDED | {"acted": True, "fresh": False}
AGAIN = ENDED | {"sends": 0}
EDITOR = {"launchable": False}

# fmt: off
NEW = {"episodes_missed": True}
NEW_FOR_SCENE = NEW | {"scene_missed": True}
GROUPS = {"loose_groups": True}
EXACT = {
    # what happens                          facts                                   unmodified  package
    "the first reset":                      (FIRST,                                 ADOPT,    ADOPT),
    "after an end":                         (ENDED,                                 ADOPT,    ADOPT),
    "in mid-episode":                       (PLAYING,                               PLAY_OUT, BEGIN),
    "that, once it has been given up":      (PLAYING | {"cannot_play_out": True},   RELAUNCH, BEGIN),
    "that, in the Editor":                  (PLAYING | EDITOR | {"cannot_play_out": True}, RESET, BEGIN),
    "in a manager's game":                  (PLAYING | GROUPS,                      PLAY_OUT, PLAY_OUT),
    "after a manager's game":               (ENDED | GROUPS,                        ADOPT,    ADOPT),
    "twice in a row":                       (AGAIN,                                 PLAY_OUT, BEGIN),
    "twice, the first cut short":           (AGAIN | {"retry": True},               ADOPT,    ADOPT),
    "twice under wrap":                     (AGAIN | {"unplayed": Unplayed.KEEP},   ADOPT,    ADOPT),
    "the seed that it was launched with":   (FIRST | {"seed": 0},                   ADOPT,    BEGIN),
    "another seed":                         (FIRST | {"seed": 1},                   RELAUNCH, BEGIN),
    "a seed for the Editor, in mid-episode": (PLAYING | EDITOR | {"seed": 1},       PLAY_OUT, BEGIN),
    "the same options again":               (ENDED | {"parameters": True},          ADOPT,    BEGIN),
    "a new value":                          (ENDED | NEW,                           PLAY_OUT, BEGIN),
    "a new value before any action":        (FIRST | NEW,                           RELAUNCH, BEGIN),
    "one that playing out did not deliver": (ENDED | NEW | {"played_out": True},    RELAUNCH, BEGIN),
    "one for OnEnvironmentReset":           (ENDED | NEW_FOR_SCENE,                 RELAUNCH, RESET),
    "that, in the Editor too":              (ENDED | NEW_FOR_SCENE | EDITOR,        RESET,    RESET),
    "the scene's error":                    (ENDED | {"failed": True},              RELAUNCH, RESET),
    "a parameter to unset":                 (ENDED | {"needs_launch": True},        RELAUNCH, RELAUNCH),
    "scene_reset, the first time":          (FIRST | {"scene_reset": True},         ADOPT,    ADOPT),
    "scene_reset, after an end":            (ENDED | {"scene_reset": True},         RESET,    RESET),
}
QUICK = {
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


@pytest.mark.parametrize("case", EXACT)
def test_the_command(case):
    facts, *commands = EXACT[case]

    assert [plan_for(**facts, package=each).command for each in (False, True)] == commands


@pytest.mark.parametrize("case", QUICK)
def test_the_command_under_quick_reset(case):
    facts, *commands = QUICK[case]
    facts = facts | {"quick_reset": True}

    assert [plan_for(**facts, package=each).command for each in (False, True)] == commands


@pytest.mark.parametrize(
    ("facts", "seeded", "order", "inexact"),
    [
        (ENDED | {"seed": 1}, True, False, False),
        (ENDED | EDITOR | {"seed": 1}, False, False, False),
        (FIRST | EDITOR | {"seed": 0}, True, False, False),
        (FIRST | EDITOR | {"seed": 0, "launch_seed": None}, False, False, False),
        (ENDED | EDITOR | {"seed": 1, "package": True}, True, True, False),
        (ENDED | {"seed": 1, "package": True, "scene_reset": True}, True, True, False),
        (ENDED | {"package": True, "scene_reset": True}, True, False, False),
        (ENDED | {"scene_reset": True}, False, False, False),
        (ENDED | EDITOR | NEW_FOR_SCENE, False, False, True),
        (ENDED | EDITOR | NEW_FOR_SCENE | {"package": True}, True, True, False),
        (ENDED | EDITOR | NEW_FOR_SCENE | GROUPS | {"package": True}, True, True, True),
    ],
)
def test_the_rest_of_the_plan(facts, seeded, order, inexact):
    plan = plan_for(**facts)

    assert (plan.seeded, plan.order, plan.inexact) == (seeded, order, inexact)
