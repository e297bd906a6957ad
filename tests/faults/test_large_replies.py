"""Unity quits at a reply over 4 MiB. So does the fake, and unitybridge sends none."""

import uuid

import pytest
from mlagents_envs.exception import UnityEnvironmentException
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

from support.agents import Countdown
from support.stock import stock_env
from unitybridge import BridgeWarning, SceneError, UnityEnv, UnityVectorEnv, UsageError
from unitybridge.testing import FakePlayer, FakeUnityEnvironment, Scene

MIB = 2**20
CHANNEL = uuid.UUID(int=1)
both_ways = pytest.mark.parametrize("process", [False, True], ids=["in_process", "child"])


class Receiver(Countdown):
    """Observes how many MiB have arrived."""

    size = 0

    def collect_observations(self, sensor):
        self.size += sum(map(len, self.scene.side_channels[0].get_and_clear_received_messages()))
        sensor.add_observation(self.size / MIB)


@pytest.fixture
def scene():
    return Scene(Receiver(steps=100), side_channels=[RawBytesChannel(CHANNEL)])


@pytest.fixture
def channel():
    return RawBytesChannel(CHANNEL)


@both_ways
def test_the_fake_quits_when_the_stock_library_sends_too_much(scene, channel, tmp_path, process):
    if process:
        env = stock_env(FakePlayer(scene).build(tmp_path / "Game"), side_channels=[channel])
    else:
        env = FakeUnityEnvironment(scene, side_channels=[channel])
    env._communicator.timeout_wait = 10  # stock looks for an exit only at each tenth of this
    try:
        env.reset()
        channel.send_raw_data(bytes(4 * MIB - 1000))
        env.step()
        channel.send_raw_data(bytes(4 * MIB))
        with pytest.raises(UnityEnvironmentException, match="return code 0"):
            env.step()
    finally:
        env.close()


@both_ways
def test_a_message_that_is_too_large_is_refused_and_the_run_goes_on(scene, channel, process):
    player = FakePlayer(scene, process=process, side_channels=[channel])

    with UnityEnv(player) as env:
        env.reset()
        channel.send_raw_data(bytes(MIB))
        channel.send_raw_data(bytes(5 * MIB))
        with pytest.raises(UsageError, match="Unity"):
            env.step([0.25])
        seen = [env.step([action])[0].item() for action in (0.25, 0.5)]

        assert seen == [1, 1]
        assert [each.actions for each in player.log.episodes()] == [[[0.25], [0.5]]]


@both_ways
def test_messages_that_are_too_large_together_all_arrive(scene, channel, process):
    with UnityEnv(FakePlayer(scene, process=process, side_channels=[channel])) as env:
        env.reset()
        for _ in range(3):
            channel.send_raw_data(bytes(3 * MIB))
        with pytest.warns(BridgeWarning, match="later steps"):
            seen = [env.step([0])[0].item() for _ in range(3)]

    assert seen == [3, 6, 9]


def test_actions_that_are_too_large_are_not_sent():
    player = FakePlayer(Scene(*(Countdown(steps=5, continuous_actions=2**16) for _ in range(17))))

    with UnityVectorEnv(player) as env:
        env.reset()
        with pytest.raises(SceneError, match="over 4 MiB"):
            env.step(env.action_space.high)

        assert player.log.exit_code is None and player.log.count("action") == 0
