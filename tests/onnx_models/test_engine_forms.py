"""Forms that Unity's engines get wrong: `check` names each, and `export` writes none.

Barracuda 2.0.0 gave other results than onnxruntime, or failed, for the graphs that PyTorch's own
exporter makes of the policies in REWRITTEN and REFUSED. So did Sentis 2.1.0 for those in IN_SENTIS.
Both agreed on the models that `export` makes of them.
"""

import inspect
import io
import math
import warnings

import numpy as np
import pytest

from support.model_files import assemble, declare, node, onnx, saved
from support.sensing import sensing_env
from unitybridge import UsageError
from unitybridge.testing import BufferSensor, ImageSensor

torch = pytest.importorskip("torch")

import onnxruntime  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from unitybridge.onnx import check, export  # noqa: E402

VECTOR, PICTURE = (6,), (3, 6, 8)
STEPS = torch.linspace(1, 2, 6)


class Policy(nn.Module):
    """`function(obs, *layers)`, with each agent's result as a row of actions."""

    def __init__(self, shape, function, *layers):
        super().__init__()
        self.shape, self.function, self.layers = shape, function, nn.ModuleList(layers).eval()
        self.width = function(torch.zeros(3, *shape), *layers).numel() // 3

    def forward(self, obs):
        result = self.function(obs, *self.layers)
        return result if result.dim() == 2 else result.reshape(-1, self.width)

    def env(self):
        sensor = ImageSensor(self.shape, png=False) if len(self.shape) == 3 else self.shape[0]
        env, _ = sensing_env([sensor], continuous=self.width)
        env.close()
        return env


def layers(shape, *modules):
    return Policy(shape, lambda obs, net: net(obs), nn.Sequential(*modules))


def grid(obs):
    return obs.reshape(-1, 2, 3)


def two_readers(obs):
    shared = grid(obs)
    return shared.transpose(1, 2).reshape(-1, 6) + shared.sum(1).repeat(1, 2)


def with_deviation(obs):
    return sum(torch.broadcast_tensors(obs, STEPS))


def after_lstm(obs, lstm):
    return lstm(grid(obs))[0]


torch.manual_seed(0)
SLOPES = nn.PReLU(6)
nn.init.normal_(SLOPES.weight)
REWRITTEN = {
    "Where": Policy(VECTOR, lambda obs: torch.where(obs[:, :1] > 0, obs, -obs)),
    "Flatten": layers(PICTURE, nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(48, 2)),
    "Expand that adds axes": Policy(VECTOR, with_deviation),
    "broadcast in an Expand": Policy(VECTOR, lambda obs: obs[:, None].expand(-1, 3, -1)),
    "Split's later output": Policy(
        VECTOR, lambda obs: torch.cat([part.sum(1, True) for part in obs.split([2, 4], 1)], 1)
    ),
    "Split without sizes": layers(VECTOR, nn.GLU()),
    "batch size at 1": Policy(VECTOR, lambda obs: obs.view(obs.size(0), 2, 3).sum(1)),
    "Concat": Policy(VECTOR, lambda obs: torch.cat([obs, torch.zeros(obs.size(0), 2)], 1)),
    "one agent only": Policy(VECTOR, torch.ones_like),
    "Cast to int64": Policy(VECTOR, lambda obs: (3 * obs + 0.5).long().float()),
    "Cast to bool": Policy(VECTOR, lambda obs: (obs + 0.5).relu().bool().float()),
    "negative index": Policy(VECTOR, lambda obs: obs[:, [3, 0, -1]]),
    "index in a Gather": Policy(VECTOR, lambda obs: STEPS[(obs > 0).long() - 1]),
    "axes that a ReduceSum drops": Policy(PICTURE, lambda obs: obs.sum((3, 2))),
    "LogSoftmax": layers(PICTURE, nn.LogSoftmax(3)),
    "matrix": Policy(PICTURE, lambda obs: obs + torch.linspace(0, 1, 48).reshape(6, 8)),
    "Sub takes": Policy(VECTOR, lambda obs: (grid(obs) @ torch.eye(3) - torch.ones(3)).tanh()),
    "Gemm": Policy(VECTOR, lambda obs: torch.addmm(obs, obs, torch.ones(6, 6), alpha=2)),
    "PRelu": layers(VECTOR, SLOPES),
    "GroupNorm": layers(PICTURE, nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4)),
    "padding of a Conv": Policy(
        PICTURE, lambda obs, conv: conv(obs + 1), nn.Conv2d(3, 2, 3, padding=1)
    ),
    "uneven padding": layers(PICTURE, nn.Conv2d(3, 3, 3, padding=(1, 0), groups=3)),
    "drops a Transpose": Policy(
        PICTURE, lambda obs, conv: conv(obs.permute(0, 3, 1, 2)), nn.Conv2d(8, 2, 2)
    ),
    "Reshape beside a convolution": Policy(
        VECTOR, lambda obs, conv: conv(obs.view(-1, 1, 6, 1)), nn.Conv2d(1, 3, (2, 1))
    ),
    "two readers": Policy(VECTOR, two_readers),
    "square window": layers(PICTURE, nn.MaxPool2d((6, 8))),
    "Pad": Policy(VECTOR, lambda obs: functional.pad(obs, (1, 2), value=3)),
    "LSTM": Policy(VECTOR, after_lstm, nn.LSTM(3, 2, bias=False, batch_first=True)),
}
IN_SENTIS = {
    "Cast to bool": REWRITTEN["Cast to bool"],
    "scaled": Policy(VECTOR, lambda obs: STEPS * obs.sigmoid()),
    "squared": Policy(VECTOR, lambda obs: (gate := obs.sigmoid()) * gate),
    "an Add and then a Sub": Policy(VECTOR, lambda obs: (2 * STEPS - (obs + STEPS)).tanh()),
}
REFUSED = {
    "two strides": layers(PICTURE, nn.Conv2d(3, 2, 2, (2, 1))),
    "Conv in groups": layers(PICTURE, nn.Conv2d(3, 6, 3, groups=3)),
    "square window": layers(PICTURE, nn.AvgPool2d((2, 3))),
    "TopK": Policy(VECTOR, lambda obs: obs.topk(2, 1)[0]),
    "forward LSTM": Policy(VECTOR, after_lstm, nn.LSTM(3, 2, bidirectional=True, batch_first=True)),
}
UNVERIFIED = {
    "this ConvTranspose": layers(PICTURE, nn.ConvTranspose2d(3, 2, 2)),
    "pairs the agents": Policy(VECTOR, lambda obs: (obs @ obs.T).softmax(1) @ obs),
    "more than four axes": Policy(PICTURE, lambda obs: obs.view(-1, 3, 2, 3, 8).sum(2)),
}


