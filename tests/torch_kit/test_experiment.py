"""examples/experiment.py climbs its curriculum, also if it is killed on the way."""

import re
import subprocess
import sys
import time

import numpy as np
import pytest

from support.examples import EXAMPLES, run_example, wait_for_a_new_log_name

pytest.importorskip("torch.utils.tensorboard")
moviepy = pytest.importorskip("moviepy")
pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
SCRIPT = EXAMPLES / "experiment.py"


@pytest.fixture
def run(tmp_path):
    return lambda flags: run_example(f"{SCRIPT.name} {flags}", "--out", tmp_path)


def logged(folder, key):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [(each.step, each.value) for each in EventAccumulator(str(folder)).Reload().Scalars(key)]


@pytest.mark.slow
def test_a_killed_run_goes_on_and_crosses_the_whole_river(run, tmp_path):
    command = [sys.executable, SCRIPT, "--steps", "10000000", "--out", tmp_path]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.npz").exists():
            time.sleep(0.01)
        process.kill()
    with np.load(tmp_path / "checkpoint.npz") as file:
        q, lesson, step = file.values()
    assert q.any()
    kept = run(f"--resume --steps {step}")
    assert (kept["q"] == q).all() and kept["lesson"] == lesson
    wait_for_a_new_log_name()

    result = run(f"--resume --steps {step + 400}")["result"]

    steps, lessons = zip(*logged(tmp_path, "lesson"), strict=True)
    assert list(steps) == list(range(25, step + 401, 25))
    assert sorted(lessons) == list(lessons) and {*lessons} == {0, 1, 2, 3, 4, 5}
    assert logged(tmp_path, "stones/rows_left")[-1][1] == 0
    assert result.returns.tolist() == [1] * 6 and not result.inexact
    assert np.isin([4, 4, 8, 8, 12, 12] - result.lengths, [0, 1]).all()
    with moviepy.VideoFileClip(tmp_path / "videos" / "rl-video-episode-5.mp4") as clip:
        assert clip.n_frames == result.lengths[5] + 1


@pytest.mark.slow
def test_without_the_curriculum_it_learns_nothing(run):
    assert run("--lessons 12 --steps 400")["q"].max() == 0


def test_few_lines_are_not_the_algorithm():
    marked = re.findall(r"  # (log|curriculum|evaluate|video|resume)$", SCRIPT.read_text(), re.M)

    assert len(marked) <= 11 and len({*marked}) == 5
