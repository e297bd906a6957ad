"""An env leaves the user's threads, signals and forks alone, and they leave it whole."""

import concurrent.futures
import copy
import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from support.agents import Countdown
from unitybridge import AgentPool, UnityEnv, UnityVectorEnv, UsageError, wrap
from unitybridge.testing import FakePlayer, Scene

posix = pytest.mark.skipif(sys.platform == "win32", reason="It is about POSIX signals or fork")


class Paused:
    """An env whose step stands still in the function of `others` until `go` is set."""

    def __init__(self, during=None, **options):
        self.inside, self.go, self.armed = threading.Event(), threading.Event(), False
        self.during = during or (lambda: self.go.wait(30))
        self.player = FakePlayer(Scene(Countdown(), Countdown(behavior_name="Other")), **options)
        self.env = UnityEnv(self.player, others={"Other": self.answer}, relaunch=3)
        self.env.reset()
        self.armed = True

    def answer(self, steps):
        if self.armed:
            self.inside.set()
            self.during()
        return np.zeros((len(steps), 1))


def test_threads_may_take_turns():
    with UnityEnv(FakePlayer(Countdown(), process=True)) as env:
        env.reset()
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            seen = [thread.submit(env.step, [0]).result()[0], env.step([0])[0]]
            thread.submit(env.close).result()

    assert seen == [2, 1]


def test_a_call_during_another_threads_is_refused_and_harms_nothing():
    paused = Paused()
    with paused.env as env, concurrent.futures.ThreadPoolExecutor(1) as thread:
        step = thread.submit(env.step, [0.5])
        paused.inside.wait(30)
        for call in (lambda: env.step([0.5]), env.reset, env.metrics):
            with pytest.raises(UsageError, match="Another thread"):
                call()
        paused.go.set()

        assert step.result()[:2] == (2, 1)
        assert paused.player.scene.agents[0].calls == ["begin", ("act", 0.5)]


def test_a_close_from_another_thread_ends_a_step_that_waits():
    scene = Scene(Countdown(steps=50), timeline={3: lambda game: game.hang()})
    player = FakePlayer(scene, process=True)
    env = UnityEnv(player, relaunch=3)
    env.reset()
    closer = threading.Timer(0.3, env.close)
    closer.start()

    with pytest.raises(UsageError, match="closed"):
        for _ in range(5):
            env.step([0])
    closer.join()
    assert (env.stats.relaunches, len(player.logs)) == (0, 1)


def test_a_close_from_a_signal_handler_launches_nothing():
    paused = Paused(lambda: signal.raise_signal(signal.SIGTERM), process=True)
    before = signal.signal(signal.SIGTERM, lambda *_: paused.env.close())
    try:
        with pytest.raises(UsageError, match="closed"):
            paused.env.step([0])
    finally:
        signal.signal(signal.SIGTERM, before)

    assert (paused.env.stats.relaunches, len(paused.player.logs)) == (0, 1)
    assert paused.player.log.exit_code == 0


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_the_parent_plays_on():
    with UnityEnv(FakePlayer(Countdown(), process=True)) as env:
        env.reset()
        if not (child := os.fork()):
            try:
                env.step([0.25])
            except UsageError as error:
                env.close()
                os._exit(7 if "another process" in str(error) else 1)
            finally:
                os._exit(1)

        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert env.step([0.5])[:2] == (2, 1)


@pytest.mark.parametrize("front_end", [UnityEnv, UnityVectorEnv, AgentPool, wrap])
@pytest.mark.parametrize("send", [pickle.dumps, copy.deepcopy])
def test_an_open_env_says_to_pass_a_function_instead(front_end, send):
    with front_end(FakePlayer(Countdown())) as env, pytest.raises(UsageError, match="function"):
        send(env)


@posix
@pytest.mark.parametrize("registered", ["before", "between"])
def test_a_native_ctrl_c_handler_outlives_a_step(registered):
    script = f"""
import faulthandler, signal, sys, gymnasium, unitybridge
signal.signal(signal.SIGINT, signal.default_int_handler)
with gymnasium.make("unitybridge/FakeArm-v0") as env:
    for moment in ("before", "between"):
        if moment == {registered!r}:
            faulthandler.register(signal.SIGINT, sys.stdout)
        env.reset()
        env.step(env.action_space.sample())
signal.raise_signal(signal.SIGINT)
"""
    assert "most recent call first" in subprocess.check_output(
        [sys.executable, "-c", script], text=True
    )
