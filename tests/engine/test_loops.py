"""`evaluate` and the `Collector` on the real engine."""

import numpy as np
import pytest

from support import engine
from support.extras import adapter
from unitybridge import AgentPool, UnityGroupEnv, UnityVectorEnv, evaluate

pytestmark = [pytest.mark.engine, pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")]


def choose(obs):
    """The nearest explorer walks to the dragon, and the others walk once the door is open."""
    return np.where(obs[..., 1] == 1, 2, obs[..., 2]).astype(int)


def test_a_team_gets_the_same_score_on_a_pool_and_on_the_group_env():
    cases = [{"seed": seed} for seed in range(6)] + [{"options": {"start": -1}}]
    with UnityGroupEnv(engine.player("Dungeon", "--copies", 3)) as env:
        expected = evaluate(env, lambda obs, info: choose(obs["members"]), cases=cases)
    with AgentPool(engine.player("Dungeon", "--copies", 3)) as pool:
        found = evaluate(pool, lambda steps: choose(steps.obs[steps.waiting]), cases=cases)

    assert found.lengths.tolist() == expected.lengths.tolist() and len({*found.lengths}) > 1
    assert found.returns == pytest.approx(1 - 0.02 * found.lengths, abs=1e-5)
    assert found.returns == pytest.approx(expected.returns)
    assert not found.inexact and not expected.inexact and found.time_scale == 20


def test_a_collector_gives_the_same_transitions_on_a_pool_and_on_the_vector_env():
    kit, runs = adapter("torch"), []
    for kind in (AgentPool, UnityVectorEnv):
        with kind(engine.player("Balls", "--copies", 4, seed=1)) as env:
            collector = kit.Collector(env)
            collector.reset()
            batches = [collector.step(np.sign(collector.obs[:, 2:4])) for _ in range(60)]
        rows = kit.Transitions.cat(batches)
        columns = rows.obs, rows.action, rows.reward, rows.next_obs, rows.terminated
        runs.append(sorted(zip(*(column.tolist() for column in columns), strict=True)))

    assert runs[0] == runs[1] and rows.terminated.sum() >= 4


def test_arenas_that_share_a_player_play_the_same_under_disabled_as_under_same_step():
    runs = []
    for mode in ("SAME_STEP", "DISABLED"):
        source, seen = engine.player("Balls", "--copies", 4, seed=1), []
        with UnityVectorEnv(source, autoreset_mode=mode) as env:
            obs, _ = env.reset()
            for _ in range(60):
                obs, reward, terminated, truncated, _ = env.step(np.sign(obs[:, 2:4]))
                if mode == "DISABLED" and (ended := terminated | truncated).any():
                    obs, _ = env.reset(options={"reset_mask": ended})
                seen.append((obs.tolist(), reward.tolist(), terminated.tolist()))
            assert (env.stats.resets, env.stats.aborted) == (1, 0) and env.stats.finished >= 4
        runs.append(seen)

    assert runs[0] == runs[1]
