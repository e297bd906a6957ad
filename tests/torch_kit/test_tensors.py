"""One rule for the batch axis, and actions of one shape whether they explore or not."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from unitybridge import UsageError
from unitybridge.torch import epsilon_greedy, to_tensor


@pytest.mark.parametrize(
    ("space", "dtype"),
    [
        (spaces.Discrete(729), torch.int64),
        (spaces.MultiDiscrete([3]), torch.int64),
        (spaces.MultiBinary([2, 2]), torch.int64),
        (spaces.Box(-1, 1, ()), torch.float32),
        (spaces.Box(-1, 1, (1,), np.float64), torch.float32),
        (spaces.Box(0, 255, (1, 8, 8), np.uint8), torch.uint8),
    ],
    ids=str,
)
def test_one_value_is_a_batch_of_one_and_a_batch_stays(space, dtype):
    value = space.sample()
    for given, rows in [(value, 1), ([value], 1), ([value] * 3, 3), (torch.tensor(value), 1)]:
        result = to_tensor(given, space)
        assert (result.shape, result.dtype) == ((rows, *space.shape), dtype)
        np.testing.assert_allclose(result[-1], value, rtol=1e-6)
        assert torch.equal(to_tensor(result, space), result)
    with pytest.raises(UsageError, match="with or without a leading batch axis"):
        to_tensor(np.array([[value]]), space)


def test_structure_gradient_and_device_are_kept():
    space = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Tuple([spaces.Discrete(3)]))
    leaf = torch.ones(2, dtype=torch.float64, requires_grad=True)
    to_tensor({"a": leaf, "b": (2,)}, space)["a"].sum().backward()
    assert leaf.grad.tolist() == [1, 1]
    moved = to_tensor({"a": np.zeros(2)[::-1], "b": (2,)}, space, device="meta")
    assert moved["a"].is_meta and to_tensor(moved, space)["b"][0].is_meta
    with pytest.raises(UsageError, match=r"value\['b'\]\[0\] has 1 rows; expected 4"):
        to_tensor({"a": np.zeros((4, 2)), "b": (2,)}, space)


def test_a_tensor_is_never_rounded_in_silence():
    with pytest.raises(UsageError, match="fit uint8"):
        to_tensor(torch.full((4,), 0.5), spaces.Box(0, 255, (4,), np.uint8))


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("epsilon", [0, 0.5, 1])
@pytest.mark.parametrize("rows", [(), (0,), (1,), (5,)])
@pytest.mark.parametrize(
    ("space", "width"), [(spaces.Discrete(729), 729), (spaces.MultiDiscrete([3] * 6), 18)]
)
def test_the_shape_depends_only_on_the_rows(space, width, rows, epsilon, device):
    q, mask = torch.zeros(*rows, width, device=device), np.ones((*rows, width), bool)
    actions = epsilon_greedy(q, space, epsilon=epsilon, action_mask=mask)
    assert actions.shape == (*(rows or (1,)), *space.shape)
    assert (actions.dtype, actions.device.type) == (torch.int64, device)


def test_rows_explore_apart_and_evenly_among_what_is_allowed():
    q, mask = torch.tensor([9.0, 1, 2, 0]).repeat(6000, 1), [[False, True, True, True]] * 6000

    def choose(seed):
        generator = torch.Generator().manual_seed(seed)
        space = spaces.Discrete(4)
        return epsilon_greedy(q, space, epsilon=0.3, action_mask=mask, generator=generator)

    shares = choose(0).bincount() / 6000
    assert shares[0] == 0
    np.testing.assert_allclose(shares, [0, 0.1, 0.8, 0.1], atol=0.02)
    assert choose(0).tolist() == choose(0).tolist() != choose(1).tolist()


def test_each_branch_takes_its_best_allowed_action():
    space = spaces.MultiDiscrete([2, 3], start=[10, -1])
    q = torch.tensor([5, -np.inf, 0, 9, 1])
    assert epsilon_greedy(q, space, epsilon=0).tolist() == [[10, 0]]
    assert epsilon_greedy(q, space, epsilon=0, action_mask=[0, 1, 1, 0, 1]).tolist() == [[11, 1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q_values": torch.zeros(2, 4)}, r"q_values .*\(2, 4\).*\(5,\)"),
        ({"q_values": torch.full((2, 5), np.nan)}, "NaN"),
        ({"q_values": torch.zeros(5).float}, "method"),
        ({"action_mask": [[1] * 5, [1, 1, 0, 0, 0]]}, "nothing in row 1, branch 1.*true means"),
        ({"action_mask": [1] * 5}, "1 rows; expected 2"),
        ({"epsilon": 10}, "epsilon is 10"),
        ({"action_space": spaces.Box(-1, 1)}, "Discrete or MultiDiscrete"),
    ],
)
def test_a_wrong_call_names_its_cause(change, message):
    good = {"q_values": torch.zeros(2, 5), "action_space": spaces.MultiDiscrete([2, 3])}
    with pytest.raises(UsageError, match=message):
        epsilon_greedy(**good | {"epsilon": 0} | change)
