"""A seed or option reaches the agent that it is for, and `seeded` says so only if it did."""

import multiprocessing

import gymnasium
import numpy as np
import pytest

from support.agents import Countdown, Dice
from support.side_channel_agents import Respawning, RespawningWithHooks
from unitybridge import AgentPool, UnityEnv, UnityVectorEnv, UsageError
from unitybridge.testing import EpisodeAgent, FakePlayer, RecordingPlayer, ReplayPlayer, Scene


def test_unseeded_runs_differ_and_the_seeds_that_an_env_shows_repeat_it(real_draws):
    def run(sources):
        with UnityVectorEnv(sources) as env:
            return env.player_seeds, env.reset()[0].tolist()

    player = FakePlayer(Dice())
    (seeds, first), (other_seeds, other) = run([player] * 2), run([player] * 2)

    assert len({*seeds, *other_seeds}) == 4 and first != other
    assert run([FakePlayer(Dice(), seed=seed) for seed in seeds]) == (seeds, first)


def test_a_chosen_seed_is_kept_unless_its_env_has_it_twice(real_draws):
    chosen = FakePlayer(Dice(), seed=1)
    with UnityEnv(chosen), UnityVectorEnv([chosen, FakePlayer(Dice(), seed=1)]) as env:
        assert env.player_seeds == [1, 2]

    assert [log.seed for log in chosen.logs] == [1, 1]


def test_the_pytest_fixture_uses_seed_0(fake_player, real_draws):
    with UnityEnv(fake_player(Dice())) as env:
        assert env.player_seeds == [0]


def make_dice():
    return UnityEnv(FakePlayer(Dice()))


@pytest.mark.parametrize("workers", [False, True], ids=["one_process", "workers"])
def test_copies_in_gymnasiums_vector_envs_play_other_episodes(workers, real_draws):
    if workers:
        start = "fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn"
        env = gymnasium.vector.AsyncVectorEnv(
            [lambda: UnityEnv(FakePlayer(Dice()))] * 3, context=start
        )
    else:
        env = gymnasium.vector.SyncVectorEnv([make_dice] * 3)
    obs, _ = env.reset()
    env.close()

    assert len(np.unique(obs)) == 3


def test_a_replay_gives_unseeded_envs_the_seeds_that_they_drew(tmp_path, real_draws):
    def two_runs(source):
        for _ in range(2):
            with UnityVectorEnv([source] * 2) as env:
                yield env.reset()[0].tolist(), env.step([[0], [1]])[0].tolist()

    recorded = list(two_runs(RecordingPlayer(FakePlayer(Dice()), tmp_path / "run.rec")))

    assert list(two_runs(ReplayPlayer(tmp_path / "run.rec"))) == recorded
    assert recorded[0] != recorded[1]


def test_each_slot_gets_its_seed_after_an_agent_came_back_under_a_new_id(warned):
    scene = Scene(*(Respawning(name=name) for name in "abc"))
    with UnityVectorEnv(FakePlayer(scene)) as env:
        env.reset()
        env.step([[1], [0], [0]])
        env.step([[0], [1], [0]])
        _, info = env.reset(seed=[10, 20, 30])

    assert info["agent_name"].tolist() == ["a", "b", "c"]
    assert info["episode_seed"].tolist() == [10, 20, 30]
    assert info["seeded"].all() and not warned()


def test_a_seed_and_options_wait_for_an_agent_that_is_between_lives(warned):
    class Enemy(EpisodeAgent, Countdown):
        pass

    others = {"Enemy": lambda steps: np.zeros((len(steps), 1))}
    scene = Scene(Respawning(away=3), Enemy())
    with UnityEnv(FakePlayer(scene), behavior="Respawning", others=others) as env:
        for level in (3, 4, 5):
            obs, info = env.reset(seed=level, options={"level": level})
            assert (obs[0], info["episode_seed"], info["seeded"]) == (level, level, True)
            assert env.step([1])[2]
    assert not warned()


def test_a_reset_returns_and_warns_when_every_action_respawns_the_agent(warned):
    with UnityEnv(FakePlayer(RespawningWithHooks(respawns_on=(0, 1)), timeout=20)) as env:
        env.reset()
        env.step([1])
        _, info = env.reset(seed=1)

    assert not info["seeded"] and info["episode_seed"] != 1
    assert any("EpisodeAgent" in text for text in warned())
    with UnityEnv(FakePlayer(Respawning(respawns_on=(0, 1)))) as env:
        env.reset()
        env.step([1])
        assert env.reset(seed=1)[1]["episode_seed"] == 1


@pytest.mark.parametrize(
    ("seed", "seeded"),
    [(5, [True, True]), ([5, 6], [True, True]), ([5, 90], [True, False]), ([None, 7], [False] * 2)],
)
def test_an_unmodified_build_says_which_slots_seeds_it_ignored(seed, seeded, warned):
    with UnityVectorEnv(FakePlayer(Scene(Dice(), Dice()))) as env:
        for _ in range(2):
            assert env.reset(seed=seed)[1]["seeded"].tolist() == seeded

    assert len(warned()) == (not all(seeded))


def circle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value",
    [np.zeros((300, 300)), circle(), np.float32, [10**400], 10**5000, np.zeros(2**20), "x" * 2**22],
    ids=["table", "circle", "type", "huge_in_list", "huge", "long_list", "long_text"],
)
def test_an_odd_option_gets_a_short_error_and_the_run_goes_on(value):
    with UnityEnv(FakePlayer(Respawning())) as env:
        with pytest.raises(UsageError, match="'map'") as caught:
            env.reset(options={"map": value})

        assert len(str(caught.value)) < 600
        assert env.reset(options={"level": 2})[0] == 2


def test_each_of_many_agents_can_be_restarted_with_options_of_its_own():
    count = 200
    with AgentPool(FakePlayer(Scene(*(Respawning() for _ in range(count))))) as pool:
        pool.reset()
        [first] = pool.recv().values()
        for level, episode in enumerate(first.episode):
            pool.restart([episode], options={"level": level})
        [steps] = pool.recv().values()

    assert steps.episode[~steps.waiting].tolist() == first.episode.tolist()
    assert steps.obs[steps.waiting].ravel().tolist() == list(range(count))


def test_a_seed_and_options_outlive_a_crash_during_their_reset():
    scene = Scene(Respawning(), timeline={3: lambda game: game.launch or game.crash(1)})
    with UnityEnv(FakePlayer(scene), relaunch=1) as env, pytest.warns(match="Relaunch"):
        while not env.stats.relaunches:
            obs, info = env.reset(seed=7, options={"level": 3})

    assert (obs[0], info["episode_seed"], info["seeded"]) == (3, 7, True)
