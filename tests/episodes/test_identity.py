"""An agent keeps its slot, seed and name under new ids, and a slot waits for slower ones."""

import numpy as np
import pytest

import unitybridge
from support.extras import need_pettingzoo
from unitybridge import SceneError, UnityVectorEnv
from unitybridge.testing import Agent, EpisodeAgent, FakePlayer, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
STAY, RESPAWN, END = [0], [1], [2]


class Body(Agent):
    observation_size = continuous_actions = 1
    number = 0

    def collect_observations(self, sensor):
        sensor.add_observation(self.number)

    def on_action_received(self, actions):
        if actions.continuous[0] == RESPAWN[0]:
            self.set_active(False)
            self.set_active(True)
        elif actions.continuous[0] == END[0]:
            self.end_episode()


class Parking(EpisodeAgent, Body):
    pass


def bodies(kind, count=3, scene=Scene, **fields):
    return FakePlayer(scene(*(kind(number=number, **fields) for number in range(count))))


@pytest.mark.parametrize("mover", range(3))
def test_one_that_comes_back_as_another_ends_takes_its_own_slot(mover):
    respawn, end = np.eye(3)[mover, :, None], 2 * np.eye(3)[mover - 1, :, None]
    with UnityVectorEnv(bodies(Parking), autoreset_mode="NEXT_STEP") as env:
        env.reset()
        for actions in (respawn, end, [STAY] * 3, [STAY] * 3):
            obs, _, terminated, _, _ = env.step(actions)

            assert obs.ravel().tolist() == [0, 1, 2]
            assert terminated.tolist() == np.ravel(actions).astype(bool).tolist()


@pytest.mark.parametrize("mode", ["SAME_STEP", "NEXT_STEP"])
def test_each_slots_seed_reaches_its_body_after_new_ids(mode):
    with UnityVectorEnv(bodies(Parking), autoreset_mode=mode) as env:
        for mover in (0, 1, 0, 2):
            obs, info = env.reset(seed=[7, 5, 9])
            assert (obs.ravel().tolist(), info["episode_seed"].tolist()) == ([0, 1, 2], [7, 5, 9])
            assert info["seeded"].all()
            env.step(np.eye(3)[mover, :, None])
            env.step([STAY] * 3)


class Rounds(Scene):
    """In each round another agent is knocked out. It is enabled again when the rest end."""

    def fixed_update(self):
        fallen = self.agents[self.frame // 12 % 3]
        if self.frame % 12 == 4:
            fallen.set_active(False)
        elif self.frame % 12 == 11:
            for agent in self.agents:
                if agent.active:
                    agent.end_episode()
            fallen.set_active(True)


@pytest.mark.parametrize("kind", [Body, Parking])
@pytest.mark.parametrize("front", ["UnityParallelEnv", "UnityAECEnv"])
def test_a_pettingzoo_name_keeps_its_body(front, kind):
    need_pettingzoo()
    seen = set()
    with getattr(unitybridge, front)(bodies(kind, scene=Rounds, decision_period=3)) as env:
        for _ in range(6):
            env.reset()
            while env.agents:
                if front == "UnityParallelEnv":
                    obs = env.step(dict.fromkeys(env.agents, STAY))[0]
                else:
                    obs = {env.agent_selection: env.last()[0]}
                    env.step(None if any(env.last()[2:4]) else STAY)
                seen |= {(name, int(each[0])) for name, each in obs.items()}

    assert sorted(seen) == [(f"{kind.__name__}_team0_{number}", number) for number in range(3)]


class Thrower(Body):
    """One action is one episode. It lands after `number` more ticks, and earns that action."""

    def on_episode_begin(self):
        self.flown = 0

    def on_action_received(self, actions):
        self.flown += 1
        if self.flown > self.number:
            self.add_reward(actions.continuous[0])
            self.end_episode()


class ParkingThrower(EpisodeAgent, Thrower):
    pass


def assert_throws(env, masks):
    env.reset()
    for throw in range(1, 5):
        pushes = [throw, 10 * throw, 100 * throw]
        obs, reward, terminated, _, _ = env.step(np.array(pushes)[:, None])
        assert (obs.ravel().tolist(), reward.tolist()) == ([0, 1, 2], pushes)
        assert terminated.all()
        for mask in masks:
            env.reset(options={"reset_mask": np.array(mask, bool)})
    assert (env.stats.finished, env.stats.aborted, env.stats.phantoms) == (12, 0, 0)


@pytest.mark.parametrize(
    "masks", [[[1, 1, 1]], [[1, 0, 1], [0, 1, 0]], [[0, 0, 1], [0, 1, 0], [1, 0, 0]]], ids=str
)
def test_one_action_episodes_of_unequal_time_wait_for_each_other(masks):
    with UnityVectorEnv(bodies(ParkingThrower), single_step=True, autoreset_mode="DISABLED") as env:
        assert_throws(env, masks)


@pytest.mark.parametrize("kind", [Thrower, ParkingThrower])
def test_same_step_refuses_them_and_names_both_cures(kind):
    cures = "EpisodeAgents.*autoreset_mode='DISABLED'.*one agent in each player"
    with (
        UnityVectorEnv(bodies(kind), single_step=True) as env,
        pytest.raises(SceneError, match=cures),
    ):
        assert_throws(env, [])
    with UnityVectorEnv([FakePlayer(kind(number=n)) for n in range(3)], single_step=True) as env:
        assert_throws(env, [])
