"""`unitybridge check`, `bench` and `inspect` on the real player."""

import json

import pytest

from support import engine
from support.checks import codes, results, text_of
from support.command import main

pytestmark = pytest.mark.engine


@pytest.fixture
def check(capsys):
    def check(scene, args, *flags):
        build = [str(engine.build_path(scene)), *(f"--arg={each}" for each in args.split())]
        code = main(["check", *build, "--no-graphics", "--json", "--steps", "150", *flags])
        report = json.loads(capsys.readouterr().out)
        assert code == (not report["ok"])
        return report

    return check


@pytest.mark.parametrize(("scene", "args"), [("Flaws", ""), ("Arm", "--copies 4")])
def test_a_healthy_game_gets_no_finding(check, scene, args):
    report = check(scene, args)

    assert report["findings"] == [] and set(results(report).values()) == {"not_found"}


@pytest.mark.parametrize(
    ("flaw", "code", "level", "words"),
    [
        ("clock", "not_repeatable", "note", "from message 1 on"),
        ("deaf", "actions_ignored", "problem", "stayed the same"),
        ("update", "time_scale", "note", "against 0% of decisions see the same"),
        ("food", "needs_scene_reset", "note", "have a mean return of 0 in"),
        ("level", "needs_scene_reset", "note", "keeps one level"),
    ],
)
def test_an_experiment_finds_a_flaw(check, flaw, code, level, words):
    report = check("Flaws", f"--flaw {flaw}")

    assert codes(report) == {code: level} and words in text_of(code, report)


@pytest.mark.parametrize(
    ("args", "code", "level", "words"),
    [
        ("throw", "exceptions", "problem", "own bug. (at LineWalker.OnActionReceived)"),
        ("unpaid", "no_reward", "note", "earned no reward"),
        ("blind", "dead_observation", "note", "never changed"),
        ("huge", "dead_observation", "note", "as large as"),
        ("odd --copies 4", "odd_agent", "note", "agent 0 is unlike the others"),
    ],
)
def test_one_play_finds_a_flaw(check, args, code, level, words):
    report = check("Flaws", f"--flaw {args}", "--quick")

    assert codes(report) == {code: level} and words in text_of(code, report)


def test_the_default_decision_requester_is_found_to_play_other_actions(check):
    broken = check("Seed", "--period 5 --wait seconds", "--steps", "300", "--seconds", "30")
    cured = check("Seed", "--period 5 --wait seconds --between no")

    assert not broken["ok"] and "Decision Requester" in text_of("actions_ignored", broken)
    assert cured["ok"] and results(cured)["actions_ignored"] == "not_found"


def test_it_is_found_too_where_only_some_episodes_ignore_their_actions(check):
    report = check("Seed", "--period 5 --wait fixed")

    assert "Decision Requester" in text_of("actions_ignored", report)


def test_vsync_is_found_and_the_advised_line_lifts_it(check):
    report = check("Flaws", "--capped yes", "--time-scale", "2", "--steps", "60")

    assert codes(report) == {"frame_cap": "note"}
    assert report["advice"]["settings"] == {"quality_level": 0}
    names = {}
    exec("\n".join([*report["advice"]["imports"], report["advice"]["python"]]), names)
    with names["env"] as env:
        env.reset()
        assert env.step([1, 1])[1] > 0


def test_bench_lifts_vsync(capsys):
    build = [str(engine.build_path("Flaws")), "--arg=--capped", "--arg=yes", "--no-graphics"]

    assert main(["bench", *build, "--time-scale", "2", "--players", "1", "--seconds", "2"]) == 0
    assert "quality_level=0)] * 1" in capsys.readouterr().out


def test_inspect_shows_a_recording_of_the_real_player(tmp_path, capsys):
    tape, build = str(tmp_path / "seed.rec"), str(engine.build_path("Seed"))
    args = ["--no-graphics", "--arg=--period", "--arg=0", "--steps", "9"]

    assert main(["record", build, *args, "-o", tape]) == main(["inspect", tape, "--episode=2"]) == 0

    [first] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  0 ")]
    _, begins, _, action, _, reward = first.split()
    assert (begins, reward) == ("3", action)  # the game sees its begins, and pays its action
