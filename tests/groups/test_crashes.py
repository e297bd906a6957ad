"""What a `UnityGroupEnv` gives around a crash and the relaunch that follows."""

import warnings

import numpy as np
import pytest

from support.parameter_agents import ParkingWindAgent, WindAgent
from unitybridge import BridgeWarning, UnityGroupEnv
from unitybridge.testing import AgentGroup, EpisodeArena, FakePlayer, Scene


def crash(scene):
    if not scene.launch:
        scene.crash()


class Team(Scene):
    def awake(self):
        self.group = AgentGroup(self.academy)
        for agent in self.agents:
            self.group.register_agent(agent)

    def fixed_update(self):
        self.group.add_group_reward(1)


def test_an_aborted_step_has_no_reward_though_a_member_dropped_out_in_it():
    members = [WindAgent(steps=99, decision_period=5) for _ in range(2)]
    timeline = {7: lambda scene: scene.agents[0].set_active(False), 9: crash}
    with UnityGroupEnv(FakePlayer(Team(*members, timeline=timeline)), relaunch=1) as env:
        env.reset()
        assert env.step(np.ones((1, 2, 1)))[1] > 0
        with pytest.warns(BridgeWarning, match="Relaunch"):
            _, reward, _, truncated, info = env.step(np.ones((1, 2, 1)))

    assert truncated.all() and info["final_info"]["aborted"].all()
    assert not (reward.any() or info["member_reward"].any() or info["group_reward"].any())


class Court(EpisodeArena):
    def awake(self):
        self.group = AgentGroup(self.academy)

    def on_episode_beginning(self, episode):
        for member in self.members:
            member.set_active(True)
            self.group.register_agent(member)


def test_arenas_get_their_seeds_in_slot_order_though_a_member_had_a_new_id_before_the_crash():
    def drop_out(scene):
        if not scene.launch:
            scene.scripts[0].members[0].set_active(False)

    courts = [Court(ParkingWindAgent(steps=99)) for _ in range(3)]
    player = FakePlayer(Scene(*courts, timeline={3: drop_out, 9: crash}))
    with UnityGroupEnv(player, relaunch=1) as env:
        env.reset()
        with warnings.catch_warnings(), pytest.raises(BridgeWarning, match="Relaunch"):
            warnings.simplefilter("error")  # so the step is cut short, as by Ctrl-C
            for _ in range(20):
                env.step(np.ones((3, 1, 1)))
        _, info = env.reset(seed=100)

    assert info["episode_seed"].tolist() == [100, 101, 102] and info["seeded"].all()
