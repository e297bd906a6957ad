"""Reads a recording's episodes straight from its messages and replies.

A pool could replay it only under the calls of the program that made it, which are not known here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mlagents_envs.communicator_objects.command_pb2 import RESET

from unitybridge._protocol import channel, side
from unitybridge._protocol.decoder import Decoder
from unitybridge._protocol.rows import Rows
from unitybridge._values.options import Options
from unitybridge._values.steps import Array, view
from unitybridge.testing._recordings import departures
from unitybridge.testing._recordings.recording import Launch


class RecordedStep(NamedTuple):
    """A decision or a terminal, with the reward that came with it, the group's included.

    The observation stays in its message, since all of a recording's images may not fit in memory.
    """

    message: bytes
    row: int
    reward: float
    action: list[float] | None


@dataclass
class RecordedEpisode:
    decoder: Decoder
    behavior: str
    agent: int
    steps: list[RecordedStep] = field(default_factory=list)
    ending: str = "unfinished"

    @property
    def rewards(self) -> list[float]:
        """What followed each action. A first decision's reward was earned by none."""
        return [step.reward for step in self.steps[1:]]

    @property
    def finished(self) -> bool:
        return self.ending in ("terminated", "truncated")

    def observation(self, step: RecordedStep) -> dict[str, Array]:
        obs = view(self.decoder.read(step.message).rows[self.behavior].obs, step.row)
        sensors = self.decoder.specs[self.behavior].observed
        return obs if isinstance(obs, dict) else {sensors[0].key: obs}


class LaunchReader:
    """One launch's episodes, in the order in which they began. Phantoms are left out.

    Attributes:
        error: why the reading stopped early, if the scene sent values that cannot be used.
    """

    def __init__(self, launch: Launch, options: Options) -> None:
        self.error: Exception | None = None
        self._decoder = Decoder(options)
        self._episodes: list[RecordedEpisode] = []
        self._open: dict[tuple[str, int], RecordedEpisode] = {}
        self._episode_agents: set[int] = set()
        self._parked: set[int] = set()
        self._restarted: set[int] = set()
        self._decoder.read_greeting(launch.messages[0])
        for at, data in enumerate(launch.messages[1:], 1):
            message = self._decoder.read(data)
            if message.error:
                self.error = message.error
                break
            reply = departures.parse(b"".join(launch.replies[at : at + 1])).unity_input.rl_input
            self._read_package(message.side_data)
            for behavior, rows in message.rows.items():
                self._read_rows(data, behavior, rows, _actions(reply, behavior))
            if reply.command == RESET:
                self._reset()

    @property
    def episodes(self) -> list[RecordedEpisode]:
        return [each for each in self._episodes if each.steps[0].action is not None]

    def _read_package(self, side_data: bytes) -> None:
        """A parked `EpisodeAgent` asks for decisions that belong to no episode."""
        self._restarted = set()
        bodies = [body for key, body in side.unpack(side_data) if key == channel.CHANNEL_ID]
        for message in channel.read(bodies):
            if isinstance(message, channel.Joined) and message.level >= channel.Level.EPISODE_AGENT:
                self._episode_agents.add(message.agent)
                self._parked.add(message.agent)
            elif isinstance(message, channel.Began):
                self._parked.discard(message.agent)
            elif isinstance(message, channel.Ended):
                self._parked |= self._episode_agents & {message.agent}
                if message.reason == channel.EndReason.RESTARTED:
                    self._restarted.add(message.agent)

    def _read_rows(
        self, data: bytes, behavior: str, rows: Rows, actions: Iterator[list[float]]
    ) -> None:
        for row, agent in enumerate(rows.agent.tolist()):
            key, reward = (behavior, agent), float(rows.reward[row] + rows.group_reward[row])
            if not rows.done[row]:
                action = next(actions, None)
                if key not in self._open and agent not in self._parked:
                    self._open[key] = RecordedEpisode(self._decoder, behavior, agent)
                    self._episodes.append(self._open[key])
                if key in self._open:
                    self._open[key].steps.append(RecordedStep(data, row, reward, action))
            elif episode := self._open.pop(key, None):
                if episode.steps[-1].message is data:  # it ended before that action could arrive
                    episode.steps[-1] = episode.steps[-1]._replace(action=None)
                episode.steps.append(RecordedStep(data, row, reward, None))
                ending = "truncated" if rows.interrupted[row] else "terminated"
                episode.ending = "aborted" if agent in self._restarted else ending

    def _reset(self) -> None:
        for episode in self._open.values():
            episode.ending = "aborted"
        self._open, self._parked = {}, set(self._episode_agents)


def _actions(reply: Any, behavior: str) -> Iterator[list[float]]:
    """One for each decision, in wire order. A RESET has none."""
    actions = reply.agent_actions[behavior].value
    return ([*each.continuous_actions, *each.discrete_actions] for each in actions)
