"""Demos, models, weights and pickled buffers that the releases wrote open whole today."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from support.outside import ROOT
from support.released import FIRST_RELEASE, RELEASE, released_source

torch = pytest.importorskip("torch")
pytest.importorskip("onnxruntime")

from compatibility import store  # noqa: E402
from unitybridge import demo, onnx  # noqa: E402
from unitybridge.torch import ReplayBuffer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


@pytest.fixture(scope="module", params=[FIRST_RELEASE, RELEASE], ids=lambda commit: commit[:7])
def source(request):
    return released_source(request.param)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("stored")
    path = os.pathsep.join(map(str, [source, ROOT / "tests"]))
    command = [sys.executable, store.__file__, folder]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    return folder


@pytest.fixture(scope="module")
def expected(folder, source):
    expected = torch.load(folder / "expected.pt", weights_only=False)
    assert expected["source"].startswith(str(source))
    return expected


@pytest.fixture(scope="module")
def env():
    with store.make_env() as env:
        return env


@pytest.fixture(scope="module")
def recording(folder):
    return demo.read(folder / "next.demo")


def assert_same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("pairing", store.PAIRINGS)
def test_a_demo_gives_the_same_transitions(folder, expected, env, pairing):
    found = demo.read(folder / f"{pairing}.demo", action_record=pairing)

    assert len(found) == 22
    assert (found.observation_space, found.action_space) == (
        env.observation_space,
        env.action_space,
    )
    assert_same(store.columns(found), expected[f"{pairing}.demo"])


@pytest.mark.parametrize("name", ["plain.onnx", "recurrent.onnx"])
def test_a_model_passes_the_check_and_acts_the_same(folder, expected, env, recording, name):
    # b6b3652 wrote a memory with a Where on which ML-Agents 2.x throws, and the check says so.
    problems = " ".join(onnx.check(folder / name, env).problems)
    assert not problems or (name == "recurrent.onnx" and "gives a Where" in problems)
    assert onnx.check(folder / name, env, oldest_package=3).problems == ()
    assert np.ptp(expected[name]["continuous"], axis=0).any()
    assert_same(store.actions(folder / name, env, recording), expected[name])


def test_an_encoders_weights_and_a_whole_encoder_give_the_same_features(
    folder, expected, env, recording
):
    encoder = store.make_encoder(env)
    encoder.load_state_dict(torch.load(folder / "weights.pt", weights_only=True))
    whole = torch.load(folder / "encoder.pt", weights_only=False)

    assert expected["features"].any()
    for each in (encoder, whole):
        assert_same(each(recording.obs), expected["features"])
        each.update_statistics(recording.next_obs)
    assert_same(whole.state_dict(), encoder.state_dict())


@pytest.mark.parametrize("name", ["partly.pickle", "wrapped.pickle"])
def test_a_pickled_buffer_goes_on_the_same_and_can_be_saved(
    folder, expected, recording, name, tmp_path
):
    buffer = pickle.loads((folder / name).read_bytes())
    buffer.save(tmp_path / "buffer")

    for each in (buffer, ReplayBuffer.load(tmp_path / "buffer")):
        assert_same(store.go_on(each, recording), expected[name])
