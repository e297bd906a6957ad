"""A Grid Sensor with one tag fills only its PNG's red plane, and gives a model that plane."""

import io

import numpy as np
import pytest
from mlagents_envs.rpc_utils import process_pixels
from PIL import Image

from support.demo_files import build, parse, record
from unitybridge import AgentPool, SceneError, UnityEnv, UsageError, demo, wrap
from unitybridge.testing import Agent, FakePlayer, ImageSensor, Scene

CELLS = np.zeros((4, 4), np.uint8)
CELLS[1, 2] = 255


class Gridded(Agent):
    continuous_actions = 1
    name_of_sensor = "Walls-OneHot"
    frames = 1

    def initialize(self):
        self.grid = ImageSensor((1, 4, 4), name=self.name_of_sensor, stack=self.frames)

    def collect_observations(self, sensor):
        self.grid.image = np.stack([CELLS, 0 * CELLS, 0 * CELLS])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Walls-OneHot", 255),
        ("GridSensor-Health", 255),
        ("Radar", 255),
        ("CameraSensor", 85),
        ("GridCamera", 85),
    ],
)
@pytest.mark.parametrize("frames", [1, 3])
def test_a_grid_gives_its_red_plane_and_a_camera_its_grey(name, value, frames):
    with UnityEnv(FakePlayer(Gridded(name_of_sensor=name, frames=frames))) as env:
        obs, _ = env.reset()
    assert np.array_equal(obs, [0 * CELLS] * (frames - 1) + [CELLS // 255 * value])


def test_a_camera_under_another_name_keeps_its_grey():
    class Eyed(Gridded):
        def collect_observations(self, sensor):
            self.grid.image = np.stack([CELLS, 0 * CELLS, CELLS.T])

    with UnityEnv(FakePlayer(Eyed(name_of_sensor="Eye"))) as env:
        assert np.array_equal(env.reset()[0], [CELLS // 3 + CELLS.T // 3])


class Filming(Gridded):
    """Shows CELLS in the colours of each of its `shots` in turn."""

    name_of_sensor, shots = "Eye", ()

    def collect_observations(self, sensor):
        self.grid.image = np.stack([CELLS * (colour in self.shots[0]) for colour in "rgb"])
        self.shots = self.shots[1:]


@pytest.mark.parametrize(
    ("shots", "values"),
    [(["rg", "r", "rgb", "r"], [170, 85, 255, 85]), (["", "b", "r", ""], [0, 85, 85, 0])],
)
@pytest.mark.parametrize("frames", [1, 2])
def test_a_camera_that_sees_only_red_for_a_while_stays_a_camera(shots, values, frames):
    with UnityEnv(FakePlayer(Filming(shots=shots, frames=frames))) as env:
        seen = [env.reset()[0], *(env.step([0])[0] for _ in range(3))]

    assert [obs[-1].max() for obs in seen] == values


def test_a_camera_that_was_taken_for_a_grid_is_refused_once_it_shows_that():
    with UnityEnv(FakePlayer(Filming(shots=["r", "rg"]))) as env:
        env.reset()
        with pytest.raises(SceneError, match=r"'Eye'.*Put 'Camera' in its Sensor Name"):
            env.step([0])
    with UnityEnv(FakePlayer(Filming(shots=["r", "rg"], name_of_sensor="EyeCamera"))) as env:
        assert [env.reset()[0].max(), env.step([0])[0].max()] == [85, 170]


def test_pictures_that_come_together_as_in_a_demo_are_judged_together():
    with wrap(FakePlayer(Scene(Filming(shots=["r"]), Filming(shots=["gb"])))) as env:
        env.reset()
        [pictures] = env.get_steps(*env.behavior_specs)[0].obs

    assert pictures.max(axis=(1, 2, 3)) == pytest.approx([1 / 3, 2 / 3])


def test_the_pool_and_wrap_agree():
    with AgentPool(FakePlayer(Gridded()), image_layout="hwc") as pool:
        pool.reset()
        [steps] = pool.recv().values()
    with wrap(FakePlayer(Gridded())) as env:
        env.reset()
        decisions, _ = env.get_steps(*env.behavior_specs)

    assert np.array_equal(steps.obs[0, :, :, 0], CELLS)
    assert np.array_equal(decisions.obs[0][0, 0], CELLS / 255)


def test_an_exported_model_acts_on_unitys_tensor_as_the_policy_did(tmp_path):
    torch, onnxruntime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    from unitybridge import onnx

    def policy(obs):
        return (obs.float() / 255).reshape(-1, 16).sum(1, keepdim=True)

    with UnityEnv(FakePlayer(Gridded())) as env:
        trained = policy(torch.tensor(env.reset()[0])).item()
    onnx.export(policy, env, tmp_path / "grid.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "grid.onnx"))
    [acted] = session.run(["continuous_actions"], {"obs_0": np.float32([[CELLS / 255]])})

    assert acted.item() == trained == 1


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_a_written_demo_shows_us_and_the_stock_library_what_each_sees_live(tmp_path, frames):
    with UnityEnv(FakePlayer(Gridded(frames=frames))) as env:
        obs, next_obs = env.reset()[0], env.step([0])[0]
    row = {"obs": [obs], "action": [[0.0]], "reward": [0], "next_obs": [next_obs]}
    demo.write(tmp_path / "grid.demo", row | {"terminated": [True], "truncated": [False]}, env)
    [sent] = parse((tmp_path / "grid.demo").read_bytes())[2][0].agent_info.observations
    stocks = process_pixels(sent.compressed_data, frames, list(sent.compressed_channel_mapping))

    assert np.array_equal(demo.read(tmp_path / "grid.demo").obs, [obs])
    assert stocks.sum() == stocks.max() == pytest.approx(1 / 3)


def test_a_grid_that_is_not_square_names_the_setting(tmp_path):
    Image.new("RGB", (4, 6)).save(png := io.BytesIO(), "PNG")  # x wide and z high
    sensor = {"name": "Walls-OneHot", "shape": [1, 4, 6], "dimension_properties": [1, 2, 2]}
    sensor |= {"compression_type": 1, "compressed_data": png.getvalue()}
    (tmp_path / "grid.demo").write_bytes(build([record(0, [0.0], observation=sensor)]))
    with pytest.raises(UsageError, match=r"6 high and 4 wide.*equal x and z"):
        demo.read(tmp_path / "grid.demo")
