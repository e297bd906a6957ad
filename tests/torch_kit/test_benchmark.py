"""The training benchmark still trains, and counts what the game played."""

import subprocess
import sys

import pytest

from support.outside import ROOT


@pytest.mark.slow
def test_our_learner_reaches_a_score_that_a_random_policy_does_not():
    flags = ["--trainers=background", "--players=2", "--seeds=1", "--score=3", "--buffer-size=1024"]
    command = [sys.executable, ROOT / "benchmarks" / "training.py", *flags, "--limit=200"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    cells = [cell.strip() for cell in done.stdout.splitlines()[-1].split("|")]
    assert cells[1:3] == ["2", "background"]
    # A return of 3 takes at least 30 steps, and the score is the mean of 100 episodes.
    assert 100 * 30 <= int(cells[5].replace(",", "")) < 30_000
    assert 0 < int(cells[7].rstrip("%")) < 100
