"""The traces with many agents: the real runtime's own bytes, and the fake built from them."""

import contextlib
import itertools

import pytest

import unitybridge
from support.extras import need_pettingzoo
from support.package_probe import FakeGame, traced_scene
from support.probe import load_trace, probe_scene
from support.transcript import Transcript, VectorDriver, play_aec, play_parallel, play_pool
from unitybridge import AgentPool, PlayerError, SceneError, StepKind, UnityVectorEnv
from unitybridge.testing import FakePlayer, ReplayPlayer

TRACES = ["h1", "h2", "i1", "i2", "j", "g4"]


def recorded_episodes(trace):
    """Each episode's (observation, reward, group reward) rows, as stock Python decoded them."""
    episodes, running = [], {}
    for exchange in trace["exchanges"]:
        for behavior, order in exchange["wire_order"].items():
            rows = exchange["steps"][behavior]
            for at, (agent, kind) in enumerate(order):
                row = next(each for each in rows[kind] if each["agent_id"] == agent)
                if agent not in running:
                    episodes.append([])
                    running[agent] = episodes[-1]
                entry = [row["obs"][0], row["reward"], row["group_reward"]]
                if kind == "terminal" and [agent, "decision"] in order[:at]:
                    _, reward, group_reward = running[agent].pop()
                    entry[1:] = entry[1] + reward, entry[2] + group_reward
                running[agent].append(entry if running[agent] else [entry[0], 0, 0])
                if kind == "terminal":
                    ended = running.pop(agent)
                    ended.append("truncated" if row["interrupted"] else "terminated")
                    if len(ended) == 2:  # a phantom
                        episodes.remove(ended)
    return sorted(episodes, key=first_observation)


def first_observation(episode):
    return [float(value) for value in episode[0][0]]


@contextlib.contextmanager
def until_the_trace_ends():
    with pytest.raises(PlayerError, match="the run asks for more"):
        yield


@pytest.mark.parametrize("prefix", TRACES)
def test_the_pool_gives_the_real_runtimes_episodes_and_sends_its_actions(prefix):
    trace, episodes = load_trace(prefix, "never"), {}
    # The script that recorded g4 also answered the decisions of episodes that had ended.
    compare = [] if prefix == "g4" else ["actions"]
    with AgentPool(ReplayPlayer(trace, compare=compare)) as pool, until_the_trace_ends():
        pool.reset()
        while True:
            batch = pool.recv()
            for steps in batch.values():
                for row, episode in enumerate(steps.episode.tolist()):
                    entry = [steps.obs[row].tolist(), steps.reward[row], steps.group_reward[row]]
                    episodes.setdefault(episode, []).append(entry)
                    if steps.kind[row] == StepKind.LAST:
                        episodes[episode].append(
                            ["terminated", "truncated"][int(steps.truncated[row])]
                        )
            call = pool.stats.messages  # FORMAT.md gives the recorded actions
            for behavior, steps in batch.items():
                ids = steps.agent[steps.waiting]
                actions = 1 + (call + ids) % 2 if behavior.startswith("Late") else call + ids / 8
                pool.send(steps.episode[steps.waiting], actions)
    assert sorted(episodes.values(), key=first_observation) == recorded_episodes(trace)
    assert pool.stats.resets == 1


def same_as_recorded(transcript, trace):
    recorded = {tuple(each[0][0]): each for each in recorded_episodes(trace)}
    for told in transcript.episodes:
        rows = zip(told.observations, [0, *told.rewards], strict=True)
        seen = [*map(list, rows), *filter(None, [told.ending])]
        whole = [row[:2] if isinstance(row, list) else row for row in recorded[tuple(seen[0][0])]]
        assert seen == whole[: len(seen)]
    assert transcript.count("terminated", "truncated") >= 2


@pytest.mark.parametrize("prefix", ["h2", "i2"])
def test_the_vector_env_gives_the_real_runtimes_episodes(prefix):
    trace, transcript = load_trace(prefix, "never"), Transcript()
    with UnityVectorEnv(ReplayPlayer(trace, compare=[])) as env, until_the_trace_ends():
        driver = VectorDriver(env, transcript, [0] * env.num_envs)
        driver.reset()
        while True:
            driver.step()
    same_as_recorded(transcript, trace)


def pettingzoo_env(name, *arguments, **options):
    need_pettingzoo()
    play = {"UnityParallelEnv": play_parallel, "UnityAECEnv": play_aec}[name]
    return getattr(unitybridge, name)(*arguments, **options), play


PETTINGZOO = pytest.mark.parametrize("name", ["UnityParallelEnv", "UnityAECEnv"])


@PETTINGZOO
def test_pettingzoo_gives_the_real_runtimes_episodes(name):
    trace, transcript = load_trace("i2", "never"), Transcript()
    env, play = pettingzoo_env(name, ReplayPlayer(trace, compare=[]))
    with env, until_the_trace_ends():
        while True:
            play(env, transcript, 100)
    same_as_recorded(transcript, trace)


@PETTINGZOO
@pytest.mark.parametrize("prefix", ["h1", "h2", "i1", "j", "g4"])
def test_pettingzoo_refuses_the_real_runtimes_revivals(name, prefix):
    env, play = pettingzoo_env(name, ReplayPlayer(load_trace(prefix, "never"), compare=[]))
    with env, pytest.raises(SceneError, match=r"(id|Agent) \d.*AgentPool"):
        for _ in range(2):  # in j the first game ends for all at once
            play(env, Transcript(numbers=itertools.repeat(1)), 100)


def continuous_only(prefix, level):
    scene = traced_scene(prefix, level=level, continuous=1, branches=[])
    return (
        FakeGame(scene).source
        if level
        else FakePlayer(probe_scene(prefix, continuous=1, branches=[]))
    )


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("prefix", TRACES)
def test_the_pool_equals_the_log_of_the_fake(prefix, level):
    player, transcript = continuous_only(prefix, level), Transcript()
    with AgentPool(player) as pool:
        pool.reset()
        play_pool(pool, transcript, 30)
        transcript.check([player])
    assert transcript.count("terminated", "truncated") >= 2
    assert player.log.resets == 1


@pytest.mark.parametrize(
    ("name", "prefix"), [("UnityParallelEnv", "h2"), ("UnityAECEnv", "h2"), ("UnityAECEnv", "h1")]
)
def test_episode_agents_make_those_scenes_fit_pettingzoo(name, prefix):
    player, transcript = continuous_only(prefix, 2), Transcript()
    env, play = pettingzoo_env(name, player)
    with env:
        for _ in range(3):
            play(env, transcript, 100)
        transcript.check([player])
    assert (
        player.log.begins
        == transcript.count("terminated", "truncated")
        == 3 * len(player.scene.agents)
    )
    assert player.log.resets == 1
