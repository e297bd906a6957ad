"""A vector env finds all agents of a scene whose first agent asks one step before the rest."""

import numpy as np
import pytest

from support.agents import Countdown
from support.unity_examples import EXAMPLES, stamp
from unitybridge import SceneError, UnityVectorEnv, evaluate
from unitybridge.testing import FakePlayer, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def grid_world(**fields):
    return FakePlayer(EXAMPLES["GridWorld"](9, **fields))


@pytest.mark.parametrize("mode", ["SAME_STEP", "DISABLED"])
def test_grid_world_has_nine_slots_in_each_launch_and_only_the_first_was_early(mode):
    players = [grid_world(), grid_world()]
    with UnityVectorEnv(players, autoreset_mode=mode) as env:
        assert (env.num_envs, [len(each.logs) for each in players]) == (18, [1, 1])
        for seed in (None, 3):
            obs, info = env.reset(seed=seed)
            assert info["_early_decisions"].tolist() == ([True] + [False] * 8) * 2
            obs, reward, *_ = env.step(np.zeros(18, int))
            assert [stamp(each).arena for each in obs["VectorSensor"]] == [*range(9)] * 2
            assert reward.all()


def test_grid_world_can_be_reset_in_mid_episode_and_evaluated():
    with UnityVectorEnv(grid_world()) as env:
        env.reset()
        env.step(np.zeros(9, int))
        assert env.reset()[1]["clean_start"].all()
        result = evaluate(env, lambda obs, info: np.zeros(9, int), 18, progress=False)

    assert len(result.returns) == 18


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize(("version", "launches"), [("2.0.1", 2), ("2.3.0", 1)])
def test_an_agent_that_is_alone_runs_no_action_but_yours(version, launches, steps):
    player = FakePlayer(Scene(Countdown(steps=steps), package_version=version), seed=7)
    with UnityVectorEnv(player) as env:
        _, info = env.reset()
        env.step([[0.5]])

        assert "early_decisions" not in info
        assert player.log.episodes()[0].actions == [[0.5]]
        assert [log.seed for log in player.logs] == [7] * launches
        env.reset(seed=1)
        assert len(player.logs) == launches + 1


def test_without_launches_grid_world_is_refused_with_the_cure():
    with UnityVectorEnv(grid_world(), quick_reset=True) as env:
        env.reset()
        with pytest.raises(SceneError, match="Script Execution Order"):
            env.step([0])
