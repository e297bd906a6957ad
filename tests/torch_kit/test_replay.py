"""The replay buffer refuses a bad row at insert, and gives back exactly what it took."""

import types
import warnings

import numpy as np
import psutil
import pytest
import torch
from gymnasium import spaces

from unitybridge import BridgeWarning, UsageError
from unitybridge.torch import ReplayBuffer, Transitions

VECTOR = spaces.Box(-np.inf, np.inf, (3,))
PICTURE = spaces.Box(0, 255, (84, 84, 1), np.uint8)
PUSH = spaces.Box(-1, 1, (2,))


def row(n=0, **changes):
    obs = np.full(3, n, np.float32)
    ends = {"terminated": n % 2 == 1, "truncated": n % 3 == 1}
    return {"obs": obs, "action": n % 4, "reward": n, "next_obs": obs + 1, **ends, **changes}


def batch(numbers, **changes):
    rows = [row(n) for n in numbers]
    return Transitions(**{name: np.array([r[name] for r in rows]) for name in rows[0]} | changes)


def buffer_of(capacity=8, **options):
    return ReplayBuffer(capacity, VECTOR, spaces.Discrete(4), **options)


def assert_holds(buffer, numbers):
    drawn = buffer.sample(400)
    assert len(buffer) == len(numbers)
    assert set(drawn.reward.tolist()) == set(numbers)
    for name, column in vars(batch(drawn.reward.int().tolist())).items():
        np.testing.assert_array_equal(getattr(drawn, name), column)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("obs", torch.zeros(3).float, r"method or function float.*shape \(3,\).*float\(\)"),
        ("reward", torch.zeros(()).item, r"item\(\)"),
        ("obs", (np.zeros(3), {}), r"tuple of length 2.*obs, info = env.reset\(\)"),
        ("next_obs", (torch.zeros(3),), "comma too many"),
        ("reward", (1.0,), "comma too many"),
        ("next_obs", [np.zeros(3), np.zeros(2)], "list of length 2"),
        ("next_obs", None, "None"),
        ("next_obs", np.zeros(4), r"shape \(4,\); expected float32 of shape \(3,\)"),
        ("next_obs", np.zeros((2, 3)), r"2 rows; expected 1.*extend\(\)"),
        ("next_obs", [0, np.nan, 0], "nan"),
        ("reward", float("nan"), "nan.*finite"),
        ("reward", 1e300, "inf.*finite as float32"),
        ("reward", "1", "'1'"),
        ("action", 4, r"4; expected values of Discrete\(4\)"),
        ("action", -1, "-1"),
        ("action", 1.5, "1.5; expected whole numbers"),
        ("action", float("nan"), "nan"),
        ("terminated", 0.5, "0.5"),
        ("truncated", {}, "dict"),
    ],
)
def test_a_bad_value_is_named_and_its_row_overwrites_nothing(field, value, message):
    buffer = buffer_of(2)
    buffer.extend(batch([1, 2]))
    with pytest.raises(UsageError, match=f"^{field} .*{message}"):
        buffer.add(**row(7, **{field: value}))
    assert_holds(buffer, [1, 2])


def test_one_bad_row_keeps_the_whole_batch_out():
    buffer = buffer_of(2)
    buffer.extend(batch([1, 2]))
    with pytest.raises(UsageError, match="action holds 9 in row 1"):
        buffer.extend(batch([3, 4], action=[0, 9]))
    with pytest.raises(UsageError, match="reward has 1 rows; expected 2"):
        buffer.extend(batch([3, 4], reward=0.0))
    with pytest.raises(UsageError, match="expected Transitions"):
        buffer.extend([row()])
    assert_holds(buffer, [1, 2])


@pytest.mark.parametrize("sizes", [[3], [4, 4], [2, 13], [5, 5, 1]])
def test_it_keeps_the_latest_rows(sizes):
    buffer, count = buffer_of(5), 0
    for size in sizes:
        buffer.extend(batch(range(count, count := count + size)))
    buffer.add(**row(count))
    assert_holds(buffer, range(count + 1)[-5:])


def test_any_object_with_the_fields_is_a_batch():
    buffer = buffer_of()
    buffer.extend(
        types.SimpleNamespace(**{k: [v] for k, v in row(5).items()}, action_mask="unused")
    )
    assert_holds(buffer, [5])


def test_a_shape_of_one_and_a_scalar_are_the_same_action():
    buffer = buffer_of()
    for action in (1, np.int32(1), np.array([1]), torch.tensor([1]), torch.tensor(1), [1.0]):
        buffer.add(**row(1, action=action, reward=torch.ones(1, requires_grad=True)))
    drawn = buffer.sample(32)
    assert drawn.action.tolist() == drawn.reward.tolist() == [1] * 32
    assert (drawn.action.dtype, drawn.terminated.dtype) == (torch.int64, torch.bool)


