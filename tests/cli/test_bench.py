"""`unitybridge bench`."""

import re
import socket

import pytest

from support.agents import Countdown, VanishingOnAnyAction
from support.checks import Capped
from support.command import main
from support.probe import probe_scene
from support.stock import free_port
from unitybridge import AgentPool, UnityVectorEnv
from unitybridge._cli import bench, target
from unitybridge.testing import FakePlayer, Scene, scenes


def table(out):
    rows = re.findall(r"^ +(\d+) +([\d,]+) +[\d.]+ +\d+%$", out, re.MULTILINE)
    return {int(count): int(rate.replace(",", "")) for count, rate in rows}


def open_as_printed(out):
    names = {}
    exec("\n".join(line.strip() for line in out.split("\n\n")[-1].splitlines()), names)
    return names.get("env") or names["pool"]


@pytest.mark.parametrize(("step", "kind"), [(0, UnityVectorEnv), (1, AgentPool)])
@pytest.mark.slow
def test_it_plays_each_number_of_players_and_its_line_opens(tmp_path, capsys, step, kind):
    agents = Countdown(decision_period=2), Countdown(decision_period=2, decision_step=step)
    player = FakePlayer(Scene(*agents, frame_seconds=0.005))
    build = player.build(tmp_path / "it's")
    briefly = ["--seconds", "0.2", "--time-scale", "1"]

    assert main(["bench", str(build), "--players", "2,1", *briefly]) == 0

    rates = table(out := capsys.readouterr().out)
    # Each player takes at most one agent step for each frame.
    assert list(rates) == [1, 2] and all(0 < rates[count] <= 220 * count for count in rates)
    assert all(log.count("action") for log in player.logs[-(1 + 2) :])
    with open_as_printed(out) as env:
        assert isinstance(env, kind) and f"Use {env.stats.resets} player" in out


@pytest.mark.parametrize(
    ("rates", "tried", "best"),
    [({1: 100, 2: 190, 4: 200}, [1, 2, 4], 2), ({1: 100, 2: 90}, [1, 2], 1)],
)
def test_it_doubles_until_that_gains_little(monkeypatch, capsys, rates, tried, best):
    monkeypatch.setattr(
        bench,
        "_measure",
        lambda _, sources, *rest: bench.Speed(len(sources), rates[len(sources)], 0.5),
    )

    assert main(["bench", "--fake", "arm", "--seconds", "0.1"]) == 0

    assert list(table(out := capsys.readouterr().out)) == tried
    assert out.endswith(f"process=True)] * {best}, single_step=True)\n")


def test_a_number_that_fails_is_named_and_the_rest_is_kept(fake_build, capsys):
    port = free_port()

    def crowd(scene):
        scene.seat = socket.socket()  # held for as long as this player lives
        try:
            scene.seat.bind(("127.0.0.1", port))
        except OSError:
            scene.crash(9)

    build = fake_build(Scene(Countdown(), timeline={1: crowd}))

    assert main(["bench", str(build), "--players", "1,2", "--seconds", "0.1"]) == 1

    out = capsys.readouterr().out
    assert list(table(out)) == [1] and "With 2 players it failed" in out and "Use 1 player:" in out


@pytest.mark.parametrize(
    ("scene", "front_end"),
    [("dungeon", "UnityGroupEnv"), ("dials", "UnityVectorEnv"), ("tictactoe", "AgentPool")],
)
def test_other_kinds_of_scene_are_played_within_their_masks(monkeypatch, capsys, scene, front_end):
    player = FakePlayer(scenes.make(scene))
    monkeypatch.setattr(target, "player", lambda _: player)  # in this process, to be quick

    assert main(["bench", "--fake", scene, "--players", "1", "--seconds", "0.3"]) == 0

    out, err = capsys.readouterr()
    assert table(out)[1] > 0 and f"unitybridge.{front_end}([" in out and not err
    assert player.log.count("action") > 0 == player.log.count("jam")


def test_a_scene_that_needs_its_resets_gets_them(monkeypatch, capsys):
    player = FakePlayer(VanishingOnAnyAction())
    monkeypatch.setattr(target, "player", lambda _: player)

    assert main(["bench", "Build", "--players", "1", "--seconds", "0.1"]) == 0
    assert "scene_reset=True" in capsys.readouterr().out and player.log.resets > 2


def test_it_lifts_a_frame_cap_for_the_players_that_it_measures(monkeypatch, capsys):
    player = FakePlayer(Capped(Countdown()))
    monkeypatch.setattr(target, "player", lambda _: player)

    assert main(["bench", "Build", "--players", "1", "--seconds", "0.5"]) == 0

    out = capsys.readouterr().out
    assert "times as fast" in out and "[unitybridge.Player('Build', quality_level=0)] * 1" in out
    assert {"key": "quality_level", "value": 0} in [each.data for each in player.log.events]


def test_a_task_that_ends_between_decisions_is_measured(monkeypatch, capsys):
    player = FakePlayer(probe_scene("c5", end_delay_frames=7))
    monkeypatch.setattr(target, "player", lambda _: player)

    assert main(["bench", "Build", "--players", "1", "--seconds", "1"]) == 0

    out = capsys.readouterr().out
    assert "single_step=True" in out and "actions_between_decisions" not in out


def test_bad_input_is_named(capsys):
    assert main(["bench", "--editor"]) == 2 and "build's path" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["bench", "--fake", "arm", "--players", "1,0"])
    assert "--players" in capsys.readouterr().err
