"""Files that are unfinished, damaged, or something else."""

import contextlib
import io
import random
import tracemalloc
import warnings

import numpy as np
import pytest
from PIL import Image

from support.demo_files import build, parse, record
from support.sensing import play, sensing_env
from unitybridge import BridgeWarning, UsageError, demo
from unitybridge.testing import ImageSensor

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")

COUNTING = [record(i, [i / 8], reward=i) for i in range(6)]


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (tmp_path / "test.demo").write_bytes(data)
        return demo.read(tmp_path / "test.demo", **options)

    return read


def png(height, width):
    data = io.BytesIO()
    Image.new("RGB", (width, height)).save(data, "PNG")
    return data.getvalue()


def image(shape, data):
    observation = {"shape": shape, "compression_type": 1, "compressed_data": data}
    return record(0, [0.0], observation={**observation, "dimension_properties": [1, 2, 2]})


def test_an_observation_is_paired_with_the_action_in_the_next_record(read):
    found = read(build(COUNTING))
    assert found.obs.ravel().tolist() == [0, 1, 2, 3, 4]
    assert (found.action.ravel() * 8).tolist() == found.reward.tolist() == [1, 2, 3, 4, 5]
    assert not (found.terminated | found.truncated).any()

    same = read(build(COUNTING), action_record="same")
    assert (same.action.ravel() * 8).tolist() == [0, 1, 2, 3, 4]
    assert same.reward.tolist() == [1, 2, 3, 4, 5]


def test_no_transition_links_two_agent_ids(read):
    ids = [7, 8, 7, 8, 9, 9]
    found = read(build([record(i, [0.0], id=agent) for i, agent in enumerate(ids)]))
    assert np.hstack([found.obs, found.next_obs]).tolist() == [[0, 2], [1, 3], [4, 5]]
    assert found.episode.tolist() == [0, 1, 2]


@pytest.mark.parametrize("tail", [b"", b"\x40\x0a\x05", bytes(4096)], ids=["whole", "cut", "zeros"])
def test_a_recording_that_was_never_closed_gives_its_whole_records(read, tail):
    with pytest.warns(BridgeWarning, match="never closed.* 6 whole records"):
        assert read(build(COUNTING, closed=False) + tail).reward.tolist() == [1, 2, 3, 4, 5]


def test_files_that_are_joined_end_to_end_give_the_first_and_a_warning(read):
    with pytest.warns(BridgeWarning, match="joined end to end.* 6 whole records"):
        assert read(build(COUNTING) + build(COUNTING[:2])).reward.tolist() == [1, 2, 3, 4, 5]


def test_a_file_that_is_cut_anywhere_gives_its_whole_records_or_a_refusal(read):
    data = build(COUNTING)
    ends = parse(data)[3]
    for size in range(1, len(data)):
        whole = sum(end <= size for end in ends)
        if whole == 0:
            expected = pytest.raises(UsageError, match=r"test\.demo")
        elif whole < 6:
            expected = pytest.warns(BridgeWarning, match=f"cut short.* {whole} whole records")
        else:
            expected = contextlib.nullcontext()
        with expected:
            assert read(data[:size]).reward.tolist() == list(range(1, whole))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tag", [0xFF, 0x0C], ids=["overlong", "end_of_group"])
def test_damage_in_the_middle_keeps_what_came_before(read, tag):
    data = bytearray(build(COUNTING))
    data[parse(bytes(data))[3][3] - 8] = tag  # where the action begins
    with pytest.warns(BridgeWarning, match="damaged at record 3"):
        assert len(read(bytes(data))) == 2


def test_an_action_that_the_env_would_refuse_is_left_out_and_named(read):
    records = [record(i, [choice]) for i, choice in enumerate([0, 1, -1, 2, 3, 1])]
    with pytest.warns(BridgeWarning, match="2 with a missing, out-of-range.* records 2, 4,"):
        found = read(build(records, continuous=0, branches=[3]))
    assert (found.obs.ravel().tolist(), found.action.tolist()) == ([0, 2, 4], [1, 2, 1])

    with pytest.raises(UsageError, match="none of its actions fits"):
        read(build(COUNTING, continuous=2))


