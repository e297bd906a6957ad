"""Scenes whose returns are known in advance."""

from support.agents import Countdown
from unitybridge.testing import AgentGroup, FakePlayer, Scene


class FixedReward(Countdown):
    """Each action earns `pay` for itself and `group_pay` for its group. It observes `level`."""

    pay, group_pay = 1.0, 0.0

    def initialize(self):
        if self.group_pay:
            self.team = AgentGroup(self.academy)
            self.team.register_agent(self)

    def on_episode_begin(self):
        super().on_episode_begin()
        self.level = self.academy.environment_parameters.get_with_default("level", 0.0)

    def collect_observations(self, sensor):
        sensor.add_observation(self.level)

    def on_action_received(self, actions):
        self.add_reward(self.pay - 1)
        if self.group_pay:
            self.team.add_group_reward(self.group_pay)
        super().on_action_received(actions)


def fixed_rewards(*lengths, **fields):
    """One player whose agents' episodes take so many actions."""
    return FakePlayer(Scene(*(FixedReward(steps=each, **fields) for each in lengths)))
