"""The built-in scenes' table, and the arm."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.communicator_objects.command_pb2 import RESET
from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto

from unitybridge import UsageError
from unitybridge.testing import FakeCommunicator, scenes
from unitybridge.testing.scenes.arm import joint_positions

NAME = "Arm?team=0"


@pytest.mark.parametrize("name", scenes.names())
def test_each_built_in_scene_is_new_each_time_and_speaks(name):
    assert scenes.make(name) is not scenes.make(name)
    communicator = FakeCommunicator(scenes.make(name))
    communicator.initialize(UnityInputProto())
    output = communicator.exchange(UnityInputProto(rl_input={"command": RESET}))
    assert output.rl_initialization_output.brain_parameters


def test_an_unknown_name_lists_the_scenes():
    with pytest.raises(UsageError, match="'arm'"):
        scenes.make("leg")


def test_the_ids_are_registered_without_loading_the_fake():
    code = (
        "import sys, gymnasium, unitybridge;"
        "gymnasium.spec('unitybridge/FakeArm-v0');"
        "assert 'unitybridge.testing' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_stock_loop_never_moves_the_arm(fake_unity_environment):
    env = fake_unity_environment(scenes.make("arm"))
    env.reset()
    for _ in range(8):
        env.reset()
        env.set_actions(NAME, ActionTuple(np.full((1, 2), 0.5, np.float32)))
        env.step()

    assert env.log.begins == 17
    assert [a for episode in env.log.episodes() for a in episode.actions] == [[0.0, 0.0]] * 8


def test_made_by_its_id_each_step_ends_an_episode_and_pays_minus_the_miss():
    with gymnasium.make("unitybridge/FakeArm-v0") as env:
        env.action_space.seed(0)
        targets = set()
        for _ in range(5):
            target, _ = env.reset()
            action = env.action_space.sample()
            _, reward, terminated, truncated, _ = env.step(action)

            assert (terminated, truncated) == (True, False)
            assert reward == pytest.approx(-np.linalg.norm(joint_positions(action)[-1] - target))
            targets.add(tuple(target))
    assert len(targets) == 5


def test_poses_that_are_far_apart_never_share_a_target():
    poses = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    hands = np.array([joint_positions(pose)[-1] for pose in poses])

    def distances(points):
        return np.linalg.norm(points[:, None] - points, axis=-1)

    assert distances(hands)[distances(poses) > 0.5].min() > 0.05
