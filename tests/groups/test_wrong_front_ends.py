"""Unity's example scenes on front ends that do not fit: each refusal names one that does."""

import re

import numpy as np
import pytest

import unitybridge
from support.checks import STEP
from support.extras import need_pettingzoo
from support.unity_examples import EXAMPLES
from unitybridge import SceneError
from unitybridge.testing import FakePlayer

need_pettingzoo()


def drive(front_end, player, **options):
    with getattr(unitybridge, front_end)(player, **options) as env:
        env.reset()
        for _ in range(400 if front_end == "UnityAECEnv" else 100):
            STEP[front_end](env)
        return env.stats


def zeros(steps):
    return np.zeros((len(steps), 4), int)


@pytest.mark.parametrize(
    ("name", "front_end", "options", "cure"),
    [
        ("DungeonEscape", "UnityVectorEnv", {}, "UnityGroupEnv"),
        ("DungeonEscape", "UnityParallelEnv", {}, "UnityGroupEnv"),
        ("DungeonEscape", "UnityAECEnv", {}, "UnityGroupEnv"),
        ("PushBlockCollab", "UnityParallelEnv", {}, "UnityGroupEnv"),
        ("SoccerTwos", "UnityParallelEnv", {}, "UnityGroupEnv"),
        ("SoccerTwos", "UnityVectorEnv", {}, "AgentPool"),
        ("3DBall", "UnityParallelEnv", {}, "UnityVectorEnv"),
        ("3DBall", "UnityGroupEnv", {}, "UnityVectorEnv"),
        ("WallJump", "UnityParallelEnv", {}, "AgentPool"),
        ("WallJump", "UnityVectorEnv", {}, "AgentPool"),
        ("WallJump", "UnityVectorEnv", {"others": {"SmallWallJump": zeros}}, "AgentPool"),
        ("WallJump", "UnityVectorEnv", {"others": {"BigWallJump": zeros}}, "AgentPool"),
    ],
)
def test_the_first_front_end_that_a_refusal_names_serves_the_scene(name, front_end, options, cure):
    player = FakePlayer(EXAMPLES[name]())
    with pytest.raises(SceneError) as refusal:
        drive(front_end, player, **options)

    assert re.search(r"Unity\w*Env|AgentPool", str(refusal.value))[0] == cure
    assert name == "WallJump" or "Decision Period" not in str(refusal.value)
    assert drive(cure, player).finished > 10


@pytest.mark.parametrize("seed", range(6))
def test_every_pettingzoo_game_of_one_dungeon_starts_with_all_three(seed):
    player = FakePlayer(EXAMPLES["DungeonEscape"](1), seed=seed)
    with unitybridge.UnityParallelEnv(player) as env:
        for _ in range(30):
            env.reset()
            assert env.agents == env.possible_agents and len(env.agents) == 3
            while env.agents:
                env.step(dict.fromkeys(env.agents, 1))

        assert env.stats.early_decisions and player.log.resets == 1
