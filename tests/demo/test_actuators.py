"""A demo's header leaves out the actions of actuator components, and its records hold them."""

import pytest
from gymnasium import spaces

from support.demo_files import build, record
from unitybridge import UsageError, demo

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def recorded(path, choices, *, values=(), declared=(), continuous=0, mask=0):
    """As Unity records: the first record holds zeros, and each other the action that led to it."""
    records = [record(0, [0] * len(choices[0]))]
    records += [record(i, each, action_mask=[False] * mask) for i, each in enumerate(choices, 1)]
    for each in records:
        each.action_info.continuous_actions.extend(values)
    path.write_bytes(build(records, continuous=continuous, branches=declared))
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.demo"


@pytest.mark.parametrize("continuous", [0, 1])
def test_continuous_actions_are_counted_in_the_records(path, continuous):
    options = {"values": [0.5, -1, 0.25], "continuous": continuous, "declared": [4]}
    found = demo.read(recorded(path, [[1], [2]], **options))

    assert found.action["continuous"].tolist() == [[0.5, -1, 0.25]] * 2
    assert found.action["discrete"].tolist() == [1, 2]
    assert found.action_space == spaces.Dict(
        continuous=spaces.Box(-1, 1, (3,)), discrete=spaces.Discrete(4)
    )


@pytest.mark.parametrize(
    ("choices", "declared", "mask", "space"),
    [
        ([[7], [30]], [], 144, spaces.Discrete(144)),
        ([[2, 0], [0, 1]], [], 5, spaces.MultiDiscrete([3, 2])),
        ([[4, 0], [0, 1]], [2], 9, spaces.MultiDiscrete([7, 2])),
        ([[0, 4], [1, 0]], [2], 9, spaces.MultiDiscrete([2, 7])),
    ],
)
def test_masks_give_the_branches_where_only_one_answer_fits(path, choices, declared, mask, space):
    found = demo.read(recorded(path, choices, declared=declared, mask=mask))

    assert found.action_space == space
    assert found.action.reshape(2, -1).tolist() == choices
    assert found.action_mask.shape == (2, mask)


def test_branches_that_are_unknown_are_refused_with_advice_that_cures_it(path):
    recorded(path, [[2, 0], [0, 1]])
    with pytest.raises(UsageError, match=r"at least \(3, 2\) choices.*discrete_branches"):
        demo.read(path)

    found = demo.read(path, discrete_branches=[5, 2])
    assert found.action.tolist() == [[2, 0], [0, 1]]
    assert found.action_space == spaces.MultiDiscrete([5, 2])


@pytest.mark.parametrize("declared", [[], [2]])
def test_masks_that_could_be_split_in_several_ways_ask_for_the_branches(path, declared):
    recorded(path, [[1, 0], [0, 1]], declared=declared, mask=9)
    with pytest.raises(UsageError, match=r"2 discrete branches have 9 choices.*discrete_branches"):
        demo.read(path)
    assert demo.read(path, discrete_branches=(7, 2)).action_space == spaces.MultiDiscrete([7, 2])


@pytest.mark.parametrize("branches", [(9,), (7, 3), (9, 0), "72", 9, (7.0, 2), [0] * 10**6])
def test_branches_that_do_not_fit_are_refused(path, branches):
    recorded(path, [[1, 0], [0, 1]], mask=9)
    with pytest.raises(UsageError, match="discrete_branches") as caught:
        demo.read(path, discrete_branches=branches)
    assert len(str(caught.value)) < 400


def test_the_files_of_a_folder_are_sized_together(tmp_path):
    recorded(tmp_path / "a.demo", [[1, 1]], mask=7)
    recorded(tmp_path / "b.demo", [[4, 0]], mask=7)
    found = demo.read(tmp_path)

    assert found.action_space == spaces.MultiDiscrete([5, 2])
    assert found.action.tolist() == [[1, 1], [4, 0]]


def test_writing_it_again_gives_a_header_with_all_actions(path):
    found = demo.read(recorded(path, [[2, 0]], values=[0.5]), discrete_branches=(5, 2))
    demo.write(path, found, overwrite=True)
    assert demo.read(path).action_space == found.action_space
