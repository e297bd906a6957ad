"""The examples that end in a model."""

import re

import numpy as np
import pytest

from support.examples import run_example
from support.extras import need_examples
from support.outside import data_file
from support.sensing import play
from unitybridge import UnityEnv, demo
from unitybridge.testing import FakePlayer, scenes

need_examples("onnxruntime")

from unitybridge import onnx  # noqa: E402


@pytest.fixture
def run(tmp_path, capsys):
    def run(*command):
        run_example(*command, "--out", tmp_path)
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_the_exported_clone_plays_nearly_as_well_as_its_expert(run):
    out = run("clone_demo.py", "--steps", 150)
    random, expert, model = map(float, re.findall(r"mean return, \w+: (\S+)", out))
    assert model > expert - (expert - random) / 10 > random


def test_a_real_demo_is_cloned_into_a_model_for_its_behavior(run, tmp_path):
    path = data_file("visual_chw_hybrid.demo")
    out = run("clone_demo.py", path, "--steps", 8)
    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at last", out).groups())
    assert last < first
    assert onnx.check(tmp_path / "clone.onnx", demo.read(path)).ok


def test_the_exported_arm_fits_the_sample_and_reaches_its_targets(run, tmp_path):
    out = run("train_arm.py", "--episodes", 150, "--export")
    at_random, trained = map(float, re.search(r"(\S+) at random, (\S+) trained", out).groups())
    report = onnx.check(tmp_path / "arm.onnx")
    assert (report.inputs, report.continuous_actions) == ({"obs_0": ("float32", (None, 2))}, 2)

    with UnityEnv(FakePlayer(scenes.make("arm"), seed=5), single_step=True) as env:
        miss = -np.mean(play(env, 200, onnx.Policy(tmp_path / "arm.onnx", env))["reward"])
    assert miss == pytest.approx(trained, rel=0.3)
    assert miss < at_random / 2
