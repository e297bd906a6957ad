"""The examples' scenes demand what they say that they demand."""

import numpy as np
import pytest

from unitybridge import UnityVectorEnv
from unitybridge.testing import FakePlayer, scenes


def test_the_signpost_needs_both_its_camera_and_its_vector():
    earned = {"both": [], "camera": [], "vector": []}
    with UnityVectorEnv(FakePlayer(scenes.make("signpost", arenas=16))) as env:
        obs, _ = env.reset()
        for _ in range(15):
            picture, vector = obs.values()
            lamp, lies = picture[..., 42:].any(axis=(1, 2, 3)), vector[:, 1] == 1
            obs, reward, *_ = env.step((lamp ^ lies).astype(int))
            # With two doors, another policy earns the same where it agrees, and else the opposite.
            for name, choice in [("both", lamp ^ lies), ("camera", lamp), ("vector", lies)]:
                earned[name].append(np.where(choice == lamp ^ lies, reward, -reward))
    means = {name: np.mean(rewards) for name, rewards in earned.items()}
    assert means == {
        "both": 1,
        "camera": pytest.approx(0, abs=0.25),
        "vector": pytest.approx(0, abs=0.25),
    }


def test_the_cue_is_gone_by_the_time_that_it_counts():
    with UnityVectorEnv(FakePlayer(scenes.make("cue", arenas=16))) as env:
        doors = (env.reset()[0][:, 0] > 0).astype(int)
        for _ in range(3):
            obs, reward, *_ = env.step(1 - doors)
            assert (obs == obs[0]).all() and not reward.any()
        _, reward, terminated, *_ = env.step(doors)
    assert set(doors) == {0, 1} and (reward == 1).all() and terminated.all()


def test_the_dials_jam_just_where_an_action_was_masked():
    player = FakePlayer(scenes.make("dials", arenas=64))
    with UnityVectorEnv(player, flatten_branches=True) as env:
        allowed = env.reset()[1]["action_mask"]
        actions = np.random.default_rng(0).integers(729, size=64)
        env.step(actions)
        assert 0 < player.log.count("jam") == (~allowed[np.arange(64), actions]).sum() < 64