def test_many_rows_that_are_left_out_make_a_short_warning(read):
    records = [record(i, [np.nan if i % 2 else 0.0]) for i in range(2001)]
    with pytest.warns(BridgeWarning, match=r"records 1, 3, .* 19 and 990 more") as caught:
        assert len(read(build(records))) == 1000
    assert len(str(caught[0].message).partition("test.demo")[2]) < 250


def test_an_action_against_its_mask_is_named_and_the_advice_cures_it(read):
    masks = [[i % 2 == 0, i % 2 == 1] for i in range(3)]
    records = [record(i, [mask.index(False)], action_mask=mask) for i, mask in enumerate(masks)]
    data = build(records, continuous=0, branches=[2])
    with pytest.warns(BridgeWarning, match=r"forbids \(in records 1, 2,.*action_record='same'"):
        read(data)
    assert read(data, action_record="same").action.tolist() == [1, 0]


def test_a_file_whose_only_action_is_in_the_other_record_does_not_blame_the_agent(read):
    data = build([record(0, [0.5]), record(1, done=True)])
    with pytest.raises(UsageError, match="action_record='same'"):
        read(data)
    assert read(data, action_record="same").action.tolist() == [[0.5]]


@pytest.mark.parametrize("fault", [{"value": np.inf}, {"value": 0, "reward": np.nan}])
def test_a_record_that_cannot_be_used_is_named(read, fault):
    with pytest.raises(UsageError, match="its record 6, counted from 0"):
        read(build([*COUNTING, record(action=[0.0], **fault), *COUNTING]))


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b"", "an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 9\n", "git lfs pull"),
        (b"fileFormatVersion: 2\nguid: 1\n", r"a Unity \.meta file"),
        (b"\x08\x04\x12\x07pytorch", "an ONNX model, not a demonstration"),
        (b"PK\x03\x04" + bytes(40), "a zip archive"),
        (png(2, 2), "a PNG image"),
        (b"\n\n<!doctype html>", "a web page"),
        ("obs,действие\r\n1,2\r\n".encode(), "a text file"),
        (bytes(100), "an unknown kind"),
        (build(COUNTING, api_version=2), "version 2 of the format"),
        (build([]), "no whole record.* Record it again"),
        (b"unitybridge recording 1 x\nL", "a recording, not .*ReplayPlayer"),
        (build(COUNTING).decode("cp437").encode("utf-16"), "UTF-16.*PowerShell"),
        (build([record(np.nan, [0.0])]), "'obs_0'.* NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named_for_what_it_is(read, data, named):
    with pytest.raises(UsageError, match=named):
        read(data)


@pytest.mark.parametrize(
    "data",
    [
        build([], number_steps=2**31 - 1)[:50] + b"\xff\xff\xff\xff\x07",
        build([record(0, observation={"shape": [2**30], "float_data": {"data": [1]}})]),
        build([image([3, 12_000, 12_000], png(1, 1))]),
        build([image([2**28, 1, 1], png(1, 1))]),
        build([image([3, 2, 2], png(1500, 1500))]),
        build([record(0, [0])] * 2000, continuous=0, branches=[60_000]),
        build([record(0, [0.0])] * 2000, continuous=60_000),
    ],
    ids=["record", "vector", "image", "channels", "png", "masks", "actions"],
)
def test_a_length_in_a_file_allocates_nothing(read, data):
    tracemalloc.start()
    try:
        with pytest.raises(UsageError):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < 1e6 + 100 * len(data)
    finally:
        tracemalloc.stop()


def test_images_over_the_limit_name_it(read):
    data = build([image([3, 100, 100], png(100, 100))] * 4)
    assert read(data).obs.shape == (3, 3, 100, 100)
    with pytest.raises(UsageError, match=r"too large.* 120,000 bytes.*max_image_bytes=100,000"):
        read(data, max_image_bytes=100_000)
    assert len(read(data, max_image_bytes=120_000)) == 3


def test_a_raw_image_whose_order_is_unknown_is_refused(read):
    observation = {"shape": [2, 1, 3], "dimension_properties": [1, 2, 2]}
    data = build(
        [record(0, [0.0], observation={**observation, "float_data": {"data": range(6)}})] * 2
    )
    with pytest.raises(UsageError, match="raw_order='chw' for a later version"):
        read(data)
    assert read(data, raw_order="hwc").obs.tolist() == [[[[0, 2, 4]], [[1, 3, 5]]]]
    assert read(data, raw_order="chw").obs.tolist() == [[[[0, 1, 2]], [[3, 4, 5]]]]


def test_a_folder_is_read_in_order_and_no_episode_spans_two_files(tmp_path):
    (tmp_path / "b.DEMO").write_bytes(build(COUNTING[3:], name="Test?team=1"))
    (tmp_path / "a.demo").write_bytes(build(COUNTING[:3]))
    (tmp_path / "a.demo.meta").write_text("fileFormatVersion: 2")
    (tmp_path / "._a.demo").write_bytes(b"\0\5\x16\7")
    (tmp_path / "a_0.demo").write_bytes(build([]))
    with pytest.warns(BridgeWarning, match=r"a_0\.demo holds no whole record"):
        found = demo.read(str(tmp_path))
    assert found.obs.ravel().tolist() == [0, 1, 3, 4]
    assert (found.episode.tolist(), found.returns.tolist()) == ([0, 0, 1, 1], [3, 9])

    (tmp_path / "c.demo").write_bytes(build([record(0, [0])] * 2, continuous=0, branches=[2]))
    with pytest.raises(UsageError, match=r"a\.demo has .* but .*c\.demo has .* branches \[2\]"):
        demo.read(tmp_path)


@pytest.mark.parametrize("size", [0, 6, 33, 36], ids=["empty", "header", "padding", "half_a_brain"])
def test_a_session_that_crashed_at_once_does_not_block_its_folder(tmp_path, size):
    (tmp_path / "a.demo").write_bytes(build(COUNTING))
    (tmp_path / "b.demo").write_bytes(build(COUNTING, closed=False)[:size])
    with pytest.warns(BridgeWarning, match=r"b\.demo holds no whole record"):
        assert len(demo.read(tmp_path)) == 5
    with pytest.raises(UsageError, match=r"b\.demo"):
        demo.read(tmp_path / "b.demo")


def test_a_wrong_call_is_refused(tmp_path):
    for path, options, named in [
        (tmp_path, {}, r"no \.demo file"),
        (tmp_path / "absent.demo", {}, "No such file"),
        (None, {}, "Pass a str"),
        (tmp_path, {"action_record": True}, "'next', 'same'"),
        (tmp_path, {"image_layout": "nchw"}, "'chw', 'hwc'"),
    ]:
        with pytest.raises(UsageError, match=named):
            demo.read(path, **options)


def test_random_damage_gives_usable_transitions_or_a_usage_error(read, tmp_path):
    sensors = [2, ImageSensor((4, 2, 3), name="a"), ImageSensor((2, 2, 2), name="b", png=False)]
    env, _ = sensing_env(sensors, continuous=1, branches=(2, 3))
    with env:
        demo.write(tmp_path / "seed.demo", {k: v[-3:] for k, v in play(env, 1).items()}, env)
    original = (tmp_path / "seed.demo").read_bytes()
    chance, outcomes = random.Random(0), set()
    for _ in range(1000):
        data = bytearray(original)
        for _ in range(chance.choice([1, 1, 2, 8])):
            at = chance.randrange(chance.choice([90, 400, len(data)]))
            data[at : at + chance.choice([0, 1, 1, 1, 9])] = chance.choice(
                [chance.randbytes(1), chance.randbytes(1), b"", b"\0", b"\xff\xff\xff\xff\x07"]
            )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BridgeWarning)
                found = read(bytes(data))
        except UsageError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert len(found.terminated) == len(found.episode) == len(found) <= 3
        assert np.isfinite(found.returns).all()
    assert outcomes == {"read", "refused"}