def as_pytorch_writes_it(policy, folder):
    file = io.BytesIO()
    older = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            policy,
            torch.zeros(3, *policy.shape),
            file,
            opset_version=9,
            input_names=["obs_0"],
            output_names=["continuous_actions"],
            dynamic_axes={"obs_0": [0]},
            **older,
        )
    graph = onnx.load_from_string(file.getvalue()).graph
    sizes = {"memory_size": [0], "continuous_action_output_shape": [policy.width]}
    model = assemble(graph.node, graph.input, graph.output, {"version_number": [3], **sizes})
    model.graph.initializer.extend(graph.initializer)
    return saved(model, folder)


def actions(model, obs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(["continuous_actions"], {"obs_0": obs})[0]


@pytest.mark.parametrize(("named", "policy"), [*REWRITTEN.items(), *REFUSED.items()])
def test_a_form_that_barracuda_gets_wrong_is_named_in_any_model(tmp_path, named, policy):
    problems = check(as_pytorch_writes_it(policy, tmp_path)).problems
    assert [each for each in problems if named in each and "oldest_package=3" in each]


@pytest.mark.parametrize("named", REWRITTEN | IN_SENTIS)
def test_export_writes_it_in_another_form_with_the_same_actions(tmp_path, named):
    policy, path = (REWRITTEN | IN_SENTIS)[named], tmp_path / "model.onnx"
    export(policy, policy.env(), path)

    assert check(path).ok
    obs = torch.randn(5, *policy.shape)
    with torch.no_grad():
        np.testing.assert_allclose(actions(onnx.load(path), obs.numpy()), policy(obs), atol=1e-4)


@pytest.mark.parametrize(("named", "policy"), [*REFUSED.items(), *UNVERIFIED.items()])
def test_a_form_without_a_known_substitute_needs_a_later_package(tmp_path, named, policy):
    path = tmp_path / "model.onnx"
    with pytest.raises(UsageError, match=f"{named}.*oldest_package=3"):
        export(policy, policy.env(), path)
    assert not path.exists()
    assert export(policy, policy.env(), path, oldest_package=3).ok


@pytest.mark.parametrize(
    ("named", "policy"),
    [*IN_SENTIS.items(), ("groups", layers(PICTURE, nn.ConvTranspose2d(3, 3, 2, groups=3)))],
)
def test_a_form_that_sentis_imports_wrongly_is_named_for_every_package(tmp_path, named, policy):
    (problem,) = check(as_pytorch_writes_it(policy, tmp_path), oldest_package=4).problems
    assert "Sentis" in problem and named in problem


@pytest.mark.parametrize(
    ("plain", "deterministic", "merged"),
    [
        (("Identity", "mean"), ("Identity", "mean"), True),
        (("Identity", "mean"), ("Identity", "again"), True),
        (("Identity", "mean"), ("Identity", "continuous_actions"), True),
        (("Tanh", "mean"), ("Tanh", "again"), True),
        (("Tanh", "mean"), ("Identity", "continuous_actions"), False),
        (("Tanh", "mean"), ("Tanh", "obs_0"), False),
        (("RandomNormalLike", "mean"), ("RandomNormalLike", "mean"), False),
    ],
)
def test_outputs_that_sentis_merges_and_then_cannot_save_are_named(
    tmp_path, plain, deterministic, merged
):
    names = "continuous_actions", "deterministic_continuous_actions"
    nodes = [node("Relu", ["obs_0"], [name]) for name in ("mean", "again")]
    for name, (operator, source) in zip(names, (plain, deterministic), strict=True):
        nodes.append(node(operator, [source], [name]))
    sizes = {"version_number": [3], "memory_size": [0], "continuous_action_output_shape": [2]}
    given, outputs = declare("obs_0", "batch", 2), [declare(name, "batch", 2) for name in names]
    path = saved(assemble(nodes, [given], outputs, sizes), tmp_path)

    problems = check(path, oldest_package=3).problems
    assert [" and ".join(names) in each for each in problems] == [True] * merged
    assert check(path, oldest_package=4).ok


def test_a_policy_that_draws_nothing_gets_outputs_that_both_engines_keep_apart(tmp_path):
    def policy(obs):
        return {"continuous": obs, "discrete": obs}

    env, _ = sensing_env([5], continuous=5, branches=(3, 2))
    with env:
        export(policy, env, path := tmp_path / "model.onnx")

    # Sentis merges Identities of one tensor. Barracuda goes wrong on later runs, on its CPU device,
    # if a node reads the Concat of the branches after its Identity has.
    last = onnx.load(path).graph.node[-7:]
    assert {each.op_type for each in last} == {"Identity"}
    assert len({each.input[0] for each in last}) == 7
    names = [f"{kind}_actions" for kind in ("continuous", "discrete")]
    inputs = {"obs_0": np.float32([[1, -2, 3, -4, 5]]), "action_masks": np.ones((1, 5), "f")}
    for each in (names, [f"deterministic_{name}" for name in names]):
        found = onnxruntime.InferenceSession(path).run(each, inputs)
        assert [part.tolist() for part in found] == [[[1, -2, 3, -4, 5]], [[2, 1]]]


@pytest.mark.parametrize(
    "function",
    [
        functional.softplus,
        lambda obs: obs.log_softmax(1),
        lambda obs: (grid(obs) @ grid(obs).transpose(1, 2)).flatten(1),
    ],
)
def test_operators_that_barracuda_gets_wrong_only_at_times_are_written_out(tmp_path, function):
    policy, path = Policy(VECTOR, function), tmp_path / "model.onnx"
    export(policy, policy.env(), path)

    model, obs = onnx.load(path), torch.tensor([[500.0, -500, 0, 1, 90, -90]])
    assert not {"Softplus", "LogSoftmax", "MatMul"} & {each.op_type for each in model.graph.node}
    np.testing.assert_allclose(actions(model, obs.numpy()), function(obs), atol=1e-4)


def test_a_policy_in_double_precision_becomes_single_as_in_unity(tmp_path):
    policy = Policy(VECTOR, lambda obs, net: net(obs.double()).float(), nn.Linear(6, 2).double())
    assert export(policy, policy.env(), tmp_path / "model.onnx").ok


def test_no_reshape_reads_or_makes_a_tensor_of_one_axis(tmp_path):
    policy, path = Policy(VECTOR, lambda obs: obs.sum(1).sign()), tmp_path / "model.onnx"
    export(policy, policy.env(), path)

    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in graph.value_info}
    assert 1 in ranks.values()
    for each in graph.node:
        assert each.op_type != "Reshape" or 1 not in (ranks[each.input[0]], ranks[each.output[0]])


