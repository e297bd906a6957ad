"""Agents that show what reached them: a parameter, a custom message, a seed or an option."""

import uuid

from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

from support.agents import Countdown
from unitybridge.testing import AgentGroup, EpisodeAgent, EpisodeHooks, Scene

LEVELS = uuid.UUID("0c7a41de-52b3-4f0e-9d18-6e3a8b25c947")


class Reader(Countdown):
    """Observes the parameter `level` as it was when the episode began."""

    def on_episode_begin(self):
        super().on_episode_begin()
        self.level = self.academy.environment_parameters.get_with_default("level", 0.0)

    def collect_observations(self, sensor):
        sensor.add_observation(self.level)


class Listener(Countdown):
    """Observes the last byte that came on the custom channel."""

    level = 0

    def collect_observations(self, sensor):
        for message in self.scene.side_channels[0].get_and_clear_received_messages():
            self.level = message[-1]
        sensor.add_observation(self.level)


def listener_scene():
    return Scene(Listener(), side_channels=[RawBytesChannel(LEVELS)])


class _Respawning(Countdown):
    """Observes its episode's `level` option. The action 1 disables it for `away` frames."""

    away = 0
    respawns_on = (1,)

    def on_episode_beginning(self, episode):
        self.level = episode.options.get("level", -1)

    def collect_observations(self, sensor):
        sensor.add_observation(self.level)

    def on_action_received(self, actions):
        if actions.continuous[0] in self.respawns_on:
            self.set_active(False)
            self.scene.start_coroutine(self.come_back())

    def come_back(self):
        if self.away:
            yield self.away
        self.set_active(True)


class Respawning(_Respawning, EpisodeAgent):
    pass


class RespawningWithHooks(_Respawning, EpisodeHooks):
    pass


class Pair(Scene):
    """Two agents that each earn 1 for an action, in a group that earns 10 in every frame."""

    def __init__(self, count=2):
        super().__init__(*(Countdown() for _ in range(count)))

    def start(self):
        self.group = AgentGroup(self.academy)
        for agent in self.agents:
            self.group.register_agent(agent)

    def fixed_update(self):
        self.group.add_group_reward(10)
