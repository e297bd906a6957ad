"""What reaches a launched build: its command line, its variables and its log."""

import os
import socket
import subprocess
import sys
import tempfile

import pytest

from support.agents import Countdown
from support.faulty_builds import eventually
from support.programs import WINDOWS, write_program
from support.stock import free_port
from unitybridge import (
    BridgeWarning,
    Player,
    PlayerError,
    UnityEnv,
    UnityVectorEnv,
    UsageError,
    wrap,
)
from unitybridge.testing import FakePlayer, FakeUnityEnvironment

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
# As `xvfb-run` does: set a variable, and run the rest of the command line.
LAUNCHER = [
    sys.executable,
    "-c",
    "import os, subprocess, sys; os.environ['SCREEN'] = ':9'; "
    "sys.exit(subprocess.call(sys.argv[1:]))",
]


class Reporter(Countdown):
    def initialize(self):
        self.print(f"Launch {self.scene.launch}.")
        for name in ("SCREEN", "LEVEL", "no_proxy"):
            self.print(f"{name} is {os.environ.get(name)}.")

    def on_action_received(self, actions):
        if actions.continuous[0] == 13:
            self.scene.crash(3)
        super().on_action_received(actions)


def reporter(**options):
    return FakePlayer(Reporter(steps=5), process=True, **options)


def last_words(player):
    """The end of the player's log, as the error of a crash shows it."""
    with UnityEnv(player) as env, pytest.raises(PlayerError, match="code 3") as caught:
        env.reset()
        env.step([13])
    return caught.value.log_tail.splitlines()


def arguments(player):
    [launch] = [event for event in player.log.events if event.kind == "launch"]
    return list(launch.data["args"])


def test_arguments_arrive_as_they_were_typed():
    typed = ["two words", "R&D", "%PATH%", "$HOME", 'say "hi"', "C:\\odd\\", "^|>", "", "é"]
    player = reporter(no_graphics=True, args=typed)

    UnityEnv(player).close()

    assert arguments(player)[2 : 4 + len(typed)] == ["-nographics", "-batchmode", *typed]


def test_the_build_gets_its_variables_and_reaches_localhost_past_a_proxy(monkeypatch):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    said = last_words(reporter(env={"LEVEL": 3}))

    assert {"LEVEL is 3.", "no_proxy is 127.0.0.1,localhost."} <= set(said)
    assert "LEVEL" not in os.environ


def test_a_command_starts_the_build_and_passes_its_log_on():
    player = reporter(command=LAUNCHER)

    assert "SCREEN is :9." in last_words(player)
    assert arguments(player)[-2:] == ["-logFile", "-"]


@pytest.mark.parametrize("folder", ["image", "x" * 300], ids=["absent", "unreadable"])
def test_a_command_gets_a_path_that_only_it_can_see_as_it_was_typed(folder):
    echo, path = [sys.executable, "-c", "import sys; print(sys.argv[1])"], f"/{folder}/Game.x86_64"

    with pytest.raises(PlayerError) as caught:
        UnityEnv(Player(path, command=echo))

    assert caught.value.log_tail == path


def test_a_missing_command_is_named_and_the_build_is_not_blamed():
    with pytest.raises(PlayerError, match=r"^no-such-launcher could not be started.*`command`"):
        UnityEnv(reporter(command=["no-such-launcher"]))


@pytest.mark.skipif(WINDOWS, reason="Windows has no SIGTERM")
def test_a_command_gets_the_chance_to_stop_a_player_that_we_cannot_reach(tmp_path):
    code = """if True:
        import pathlib, signal, sys, time
        note = pathlib.Path(sys.argv[1])
        signal.signal(signal.SIGTERM, lambda *_: (note.write_text("stopped"), sys.exit()))
        note.touch()
        time.sleep(100)
    """
    note = tmp_path / "note"

    with wrap(Player("Game", command=[write_program(tmp_path / "docker", code), note])):
        assert eventually(note.exists)

    assert note.read_text() == "stopped"


@pytest.mark.parametrize("option", [{"command": ["nice"]}, {"env": {"A": "b"}}, {"log_dir": "x"}])
def test_the_editor_refuses_the_options_of_a_launch(option):
    with pytest.raises(UsageError, match="has no path"):
        UnityEnv(Player(port=free_port(), **option))


def first_lines(folder):
    return {file.name: file.read_text().splitlines()[0] for file in folder.iterdir()}


def test_log_dir_keeps_a_log_of_every_launch(tmp_path):
    player = reporter(log_dir=tmp_path / "new" / "logs")

    UnityVectorEnv([player] * 2).close()
    assert "Launch 2." in last_words(player)

    expected = {f"player-{launch + 1}.log": f"Launch {launch}." for launch in range(3)}
    assert first_lines(tmp_path / "new" / "logs") == expected


def test_players_that_are_given_one_log_file_each_write_their_own(tmp_path):
    player = reporter(args=["-logFile", tmp_path / "run.log"])

    with pytest.warns(BridgeWarning, match="run-2.log.*log_dir") as warned:
        UnityVectorEnv([player] * 3).close()
    UnityEnv(player).close()

    assert len(warned) == 1
    assert first_lines(tmp_path) == {
        "run.log": "Launch 3.",
        "run-2.log": "Launch 1.",
        "run-3.log": "Launch 2.",
    }


def test_a_player_of_another_process_does_not_take_the_log_file(tmp_path, fake_build):
    build, log = fake_build(Reporter(steps=5)), tmp_path / "logs" / "run.log"
    code = "import sys, unitybridge as u; u.UnityEnv(u.Player(sys.argv[1], args=sys.argv[2:]))"

    with UnityEnv(Player(build, args=["-logFile", log])):
        subprocess.run([sys.executable, "-c", code, build, "-logFile", log], check=True)

    assert sorted(first_lines(log.parent)) == ["run-2.log", "run.log"]


def test_a_log_that_cannot_be_written_is_not_blamed_on_the_build(tmp_path, fake_build, monkeypatch):
    build, blocked = fake_build(Reporter(steps=5)), tmp_path / "a file"
    blocked.touch()

    with pytest.raises(PlayerError, match=r"log cannot be written.*another `log_dir`"):
        UnityEnv(Player(build, log_dir=blocked / "logs"))
    monkeypatch.setattr(tempfile, "tempdir", str(blocked))
    with pytest.raises(PlayerError, match=r"log cannot be written.*TMPDIR"):
        UnityEnv(build)


def answers(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one loopback address")
@pytest.mark.parametrize("host", [None, "127.0.0.2"])
def test_host_is_listened_on_besides_the_address_that_unity_dials(host):
    port = free_port()

    with UnityEnv(reporter(host=host, port=port)):
        assert answers("127.0.0.2", port) == bool(host)
        assert not answers("127.0.0.3", port)


def test_a_host_beyond_loopback_is_warned_of_before_anything_listens():
    with pytest.warns(BridgeWarning, match="no authentication") as warned:
        Player(host="0.0.0.0")

    assert warned[0].filename == __file__


def test_a_subclasses_property_reaches_the_launch():
    class Headless(FakePlayer):
        no_graphics = property(lambda self: True, lambda self, value: None)

    player = Headless(Reporter(steps=5), process=True)
    UnityEnv(player).close()

    assert "-nographics" in arguments(player)


def test_a_stock_subclasses_close_is_called():
    class Tidy(FakeUnityEnvironment):
        closes = 0

        def close(self):
            self.closes += 1
            super().close()

    tidy = Tidy(Countdown(steps=1))
    wrap(tidy).close()

    assert tidy.closes == 1
