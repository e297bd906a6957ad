"""What only the fake's EpisodeArena has. tests/csharp holds the rest to the compiled package."""

import numpy as np
import pytest

from unitybridge import AgentPool, SceneError, UnityEnv
from unitybridge.testing import (
    Agent,
    EpisodeAgent,
    EpisodeArena,
    FakePlayer,
    FakeUnityEnvironment,
    Scene,
)


class Member(EpisodeAgent):
    observation_size = continuous_actions = 1

    def collect_observations(self, sensor):
        sensor.add_observation(self.episode.random.random())


class Spawner(EpisodeArena):
    """Each game has a new member, and there is none between games."""

    max_step = 2

    def on_episode_beginning(self, episode):
        self.member = self.spawn(Member())

    def on_episode_ended(self, episode):
        self.member.destroy()


def arenas_in(pool):
    [steps] = pool.recv().values()
    pool.send(steps.episode[steps.waiting], np.zeros((steps.waiting.sum(), 1)))
    return [info["arena"] for info in steps.info if "episode_seed" in info]


def test_members_enter_with_their_arena_whether_listed_or_spawned_along():
    listed = EpisodeArena(Member(), name="Listed")
    late = {4: lambda scene: scene.spawn(EpisodeArena(Member(), Member(), name="Late"))}
    scene = Scene(EpisodeArena(Member(), Member()), listed, *listed.members, timeline=late)

    for _ in range(2):  # the second run plays the same objects, rewound
        with AgentPool(FakePlayer(scene)) as pool:
            pool.reset()
            begun = [arena for _ in range(6) for arena in arenas_in(pool)]
        assert sorted(begun) == ["EpisodeArena"] * 2 + ["Late"] * 2 + ["Listed"]
    assert len(scene.agents) == 3


def test_an_arena_that_spawns_its_members_takes_seeds_and_keeps_none_that_are_gone():
    arena = Spawner()
    with UnityEnv(FakePlayer(Scene(arena))) as env:
        firsts = []
        for seed in (1, 2, 1):
            obs, info = env.reset(seed=seed)
            firsts.append(obs[0])
            assert info["episode_seed"] == seed
            assert [env.step([0.0])[3] for _ in range(2)] == [False, True]
        assert len(arena.members) == 1

    assert firsts[0] == firsts[2] != firsts[1]


def test_under_the_stock_library_games_begin_by_themselves():
    arena = EpisodeArena(Member(), Member(), max_step=2)
    with FakeUnityEnvironment(Scene(arena)) as env:
        env.reset()
        rows = [env.step() or tuple(map(len, env.get_steps("Member?team=0"))) for _ in range(4)]
        assert arena.episode.index == 2

    assert rows == [(2, 0), (2, 2)] * 2


class Late(EpisodeArena):
    def awake(self):
        self.members = [Member()]


class Waiting(EpisodeArena):
    def on_episode_beginning(self, episode):
        yield


MISTAKES = {
    "instances of EpisodeAgent": lambda: Scene(EpisodeArena(Agent())),
    "one to an argument": lambda: Scene(EpisodeArena([Member()])),
    "in two arenas": lambda: Scene(*map(EpisodeArena, [Member()] * 2)),
    "given twice": lambda: Scene(EpisodeArena(*[Member()] * 2)),
    "max_step is -1": lambda: Scene(EpisodeArena(Member(), max_step=-1)),
    "members too late": lambda: Scene(Late()),
    "cannot yield": lambda: Scene(Waiting(Member())),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_in_an_arena_is_named(words):
    with pytest.raises(SceneError, match=words):
        AgentPool(FakePlayer(MISTAKES[words]()))
