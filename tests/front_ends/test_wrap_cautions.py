"""What `wrap` adds to the stock interface: an image layout, and two warnings."""

import warnings

import numpy as np
import pytest
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

from support.agents import Countdown
from support.reward_agents import FixedReward, fixed_rewards
from support.stock import STOCK_PACKAGE, stock_env
from unitybridge import BridgeWarning, Player, UnityEnv, wrap
from unitybridge.testing import FakePlayer, ImageSensor, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
PICTURE = np.arange(72, dtype=np.uint8).reshape(3, 4, 6)


def play(env, steps):
    for _ in range(steps):
        for name, spec in env.behavior_specs.items():
            env.set_actions(name, spec.action_spec.empty_action(len(env.get_steps(name)[0])))
        env.step()


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize(
    ("version", "was_reset"), [("2.0.1", False), (STOCK_PACKAGE, True), ("4.0.0", False)]
)
def test_images_and_their_specs_take_the_layout(fake_unity_environment, version, layout, was_reset):
    agent = Countdown(steps=1)
    agent.camera = ImageSensor(PICTURE.shape)
    agent.camera.image = PICTURE
    scene = Scene(agent, package_version=version)
    source = fake_unity_environment(scene) if was_reset else FakePlayer(scene)
    if was_reset:
        # By then the stock env has kept neither the version nor that these images were PNGs.
        warnings.filterwarnings("ignore", "ML-Agents 3.0.0 to 4.0.0 scrambles", BridgeWarning)
        source.reset()
        play(source, 1)
    expected = (PICTURE if layout == "chw" else PICTURE.transpose(1, 2, 0)) / 255

    with wrap(source, image_layout=layout) as env:
        if not was_reset:
            env.reset()
            play(env, 1)
        for _ in range(2):
            [(name, spec)] = env.behavior_specs.items()
            assert [each.shape for each in spec.observation_specs] == [expected.shape, (1,)]
            channels = [each.name for each in spec.observation_specs[0].dimension_property]
            assert channels.index("NONE") == layout.index("c")
            for steps in env.get_steps(name):
                np.testing.assert_allclose(steps.obs[0], [expected], atol=1e-6)
            play(env, 1)


@pytest.mark.parametrize(("length", "steps"), [(3, 60), (10**6, 1010)])
def test_a_scene_that_pays_only_its_groups_gets_one_warning_during_the_run(length, steps):
    with wrap(fixed_rewards(length, pay=0, group_pay=1)) as env:
        env.reset()
        with pytest.warns(BridgeWarning, match="only a group reward") as caught:
            play(env, steps)

    assert len(caught) == 1


def test_a_short_run_gets_it_at_close():
    env = wrap(fixed_rewards(3, pay=0, group_pay=1))
    env.reset()
    play(env, 4)

    with pytest.warns(BridgeWarning, match="group_reward_weight=0"):
        env.close()
    env.close()


class PaidAtTheEnd(FixedReward):
    def on_action_received(self, actions):
        self.pay = float(self.left == 1)
        super().on_action_received(actions)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (FixedReward(pay=0), {}),
        (PaidAtTheEnd(steps=70, group_pay=1), {}),
        (FixedReward(pay=0, group_pay=1), {"group_reward_weight": 0}),
    ],
)
def test_other_scenes_and_the_cure_give_none(agent, options):
    with wrap(FakePlayer(agent), **options) as env:
        env.reset()
        play(env, 80)

        assert env.get_steps(*env.behavior_specs)[0].group_reward == agent.group_pay


@pytest.fixture
def build(tmp_path):
    return FakePlayer(Countdown()).build(tmp_path / "Game")


@pytest.mark.parametrize("settings", [None, {"quality_level": 1}])
def test_a_launched_build_without_a_time_scale_gets_one_warning(build, settings):
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(**settings or {})
    with wrap(stock_env(build, side_channels=[channel] if settings else [])) as env:
        env.reset()
        with pytest.warns(BridgeWarning, match="real time") as caught:
            play(env, 4)

    assert len(caught) == 1


def test_the_other_front_ends_warn_of_real_time_too(build):
    with UnityEnv(stock_env(build)) as env:
        env.reset()
        with pytest.warns(BridgeWarning, match="real time"):
            env.step([0])


@pytest.mark.parametrize("before", ["wrap", "set_parameters", "step", "a Player"])
def test_a_time_scale_ends_it_whenever_it_is_set(build, before):
    channel = EngineConfigurationChannel()

    def about_to(call):
        if call == before:
            channel.set_configuration_parameters(time_scale=1)

    about_to("wrap")
    source = Player(build) if before == "a Player" else stock_env(build, side_channels=[channel])
    with wrap(source) as env:
        env.reset()
        about_to("set_parameters")
        env.set_parameters({"level": 1})
        about_to("step")
        play(env, 3)

        assert env.stats.finished == 1
