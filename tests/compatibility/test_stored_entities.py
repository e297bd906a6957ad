"""Weights of the release, which flattened a Buffer Sensor, act and go on learning as they did."""

import os
import subprocess
import sys

import pytest

from support.released import ROOT, released_source

torch = pytest.importorskip("torch")

from compatibility import store_entities  # noqa: E402


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    file = tmp_path_factory.mktemp("entities") / "stored.pt"
    path = os.pathsep.join(map(str, [released_source(), ROOT / "tests"]))
    command = [sys.executable, store_entities.__file__, file]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    stored = torch.load(file, weights_only=False)
    assert stored["source"].startswith(str(released_source()))
    return stored


@pytest.mark.parametrize("case", store_entities.CASES, ids=str)
def test_a_checkpoint_resumes_with_an_optimizer_that_was_made_before_the_load(stored, case):
    weights, moments, obs, output, after_a_step = stored[case]
    network, optimizer, _ = store_entities.make(*case)

    network.load_state_dict(weights)
    optimizer.load_state_dict(moments)

    assert torch.equal(network(obs), output)
    assert not torch.equal(output, after_a_step)
    assert torch.equal(store_entities.learn(network, optimizer, obs), after_a_step)
