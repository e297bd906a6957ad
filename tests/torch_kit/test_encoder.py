"""The encoder shows its CNN a real picture, whatever surrounds it."""

import copy
import io

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from unitybridge import UsageError
from unitybridge.torch import Encoder, FrameStack, to_tensor


def picture(*shape):
    return spaces.Box(0, 255, shape, np.uint8, seed=0)


def input_of(encoder, layer_type, obs):
    """What the first layer of that type is given."""
    seen = []
    layer = next(each for each in encoder.modules() if isinstance(each, layer_type))
    layer.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    encoder(obs)
    return seen[0]


MIXED = spaces.Dict(
    camera=picture(2, 12, 20, 3),
    grid=spaces.Box(-np.inf, np.inf, (5, 9, 9)),
    state=spaces.Tuple([spaces.Box(-9, 9, (4,)), spaces.MultiDiscrete([2, 3]), spaces.Discrete(7)]),
    switches=spaces.MultiBinary(3),
    seed=0,
)


def test_an_image_beside_a_discrete_stays_an_image_and_cannot_come_flat():
    space = spaces.Tuple([picture(84, 84, 1), spaces.Discrete(7)], seed=0)
    encoder, obs = Encoder(space, features=16), space.sample()
    assert input_of(encoder, torch.nn.Conv2d, obs).shape == (1, 1, 84, 84)
    assert encoder(obs).shape == (1, 16)
    for flat, size in [(np.append(*obs), 7057), (spaces.flatten(space, obs), 7063)]:
        with pytest.raises(UsageError, match=rf"\({size},\); expected a tuple of length 2"):
            encoder(flat)
    with pytest.raises(UsageError, match=r"obs\[0\] .*\(7056,\).*\(84, 84, 1\)"):
        encoder((torch.zeros(7056), 3))


@pytest.mark.parametrize(
    ("shape", "axes", "options"),
    [
        ((3, 20, 30), (0, 1, 2), {}),
        ((20, 30, 3), (2, 0, 1), {}),
        ((12, 8, 8), (0, 1, 2), {}),
        ((8, 8, 12), (2, 0, 1), {}),
        ((4, 5, 6), (2, 0, 1), {"channels_last": True}),
        ((6, 5, 4), (0, 1, 2), {"channels_last": False}),
        ((20, 10), (0, 1), {}),
        ((4, 3, 20, 30), (0, 1, 2, 3), {}),
        ((4, 160, 260, 3), (0, 3, 1, 2), {}),
    ],
    ids=str,
)
def test_the_cnn_gets_each_plane_intact(shape, axes, options):
    space = picture(*shape)
    encoder, obs = Encoder(space, **options), space.sample()
    planes = obs.transpose(axes)
    expected = planes.reshape(1, -1, *planes.shape[-2:]) / 255
    np.testing.assert_allclose(input_of(encoder, torch.nn.Conv2d, obs), expected, rtol=1e-6)
    assert sum(weights.numel() for weights in encoder.parameters()) < 1_200_000


def test_discrete_parts_are_one_hot_also_when_stacked():
    space = FrameStack(spaces.MultiDiscrete([3, 3], start=[-1, 5]), 2).observation_space
    given = input_of(Encoder(space), torch.nn.Linear, [[-1, 7], [0, 5]])
    assert given.tolist() == [[1, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0, 0]]
    with pytest.raises(UsageError, match="holds 8"):
        Encoder(space)([[-1, 8], [0, 5]])


def test_a_row_is_encoded_alike_alone_and_in_a_batch_and_every_part_counts():
    torch.manual_seed(0)
    encoder, one, other = Encoder(MIXED), MIXED.sample(), MIXED.sample()
    for name in MIXED:
        assert not torch.equal(encoder(one), encoder(one | {name: other[name]}))
    batch = concatenate(MIXED, [one, other], create_empty_array(MIXED, 2))
    torch.testing.assert_close(encoder(batch), torch.cat([encoder(one), encoder(other)]))
    torch.testing.assert_close(encoder(batch), encoder(to_tensor(batch, MIXED)))
    assert encoder(create_empty_array(MIXED, 0)).shape == (0, 128)


def test_statistics_are_those_of_all_batches_and_are_saved():
    space = spaces.Box(-np.inf, np.inf, (2,))
    data = np.random.default_rng(0).normal([100, -3], [20, 0.01], (300, 2))
    encoder, restored = Encoder(space, normalize=True), Encoder(space, normalize=True)
    for batch in (data[0], data[1:1], data[1:50], data[50:]):
        encoder.update_statistics(batch)
    with pytest.raises(UsageError, match="not finite"):
        encoder.update_statistics([np.inf, 0])
    encoder(data + 1000)
    restored.load_state_dict(encoder.state_dict())
    expected = (data - data.mean(0)) / data.std(0)
    np.testing.assert_allclose(input_of(restored, torch.nn.Linear, data), expected, atol=1e-3)


