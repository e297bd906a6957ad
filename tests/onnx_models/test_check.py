"""The checker, on real models and on models broken in one way each."""

import json
import random

import numpy as np
import pytest

from support.model_files import buffer_reader, counter, declare, doubler, node, onnx, saved
from support.outside import data_file
from support.sensing import sensing_env
from unitybridge import UsageError
from unitybridge.onnx import check

SOUND = [
    "3dball_continuous",
    "basic_discrete",
    "hallway_recurrent",
    "maze_visual",
    "asteroids_mla4",
]


def real(name):
    return data_file(f"{name}.onnx")


@pytest.mark.parametrize("name", [*SOUND, "hybrid_lstm", "gridfood_hybrid_v2"])
def test_a_real_model_agrees_with_its_published_facts(name):
    facts = json.loads(data_file("facts.json").read_text())["onnx"][f"{name}.onnx"]
    constants = facts["constant_outputs"]
    report = check(real(name))

    assert report.ok == (name != "hybrid_lstm")
    assert [report.version] == constants["version_number"]
    assert [report.memory_size] == constants["memory_size"]
    assert [report.continuous_actions] == constants.get("continuous_action_output_shape", [0])
    assert [list(report.discrete_branches)] == constants.get("discrete_action_output_shape", [[]])
    assert report.inputs == {
        i["name"]: ("float32", (None, *i["shape"][1:])) for i in facts["inputs"]
    }
    assert list(report.outputs) == [each["name"] for each in facts["outputs"]]


def test_a_model_of_the_old_contract_is_old_and_not_broken():
    report = check(real("gridfood_hybrid_v2"))
    assert report.problems == ()
    assert "old contract (version_number 2)" in report.notes[0]


def test_a_model_that_keeps_a_memory_of_a_terminal_gets_a_note():
    assert "starts from that memory" in check(real("hallway_recurrent")).notes[0]
    assert check(real("basic_discrete")).notes == ()


def test_a_new_opset_is_a_problem_only_for_the_oldest_package(tmp_path):
    model = doubler()
    model.opset_import[0].version = 18
    (problem,) = check(saved(model, tmp_path)).problems
    report = check(saved(model, tmp_path), oldest_package=3)

    assert "oldest_package=3" in problem
    assert report.ok and "opset 18" in report.notes[-1]


def test_a_long_name_makes_no_long_problem(tmp_path):
    model = counter()
    model.graph.input.append(declare("x" * 10**6, "batch", 1))
    (problem,) = check(saved(model, tmp_path)).problems
    assert len(problem) < 1000 and problem.endswith("Sensors go to obs_0, obs_1, ...")


def test_an_output_that_nothing_makes_matters_only_if_unity_reads_it(tmp_path):
    model = doubler()
    gone = ("is_continuous_control", "action_output_shape", "discrete_action_output_shape", "value")
    model.graph.output.extend(declare(name, 1) for name in gone)
    assert check(saved(model, tmp_path)).ok

    model.graph.output.append(declare("deterministic_continuous_actions", "batch", 1))
    (problem,) = check(saved(model, tmp_path)).problems
    assert "deterministic_continuous_actions is declared, but nothing" in problem


def test_a_buffer_sensor_as_the_trainer_takes_it_suits_one_engine_only(tmp_path):
    later, earlier = buffer_reader(reorders=False), buffer_reader(reorders=True)
    assert "mixes up the rows and columns of obs_0" in check(saved(later, tmp_path)).problems[0]
    assert check(saved(later, tmp_path), oldest_package=3).ok

    report = check(saved(earlier, tmp_path))
    assert report.ok and "acts wrongly in later versions" in report.notes[0]
    assert check(saved(earlier, tmp_path), oldest_package=3).problems == report.notes[:1]


def test_a_memory_of_size_zero_is_reported():
    (quirk,) = check(real("hybrid_lstm")).problems
    assert "memory_size is 0, though recurrent_in takes 128" in quirk


@pytest.mark.parametrize("name", SOUND)
def test_each_tensor_is_named_when_it_is_removed(name, tmp_path):
    whole = onnx.load(real(name))
    for side in ("input", "output"):
        for index, tensor in enumerate(getattr(whole.graph, side)):
            model = onnx.ModelProto.FromString(whole.SerializeToString())
            del getattr(model.graph, side)[index]
            report = check(saved(model, tmp_path))
            (said,) = report.notes if "deterministic" in tensor.name else report.problems
            assert tensor.name in said.replace(",", " ").split()


