"""What the C# package says about a player's agents, and what we have asked of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from unitybridge._protocol import channel
from unitybridge._protocol.channel import BeginCause, EndReason, Level, Option
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.seeds import fold_seed
from unitybridge._values.steps import Info


@dataclass(slots=True)
class Member:
    name: str
    level: int
    parked: bool
    asked: bool = False  # a BEGIN of ours is unanswered
    began: channel.Began | None = None


@dataclass
class Order:
    """A reset's seeds and options. Agents in `first` get the first seeds; the rest count on."""

    seeds: Sequence[int | None]
    options: Mapping[str, Option]
    first: Sequence[int] = ()
    served: dict[int, int] = field(default_factory=dict)

    def seed(self, place: int) -> int:
        listed = min(place, len(self.seeds) - 1)
        seed = self.seeds[listed]
        return channel.NO_SEED if seed is None else fold_seed(seed + place - listed)


class Roster:
    """Stays empty for a build without the package, which never answers HELLO."""

    def __init__(self) -> None:
        self.present = False
        self.members: dict[int, Member] = {}
        self.outbox: list[channel.Message] = []
        self._order: Order | None = None
        # About the current message alone:
        self._left: dict[int, Member] = {}
        self._ends: dict[int, channel.Ended] = {}
        self._between: set[int] = set()

    def read(self, bodies: Iterable[bytes]) -> SceneError | None:
        """Take in one wire message's share of the channel, before its rows."""
        self._left, self._ends = {}, {}
        self._between = {agent for agent in self.members if self.mutes(agent)}
        refusals = []
        for message in map(channel.decode, bodies):
            if isinstance(message, channel.Refused):
                refusals.append(message)
            elif message is not None:
                self._apply(message)
        self._serve_order()
        return self._refusal([each for each in refusals if each.agent not in self._left])

    def knows(self, agent: int) -> bool:
        return agent in self.members or agent in self._left

    def knows_any(self) -> bool:
        return bool(self.members or self._left)

    def mutes(self, agent: int) -> bool:
        """Whether the agent's decisions belong to no episode of ours."""
        member = self.members.get(agent)
        return member is not None and (member.parked or member.asked)

    def explains_terminal(self, agent: int) -> bool:
        """Whether a terminal outside any episode is the package's own doing, and no phantom."""
        return agent in self._between

    def vouches_for(self, agent: int) -> bool:
        """Whether the package began this episode, which no RESET can then have spoilt."""
        member = self.members.get(agent)
        if member is None or member.began is None:
            return False
        return member.level == Level.EPISODE_AGENT or member.began.cause == BeginCause.REQUESTED

    def first_info(self, agent: int) -> Info:
        member = self.members.get(agent)
        if member is None or member.began is None:
            return {}
        return {"agent_name": member.name, "episode_seed": member.began.seed}

    def last_info(self, agent: int, interrupted: bool) -> Info:
        end = self._ends.get(agent)
        member = self.members.get(agent) or self._left.get(agent)
        if end is None or member is None:
            return {}
        # To EpisodeHooks, EpisodeInterrupted looks like EndEpisode.
        code = (
            EndReason.INTERRUPTED if end.reason == EndReason.ENDED and interrupted else end.reason
        )
        reason = next((each.name.lower() for each in EndReason if each == code), "unknown")
        return {"agent_name": member.name, "end_reason": reason, "end_label": end.label}

    def begin(self, seeds: Mapping[int, int], options: Mapping[str, Option]) -> None:
        for agent in seeds:
            self.members[agent].asked = True
        self.outbox.append(channel.Begin(seeds, options))

    def place(self, order: Order, *, after_reset: bool) -> None:
        """Begin every agent anew: now, or once a RESET has shown which agents it leaves."""
        self._order = order
        if not after_reset:
            self._serve_order()

    def on_reset(self) -> None:
        self._order = None
        for member in self.members.values():
            member.parked = member.level == Level.EPISODE_AGENT

    def _apply(self, message: channel.Message) -> None:
        if isinstance(message, channel.Welcome):
            _check_version(message)
            self.present = bool(message.features & channel.Feature.AGENT_IDS)
        elif isinstance(message, channel.Joined):
            parked = message.level == Level.EPISODE_AGENT
            self.members[message.agent] = Member(message.name, message.level, parked)
            if parked:
                self._between.add(message.agent)
        elif isinstance(message, channel.Began) and message.agent in self.members:
            self._began(message)
        elif isinstance(message, channel.Ended) and message.agent in self.members:
            member = self.members[message.agent]
            member.parked = member.level == Level.EPISODE_AGENT
            if member.parked:
                self._between.add(message.agent)
            if message.reported:
                self._ends.setdefault(message.agent, message)
        elif isinstance(message, channel.Left) and message.agent in self.members:
            self._left[message.agent] = self.members.pop(message.agent)
            if self._order is not None:
                self._order.served.pop(message.agent, None)  # its successor gets its seed

    def _began(self, message: channel.Began) -> None:
        member = self.members[message.agent]
        member.name, member.began, member.parked = message.name, message, False
        if message.cause == BeginCause.REQUESTED:
            member.asked = False
            if self._order is not None and message.agent in self._order.served:
                self._order = None

    def _serve_order(self) -> None:
        order = self._order
        if order is None:
            return
        first = set(order.first)
        agents = sorted(self.members.keys() - order.served, key=lambda a: (a not in first, a))
        places = sorted(set(range(len(self.members))) - set(order.served.values()))
        order.served.update(zip(agents, places, strict=True))
        if agents:
            self.begin({agent: order.seed(order.served[agent]) for agent in agents}, order.options)

    def _refusal(self, refusals: list[channel.Refused]) -> SceneError | None:
        if not refusals:
            return None
        for refusal in refusals:
            if refusal.agent in self.members:
                self.members[refusal.agent].asked = False
        texts = "\n".join(dict.fromkeys(refusal.text for refusal in refusals))
        return SceneError(
            f"The Unity package reports: {texts}\nUnity's log has the details. "
            "Fix the scene; reset() tries again."
        )


def _check_version(welcome: channel.Welcome) -> None:
    if welcome.major != channel.MAJOR:
        raise PlayerError(
            f"The unitybridge package in the player speaks version {welcome.major}.{welcome.minor} "
            f"of the episode channel, and this Python package speaks {channel.MAJOR}."
            f"{channel.MINOR}. The major versions must match: take both from one release."
        )