def test_a_kernel_that_is_wider_than_its_picture_is_not_left_to_pad_it(tmp_path):
    policy, path = layers((3, 6, 1), nn.Conv2d(3, 2, 3, padding=1)), tmp_path / "model.onnx"
    export(policy, policy.env(), path)

    (conv,) = (each for each in onnx.load(path).graph.node if each.op_type == "Conv")
    assert [list(each.ints) for each in conv.attribute if each.name == "pads"] == [[0] * 4]


@pytest.mark.parametrize("shape", [(2, 3), (4, 4)])
def test_a_buffer_sensor_is_read_rightly_as_each_package_fills_it(tmp_path, shape):
    path, size = tmp_path / "model.onnx", math.prod(shape)
    env, _ = sensing_env([BufferSensor(*shape)], continuous=size)
    with env:
        export(nn.Flatten(), env, path)
    model, rows = onnx.load(path), np.arange(2 * size, dtype="f").reshape(2, size)
    assert actions(model, rows.reshape(2, *shape)).tolist() == rows.tolist()

    # Barracuda skips every Cast, and takes the values that ML-Agents 2.x wrote column by column.
    for each in model.graph.node:
        if each.op_type == "Cast":
            each.CopyFrom(node("Identity", each.input, each.output))
    by_column = rows.reshape(2, *shape[::-1]).transpose(0, 2, 1).copy()
    assert actions(model, by_column).tolist() == rows.tolist()