@pytest.mark.parametrize("tensor", ["obs_0", "action_masks", "recurrent_in"])
def test_an_input_that_an_exporter_folded_away_is_named(tensor, tmp_path):
    model = onnx.load(real("hallway_recurrent"))
    (dropped,) = (each for each in model.graph.input if each.name == tensor)
    shape = [dim.dim_value or 1 for dim in dropped.type.tensor_type.shape.dim]
    model.graph.input.remove(dropped)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), tensor))
    assert f"The input {tensor} is missing" in check(saved(model, tmp_path)).problems[0]


def constant(model, name, value):
    (stored,) = (each for each in model.graph.initializer if each.name == name)
    stored.CopyFrom(onnx.numpy_helper.from_array(value, name))
    (output,) = (each for each in model.graph.output if each.name == name)
    output.type.tensor_type.elem_type = stored.data_type


def extra_output(model, operator, name, **options):
    model.graph.node.append(node(operator, ["obs_0"], [name], **options))
    model.graph.output.append(declare(name, "batch", 5))


def first_input(*shape, **options):
    return lambda model: model.graph.input[0].CopyFrom(declare("obs_0", *shape, **options))


def external(model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda m: constant(m, "version_number", np.int64([3])), "version_number is int64"),
        (lambda m: constant(m, "version_number", np.float32([4])), "version_number is 4"),
        (lambda m: constant(m, "version_number", np.float32([np.nan])), "holds no number"),
        (
            lambda m: constant(m, "version_number", np.float32([2])),
            "refuse it, since it has memory",
        ),
        (lambda m: constant(m, "memory_size", np.float32([8])), "It must take (1, 8)"),
        (lambda m: constant(m, "continuous_action_output_shape", np.float32([0])), "below 1"),
        (lambda m: constant(m, "continuous_action_output_shape", np.float32([2])), "be (1, 2)"),
        (first_input(1, 5), "first dimension of the input obs_0 is fixed"),
        (first_input("batch", "n"), "open dimension after the first"),
        (first_input("batch", 5, dtype=onnx.TensorProto.DOUBLE), "obs_0 is float64"),
        (first_input("batch", 2**40), "sizes that no sensor has"),
        (lambda m: m.graph.input.append(declare("speed", "batch", 1)), "unknown input speed"),
        (lambda m: m.graph.input.append(declare("obs_2", "batch", 1)), "obs_1 is missing"),
        (lambda m: m.graph.input.append(declare("epsilon", "batch", 1)), "the old contract"),
        (lambda m: extra_output(m, "Relu", "raw_continuous_actions"), "needs another name"),
        (lambda m: extra_output(m, "Erf", "value"), "(Barracuda) has no Erf"),
        (lambda m: extra_output(m, "Relu", "value", domain="mine"), "Unity has no mine.Relu"),
        (lambda m: extra_output(m, "Relu", "discrete_actions"), "It must be an integer"),
        (lambda m: setattr(m.opset_import[0], "version", 18), "opset 18"),
        (lambda m: m.graph.initializer.pop(), "action_output_shape is declared, but nothing"),
        (external, "weights are in other files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_breach_of_the_contract_is_named(tmp_path, damage, named):
    model = counter()
    assert check(saved(model, tmp_path)).ok
    damage(model)
    assert named in " ".join(check(saved(model, tmp_path)).problems)


@pytest.mark.parametrize(
    ("sensors", "actions", "named"),
    [
        ([6], {"continuous": 1}, "obs_0 takes (5,), and 'v0' gives (6,)"),
        ([5, 2], {"continuous": 1}, "obs_1 is missing, so the model cannot see the sensor 'v1'"),
        ([5], {"continuous": 1, "branches": (2,)}, "has 1 and [2]"),
    ],
)
def test_a_model_for_another_behavior_is_told_apart(tmp_path, sensors, actions, named):
    env, _ = sensing_env(sensors, **actions)
    with env:
        (problem,) = check(saved(counter(), tmp_path), env).problems
    assert named in problem


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04\0\0", "PyTorch checkpoint.*export"),
        (b"\x02\x08\x01" + bytes(40), "a demonstration .*, not an ONNX model"),
        (counter().SerializeToString()[:90], "cut short or damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, data, named):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(UsageError, match=named):
        check(tmp_path / "model.onnx")


def test_random_damage_gives_a_report_or_a_usage_error(tmp_path):
    original, chance, outcomes = counter().SerializeToString(), random.Random(0), set()
    for _ in range(400):
        data = bytearray(original)
        data[chance.randrange(len(data))] = chance.choice([0, 1, 7, 255, chance.randrange(256)])
        (tmp_path / "model.onnx").write_bytes(data)
        try:
            outcomes.add(check(tmp_path / "model.onnx").ok)
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}
