"""`unitybridge inspect`, for both kinds of file."""

import io

import numpy as np
import pytest
from PIL import Image

from support.command import main
from support.demo_files import build, record
from support.outside import data_file

EPISODES = [
    record(0, [0], reward=5),
    record(1, [1], reward=1),
    record(2, [2], reward=2, done=True),
    record(3, [0]),
    record(4, [2], reward=-1, done=True, max_step_reached=True),
    record(5, [0]),
    record(6, [2], reward=0.5),
]


@pytest.fixture
def inspect(capsys):
    def inspect(*arguments):
        code = main(["inspect", *map(str, arguments)])
        return code, " ".join("".join(capsys.readouterr()).split())

    return inspect


@pytest.fixture
def recording(tmp_path):
    data = build(EPISODES, continuous=0, branches=[3], name="$\\oops{$\x1b[2J")
    (tmp_path / "a.demo").write_bytes(data)
    return tmp_path / "a.demo"


def test_a_demo_shows_its_spaces_episodes_and_returns(inspect, recording):
    for path in (recording, recording.parent):
        code, text = inspect(path)
        assert code == 0
        for line in [
            "of $\\oops{$\\x1b[2J",
            "obs_0 float32 [1] from 0 to 5",
            "Actions: Discrete(3) branch 0 0: 0% 1: 25% 2: 75%",
            "Episodes: 3, with 4 transitions",
            "1 terminated, 1 truncated, 1 unfinished",
            "return mean 0.83333, from -1 to 3",
            "left out 5 of reward",
            "Episodes by return -1 # 1 0.5 # 1 3 # 1",
        ]:
            assert line in text


def test_the_plot_is_drawn_whatever_the_behavior_is_called(inspect, recording, tmp_path):
    pytest.importorskip("matplotlib")
    assert inspect(recording, "--plot", tmp_path / "plot.png")[0] == 0
    with Image.open(tmp_path / "plot.png") as image:
        assert np.ptp(np.asarray(image.convert("RGB")), axis=2).any()

    before = recording.read_bytes()
    code, text = inspect(recording, "--plot", recording)
    assert code and "suffixes .png" in text
    assert recording.read_bytes() == before


def test_a_demo_with_one_record_has_spaces_and_no_episode(inspect, tmp_path):
    (tmp_path / "a.demo").write_bytes(build([record(0, [0.0])]))
    code, text = inspect(tmp_path / "a.demo")
    assert code == 0
    assert "Episodes: 0, with 0 transitions" in text


def test_a_converted_demo_names_the_flag_that_it_needs(inspect):
    path = data_file("gridworld_masks.demo")
    assert "With --action-record same it has none" in inspect(path)[1]
    assert "Warnings" not in inspect(path, "--action-record", "same")[1]


def test_a_model_shows_its_tensors_and_whatever_breaks_the_contract(inspect):
    pytest.importorskip("onnxruntime")
    code, text = inspect(data_file("maze_visual.onnx"))
    assert code == 0
    assert "obs_0 float32 [batch, 3, 21, 21]" in text
    assert text.endswith("It meets ML-Agents' contract.")

    code, text = inspect(data_file("hybrid_lstm.onnx"))
    assert code == 1
    assert "It breaks ML-Agents' contract - memory_size is 0" in text


def test_any_other_file_is_named_for_what_it_is(inspect, tmp_path):
    (tmp_path / "a.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    code, text = inspect(tmp_path / "a.onnx")
    assert code and "is a Git LFS pointer, not a demonstration (.demo) or an ONNX" in text


def test_advice_on_actuators_names_a_flag_that_cures_it(inspect, tmp_path):
    path = tmp_path / "a.demo"
    path.write_bytes(build(EPISODES, continuous=0))
    assert "Pass --discrete-branches to say" in inspect(path)[1]
    assert "--discrete-branches 4 2 does not fit" in inspect(path, "--discrete-branches", 4, 2)[1]

    code, text = inspect(path, "--discrete-branches", 4)
    assert code == 0 and "Discrete(4)" in text and "Warnings" not in text


def test_advice_on_images_names_only_flags_that_exist(inspect, tmp_path):
    Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    image, path = {"shape": [3, 8, 8], "dimension_properties": [1, 2, 2]}, tmp_path / "a.demo"
    raw = image | {"float_data": {"data": range(192)}}
    path.write_bytes(build([record(0, [0.0], observation=raw)] * 2))
    code, text = inspect(path)
    assert code == 0 and "raw_order" not in text

    compressed = image | {"compression_type": 1, "compressed_data": png.getvalue()}
    path.write_bytes(build([record(0, [0.0], observation=compressed)] * 2))
    assert "over --max-image-bytes 200." in inspect(path, "--max-image-bytes", 200)[1]
    assert inspect(path, "--max-image-bytes", 384)[0] == 0
