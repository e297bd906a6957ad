"""A picture is the one that the game drew, whatever the source and the version, or is refused."""

import numpy as np
import pytest

from support.agents import Countdown
from support.command import main
from support.stock import STOCK_PACKAGE, stock_env
from unitybridge import AgentPool, SceneError, UnityEnv, UnityVectorEnv, wrap
from unitybridge.testing import FakePlayer, FakeUnityEnvironment, ImageSensor, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
PICTURE = np.arange(72, dtype=np.float32).reshape(3, 4, 6) / 255
NAME = "Countdown?team=0"


def filmed(version="4.0.0", *, picture=PICTURE, steps=1, **sensor):
    agent = Countdown(steps=steps)
    agent.camera = ImageSensor(PICTURE.shape, **sensor)
    agent.camera.image = picture
    return Scene(agent, package_version=version)


def step(env):
    actions = env.behavior_specs[NAME].action_spec.empty_action(len(env.get_steps(NAME)[0]))
    env.set_actions(NAME, actions)
    env.step()


def assert_shows(env, expected):
    decisions, terminals = env.get_steps(NAME)
    for picture in [decisions.obs[0][0], *terminals.obs[0]]:
        np.testing.assert_allclose(picture, expected, atol=1e-6)


@pytest.mark.parametrize("source", [FakePlayer, FakeUnityEnvironment])
@pytest.mark.parametrize("version", ["2.0.1", "3.0.0", "4.0.0", "4.0.1"])
def test_an_uncompressed_picture_is_right_on_every_version(source, version):
    with UnityEnv(source(filmed(version, png=False))) as env:
        np.testing.assert_array_equal(env.reset()[0]["CameraSensor"], PICTURE)
    with wrap(source(filmed(version, png=False))) as env:
        env.reset()
        assert_shows(env, PICTURE.transpose(1, 2, 0) if version == "2.0.1" else PICTURE)


def test_wrap_gives_the_stock_scramble_on_request():
    with FakeUnityEnvironment(filmed(png=False)) as stock:
        stock.reset()
        [scrambled] = stock.get_steps(NAME)[0].obs[0]
    with wrap(FakePlayer(filmed(png=False)), raw_order="chw") as env:
        env.reset()
        assert_shows(env, scrambled)

    assert not np.array_equal(scrambled, PICTURE)


@pytest.mark.parametrize(("version", "begins"), [("4.0.0", 2), ("4.0.1", 1)])
def test_an_env_that_was_reset_keeps_its_episode_unless_its_picture_is_scrambled(version, begins):
    stock = FakeUnityEnvironment(filmed(version, png=False, steps=3))
    stock.reset()

    with wrap(stock) as env:
        assert (stock.log.begins, stock.log.resets) == (begins, 1)
        for left in (3, 2, 1, 3):
            assert_shows(env, PICTURE)
            assert env.get_steps(NAME)[0].obs[1].item() == left
            step(env)


@pytest.mark.filterwarnings("ignore:.*real time")
@pytest.mark.parametrize("front_end", [UnityEnv, wrap])
def test_a_live_env_whose_version_nothing_shows_is_refused(front_end, tmp_path):
    build = FakePlayer(filmed(png=False)).build(tmp_path / "Game")  # it has no assemblies

    refusal = pytest.raises(SceneError, match=r"\['CameraSensor'\].*raw_order='hwc'")
    with refusal, front_end(stock_env(build)) as env:
        env.reset()
    with UnityEnv(stock_env(build), raw_order="hwc") as env:
        np.testing.assert_array_equal(env.reset()[0]["CameraSensor"], PICTURE)


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize(
    ("version", "was_reset"), [("2.0.1", False), (STOCK_PACKAGE, True), ("4.0.0", False)]
)
def test_wraps_images_and_their_specs_take_the_layout(version, layout, was_reset):
    source = (FakeUnityEnvironment if was_reset else FakePlayer)(filmed(version))
    if was_reset:
        source.reset()
        step(source)
    expected = PICTURE if layout == "chw" else PICTURE.transpose(1, 2, 0)

    with wrap(source, image_layout=layout) as env:
        if not was_reset:
            env.reset()
            step(env)
        for _ in range(2):
            sensors = env.behavior_specs[NAME].observation_specs
            assert [each.shape for each in sensors] == [expected.shape, (1,)]
            channels = [each.name for each in sensors[0].dimension_property]
            assert channels.index("NONE") == layout.index("c")
            assert len(env.get_steps(NAME)[1]) == 1
            assert_shows(env, expected)
            step(env)


@pytest.mark.parametrize("front_end", [UnityEnv, UnityVectorEnv, AgentPool, wrap])
@pytest.mark.parametrize(
    ("grey", "stack", "launch"),
    [(0.0, 1, {"no_graphics": True}), (0.8, 2, {"args": ["-nographics"]})],
)
def test_a_blank_camera_without_graphics_is_refused(front_end, grey, stack, launch):
    player = FakePlayer(filmed(picture=0 * PICTURE + grey, name="Eye", stack=stack), **launch)

    refusal = pytest.raises(SceneError, match=r"Eye.*no_graphics.*blank_cameras=True")
    with refusal, front_end(player) as env:
        env.reset()
    with front_end(player, blank_cameras=True) as env:
        env.reset()
        assert env.stats.begun == 1


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize(
    ("name", "picture", "no_graphics"),
    [("Eye", 0 * PICTURE, False), ("Eye", PICTURE, True), ("Walls-OneHot", 0 * PICTURE, True)],
)
def test_any_other_picture_is_served(name, picture, no_graphics, layout):
    player = FakePlayer(filmed(picture=picture, name=name), no_graphics=no_graphics)
    with UnityEnv(player, image_layout=layout) as env:
        assert env.reset()[0][name].max() == round(255 * picture.max())


def test_a_command_that_uses_no_pictures_needs_no_graphics(tmp_path):
    build = FakePlayer(filmed(picture=0 * PICTURE)).build(tmp_path / "Game")
    recording = tmp_path / "game.rec"

    assert main(["record", str(build), "--no-graphics", "--steps", "3", "-o", str(recording)]) == 0
    assert recording.stat().st_size
