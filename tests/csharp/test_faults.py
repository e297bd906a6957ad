"""Each fault gives a clear message, and the player goes on talking."""

import pytest

from support.package_probe import scene_of
from support.raw_client import HELLO, RawClient
from unitybridge import PlayerError, SceneError, UnityEnv, UnityVectorEnv
from unitybridge._protocol import channel
from unitybridge._protocol.channel import Began, Begin, Refused, Welcome
from unitybridge.testing import Agent, EpisodePackage, FakePlayer, Scene


def play_one(env, **reset):
    env.reset(**reset)
    return env.step([1.0])[2]


@pytest.mark.parametrize(
    ("level", "fault", "text"),
    [
        (1, "begin_hook", "The begin_hook broke"),
        (1, "end_hook", "The end_hook broke"),
        (2, "begin", "The begin broke"),
        (2, "end_hook", "The end_hook broke"),
        (2, "end_in_begin", "ended while it was still beginning"),
    ],
)
def test_a_hook_that_throws_is_a_scene_error_and_the_next_reset_works(game_of, level, fault, text):
    game = game_of(scene_of(level=level, end_after_actions=1, fault=fault, fault_at=1))
    with UnityEnv(game.source) as env:
        with pytest.raises(SceneError, match=f'(?s)Agent "Probe 0" threw while.*{text}'):
            for _ in range(3):
                play_one(env)

        assert play_one(env)
        assert text in game.complaints()[0]


def test_a_begin_that_throws_in_the_vector_env_does_not_leave_it_waiting(game_of):
    game = game_of(scene_of(level=2, period=5, end_after_actions=1, fault="begin", fault_at=2))
    with UnityVectorEnv(game.source) as env, pytest.raises(SceneError, match="The begin broke"):
        env.reset()
        for _ in range(4):
            env.step([[1.0]])


def test_an_option_of_the_wrong_type_is_named(csharp_game_of):
    with UnityEnv(csharp_game_of(scene_of(level=2, end_after_actions=1)).source) as env:
        with pytest.raises(SceneError, match='"x" as a number, but Python sent the string "far"'):
            env.reset(options={"x": "far"})

        assert play_one(env, options={"x": 1})


def test_an_unknown_agent_and_a_truncated_message_are_refused(game_of):
    begin = Begin({0: 5}, {"x": 1.5})
    with RawClient(game_of(scene_of(level=2)).source) as client:
        [unknown] = client.say(Begin({41: 5})).notes
        [cut] = client.say(channel.encode(begin)[:-1]).notes
        assert client.say(b"\xc8 a message of a later minor version").notes == []
        [began] = client.say(begin).notes

    assert isinstance(unknown, Refused) and unknown.agent == 41
    assert "no enabled agent with EpisodeHooks has that id" in unknown.text
    assert isinstance(cut, Refused) and cut.agent == channel.NO_AGENT
    assert "truncated" in cut.text and "same release" in cut.text
    assert began == Began(0, "Probe 0", 0, 5, channel.BeginCause.REQUESTED)


def test_under_another_major_version_the_package_says_so_and_runs_by_itself(game_of):
    game = game_of(scene_of(level=2, end_after_actions=1))
    with RawClient(game.source, greeting=[channel.Hello(HELLO.major + 1, 0, 0)]) as client:
        assert client.heard.notes == [Welcome(channel.MAJOR, channel.MINOR, 1)]
        assert client.say(Begin({0: 5}), action=2).notes == []
        assert game.episodes() == [[2], []]
        [complaint] = game.complaints()

    assert "Python speaks version 2.0" in complaint and "package speaks 1.2" in complaint


def test_python_refuses_a_package_of_another_major_version():
    with pytest.raises(PlayerError, match=r"speaks version 2\.2"):
        UnityEnv(FakePlayer(Scene(EpisodePackage(major_version=2), Agent())))
