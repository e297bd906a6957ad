"""The package's samples and ML-Agents' own components, on the real engine."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import engine
from support.extras import need_examples
from support.outside import ROOT, missing
from unitybridge import UnityEnv, UnityGroupEnv, UnityVectorEnv

pytestmark = pytest.mark.engine


def test_the_readmes_command_trains_the_arm_sample(tmp_path):
    if Path(sys.prefix) != ROOT / ".venv":
        missing("run.py would have to install, with no network. Use `python run.py engine`.")
    command = [sys.executable, ROOT / "run.py", "train", "--build", engine.build_path("Arm")]
    done = subprocess.run([*command, "--out", tmp_path], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    at_random, trained = re.search(r"reward: (\S+) at random, (\S+) trained", done.stdout).groups()
    assert float(at_random) < -0.5 and float(trained) > -0.05
    assert "2400 episodes, 2400 first observations, 1 RESET" in done.stdout


@pytest.mark.parametrize(
    ("scene", "steps", "script", "gain"),
    [("Balls", 20_000, "ppo.py", 3), ("Dungeon", 6000, "mappo.py", 0.3)],
)
def test_one_command_trains_a_model_for_many_arenas(tmp_path, scene, steps, script, gain):
    need_examples("onnxruntime")
    command = [sys.executable, ROOT / "examples" / "train.py", "--build", engine.build_path(scene)]
    command += ["--arg=--copies", "--arg=12", f"--steps={steps}", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    at_random, trained = re.search(r": (\S+) .* at random, (\S+) .* trained$", done.stdout).groups()
    assert f"examples/{script}" in done.stdout and float(trained) > float(at_random) + gain
    assert (tmp_path / "model.onnx").exists()


def test_the_dungeon_is_won_by_the_one_who_drops_out():
    with UnityGroupEnv(engine.player("Dungeon", "--copies", 2)) as env:
        obs, _ = env.reset(options={"start": 0})
        ended = np.zeros(2, bool)
        while not ended.any():
            _, is_open, is_nearest = np.moveaxis(obs["members"], -1, 0)
            action = np.where((is_nearest == 1) & (is_open == 0), 1, 2)
            obs, _, terminated, truncated, info = env.step(action.reshape(env.action_space.shape))
            ended = terminated | truncated

    assert terminated.tolist() == [True, True]
    assert info["final_info"]["end_label"].tolist() == ["escaped"] * 2


def test_replicated_arenas_have_the_names_that_the_replicator_gives():
    with UnityVectorEnv(engine.player("Areas", num_areas=3)) as env:
        _, info = env.reset()

    assert info["arena"].tolist() == ["Court", "Court (1)", "Court (2)"]


def test_a_picture_arrives_as_it_was_drawn_whether_raw_or_as_a_png():
    channel, y, x = np.indices((3, 4, 5))
    drawn = 40 * channel + 10 * y + 3 * x
    with UnityEnv(engine.player("Sensors")) as env:
        obs, _ = env.reset()

    np.testing.assert_array_equal(obs["png"], drawn)
    np.testing.assert_allclose(obs["raw"], drawn / 255, atol=1e-6)
