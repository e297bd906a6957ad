"""`render()` gives the agent's camera on every front end, and the video recorders take it."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import unitybridge
from support.agents import Countdown
from support.extras import need_pettingzoo
from unitybridge import SceneError, UnityEnv, UnityVectorEnv, UsageError
from unitybridge.testing import FakePlayer, ImageSensor, Scene, scenes

RGB = {"render_mode": "rgb_array"}


def picture(left, tint=0):
    """It has 16 rows and 24 columns, and differs along each axis."""
    rows, columns, colours = np.indices((16, 24, 3))
    return (rows + columns + 20 * colours + 30 * left + tint).astype(np.uint8)


class Filmed(Countdown):
    tint, channels, png, stack = 0, 3, True, 1

    def initialize(self):
        self.grid = ImageSensor((3, 5, 5), name="AGridSensor")
        self.camera = ImageSensor((self.channels, 16, 24), png=self.png, stack=self.stack)

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        image = picture(self.left, self.tint).transpose(2, 0, 1)[: self.channels]
        self.camera.image = image if self.png else image / 255


def pair():
    return FakePlayer(Scene(Filmed(), Filmed(tint=50)))


def assert_films(folder, expected):
    """The video is lossy, but a frame is still far closer to its picture than to the next."""
    from moviepy import VideoFileClip

    with VideoFileClip(min(folder.glob("*.mp4"))) as clip:
        frames = [clip.get_frame(at / clip.fps) for at in range(len(expected))]
    assert np.abs(np.array(frames, float) - expected).mean(axis=(1, 2, 3)).max() < 8


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize(
    "camera", [{}, {"png": False}, {"stack": 2}, {"channels": 1}, {"channels": 1, "stack": 3}]
)
def test_a_frame_is_the_newest_picture_in_rgb(camera, layout):
    colours = [0, 1, 2] if camera.get("channels", 3) == 3 else [0, 0, 0]
    with UnityEnv(FakePlayer(Filmed(**camera)), image_layout=layout, **RGB) as env:
        obs, _ = env.reset()
        for left in (3, 2, 1, 0):
            for part in obs.values():
                part[:] = 0  # what the user does to an observation stays out of the frame
            frame, expected = env.render(), picture(left)[..., colours]
            assert (frame.tolist(), frame.dtype) == (expected.tolist(), expected.dtype)
            if left:
                obs = env.step([0])[0]


@pytest.mark.parametrize(("mode", "last"), [("SAME_STEP", 3), ("NEXT_STEP", 0), ("DISABLED", 0)])
def test_each_slot_shows_the_observation_that_it_gave(mode, last):
    players = [FakePlayer(Filmed()), FakePlayer(Filmed(tint=50, steps=4))]
    with UnityVectorEnv(players, autoreset_mode=mode, **RGB) as env:
        env.reset()
        for _ in range(3):
            env.step([[0], [0]])

        np.testing.assert_array_equal(env.render(), [picture(last), picture(1, 50)])


def test_pettingzoo_shows_the_first_agent_or_the_one_whose_turn_it_is():
    need_pettingzoo()
    with unitybridge.UnityParallelEnv(pair(), **RGB) as env:
        env.reset()
        while env.agents:
            env.step({name: [0] for name in env.agents})
        np.testing.assert_array_equal(env.render(), picture(0))
    with unitybridge.UnityAECEnv(pair(), **RGB) as env:
        env.reset()
        env.step([0])
        np.testing.assert_array_equal(env.render(), picture(3, 50))


def test_rllib_follows_one_agent_through_its_names():
    pytest.importorskip("ray.rllib")
    source = FakePlayer(Scene(Filmed(steps=2), Filmed(tint=50, steps=5)))
    with unitybridge.rllib.UnityMultiAgentEnv({"source": source, **RGB}) as env:
        obs, ended = env.reset()[0], {}
        for left in (1, 2, 1):
            obs, _, ended, _, _ = env.step({name: [0] for name in obs if not ended.get(name)})
            np.testing.assert_array_equal(env.render(), picture(left))


def test_torchrl_records_each_row_up_to_its_last_picture():
    pytest.importorskip("torchrl")
    from torchrl.record import PixelRenderTransform

    with unitybridge.torchrl.UnityTorchRLEnv(pair(), **RGB) as env:
        rollout = env.append_transform(PixelRenderTransform()).rollout(3)

    expected = [[picture(left, tint) for left in (1, 0)] for tint in (0, 50)]
    np.testing.assert_array_equal(rollout["next", "pixels"][:, -2:], expected)


def test_gymnasium_records_a_video(tmp_path):
    pytest.importorskip("moviepy")
    unity = gymnasium.make("unitybridge/Unity-v0", source=FakePlayer(Filmed()), **RGB)
    with gymnasium.wrappers.RecordVideo(unity, tmp_path / "films") as env:
        env.reset()
        for _ in range(3):
            env.step(env.action_space.sample())

    assert_films(tmp_path / "films", [picture(left) for left in (3, 2, 1, 0)])


@pytest.mark.filterwarnings("ignore:.*same-step")
@pytest.mark.parametrize("library", ["gymnasium", "sb3"])
def test_a_vector_env_records_a_video(library, tmp_path):
    pytest.importorskip("moviepy")
    folder = str(tmp_path / "films")
    if library == "sb3":
        wrappers = pytest.importorskip("stable_baselines3.common.vec_env")
        unity = unitybridge.sb3.UnityVecEnv(pair(), **RGB)
        env = wrappers.VecVideoRecorder(wrappers.VecMonitor(unity), folder, lambda step: not step)
    elif hasattr(gymnasium.wrappers.vector, "RecordVideo"):
        env = gymnasium.wrappers.vector.RecordVideo(UnityVectorEnv(pair(), **RGB), folder)
    else:
        pytest.skip("This Gymnasium has no recorder for vector envs.")
    env.reset()
    for _ in range(2):
        env.step(np.zeros((2, 1)))
    env.close()

    tile = np.vstack if library == "sb3" else np.hstack
    expected = [tile([picture(left), picture(left, 50)]) for left in (3, 2, 1)]
    assert_films(tmp_path / "films", expected)


@pytest.mark.parametrize("name", ["UnityEnv", "UnityVectorEnv", "UnityParallelEnv", "UnityAECEnv"])
def test_each_refusal_names_its_cure(name):
    need_pettingzoo()
    make = getattr(unitybridge, name)
    with pytest.raises(UsageError, match="Pass 'rgb_array'"):
        make(FakePlayer(Filmed()), render_mode="human")
    for agent, options, error, cure in [
        (Countdown(), RGB, SceneError, "Add a Camera Sensor"),
        (Filmed(), RGB, UsageError, r"Call reset\(\)"),
    ]:
        with make(FakePlayer(agent), **options) as env, pytest.raises(error, match=cure):
            env.render()


@pytest.mark.parametrize("agent", [Countdown, Filmed])
@pytest.mark.parametrize("name", ["UnityEnv", "UnityVectorEnv", "UnityParallelEnv", "UnityAECEnv"])
def test_without_a_mode_nothing_is_rendered(name, agent):
    need_pettingzoo()
    with getattr(unitybridge, name)(FakePlayer(agent())) as env:
        env.reset()
        assert env.render() is None


def test_nor_is_it_for_groups_or_by_the_trainers_envs():
    for library in ("stable_baselines3", "torchrl", "ray.rllib"):
        pytest.importorskip(library)
    with unitybridge.UnityGroupEnv(FakePlayer(scenes.make("dungeon"))) as env:
        assert env.render() is None
    with unitybridge.sb3.UnityVecEnv(pair()) as env:
        assert env.get_images() == [None, None]
    with unitybridge.torchrl.UnityTorchRLEnv(pair()) as env:
        assert env.render() is None
    with unitybridge.rllib.UnityMultiAgentEnv({"source": pair()}) as env:
        assert env.render() is None


@pytest.mark.filterwarnings("ignore:.*(Box observation space|relaunches the player)")
@pytest.mark.parametrize("agent", [Countdown, Filmed])
def test_gymnasiums_checker_accepts_the_declared_modes(agent):
    with gymnasium.make("unitybridge/Unity-v0", source=FakePlayer(agent())) as env:
        check_env(env.unwrapped)

        assert env.metadata["render_modes"] == (["rgb_array"] if agent is Filmed else [])


def test_sb3_makes_an_env_with_no_camera_by_id():
    util = pytest.importorskip("stable_baselines3.common.env_util")
    env = util.make_vec_env("unitybridge/FakeArm-v0", 2)
    env.reset()

    assert env.step(np.zeros((2, *env.action_space.shape)))[2].all()
    with pytest.raises(SceneError, match="Add a Camera Sensor"):
        env.render()
    env.close()
