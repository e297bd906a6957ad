"""Teams whose sensors differ only in name are played by one policy, as in SoccerTwos."""

import numpy as np
import pytest

from support.unity_examples import EXAMPLES, Footballer, stamp
from unitybridge import AgentPool, SceneError, UnityGroupEnv
from unitybridge.testing import FakePlayer, VectorSensor

BLUE = ["BlueRayPerceptionSensor", "BlueRayPerceptionSensorReverse"]


class TwoRaySets(Footballer):
    def reverse_size(self):
        return 1

    def initialize(self):
        super().initialize()
        self.reverse = VectorSensor(self.reverse_size(), name=self.rays.name + "Reverse")

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        self.reverse.add_observation([self.team_id] * self.reverse_size())


@pytest.fixture
def soccer(monkeypatch):
    monkeypatch.setattr("support.unity_examples.Soccer.kind", TwoRaySets)
    return FakePlayer(EXAMPLES["SoccerTwos"](1))


def test_both_teams_fill_the_first_teams_keys_up_to_the_last_observation(soccer):
    with UnityGroupEnv(soccer) as env:
        obs, info = env.reset()
        while "final_obs" not in info:
            assert obs in env.observation_space and list(obs["members"]) == BLUE
            assert obs["members"][BLUE[1]].ravel().tolist() == [0, 0, 1, 1]
            obs, *_, info = env.step(np.zeros((2, 2), int))

    assert [stamp(each).member for each in info["final_obs"][1]["members"][BLUE[0]]] == [2, 3]


def test_an_opponent_sees_the_learners_keys(soccer):
    seen = []

    def opponent(steps):
        seen.append((list(steps.obs), steps.obs[BLUE[1]].ravel().tolist()))
        return [0, 0]

    with UnityGroupEnv(soccer, others={"SoccerTwos?team=1": opponent}) as env:
        env.reset()
        env.step([[0, 0]])

    assert seen == [(BLUE, [1, 1])]


def test_a_collector_shares_a_policy_and_the_pool_keeps_each_teams_names(soccer):
    kit = pytest.importorskip("unitybridge.torch", exc_type=ImportError)
    with AgentPool(soccer) as pool:
        collector = kit.Collector(pool, share_policy=True)
        collector.reset()
        rows = collector.step([0] * 4)

        assert rows.next_obs[BLUE[1]].ravel().tolist() == [0, 0, 1, 1]
        assert "PurpleRayPerceptionSensor" in pool.observation_space("SoccerTwos?team=1").spaces


def test_teams_whose_sensors_differ_in_size_are_refused(soccer, monkeypatch):
    monkeypatch.setattr(TwoRaySets, "reverse_size", lambda self: 1 + self.team_id)
    with pytest.raises(SceneError, match="cannot share a batch"):
        UnityGroupEnv(soccer)
