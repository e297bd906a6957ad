"""Real signals at random moments: no action lands twice, and no outcome is lost or stale."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from mlagents_envs.base_env import ActionTuple

from support.faulty_builds import decisions, opening
from support.programs import WINDOWS, write_idler
from support.stock import stock_env
from unitybridge import (
    AgentPool,
    Player,
    PlayerError,
    StepKind,
    UnityEnv,
    UnityVectorEnv,
    UsageError,
    wrap,
)
from unitybridge.testing import Agent, Scene

INTERRUPTS = 150


class Echo(Agent):
    """Observes its last action and is paid its value. Every third one ends the episode."""

    observation_size = 1
    continuous_actions = 1
    last = 0

    def collect_observations(self, sensor):
        sensor.add_observation(self.last)

    def on_action_received(self, actions):
        self.last = actions.continuous[0]
        self.add_reward(self.last)
        if self.last % 3 == 0:
            self.end_episode()


class Keyboard:
    """Presses Ctrl-C at random moments. It counts only while the library has control."""

    def __init__(self):
        self.caught = 0
        self._done = threading.Event()
        self._handled = threading.Event()
        self._finger = threading.Thread(target=self._press)

    def __enter__(self):
        self._before = signal.signal(signal.SIGINT, self._interrupt)
        self._finger.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._handled.set()
        self._finger.join()
        signal.signal(signal.SIGINT, self._before)

    def retry(self, call, *args):
        while True:
            try:
                return call(*args)
            except KeyboardInterrupt:
                self.caught += 1

    def _press(self):
        dice = random.Random(0)
        while not self._done.wait(dice.uniform(0, 0.003)):
            self._handled.clear()
            if WINDOWS:  # where os.kill would end the process
                signal.raise_signal(signal.SIGINT)
            else:
                os.kill(os.getpid(), signal.SIGINT)
            # A second Ctrl-C before the first is raised means "now, whatever it costs".
            while not self._handled.wait(0.1) and not self._done.is_set():
                pass

    def _interrupt(self, *_):
        self._handled.set()
        frame, inside = sys._getframe(), False
        while frame is not None and frame.f_code is not Keyboard.retry.__code__:
            if frame.f_globals["__name__"] == "_pytest.unraisableexception":
                return  # pytest is reporting an earlier press, which fell in a finalizer
            inside |= frame.f_globals["__name__"].startswith("unitybridge.")
            frame = frame.f_back
        if frame is not None and inside:
            raise KeyboardInterrupt


def gym_steps(source, retry):
    with UnityEnv(source) as env:
        retry(env.reset)
        action = yield
        while True:
            obs, reward, ended, _, _ = retry(env.step, [action])
            if ended:
                retry(env.reset)
            action = yield obs[0], reward


def vector_steps(source, retry):
    with UnityVectorEnv(source) as env:
        retry(env.reset)
        action = yield
        while True:
            obs, reward, *_ = retry(env.step, [[action]])
            action = yield obs[0, 0], reward[0]


def pool_steps(source, retry):
    with AgentPool(source) as pool:
        pool.reset()
        [steps], action = retry(pool.recv).values(), (yield)
        while True:
            with contextlib.suppress(UsageError):  # the interrupted call had sent it
                retry(pool.send, steps.episode[steps.waiting], [[action]])
            [steps] = retry(pool.recv).values()
            assert steps.kind[0] != StepKind.FIRST
            action = yield steps.obs[0, 0], steps.reward[0]


def wrapped_steps(source, retry):
    with wrap(stock_env(source)) as env:
        env.reset()
        [name], action = env.behavior_specs, (yield)
        while True:
            retry(env.set_actions, name, ActionTuple(np.array([[action]], np.float32)))
            retry(env.step)
            deciding, ended = retry(env.get_steps, name)
            steps = ended if len(ended) else deciding
            action = yield steps.obs[0][0, 0], steps.reward[0]


@pytest.mark.parametrize("drive", [gym_steps, vector_steps, pool_steps, wrapped_steps])
def test_each_action_lands_once_and_gets_its_own_outcome(fake_player, tmp_path, drive):
    player, keyboard, action = fake_player(Scene(Echo(), log_limit=None)), Keyboard(), 0

    with contextlib.closing(drive(player.build(tmp_path / "Echo"), keyboard.retry)) as steps:
        next(steps)
        with keyboard:
            while keyboard.caught < INTERRUPTS:
                action += 1
                assert steps.send(action) == (action, action)

    played = [value for episode in player.log.episodes() for [value] in episode.actions]
    assert played == list(range(1, action + 1))
    assert player.log.resets == 1


def test_ctrl_c_during_a_launch_leaves_no_player(tmp_path):
    build = write_idler(tmp_path / "Idle")
    children, keyboard = psutil.Process().children(), Keyboard()
    with pytest.raises(PlayerError, match="never connected"):  # loads all that a launch needs
        UnityEnv(Player(build, timeout=0.01))

    def launch():
        if keyboard.caught < 25:
            AgentPool([build] * 2)

    with keyboard:
        keyboard.retry(launch)

    assert psutil.Process().children() == children


def test_time_in_which_python_was_stopped_is_not_held_against_the_player(faulty_build):
    build = faulty_build(
        [*opening(0), ("mark", "asked"), ("wait", "go"), ("mark", "said"), *decisions(1)]
    )
    code = """if True:
        import os, sys, unitybridge
        print(os.getpid(), flush=True)
        player = unitybridge.Player(sys.argv[1])
        with unitybridge.UnityEnv(player) as env:
            env.reset()
            player.timeout = 1
            print(env.step([0.5])[0][0])
    """
    command = [sys.executable, "-c", code, build.path]

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        python = int(script.stdout.readline())
        assert build.reached("asked")
        psutil.Process(python).suspend()  # as Ctrl-Z does
        build.release("go")
        assert build.reached("said")
        threading.Timer(1.1, psutil.Process(python).resume).start()

        assert script.stdout.read() == "1.0\n"


def test_a_reset_that_was_interrupted_as_it_finished_is_not_repeated(fake_player):
    class Impatient(Echo):
        def collect_observations(self, sensor):
            if self.scene.frame == 6 and self.last:  # the first decision of the second episode
                self.last = 0
                signal.raise_signal(signal.SIGINT)
            super().collect_observations(sensor)

    player = fake_player(Impatient(decision_period=5, take_actions_between_decisions=False))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with UnityEnv(player) as env:
            env.reset()
            assert env.step([3])[2]
            with pytest.raises(KeyboardInterrupt):
                env.reset()
            assert env.reset()[1]["clean_start"]
    finally:
        signal.signal(signal.SIGINT, before)

    assert (player.log.resets, player.log.begins) == (1, 2)
