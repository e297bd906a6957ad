"""What the Unity package has said of a player's agents, and what is to be asked of it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from unitybridge._engine.identity import Identity, Traits, match
from unitybridge._protocol import channel
from unitybridge._protocol.channel import BeginCause, EndReason, Level, Option
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.seeds import nth_seed
from unitybridge._values.steps import Info

# An agent with only EpisodeHooks runs a zero action before it can begin. That action may disable it
# again, and so may each of its successors'.
_MOST_ATTEMPTS: Final = 3


@dataclass(slots=True)
class Member:
    name: str  # it starts with that of its arena, since copies of an arena repeat their names
    level: int
    parked: bool
    arena: str
    asked: bool = False  # a BEGIN of ours is unanswered
    began: channel.Began | None = None
    parameters: Mapping[str, Any] | None = None  # what Unity had been sent when it began


@dataclass
class Order:
    """A reset's seeds and options, until every agent has begun with them.

    Attributes:
        by_slot: the options of each place, if they differ. Later places get `options`.
        owed: by the place of its seed, each served agent that has not begun yet.
        others: the ids of the other behaviors' agents. They, and unknown ones, get later seeds.
        together: the served agents decide on the same steps, so none can be asked after another.
        places: the place of each agent that has been asked to begin.
        closed: an agent has begun, so only the successors of `owed` are still asked.
        late: not even those successors are asked, since they would be out of step.
        arenas: those that have been asked. Each begins the members that it adds by itself.
    """

    seeds: Sequence[int | None]
    options: Mapping[str, Option]
    by_slot: Sequence[Mapping[str, Option]]
    owed: dict[int, Identity]
    others: Collection[int]
    together: bool
    places: dict[int, int] = field(default_factory=dict)
    attempts: Counter[int] = field(default_factory=Counter)
    closed: bool = False
    arenas: set[str] = field(default_factory=set)
    late: bool = False

    def afresh(self) -> Order:
        """The same order for a new launch, whose agents have their first ids again."""
        owed = {at: replace(each, id=each.first_id) for at, each in self.owed.items()}
        return Order(self.seeds, self.options, self.by_slot, owed, self.others, self.together)

    @property
    def specific(self) -> bool:
        return bool(self.options or self.by_slot) or any(seed is not None for seed in self.seeds)


class Package:
    """Stays empty for a build without the package, which never answers HELLO.

    Attributes:
        members: the enabled agents that have the package, by id.
        left: those that the current message says were disabled.
        between: the ids whose terminal in the current message is the package's own doing.
        missed: an agent has begun without the seed or options that a reset had for it.
    """

    def __init__(self) -> None:
        self.present = False
        self.members: dict[int, Member] = {}
        self.left: dict[int, Member] = {}
        self.between: set[int] = set()
        self.outbox: list[channel.Message] = []
        self.order: Order | None = None
        self.missed = False
        self._parameters: Mapping[str, Any] = {}
        self._ends: dict[int, channel.Ended] = {}
        self._arena_of: dict[str | None, str] = {}  # by name, so that it outlasts a drop-out

    def read(self, bodies: Iterable[bytes], parameters: Mapping[str, Any]) -> SceneError | None:
        """Take in one wire message's share of the episode channel, before its records."""
        self.left, self._ends, self._parameters = {}, {}, parameters
        self.between = {agent for agent in self.members if self.ignores(agent)}
        refusals = []
        for message in channel.read(bodies):
            if isinstance(message, channel.Refused):
                refusals.append(message)
            else:
                self._apply(message)
        self.serve_order()
        return self._refusal([each for each in refusals if each.agent not in self.left])

    def ignores(self, agent: int) -> bool:
        """Whether the agent's decisions belong to no episode of ours."""
        member = self.members.get(agent)
        return member is not None and (member.parked or member.asked)

    def began_cleanly(self, agent: int) -> bool:
        """Whether the package began this episode, which no RESET can then have spoilt."""
        member = self.members.get(agent)
        if member is None or member.began is None:
            return False
        return member.level == Level.EPISODE_AGENT or member.began.cause == BeginCause.REQUESTED

    def restarted(self) -> set[int]:
        """The ids whose terminal in the current message comes from a restart that we asked for."""
        return {agent for agent, end in self._ends.items() if end.reason == EndReason.RESTARTED}

    def first_info(self, agent: int) -> Info:
        member = self.members.get(agent)
        if member is None or member.began is None:
            return {}
        return _names(member) | {"episode_seed": member.began.seed}

    def last_info(self, agent: int, interrupted: bool) -> Info:
        end = self._ends.get(agent)
        member = self.members.get(agent) or self.left.get(agent)
        if end is None or member is None:
            return {}
        # To EpisodeHooks, EpisodeInterrupted looks like EndEpisode.
        mistaken = interrupted and end.reason == EndReason.ENDED
        code = EndReason.INTERRUPTED if mistaken else end.reason
        reason = next((each.name.lower() for each in EndReason if each == code), "unknown")
        report = {"report": end.report} if end.report else {}
        return _names(member) | {"end_reason": reason, "end_label": end.label, **report}

    def begin(self, seeds: Mapping[int, int | None], options: Mapping[str, Option]) -> None:
        for agent in seeds:
            self.members[agent].asked = True
        given = {agent: channel.NO_SEED if seed is None else seed for agent, seed in seeds.items()}
        self.outbox.append(channel.Begin(given, options))

    def on_reset(self) -> None:
        self.order = None
        for member in self.members.values():
            member.parked = member.level == Level.EPISODE_AGENT

    def serve_order(self) -> None:
        """Ask the agents that are here to begin. One that is away is asked when it comes back."""
        order = self.order
        if order is None:
            return
        new = self.members.keys() - order.places
        if not (agents := sorted(a for a in new if self.members[a].arena not in order.arenas)):
            return
        places = {each.id: at for at, each in order.owed.items() if each.id in self.members}
        taken = {*places.values(), *order.places.values()}
        unknown = [agent for agent in agents if agent not in places and agent not in order.others]
        found = match(
            [Traits(self.members[agent].name) for agent in unknown],
            {at: Traits(each.traits.name) for at, each in order.owed.items() if at not in taken},
            strangers=not (order.others or order.closed),
        )
        places |= {agent: at for agent, at in zip(unknown, found, strict=True) if at is not None}
        if not order.closed:
            later = (at for at in itertools.count() if at not in order.owed and at not in taken)
            places |= {agent: next(later) for agent in agents if agent not in places}
        asked = {a: places[a] for a in sorted(places.keys() - order.places, key=places.__getitem__)}
        # An agent that is not asked now is not asked later either.
        order.places |= dict.fromkeys(agents, -1) | asked
        for agent, at in list(asked.items()):
            if order.late or order.attempts[at] >= _MOST_ATTEMPTS:
                self.missed |= order.specific
                order.owed.pop(at, None)
                del asked[agent]
        self.order = order if order.owed or asked or not order.closed else None
        if asked:
            self._ask(order, asked)

    def arena_of(self, agent: Identity) -> str:
        return self._arena_of.get(agent.traits.name, "")

    def _ask(self, order: Order, asked: dict[int, int]) -> None:
        """Send the BEGINs. An arena takes the options of its first place."""
        firsts = {self.arena_of(each): at for at, each in sorted(order.owed.items(), reverse=True)}
        by_place: dict[int, dict[int, int | None]] = {}
        for agent, seed in self._seeds(order, asked).items():
            arena = self.members[agent].arena
            at = firsts.get(arena, asked[agent]) if arena else asked[agent]
            by_place.setdefault(min(at, len(order.by_slot)), {})[agent] = seed
        for at, seeds in by_place.items():
            self.begin(seeds, order.by_slot[at] if at < len(order.by_slot) else order.options)

    def _seeds(self, order: Order, asked: dict[int, int]) -> dict[int, int | None]:
        """An arena takes the first seed of its members' places, also if that member is away."""
        arenas = {at: self.arena_of(each) for at, each in order.owed.items()}
        arenas |= {at: self.members[agent].arena for agent, at in asked.items()}
        order.arenas |= {arenas[at] for at in asked.values()} - {""}
        seeds: dict[str, int | None] = {}
        for at, arena in sorted(arenas.items()):
            if arena in order.arenas and seeds.get(arena) is None:
                seeds[arena] = nth_seed(order.seeds, at)
        for at in order.owed.keys() - asked.values():
            if arenas[at] in order.arenas:
                del order.owed[at]
        return {a: seeds.get(arenas[at], nth_seed(order.seeds, at)) for a, at in asked.items()}

    def _apply(self, message: channel.Message) -> None:
        if isinstance(message, channel.Welcome):
            _check_version(message)
            self.present = bool(message.features & channel.Feature.AGENT_IDS)
        elif isinstance(message, channel.Joined):
            parked = message.level == Level.EPISODE_AGENT
            self.members[message.agent] = Member("", message.level, parked, message.arena)
            self._rename(self.members[message.agent], message.name)
            if parked:
                self.between.add(message.agent)
        elif isinstance(message, channel.Began) and message.agent in self.members:
            self._began(message)
        elif isinstance(message, channel.Ended) and message.agent in self.members:
            member = self.members[message.agent]
            member.parked = member.level == Level.EPISODE_AGENT
            if member.parked:
                self.between.add(message.agent)
            if message.reported:
                self._ends.setdefault(message.agent, message)
        elif isinstance(message, channel.Left) and message.agent in self.members:
            member = self.left[message.agent] = self.members.pop(message.agent)
            if self.order is not None and message.agent in self.order.places:
                self.order.attempts[self.order.places.pop(message.agent)] += member.asked

    def _rename(self, member: Member, name: str) -> None:
        member.name = f"{member.arena}/{name}" if member.arena else name
        if member.arena:
            self._arena_of[member.name] = member.arena

    def _began(self, message: channel.Began) -> None:
        member, order = self.members[message.agent], self.order
        member.began, member.parked = message, False
        self._rename(member, message.name)
        member.parameters = self._parameters
        if message.cause == BeginCause.REQUESTED:
            member.asked = False
            if order is not None and message.agent in order.places:
                order.closed = True
                served = order.owed.pop(order.places[message.agent], None)
                order.late |= served is not None and order.together
                self.order = order if order.specific and order.owed else None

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


def _names(member: Member) -> Info:
    if not member.arena:
        return {"agent_name": member.name}
    return {"agent_name": member.name.removeprefix(f"{member.arena}/"), "arena": member.arena}


def _check_version(welcome: channel.Welcome) -> None:
    if welcome.major != channel.MAJOR:
        raise PlayerError(
            f"The unitybridge package in the player speaks version {welcome.major}.{welcome.minor} "
            f"of the episode channel, and this Python package speaks {channel.MAJOR}."
            f"{channel.MINOR}. The major versions must match: take both from one release."
        )
