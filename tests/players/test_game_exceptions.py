"""A run hears of the exceptions in its player's log."""

import time
import warnings

import psutil
import pytest

from support.agents import Countdown
from unitybridge import BridgeWarning, PlayerError, UnityEnv, UnityVectorEnv
from unitybridge.testing import FakePlayer, Scene


def thrown(message, place="Golfer.Swing"):
    return f"NullReferenceException: {message}\n  at {place} () [0x0004e] in <63f3>:0 \n"


class Throwing(Countdown):
    steps = 1000

    def on_action_received(self, actions):
        super().on_action_received(actions)
        self.print(thrown(f"{self.left} left\x1b[2J"))
        if self.left == 998:
            self.print(thrown("No bag", "Caddy.Walk"))

    def on_disable(self):
        self.print(thrown("Quitting", "Golfer.OnDisable"))


def play(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(env.action_space.sample())


@pytest.mark.parametrize("process", [False, True])
def test_each_kind_gives_one_warning_over_all_players_and_all_are_counted(warned, process):
    with UnityVectorEnv([FakePlayer(Throwing(), process=process) for _ in range(2)]) as env:
        play(env, 5)

    first, second = warned()
    assert "NullReferenceException: 999 left\\x1b[2J (at Golfer.Swing)" in first
    assert "No bag (at Caddy.Walk)" in second
    assert env.stats.exceptions == 2 * (5 + 1)


def test_the_warning_comes_while_the_run_goes_on(warned):
    with UnityEnv(FakePlayer(Throwing())) as env:
        play(env, 1)
        time.sleep(0.3)
        env.step([0])
        assert len(warned()) == 2 and env.stats.exceptions == 3


def test_what_a_player_threw_before_it_crashed_is_counted(warned):
    scene = Scene(Throwing(), timeline={2: Scene.crash})
    with UnityEnv(FakePlayer(scene, process=True)) as env, pytest.raises(PlayerError):
        play(env, 5)

    assert env.stats.exceptions == 3 and len(warned()) == 2


def test_an_earlier_runs_log_of_the_same_name_is_not_counted(tmp_path, warned):
    (log := tmp_path / "game.log").write_text(thrown("Long ago") + "\n")
    with UnityEnv(FakePlayer(Countdown(), process=True, args=["-logFile", str(log)])) as env:
        play(env, 2)

    assert env.stats.exceptions == 0 and not warned()


def test_a_warning_that_is_raised_on_closing_leaves_no_player_behind():
    player = FakePlayer(Throwing(), process=True)
    with warnings.catch_warnings(), pytest.raises(BridgeWarning, match="Golfer"):
        warnings.simplefilter("error", BridgeWarning)
        with UnityEnv(player) as env:
            play(env, 1)

    assert not psutil.pid_exists(player.log.pid)
