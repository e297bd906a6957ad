"""A build that a `UnityEnvironment` launches runs in real time, and a warning says so."""

import pytest
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

from support.agents import Countdown
from support.stock import stock_env
from unitybridge import BridgeWarning, Player, UnityEnv, wrap
from unitybridge.testing import FakePlayer

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def play(env, steps):
    for _ in range(steps):
        for name, spec in env.behavior_specs.items():
            env.set_actions(name, spec.action_spec.empty_action(len(env.get_steps(name)[0])))
        env.step()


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
