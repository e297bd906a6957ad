"""The overhead benchmark's loops still run, and its checks notice work that was not done."""

import json
import subprocess
import sys

import pytest

from support.outside import ROOT

pytestmark = pytest.mark.slow
SCENE = {"agents": 1, "sensors": [[2]], "ending": 1.0}
# A loop that claims steps which it never takes.
IDLER = "from load import loops; loops.Vector.step = lambda self, turn, step=loops.Vector.step: "
IDLER += "self.steps or step(self, turn); from load.worker import main; main()"


def run_worker(start, loop, **scene):
    command = [sys.executable, *start, loop, json.dumps(SCENE | scene), sys.executable]
    return subprocess.run(
        command, cwd=ROOT / "benchmarks", input="0.01\n", capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("loop", "scene"),
    [
        ("vector", {"agents": 9, "masks": True, "ending": 0.1}),
        ("pool", {"behaviors": 2, "sensors": [[2], [3]]}),
        ("episodes", {}),
        ("single_step", {"agents": 3}),
        ("pool", {"agents": 3, "ending": 0.1, "staggered": True}),
        ("groups", {"agents": 9, "ending": 0.1, "members": 3}),
    ],
)
def test_a_loop_passes_the_benchmarks_checks(loop, scene):
    done = run_worker(["-m", "load.worker"], loop, **scene)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]).keys() == {"rate", "cpu"}


def test_a_loop_that_skips_steps_is_caught():
    done = run_worker(["-c", IDLER], "vector")
    assert done.returncode and "did not get what the player sent" in done.stderr