def test_a_noisy_action_outside_its_box_is_kept_and_rows_are_copies():
    buffer = ReplayBuffer(1e6, VECTOR, PUSH)
    given = row(action=np.array([1.5, -2.0]))
    buffer.add(**given)
    given["obs"][:] = 9
    buffer.sample(1).action.zero_()
    drawn = buffer.sample(1)
    assert (drawn.action.tolist(), drawn.obs.tolist()) == ([[1.5, -2.0]], [[0, 0, 0]])
    assert buffer.capacity == 1_000_000


def test_nested_spaces_keep_their_structure_and_images_their_bytes():
    space = spaces.Dict(
        eyes=spaces.Tuple([PICTURE, spaces.Discrete(7, start=-3)]), keys_held=spaces.MultiBinary(2)
    )
    hybrid = spaces.Dict(continuous=PUSH, discrete=spaces.MultiDiscrete([2, 3]))
    space.seed(0)
    obs, action = space.sample(), {"continuous": [0.5, 0], "discrete": [1, 2]}
    masks = {"action_mask": [1, 1, 0, 0, 1], "next_action_mask": [1, 0, 1, 1, 1]}
    buffer = ReplayBuffer(4, space, hybrid, next_actions=True, masks=True)
    good = row(obs=obs, next_obs=obs, action=action, next_action=action, **masks)
    buffer.add(**good)

    drawn = buffer.sample(2)
    picture, number = drawn.next_obs["eyes"]
    assert picture.dtype == torch.uint8
    np.testing.assert_array_equal(picture, [obs["eyes"][0]] * 2)
    assert number.tolist() == [obs["eyes"][1]] * 2
    assert drawn.next_action["discrete"].tolist() == [[1, 2]] * 2
    assert {name: getattr(drawn, name)[0].tolist() for name in masks} == masks

    scaled = obs | {"eyes": (obs["eyes"][0] / 255, 0)}
    with pytest.raises(UsageError, match=r"obs\['eyes'\]\[0\] holds 0\..*fit uint8"):
        buffer.add(**good | {"obs": scaled})
    with pytest.raises(UsageError, match=r"expected a dict with the keys \['eyes', 'keys_held'\]"):
        buffer.add(**good | {"obs": spaces.flatten(space, obs)})
    with pytest.raises(UsageError, match="next_action is missing"):
        buffer.add(**good | {"next_action": None})


def test_the_seed_decides_the_sample():
    def draws(seed):
        buffer = buffer_of(seed=seed)
        buffer.extend(batch(range(8)))
        return [buffer.sample(16).reward.tolist() for _ in range(2)]

    assert draws(1) == draws(1) != draws(2)
    assert draws(1)[0] != draws(1)[1]


def test_samples_go_to_the_device():
    buffer = buffer_of(device="meta")
    buffer.add(**row())
    drawn = buffer.sample(2)
    assert all(column.is_meta for column in vars(drawn).values() if column is not None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: buffer_of(0), "capacity is 0"),
        (lambda: buffer_of(2.5), "capacity is 2.5"),
        (lambda: buffer_of(float("inf")), "capacity is inf"),
        (lambda: buffer_of(1e17), "GB.*Lower the capacity"),
        (lambda: ReplayBuffer(1e15, PICTURE, PUSH), r"use smaller observations\.$"),
        (lambda: ReplayBuffer(1e15, spaces.Box(0, 1, (3, 9, 9)), PUSH), "or uint8 images"),
        (lambda: buffer_of().sample(1), "empty"),
        (lambda: buffer_of().add(**row(next_action=1)), "next_actions=True"),
        (lambda: ReplayBuffer(1, VECTOR, PUSH, masks=True), "needs discrete actions"),
        (lambda: ReplayBuffer(1, (3,), PUSH), "expected a Gymnasium space"),
        (lambda: ReplayBuffer(1, spaces.Text(4), PUSH), "obs is a Text space"),
    ],
)
def test_a_wrong_call_names_its_cure(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_a_buffer_larger_than_memory_says_so_before_it_fills():
    capacity = 1.2 * psutil.virtual_memory().total // (2 * 84 * 84)
    # Systems that promise memory they lack let it be made; the others refuse it.
    with pytest.raises((BridgeWarning, UsageError), match="GB"), warnings.catch_warnings():
        warnings.simplefilter("error", BridgeWarning)
        ReplayBuffer(capacity, PICTURE, PUSH)


def test_transitions_are_selected_and_joined_by_row():
    buffer = ReplayBuffer(8, spaces.Tuple([VECTOR]), spaces.Discrete(4), seed=0)
    whole = batch(range(8))
    buffer.extend(batch(range(8), obs=(whole.obs,), next_obs=(whole.next_obs,)))
    drawn = buffer.sample(6)
    again = Transitions.cat([drawn[0], drawn[1:4], drawn[torch.arange(6) >= 4]])
    assert again.obs[0].tolist() == drawn.obs[0].tolist()
    assert len(again) == 6