def test_half_of_normalization_does_not_pass_in_silence():
    space = spaces.Box(-1, 1, (2,))
    encoder = Encoder(space, normalize=True)
    for _ in range(2):
        with pytest.raises(UsageError, match="update_statistics"):
            encoder([0, 0])
    encoder.update_statistics([0, 1])
    assert encoder([0, 0]).requires_grad
    with pytest.raises(UsageError, match="normalize=True"):
        Encoder(space).update_statistics([0, 0])


@pytest.mark.parametrize("space", [spaces.Discrete(2), picture(3, 8, 8)], ids=["choice", "image"])
def test_with_nothing_to_standardize_an_update_changes_nothing(space):
    encoder, obs = Encoder(space, normalize=True), space.sample()
    before = encoder(obs)
    encoder.update_statistics(obs)
    assert torch.equal(encoder(obs), before)


@pytest.mark.parametrize("layers", [1, 2, 4])
def test_a_vector_passes_as_many_layers_as_are_asked_for(layers):
    encoder = Encoder(spaces.Box(-1, 1, (3,)), features=8, layers=layers)
    encoder(torch.rand(5, 3)).sum().backward()
    weights = [each.grad.shape for each in encoder.parameters() if each.ndim == 2]
    assert weights == [(8, 3), *[(8, 8)] * (layers - 1)]
    assert Encoder(MIXED, features=8, layers=layers)(MIXED.sample()).shape == (1, 8)
    with pytest.raises(UsageError, match="layers is 0"):
        Encoder(MIXED, layers=0)


def test_under_tanh_neither_small_nor_large_observations_make_the_features_alike():
    torch.manual_seed(0)
    encoder, obs = Encoder(spaces.Box(-99, 99, (8,)), activation="tanh"), torch.randn(200, 8)
    for scale in (0.2, 1, 50):
        features = encoder(scale * obs)
        assert 0.5 < features.std(0).mean() < 0.7 and features.abs().max() < 1
    assert encoder(torch.zeros(8)).std() > 0.5  # what a constant becomes when it is standardized
    assert Encoder(MIXED, layers=1, activation="tanh")(MIXED.sample()).min() < 0


@pytest.mark.parametrize(("own", "other"), [("relu", "tanh"), ("tanh", "relu")])
def test_weights_load_only_under_the_activation_that_they_had(own, other):
    first, second, obs = *(Encoder(MIXED, activation=own) for _ in range(2)), MIXED.sample()
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(obs), second(obs))
    with pytest.raises(RuntimeError, match="key"):
        Encoder(MIXED, activation=other).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"activation": "Tanh"}, "expected 'relu' or 'tanh'"),
        ({"activation": torch.nn.Tanh}, "expected 'relu' or 'tanh'"),
        ({"activation": "tanh", "features": 1}, "features is 1"),
    ],
)
def test_an_activation_that_cannot_work_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        Encoder(MIXED, **options)


def test_it_brings_observations_to_its_own_device():
    encoder = copy.deepcopy(Encoder(MIXED, normalize=True)).to("meta")
    encoder.update_statistics(MIXED.sample())
    assert encoder(MIXED.sample()).is_meta


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
def test_it_exports_at_opset_9_with_operators_that_unity_runs():
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    space = spaces.Tuple([MIXED["camera"], *MIXED["state"]], seed=0)
    encoder = Encoder(space, normalize=True).eval()
    batch = concatenate(space, [space.sample() for _ in range(3)], create_empty_array(space, 3))
    encoder.update_statistics(batch)
    inputs = {f"obs_{i}": part.astype(np.float32) for i, part in enumerate(batch)}
    torch.onnx.export(
        encoder,
        ([torch.tensor(part[:1]) for part in inputs.values()],),
        file := io.BytesIO(),
        input_names=list(inputs),
        dynamic_axes={name: {0: "batch"} for name in inputs},
        opset_version=9,
        dynamo=False,
    )
    plain = "Add Cast Clip Concat Constant Conv Div Gemm Identity Less Mul Relu Reshape Sqrt Sub"
    used = {node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node}
    assert used <= {*plain.split(), "Transpose"}
    (result,) = runtime.InferenceSession(file.getvalue()).run(None, inputs)
    np.testing.assert_allclose(result, encoder(batch).detach(), atol=1e-5)
