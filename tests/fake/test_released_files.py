"""Pickles and fake builds that the first release wrote still open and play."""

import os
import pickle
import subprocess
import sys

import pytest

from support.released import released_source
from unitybridge import Player, UnityEnv
from unitybridge.testing import Episode, GameEpisode, scenes

WRITER = """
import pickle
from pathlib import Path

import unitybridge
from unitybridge.testing import *
from unitybridge.testing import scenes

assert not (Path(unitybridge.__file__).parent / "testing" / "_unity").exists()


class Watcher(EpisodeAgent):
    observation_size = 1
    continuous_actions = 1

    def __init__(self):
        self.sensors = [ImageSensor((1, 2, 2)), BufferSensor(2, 2)]
        self.kept = [Actions((), ()), ActionMask, AgentGroup, Academy, Episode(seed=3)]

    def collect_observations(self, sensor):
        sensor.add_observation(self.episode.seed)

    def on_action_received(self, actions):
        self.add_reward(actions.continuous[0])
        self.end("done")


def play(source):
    with unitybridge.UnityEnv(source) as env:
        env.reset(seed=5)
        env.step([0.25])


used = FakePlayer(Scene(Watcher(), EpisodePackage(), MonoBehaviour()))
play(used)
play(RecordingPlayer(used, "played.rec"))
things = {
    "unused": FakePlayer(Watcher()),
    "used": used,
    "recorder": RecordingPlayer(FakePlayer(Watcher()), Path("again.rec").absolute()),
    "replay": ReplayPlayer(Path("played.rec").absolute()),
    "log": used.log,
    "episodes": used.log.episodes(),
    "events": used.log.events,
    "episode": Episode(seed=3),
    "scenes": {name: scenes.make(name) for name in scenes.names()},
}
Path("things.pickle").write_bytes(pickle.dumps(things))
print(FakePlayer(Watcher()).build("Build"))
"""


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    env = {**os.environ, "PYTHONPATH": str(released_source())}
    build = subprocess.check_output([sys.executable, "-c", WRITER], cwd=folder, env=env, text=True)
    return {**pickle.loads((folder / "things.pickle").read_bytes()), "build": Player(build.strip())}


@pytest.mark.parametrize("name", ["unused", "used", "recorder", "replay", "build"])
def test_a_source_from_the_release_plays(things, name):
    with UnityEnv(things[name]) as env:
        _, info = env.reset(seed=5)
        _, reward, terminated, _, last = env.step([0.25])

    assert (info["episode_seed"], reward, terminated, last["end_label"]) == (5, 0.25, True, "done")


def test_a_log_from_the_release_reads_the_same(things):
    assert things["log"].episodes() == things["episodes"]
    assert things["log"].events == things["events"]
    assert isinstance(things["episodes"][0], GameEpisode)
    assert things["episodes"][0].actions == [[0.25]]


def test_an_episode_and_the_built_in_scenes_from_the_release_load(things):
    assert things["episode"] == Episode(seed=3)
    for name, scene in things["scenes"].items():
        assert list(map(type, scene.scripts)) == list(map(type, scenes.make(name).scripts))
