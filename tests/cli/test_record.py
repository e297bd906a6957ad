"""`unitybridge record`."""

import subprocess
import sys

import pytest

from support.agents import Dice
from support.command import main
from unitybridge import PlayerError, UnityEnv
from unitybridge.testing import FakePlayer, Scene


def replay_as_printed(capsys):
    names = {}
    exec("\n".join(line.strip() for line in capsys.readouterr().out.splitlines()[-2:]), names)
    return names["source"]


def observations_until_the_end(source):
    seen = []
    with UnityEnv(source) as env, pytest.raises(PlayerError) as caught:
        seen.append(env.reset(seed=3)[0].tolist())
        while True:
            obs, _, ended, _, _ = env.step([0.0])
            seen += [obs.tolist(), env.reset()[0].tolist()] if ended else [obs.tolist()]
    return seen, caught.value


def test_the_printed_line_replays_what_the_game_sent(tmp_path, capsys):
    player, tape = FakePlayer(Dice()), tmp_path / "new folder" / "it's.rec"
    build = player.build(tmp_path / "Dice")

    assert main(["record", str(build), "-o", str(tape), "--steps", "12", "--seed", "3"]) == 0

    seen, end = observations_until_the_end(replay_as_printed(capsys))
    sent = [obs for episode in player.log.episodes() for obs in episode.observations]
    assert len(seen) == 14 and seen == [pytest.approx(each) for each in sent]
    assert "ends after 12 exchanges" in str(end)


def test_a_crash_is_kept_and_fails_the_command(tmp_path, capsys, fake_build):
    timeline = {3: lambda s: (s.print("Boom"), s.crash(7))}
    build = fake_build(Scene(Dice(), timeline=timeline, fixed_updates_per_frame=1))

    assert main(["record", str(build), "-o", str(tmp_path / "crash.rec")]) == 1

    seen, end = observations_until_the_end(replay_as_printed(capsys))
    assert (len(seen), end.exit_code) == (3, 7) and "Boom" in end.log_tail


def test_another_file_is_not_overwritten(tmp_path, capsys):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")

    assert main(["record", "--fake", "arm", "-o", str(notes)]) == 2
    assert "is no recording" in capsys.readouterr().err and notes.read_text() == "mine"


def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path):
    command = [sys.executable, "-m", "unitybridge", "record", "--fake", "arm", "--steps", "3"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    with subprocess.Popen([*command, "-o", tmp_path / "arm.rec"], **pipes) as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 141)
