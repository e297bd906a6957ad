"""Under `scene_reset`, every loop rebuilds the scene for each episode, and says what that cost."""

import numpy as np
import pytest

from support.agents import Countdown
from support.extras import adapter
from support.parameter_agents import LEVELS, WindAgent, wind_player
from unitybridge import AgentPool, UnityEnv, UnityVectorEnv, evaluate, wrap
from unitybridge.testing import FakePlayer, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
each_env = pytest.mark.parametrize("kind", [UnityEnv, UnityVectorEnv, AgentPool])


class Harbor(Scene):
    """Each rebuilding gives the agents the next tag."""

    def on_environment_reset(self):
        for agent in self.agents:
            agent.tag += 1


def played(kind, source, policy, **options):
    """`policy` goes from observations to actions."""
    with kind(source, scene_reset=True) as env:
        if kind is AgentPool:
            return evaluate(env, lambda steps: policy(steps.obs[steps.waiting]), **options)
        return evaluate(env, lambda obs, info: policy(obs), **options)


def ones(obs):
    return np.ones((*obs.shape[:-1], 1))


@each_env
def test_an_episode_that_lost_a_reward_to_the_reset_is_inexact(kind):
    result = played(kind, wind_player(3), ones, episodes=4)

    assert result.returns.tolist() == [6, 4, 4, 4] and list(result.inexact) == [1, 2, 3]
    assert "Inexact in 3 of them: the RESET for scene_reset" in str(result)


@each_env
def test_a_zero_action_that_earned_nothing_is_still_named(kind):
    with kind(wind_player(3), scene_reset=True) as env:
        env.reset()
        env.set_parameters({"wind": 0})
        result = evaluate(env, lambda given, info=None: ones(np.zeros((1, 4))), 4)

    assert result.lengths.tolist() == [2] * 4 and not result.inexact
    assert result.notes[0].startswith("4 of them began with the RESET for scene_reset")


@each_env
def test_an_episode_agent_plays_whole_episodes_in_rebuilt_scenes(kind):
    player = FakePlayer(Harbor(LEVELS[2]()))
    result = played(kind, player, lambda obs: obs[..., :1], episodes=3)

    assert np.diff(result.returns).tolist() == [3, 3] and result.lengths.tolist() == [3] * 3
    assert not result.inexact and not result.notes


@each_env
def test_the_scene_is_rebuilt_although_its_agent_has_begun_again(kind):
    result = played(kind, FakePlayer(Harbor(WindAgent())), lambda obs: obs[..., :1], episodes=4)

    assert np.diff(result.returns[1:]).tolist() == [2, 2]


def test_each_case_of_a_pool_keeps_its_seed():
    cases = [{"seed": seed} for seed in range(6)]
    sources = [wind_player(3, level=2), wind_player(4, level=2)]
    result = played(AgentPool, sources, ones, cases=cases)

    assert [info["episode_seed"] for info in result.infos] == [*range(6)] and not result.inexact


@pytest.mark.parametrize("min_rows", [None, 2])
def test_a_collector_on_a_pool_gives_each_episode_a_rebuilt_scene(min_rows):
    kit = adapter("torch")
    players = [FakePlayer(Harbor(WindAgent(steps=steps, tag=100 * steps))) for steps in (3, 5)]
    with AgentPool(players, scene_reset=True) as pool:
        collector = kit.Collector(pool, min_rows=min_rows, frames=2)
        collector.reset()
        rows = kit.Transitions.cat([collector.step(ones(collector.obs[:, 0])) for _ in range(30)])

    tags = rows.obs[rows.terminated][:, -1, 0].tolist()
    assert len(tags) >= 10 and len({*tags}) == len(tags)
    assert (rows.obs[:, -1, 0] == rows.next_obs[:, -1, 0]).all()


def test_a_collector_on_wrap_gives_each_episode_a_rebuilt_scene():
    kit = adapter("torch")
    with wrap(FakePlayer(Harbor(WindAgent(steps=3))), scene_reset=True) as env:
        collector = kit.Collector(env)
        collector.reset()
        rows = kit.Transitions.cat([collector.step(np.ones((1, 1))) for _ in range(12)])

    [obs], [next_obs] = rows.obs, rows.next_obs
    assert np.diff(obs[rows.terminated][:, 0]).tolist() == [1] * 5
    assert (obs[:, 0] == next_obs[:, 0]).all()


@pytest.mark.parametrize("mode", ["SAME_STEP", "NEXT_STEP"])
def test_a_relaunched_player_is_not_reset_a_second_time(mode, warned):
    player = FakePlayer(Scene(Countdown(steps=50), timeline={4: lambda s: s.launch or s.crash()}))
    with UnityVectorEnv(player, scene_reset=True, relaunch=1, autoreset_mode=mode) as env:
        env.reset()
        for _ in range(8):
            env.step([[1.0]])

    [episode] = player.logs[1].episodes()
    assert player.logs[1].resets == 1 and {action for [action] in episode.actions} == {1.0}


def test_a_pool_says_which_players_are_due_for_their_reset():
    players = [FakePlayer(Countdown(steps=steps)) for steps in (1, 2)]
    with AgentPool(players, scene_reset=True) as pool:
        pool.reset()
        [steps] = pool.recv().values()
        assert pool.due_for_reset == []
        pool.send(steps.episode, [[1.0]] * 2)
        pool.recv(min_rows=2)
        assert pool.due_for_reset == [0]
        pool.reset(players=pool.due_for_reset)
        assert pool.due_for_reset == []
