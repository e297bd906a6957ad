"""The Unity package's end of the episode channel, after its `Session.cs`."""

from __future__ import annotations

import itertools
from typing import Protocol

from mlagents_envs.side_channel import IncomingMessage, SideChannel

from unitybridge._protocol import channel
from unitybridge._values.errors import PlayerError
from unitybridge.testing._package.episode import BeginOrder, Series
from unitybridge.testing._unity.world import World


class SessionAgent(Protocol):
    id: int
    present: bool
    joined: bool
    order: BeginOrder | None

    def forget_client(self) -> None: ...


class SessionArena(Protocol):
    order: BeginOrder | None

    @property
    def gone(self) -> bool: ...
    def store(self, begin: channel.Begin) -> None: ...
    def refresh(self) -> None: ...
    def end_phase(self) -> None: ...
    def begin_phase(self) -> None: ...


class Session(SideChannel):  # type: ignore[misc]
    """The enabled agents that have the package, the arenas, and what Python has said to them."""

    def __init__(self, engine: World, major: int) -> None:
        super().__init__(channel.CHANNEL_ID)
        self.trackers: list[SessionAgent] = []
        self.arenas: list[SessionArena] = []
        # The agents in this step, each with the id it had, since a hook may re-enable one.
        self.stepping: list[tuple[SessionAgent, int]] = []
        self.has_client = self._said_subscribed = False
        self.pace = channel.Pace(ahead=False, lockstep=False)
        self._engine = engine
        self._major = major
        self._seed: int | None = None
        self._places = itertools.count()

    @classmethod
    def of(cls, engine: World, major: int = channel.MAJOR) -> Session:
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
        for tracker in self.trackers:
            tracker.forget_client()
        for arena in self.arenas:
            arena.order = None

    def _store(self, begin: channel.Begin) -> None:
        for arena in self.arenas:  # first, since it looks at which members had an order already
            arena.store(begin)
        joined = {tracker.id: tracker for tracker in self.trackers if tracker.joined}
        for agent, seed in begin.seeds.items():
            if agent in joined:
                joined[agent].order = BeginOrder(seed, begin.options)
                continue
            text = f"Agent {agent} cannot begin: no enabled agent with EpisodeHooks has that id."
            self.send(channel.Refused(agent, text))

    def _pre_step(self, _academy_step: int) -> None:
        if self.has_client and not self._said_subscribed and self._engine.listens_for_resets:
            self._said_subscribed = True
            self.send(channel.Subscribed())
        for arena in self.arenas:
            arena.refresh()
        self.stepping = [(tracker, tracker.id) for tracker in self.trackers]
        self._run("announce")
        for arena in self.arenas:
            arena.end_phase()
        self.arenas = [arena for arena in self.arenas if not arena.gone]
        self._run("end_phase")
        for arena in self.arenas:
            arena.begin_phase()
        self._run("begin_phase")
        self._run("request_phase")

    def _run(self, phase: str) -> None:
        for tracker, agent_id in self.stepping:
            if tracker.present and tracker.id == agent_id:
                getattr(tracker, phase)()
