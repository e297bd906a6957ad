"""Models whose weights are in another file, as mlagents-learn writes them from torch 2.9."""

import contextlib

import pytest

from support.model_files import doubler, node, onnx
from support.sensing import sensing_env
from unitybridge import UsageError
from unitybridge.onnx import Policy, check


@pytest.fixture(scope="module")
def env():
    with sensing_env([1], continuous=1)[0] as env:
        return env


@pytest.fixture
def path(tmp_path):
    model, path = doubler(), tmp_path / "run" / "Walker.onnx"
    model.opset_import[0].version = 18
    path.parent.mkdir()
    everything = {"size_threshold": 0, "convert_attribute": True}
    onnx.save(model, str(path), save_as_external_data=True, location="W-5.onnx.data", **everything)
    return path


@pytest.fixture
def weights(path):
    return path.with_name("W-5.onnx.data")


def edit(path, **entries):
    model = onnx.load(str(path), load_external_data=False)
    for entry in model.graph.initializer[-1].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def assert_runs(path, env):
    assert Policy(path, env)([0.25]).tolist() == [0.5]
    report = check(path, env, oldest_package=3)
    assert report.problems == ()
    assert "W-5.onnx.data. In Unity, put that beside the model" in report.notes[0]


def assert_refused(path, env, why):
    with pytest.raises(UsageError, match=why):
        Policy(path, env)
    (problem,) = check(path, env).problems
    assert why in problem


def test_the_weights_are_found_beside_the_model(path, env, monkeypatch):
    assert_runs(path, env)
    monkeypatch.chdir(path.parent.parent)
    assert_runs("run/Walker.onnx", env)


def test_the_trainers_final_copy_finds_the_weights_of_its_checkpoint(path, weights, env):
    path.with_suffix("").mkdir()
    weights.rename(path.with_suffix("") / weights.name)
    assert_runs(path, env)


def test_missing_weights_are_named_and_the_advice_cures_it(path, weights, env, monkeypatch):
    elsewhere = weights.rename(path.parent.parent / weights.name)
    monkeypatch.chdir(elsewhere.parent)
    assert_refused(path, env, "'W-5.onnx.data' is missing. Copy it beside the model")
    elsewhere.rename(weights)
    assert_runs(path, env)


def test_weights_that_are_cut_short_are_named(path, weights, env):
    weights.write_bytes(weights.read_bytes()[:-1])
    assert_refused(path, env, "W-5.onnx.data is shorter than the model says")


def test_a_pointer_in_place_of_the_weights_is_named(path, weights, env):
    weights.write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    assert_refused(path, env, "git lfs pull")


@pytest.mark.parametrize(
    ("entries", "why"),
    [
        ({"offset": -1}, "shorter than"),
        ({"length": 10**18}, "shorter than"),
        ({"length": "many"}, "damaged"),
        ({"location": "a\0b"}, "damaged"),
        ({"location": "."}, "is missing"),
    ],
)
def test_a_damaged_entry_is_named(path, env, entries, why):
    edit(path, **entries)
    assert_refused(path, env, why)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_no_file_outside_the_models_folder_is_read(path, weights, env, way):
    outside = path.parent.parent / "other.data"
    outside.write_bytes(weights.read_bytes())
    if way == "link":
        link = path.with_name("link.data")
        with contextlib.suppress(OSError):
            link.symlink_to(outside)
        if not link.is_symlink():  # Wine reports success, and makes nothing
            pytest.skip("Symbolic links cannot be made here.")
    edit(path, location={"parent": "../other.data", "absolute": outside, "link": "link.data"}[way])
    assert_refused(path, env, "outside the model's folder")


def test_a_tensor_in_a_subgraph_keeps_to_the_folder_too(path, env):
    model = onnx.load(str(path), load_external_data=False)
    branch = onnx.helper.make_graph([], "branch", [], [], [model.graph.initializer[-1]])
    branch.initializer[0].external_data[0].value = "../other.data"
    model.graph.node.append(node("If", ["obs_0"], ["y"], then_branch=branch, else_branch=branch))
    path.write_bytes(model.SerializeToString())
    assert_refused(path, env, "outside the model's folder")


def test_the_weights_given_in_place_of_the_model_are_named(weights):
    with pytest.raises(UsageError, match=r"the weights of a model.*Pass the \.onnx file"):
        check(weights)
