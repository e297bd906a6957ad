"""The benchmarks on the real engine still run, and count what the game played."""

import json
import subprocess
import sys

import pytest

from support import engine
from support.dotnet import read_events
from support.outside import ROOT

pytestmark = pytest.mark.engine


def steps_to_the_score(trainer, *flags):
    pytest.importorskip("torch")
    engine.build_path("Balls")
    flags = f"--trainers={trainer}", "--players=2", "--seeds=1", "--limit=200", *flags
    command = [sys.executable, ROOT / "benchmarks" / "training.py", *flags]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    cells = [cell.strip() for cell in done.stdout.splitlines()[-1].split("|")]
    assert cells[1:3] == ["2", trainer]
    return int(cells[5].replace(",", ""))


def test_our_learner_reaches_a_score_that_a_random_policy_does_not():
    steps = steps_to_the_score("train-threaded", "--score=3", "--buffer-size=1024")

    # A return of 3 takes at least 30 steps, and the score is the mean of 100 episodes.
    assert 100 * 30 <= steps < 30_000


def test_our_learner_masters_the_balls_in_fewer_steps_than_mlagents_learn_needs():
    assert steps_to_the_score("train") < 60_000


@pytest.mark.parametrize("loop", ["stock", "wrap", "vector"])
def test_a_speed_loop_counts_the_decisions_that_the_game_asked_for(tmp_path, loop):
    args = ["--copies", "3", "--events", str(tmp_path / "events")]
    game = {"build": str(engine.build_path("Balls")), "args": args, "quality_level": 0}
    program = f"from speed_worker import *; loop = {loop}(**{json.dumps(game)}); "
    program += "print(sum(next(loop) for _ in range(300))); loop.close()"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT / "benchmarks")
    events = read_events(tmp_path / "events")
    ends = sum(event["e"] == "end" for event in events)
    observed = next(event["decisions"] for event in events if event["e"] == "quit")

    # The game also observes at each end, and for the three decisions that were never answered.
    assert observed - ends - int(printed.split()[-1]) in range(4)
