"""Demonstrations that other people recorded in Unity."""

import io
import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from PIL import Image

from support.demo_files import parse
from support.outside import data_file
from unitybridge import BridgeWarning, UsageError, demo

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")

RECORDED = "3dball_truncated hallway crawler foodcollector_hybrid visual_chw_hybrid dungeon_mla4"
CONVERTED = ["basic_converted", "gridworld_masks", "visual_hwc"]
each_file = pytest.mark.parametrize("name", [*RECORDED.split(), *CONVERTED])


def pairing(name):
    return "same" if name in CONVERTED else "next"


def read(name, **options):
    return demo.read(data_file(f"{name}.demo"), action_record=pairing(name), **options)


def parts(batch):
    return list(batch.values()) if isinstance(batch, dict) else [batch]


def as_handed_out(observation):
    if not observation.compressed_data:
        return np.reshape(list(observation.float_data.data), list(observation.shape))
    return np.asarray(Image.open(io.BytesIO(observation.compressed_data))).transpose(2, 0, 1)


@each_file
def test_a_real_demo_agrees_with_its_published_facts(name):
    facts = json.loads(data_file("facts.json").read_text())["demos"][f"{name}.demo"]
    found = read(name)

    starts = facts["records"] - facts["done_flags"] - (not facts["last_record_done"])
    assert len(found) == starts
    assert found.behavior == facts["behavior_name"]
    assert found.truncated.sum() == facts["max_step_reached_flags"]
    ends = found.terminated.sum() + found.truncated.sum()
    assert ends == facts["done_flags"] - facts["consecutive_done_pairs"]
    shapes = [sorted(each["shape"]) for each in facts["observations"] if each["shape"] != [0]]
    assert [sorted(part.shape[1:]) for part in parts(found.obs)] == shapes
    sizes = [part.reshape(starts, -1).shape[1] for part in parts(found.action)]
    wanted = [facts["spec"]["continuous"], len(facts["spec"]["discrete_branches"])]
    assert sizes == [size for size in wanted if size]
    _, _, records, _ = parse(data_file(f"{name}.demo").read_bytes())
    infos = [each.agent_info for each in records]
    firsts = [info for i, info in enumerate(infos) if i == 0 or infos[i - 1].done]
    earned = facts["sum_rewards"] - sum(info.reward for info in firsts)
    assert found.returns.sum() == pytest.approx(earned, abs=1e-4)
    if shapes:
        assert batch_space(found.observation_space, starts).contains(found.obs)
    assert batch_space(found.action_space, starts).contains(found.action)


@each_file
def test_each_transition_holds_the_values_of_its_two_records(name):
    found = read(name)
    _, _, records, _ = parse(data_file(f"{name}.demo").read_bytes())
    starts = [i for i, each in enumerate(records[:-1]) if not each.agent_info.done]

    for row, index in list(enumerate(starts))[:: 1 + len(starts) // 300]:
        before, after = records[index].agent_info, records[index + 1].agent_info
        for batch, info in ((found.obs, before), (found.next_obs, after)):
            sent = [as_handed_out(each) for each in info.observations if each.shape != [0]]
            for part, values in zip(parts(batch), sent, strict=True):
                assert np.array_equal(part[row], values)
        held = records[index + (name not in CONVERTED)].action_info
        action = [*held.continuous_actions, *held.discrete_actions, *held.vector_actions_deprecated]
        assert np.hstack([part[row] for part in parts(found.action)]).tolist() == action
        assert found.reward[row] == after.reward
        assert (found.terminated[row] or found.truncated[row]) == after.done
        if before.action_mask:
            assert (~found.action_mask[row]).tolist() == list(before.action_mask)


def test_no_episode_opens_with_the_zeros_that_precede_the_first_decision():
    found = read("3dball_truncated")
    assert found.action.any(axis=1).all()


@pytest.mark.parametrize("name", CONVERTED)
def test_a_converted_file_that_is_read_as_a_recording_names_the_switch(name):
    with pytest.warns(BridgeWarning, match="action_record='same' it has none"):
        demo.read(data_file(f"{name}.demo"))


@each_file
def test_a_real_demo_survives_writing_and_reading(name, tmp_path):
    found = read(name)
    demo.write(tmp_path / "copy.demo", found)
    again = demo.read(tmp_path / "copy.demo")

    for column in ("obs", "action", "reward", "next_obs", "terminated", "truncated", "episode"):
        np.testing.assert_equal(getattr(again, column), getattr(found, column))
    assert again.observation_space == found.observation_space


def test_both_generations_of_images_come_in_the_layout_that_is_asked_for():
    for name in ("visual_hwc", "visual_chw_hybrid"):
        first, last = (parts(read(name, image_layout=each).obs)[0] for each in ("chw", "hwc"))
        assert first.shape[1:] == (3, 84, 84)
        assert np.array_equal(first, last.transpose(0, 3, 1, 2))


def test_flattened_branches_count_with_the_last_one_fastest():
    plain, flat = read("visual_hwc"), read("visual_hwc", flatten_branches=True)
    assert flat.action_space == spaces.Discrete(54)
    assert np.array_equal(flat.action, plain.action @ [18, 6, 2, 1])
    assert flat.action_mask.shape == (37, 54)


def test_the_2019_record_format_is_refused_by_name():
    with pytest.raises(UsageError, match=r"legacy record format of 2019 \(a bare AgentInfoProto"):
        demo.read(data_file("3dball_legacy_format.demo"))


@pytest.mark.parametrize("name", ["foodcollector_hybrid", "visual_hwc", "basic_converted"])
def test_a_demo_goes_straight_into_the_replay_buffer(name):
    pytest.importorskip("torch")
    from unitybridge.torch import ReplayBuffer

    found = read(name)
    buffer = ReplayBuffer(5000, found.observation_space, found.action_space, masks=True)
    buffer.extend(found)
    assert len(buffer) == len(found)
    assert np.isin(buffer.sample(20).reward, found.reward).all()
