"""The Unity package's end of the episode channel, after its `Session.cs`."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from mlagents_envs.side_channel import IncomingMessage, SideChannel

from unitybridge._protocol import channel
from unitybridge._values.errors import PlayerError
from unitybridge.testing._package.episode import Order, Series

if TYPE_CHECKING:
    from unitybridge.testing._package.trackers import TrackedLife
    from unitybridge.testing._unity.engine import Engine


class Session(SideChannel):  # type: ignore[misc]
    """The enabled agents that have the package, and what Python has said to them."""

    def __init__(self, engine: Engine, major: int) -> None:
        super().__init__(channel.CHANNEL_ID)
        self.lives: list[TrackedLife] = []
        self.has_client = False
        self.pace = channel.Pace(ahead=False, lockstep=False)
        self._engine = engine
        self._major = major
        self._seed: int | None = None
        self._places = itertools.count()

    @classmethod
    def of(cls, engine: Engine, major: int = channel.MAJOR) -> Session:
        """The run's session, which the first call registers."""
        academy = engine.academy
        session: Session | None = academy._channels._channels.get(channel.CHANNEL_ID)
        if session is None:
            session = cls(engine, major)
            academy.register_side_channel(session)
            academy.agent_pre_step.append(session._pre_step)
        return session

    def new_series(self) -> Series:
        seed = (self._engine.log.seed or 0) if self._seed is None else self._seed
        return Series(seed, next(self._places))

    def send(self, message: channel.Message) -> None:
        self.message_queue.append(channel.encode(message))

    def on_message_received(self, msg: IncomingMessage) -> None:
        try:
            message = channel.decode(bytes(msg.get_raw_bytes()))
        except PlayerError as error:
            self._engine.say(f"unitybridge: {error}")
            if self.has_client:
                self.send(channel.Refused(channel.NO_AGENT, str(error)))
            return
        if isinstance(message, channel.Hello):
            self._greet(message)
        elif self.has_client and isinstance(message, channel.Begin):
            self._store(message)
        elif self.has_client and isinstance(message, channel.Pace):
            self.pace = message

    def _greet(self, hello: channel.Hello) -> None:
        self.send(channel.Welcome(self._major, channel.MINOR, channel.Feature.AGENT_IDS))
        self.has_client = hello.major == self._major
        self.pace = channel.Pace(ahead=False, lockstep=False)
        if self.has_client:
            self._seed = hello.seed
        else:
            self._engine.say(
                f"unitybridge: Python speaks version {hello.major}.{hello.minor} of the episode "
                f"channel, and the Unity package speaks {self._major}.{channel.MINOR}. Use both "
                "from the same release."
            )
        for life in self.lives:
            life.forget_client()

    def _store(self, begin: channel.Begin) -> None:
        joined = {life.id: life for life in self.lives if life.joined}
        for agent, seed in begin.seeds.items():
            if agent in joined:
                joined[agent].order = Order(seed, begin.options)
                continue
            text = f"Agent {agent} cannot begin: no enabled agent with EpisodeHooks has that id."
            self.send(channel.Refused(agent, text))

    def _pre_step(self, _academy_step: int) -> None:
        present = [(life, life.id) for life in self.lives]
        for phase in ("announce", "end_phase", "begin_phase", "request_phase"):
            for life, agent_id in present:
                if life.present and life.id == agent_id:  # a hook may have disabled it
                    getattr(life, phase)()
