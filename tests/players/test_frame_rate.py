"""A sped-up game gets frames of one length, so that a slow learner cannot change it."""

import pytest
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

from unitybridge import Player, UnityEnv
from unitybridge.testing import FakePlayer, RecordingPlayer, ReplayPlayer, scenes


def play(source):
    with UnityEnv(source) as env:
        return env.reset()[0].tolist()


def rate_in(log):
    settings = {e.data["key"]: e.data["value"] for e in log.events if e.kind == "engine_config"}
    return settings.get("capture_frame_rate")


@pytest.fixture
def fake():
    return FakePlayer(scenes.make("arm"))


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({}, 60),
        ({"capture_frame_rate": 30}, 30),
        ({"capture_frame_rate": 0}, 0),
        ({"time_scale": 1}, None),
        ({"time_scale": None}, None),
    ],
)
def test_a_sped_up_build_gets_60_frames_a_second_unless_you_choose(fake, tmp_path, options, rate):
    play(Player(fake.build(tmp_path / "Game"), **options))

    assert rate_in(fake.log) == rate


def test_a_rate_on_your_own_channel_wins(fake, tmp_path):
    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(capture_frame_rate=25)

    play(Player(fake.build(tmp_path / "Game"), side_channels=[channel]))

    assert rate_in(fake.log) == 25


@pytest.mark.parametrize("built", [False, True])
def test_a_recording_keeps_its_sources_rate_and_replays(fake, tmp_path, built):
    source = Player(fake.build(tmp_path / "Game")) if built else fake

    live = play(RecordingPlayer(source, tmp_path / "tape"))

    assert rate_in(fake.log) == (60 if built else None)
    assert play(ReplayPlayer(tmp_path / "tape")) == live
