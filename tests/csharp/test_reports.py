"""What the game reports of an episode is on that episode's last step, in every front end."""

import numpy as np
import pytest
from gymnasium.wrappers.vector import DictInfoToList

from support.arena_probe import arenas_of
from support.extras import need_pettingzoo
from support.package_probe import scene_of
from unitybridge import AgentPool, SceneError, UnityEnv, UnityVectorEnv
from unitybridge.testing import EpisodeAgent, FakePlayer

ACTION = np.ones(1, np.float32)


def in_unity_env(source):
    with UnityEnv(source) as env:
        env.reset()
        return [env.step(ACTION)[4] for _ in range(3)]


def in_vector_env(source):
    env = DictInfoToList(UnityVectorEnv(source))
    try:
        env.reset()
        infos = [env.step([ACTION])[4][0] for _ in range(3)]
    finally:
        env.close()
    assert not any("report" in info for info in infos)
    return [info.get("final_info", info) for info in infos]


def in_pool(source):
    infos = []
    with AgentPool(source) as pool:
        pool.reset()
        for _ in range(4):
            [steps] = pool.recv().values()
            infos.extend(steps.info)
            pool.send(steps.episode[steps.waiting], np.ones((steps.waiting.sum(), 1)))
    return infos[1:4]


def in_parallel_env(source):
    need_pettingzoo()
    from unitybridge import UnityParallelEnv

    with UnityParallelEnv(source) as env:
        [name] = env.reset()[0]
        return [env.step({name: ACTION})[4][name] for _ in range(3)]


def in_aec_env(source):
    need_pettingzoo()
    from unitybridge import UnityAECEnv

    with UnityAECEnv(source) as env:
        env.reset()
        return [env.step(ACTION) or env.last()[4] for _ in range(3)]


def in_sb3(source):
    pytest.importorskip("stable_baselines3")
    from unitybridge.sb3 import UnityVecEnv

    env = UnityVecEnv(source)
    try:
        env.reset()
        return [env.step(np.ones((1, 1)))[3][0] for _ in range(3)]
    finally:
        env.close()


def in_rllib(source):
    pytest.importorskip("ray")
    from unitybridge.rllib import UnityMultiAgentEnv

    env = UnityMultiAgentEnv({"source": source})
    try:
        [name] = env.reset()[0]
        return [env.step({name: ACTION})[4][name] for _ in range(3)]
    finally:
        env.close()


@pytest.mark.parametrize(
    "front_end",
    [in_unity_env, in_vector_env, in_pool, in_parallel_env, in_aec_env, in_sb3, in_rllib],
)
@pytest.mark.parametrize("level", [1, 2, "arena"])
def test_the_report_is_on_the_last_step_alone(game_of, front_end, level):
    agent = {"reports": True, "end_after_actions": 3}
    report, arena = {"actions": 3, "reason": 0}, None
    if level == "arena":
        scene = arenas_of([{}], agent, level=2, arena=0)
        report, arena = {**report, "game_reason": 0}, "Arena"
    else:
        scene = scene_of(agent, level=level)
    infos = front_end(game_of(scene).source)

    assert [info.get("report") for info in infos] == [None, None, report]
    assert infos[-1].get("arena") == arena


@pytest.mark.parametrize("level", [1, 2])
def test_an_end_hook_that_disables_its_agent_still_reports_and_its_error_is_heard(game_of, level):
    agent = {"level": level, "end_after_actions": 1, "at_end": "drop_out", "reports": True}

    def second_batch(**more):
        with AgentPool(game_of(scene_of(agent | more, {"level": level})).source) as pool:
            pool.reset()
            [steps] = pool.recv().values()
            pool.send(steps.episode, np.ones((2, 1)))
            [steps] = pool.recv().values()
            pool.send(steps.episode[steps.waiting], [[1.0]])
            pool.recv()  # rows come before the error of their message
            return steps

    assert second_batch().info[0]["report"] == {"actions": 1, "reason": 0}
    with pytest.raises(SceneError, match="The end_hook broke"):
        second_batch(fault="end_hook")


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda agent: (agent.end(), agent.episode.report("late", 1)), "between episodes"),
        (lambda agent: agent.episode.report("word", "far"), "a name and one number"),
    ],
)
def test_a_result_that_cannot_be_sent_is_an_error(act, words):
    class Reporter(EpisodeAgent):
        observation_size = continuous_actions = 1

        def collect_observations(self, sensor):
            sensor.add_observation(0)

        def on_action_received(self, actions):
            act(self)

    with UnityEnv(FakePlayer(Reporter())) as env:
        env.reset()
        with pytest.raises(SceneError, match=words):
            env.step(ACTION)
