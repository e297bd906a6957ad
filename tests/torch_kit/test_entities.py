"""The encoder pools a Buffer Sensor's entities, and no other matrix."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

from support.sensing import sensing_env
from unitybridge import Entities, UsageError
from unitybridge.testing import BufferSensor
from unitybridge.torch import Collector, Encoder


def space_of(*shape, kind=Entities):
    return spaces.Tuple([kind(-np.inf, np.inf, shape), spaces.Box(-1, 1, (2,))])


def batch_of(*shape, rows=40):
    """Entities far from zero, of which about half are padding, and all in the first row."""
    random = np.random.default_rng(0)
    entities = random.normal(5, 2, (rows, *shape)) * (random.random((rows, *shape[:-1], 1)) < 0.5)
    entities[0] = 0
    return entities.astype("f"), random.uniform(-1, 1, (rows, 2)).astype("f")


def ready(space, obs, **options):
    torch.manual_seed(0)
    encoder = Encoder(space, features=16, normalize=True, **options)
    encoder.update_statistics(obs)
    return encoder


@pytest.mark.parametrize("package", ["2.0.1", "3.0.0"])
def test_an_envs_buffer_sensor_is_pooled_with_no_option_also_when_stacked(package):
    env, _ = sensing_env([BufferSensor(4, 3)], continuous=1, package=package)
    with env:
        stacked = [FrameStackObservation(env, 2), Collector(env, frames=2)]
        for space in (each.observation_space for each in [env, *stacked]):
            encoder, obs = Encoder(space), space.sample()
            torch.testing.assert_close(encoder(obs), encoder(obs[..., ::-1, :]))
            assert not torch.allclose(encoder(obs), encoder(obs[..., ::-1]))
    assert env.observation_space == spaces.Box(-np.inf, np.inf, (4, 3))


def test_a_plain_matrix_keeps_its_order():
    entities, own = obs = batch_of(4, 3)
    encoder = ready(space_of(4, 3, kind=spaces.Box), obs)
    assert not torch.allclose(encoder(obs), encoder((entities[:, ::-1], own)), atol=0.01)
    with pytest.raises(UsageError, match="at least two axes"):
        Encoder(Entities(-1, 1, (3,)))


@pytest.mark.parametrize("layers", [1, 3])
def test_the_order_of_entities_does_not_count_but_that_of_frames_does(layers):
    entities, own = obs = batch_of(2, 5, 3)
    encoder = ready(space_of(2, 5, 3), obs, layers=layers)
    shuffled = entities.copy()
    shuffled[:, 1] = entities[:, 1, [3, 0, 4, 2, 1]]
    torch.testing.assert_close(encoder((shuffled, own)), encoder(obs))
    torch.testing.assert_close(encoder((entities[7], own[7]))[0], encoder(obs)[7])
    assert not torch.allclose(encoder((entities[:, ::-1], own)), encoder(obs), atol=0.01)
    assert encoder((entities[:0], own[:0])).shape == (0, 16)


@pytest.mark.parametrize("shape", [(5, 3), (2, 5, 3)], ids=["one_frame", "stacked"])
def test_padding_is_not_counted_and_stays_padding_when_standardized(shape):
    entities, _ = obs = batch_of(*shape)
    encoder = ready(space_of(*shape), obs)
    real = entities[entities.any(-1)]
    mean, variance, count = list(encoder.buffers())[:3]
    np.testing.assert_allclose([mean, variance], [real.mean(0), real.var(0)], rtol=1e-4)
    assert count == len(real)

    given = torch.tensor(entities, requires_grad=True)
    encoder((given, obs[1])).sum().backward()
    assert not given.grad[~entities.any(-1)].any()
    assert given.grad[entities.any(-1)].any(-1).all()
    assert all(each.grad.isfinite().all() for each in encoder.parameters())


def test_an_entity_near_zero_and_the_number_of_equal_entities_count():
    torch.manual_seed(0)
    encoder = Encoder(Entities(-1, 1, (2, 1)))
    none, one, two = encoder([[[0], [0]], [[1e-4], [0]], [[1e-4], [1e-4]]])
    assert not torch.allclose(none, one, atol=0.01)
    assert not torch.allclose(one, two, atol=0.01)


def test_a_scene_may_begin_without_entities():
    encoder = Encoder(Entities(-1, 1, (2, 3)), normalize=True)
    with pytest.raises(UsageError, match="update_statistics"):
        encoder(np.ones((2, 3)))
    encoder.update_statistics(np.zeros((2, 3)))
    assert encoder(np.zeros((2, 3))).isfinite().all()
    on_meta = copy.deepcopy(encoder).to("meta")
    on_meta.update_statistics(np.ones((2, 3)))
    assert on_meta(np.ones((2, 3))).is_meta


def test_an_encoder_takes_the_form_of_the_weights_that_it_loads_and_of_no_others():
    obs = batch_of(4, 3)
    pooling, flattening = (ready(space_of(4, 3, kind=kind), obs) for kind in (Entities, spaces.Box))
    encoder = Encoder(space_of(4, 3), features=16, normalize=True).eval().requires_grad_(False)
    for stored in (flattening, pooling):
        random = torch.get_rng_state()
        encoder.load_state_dict(stored.state_dict())
        assert torch.equal(torch.get_rng_state(), random)
        encoder.load_state_dict({}, strict=False)
        assert torch.equal(encoder(obs), stored(obs))
        assert not encoder(obs).requires_grad
        assert not any(each.training for each in encoder.modules())
    other = Encoder(space_of(5, 3, kind=spaces.Box), features=16, normalize=True)
    with pytest.raises(RuntimeError, match="size mismatch"):
        encoder.load_state_dict(other.state_dict())
    assert encoder.state_dict().keys() == pooling.state_dict().keys()


@pytest.mark.parametrize("shape", [(5, 3), (4, 4), (1, 3), (3, 1)], ids=str)
@pytest.mark.parametrize("others", [[], [2, BufferSensor(2, 6, name="More")]], ids=len)
def test_it_exports_for_both_engines_and_the_model_masks_the_padding(tmp_path, shape, others):
    pytest.importorskip("onnxruntime")
    from unitybridge import onnx

    env, _ = sensing_env([BufferSensor(*shape), *copy.deepcopy(others)], continuous=16)
    with env:
        first, info = env.reset()
    encoder = ready(env.observation_space, first)
    encoder.update_statistics(env.observation_space.sample())
    assert onnx.export(encoder, env, tmp_path / "model.onnx").ok
    policy = onnx.Policy(tmp_path / "model.onnx", env, deterministic=True)
    for entities in batch_of(*shape, rows=5)[0]:
        obs = first | {"BufferSensor": entities} if others else entities
        np.testing.assert_allclose(policy(obs, info), encoder(obs)[0].detach(), 1e-4, 1e-4)
