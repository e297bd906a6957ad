"""A recording that a release made replays under the program that made it, resets and all."""

import os
import subprocess
import sys

import pytest

from support.outside import ROOT
from support.released import FIRST_RELEASE, RELEASE, released_source

PROGRAM = """
import sys, warnings
from unitybridge import Player, UnityEnv
from unitybridge.testing import Agent, FakePlayer, RecordingPlayer, ReplayPlayer


class Slow(Agent):
    observation_size, continuous_actions, decision_period = 2, 1, 5

    def on_episode_begin(self):
        self.count = 0

    def collect_observations(self, sensor):
        wind = self.academy.environment_parameters.get_with_default("wind", 0)
        sensor.add_observation([self.count, wind])

    def on_action_received(self, actions):
        self.count += 1
        self.add_reward(actions.continuous[0])
        if self.count == 13:
            self.end_episode()


warnings.simplefilter("ignore")
for single_step in (False, True):
    tape = f"tape{single_step}"
    if sys.argv[1] == "record":
        source = RecordingPlayer(Player(FakePlayer(Slow()).build("Game")), tape)
    else:
        source = ReplayPlayer(tape)
    with UnityEnv(source, single_step=single_step) as env:
        for arguments in ({}, {}, {"options": {"wind": 2, "level": "cave"}}, {"seed": 3}, {}):
            obs, info = env.reset(**arguments)
            print(obs.tolist(), info["clean_start"], env.step([0.5])[1:4])
        print(env.reset()[0].tolist(), env.reset()[0].tolist())
"""


def run(source, what, folder):
    env = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.check_output([sys.executable, "-c", PROGRAM, what], cwd=folder, env=env)


@pytest.mark.parametrize("release", [FIRST_RELEASE, RELEASE], ids=lambda commit: commit[:7])
def test_a_releases_recording_replays_with_its_mid_episode_resets(release, tmp_path):
    live = run(released_source(release), "record", tmp_path)

    assert b"] False (" in live, "some episode should be disturbed"
    assert run(ROOT / "src", "replay", tmp_path) == live
