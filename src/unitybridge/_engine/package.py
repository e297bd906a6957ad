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
_SAYS_SUBSCRIBED_FROM: Final = 2  # a minor version of the episode channel


@dataclass(slots=True)
class HookedAgent:
    """An enabled agent that has the Unity package's hooks."""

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
        pending: by the place of its seed, each served agent that has not begun yet.
        others: the ids of the other behaviors' agents. They, and unknown ones, get later seeds.
        together: the served agents decide on the same steps, so none can be asked after another.
        places: the place of each agent that has been asked to begin.
        closed: an agent has begun, so only the successors of `pending` are still asked.
        late: not even those successors are asked, since they would be out of step.
        arenas: those that have been asked. Each begins the members that it adds by itself.
    """

    seeds: Sequence[int | None]
    options: Mapping[str, Option]
    by_slot: Sequence[Mapping[str, Option]]
    pending: dict[int, Identity]
    others: Collection[int]
    together: bool
    places: dict[int, int] = field(default_factory=dict)
    attempts: Counter[int] = field(default_factory=Counter)
    closed: bool = False
    arenas: set[str] = field(default_factory=set)
    late: bool = False

    def afresh(self) -> Order:
        """The same order for a new launch, whose agents have their first ids again."""
        pending = {at: replace(each, id=each.first_id) for at, each in self.pending.items()}
        return Order(self.seeds, self.options, self.by_slot, pending, self.others, self.together)

    @property
    def has_options(self) -> bool:
        return bool(self.options or self.by_slot)

    @property
    def specific(self) -> bool:
        return self.has_options or any(seed is not None for seed in self.seeds)


class Package:
    """Stays empty for a build without the package, which never answers HELLO.

    Attributes:
        subscribed: whether the scene subscribes to `OnEnvironmentReset`, once that is known.
        hooked: the enabled agents that have the package, by id.
        left: those that the current message says were disabled.
        between: the ids whose terminal in the current message is the package's own doing.
        missed: a reset's order that could not be given to one of its agents.
    """

    def __init__(self) -> None:
        self.present = False
        self.subscribed: bool | None = None
        self._says_subscribed = False
        self.hooked: dict[int, HookedAgent] = {}
        self.left: dict[int, HookedAgent] = {}
        self.between: set[int] = set()
        self.outbox: list[channel.Message] = []
        self.order: Order | None = None
        self.missed: Order | None = None
        self._parameters: Mapping[str, Any] = {}
        self._ends: dict[int, channel.Ended] = {}
        self._arena_of: dict[str | None, str] = {}  # by name, so that it outlasts a drop-out

    def read(self, bodies: Iterable[bytes], parameters: Mapping[str, Any]) -> SceneError | None:
        """Take in one wire message's share of the episode channel, before its records."""
        self.left, self._ends, self._parameters = {}, {}, parameters
        self.between = {agent for agent in self.hooked if self.ignores(agent)}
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
        hooked = self.hooked.get(agent)
        return hooked is not None and (hooked.parked or hooked.asked)

    def began_cleanly(self, agent: int) -> bool:
        """Whether the package began this episode, which no RESET can then have disturbed."""
        hooked = self.hooked.get(agent)
        if hooked is None or hooked.began is None:
            return False
        return hooked.level == Level.EPISODE_AGENT or hooked.began.cause == BeginCause.REQUESTED

    def restarted(self, agent: int) -> bool:
        """Whether its terminal in the current message comes from a restart that we asked for."""
        return agent in self._ends and self._ends[agent].reason == EndReason.RESTARTED

    def name_of(self, agent: int) -> str | None:
        return self.hooked[agent].name if agent in self.hooked else None

    def first_info(self, agent: int) -> Info:
        hooked = self.hooked.get(agent)
        if hooked is None or hooked.began is None:
            return {}
        return _names(hooked) | {"episode_seed": hooked.began.seed}

    def last_info(self, agent: int, interrupted: bool) -> Info:
        end = self._ends.get(agent)
        hooked = self.hooked.get(agent) or self.left.get(agent)
        if end is None or hooked is None:
            return {}
        # To EpisodeHooks, EpisodeInterrupted looks like EndEpisode.
        mistaken = interrupted and end.reason == EndReason.ENDED
        code = EndReason.INTERRUPTED if mistaken else end.reason
        reason = next((each.name.lower() for each in EndReason if each == code), "unknown")
        report = {"report": end.report} if end.report else {}
        return _names(hooked) | {"end_reason": reason, "end_label": end.label, **report}

    def begin(self, seeds: Mapping[int, int | None], options: Mapping[str, Option]) -> None:
        for agent in seeds:
            self.hooked[agent].asked = True
        given = {agent: channel.NO_SEED if seed is None else seed for agent, seed in seeds.items()}
        self.outbox.append(channel.Begin(given, options))

    def on_reset(self) -> None:
        self.order = None
        for hooked in self.hooked.values():
            hooked.parked = hooked.level == Level.EPISODE_AGENT

    def serve_order(self) -> None:
        """Ask the agents that are here to begin. One that is away is asked when it comes back."""
        order = self.order
        if order is None:
            return
        new = self.hooked.keys() - order.places
        if not (agents := sorted(a for a in new if self.hooked[a].arena not in order.arenas)):
            return
        places = {each.id: at for at, each in order.pending.items() if each.id in self.hooked}
        taken = {*places.values(), *order.places.values()}
        unknown = [agent for agent in agents if agent not in places and agent not in order.others]
        found = match(
            [Traits(self.hooked[agent].name) for agent in unknown],
            {at: Traits(each.traits.name) for at, each in order.pending.items() if at not in taken},
            strangers=not (order.others or order.closed),
        )
        places |= {agent: at for agent, at in zip(unknown, found, strict=True) if at is not None}
        if not order.closed:
            later = (at for at in itertools.count() if at not in order.pending and at not in taken)
            places |= {agent: next(later) for agent in agents if agent not in places}
        asked = {a: places[a] for a in sorted(places.keys() - order.places, key=places.__getitem__)}
        # An agent that is not asked now is not asked later either.
        order.places |= dict.fromkeys(agents, -1) | asked
        for agent, at in list(asked.items()):
            if order.late or order.attempts[at] >= _MOST_ATTEMPTS:
                self.missed = order if order.specific else self.missed
                order.pending.pop(at, None)
                del asked[agent]
        self.order = order if order.pending or asked or not order.closed else None
        if asked:
            self._ask(order, asked)

    def arena_of(self, agent: Identity) -> str:
        return self._arena_of.get(agent.traits.name, "")

    def _ask(self, order: Order, asked: dict[int, int]) -> None:
        """Send the BEGINs. An arena takes the options of its first place."""
        firsts = {
            self.arena_of(each): at for at, each in sorted(order.pending.items(), reverse=True)
        }
        by_place: dict[int, dict[int, int | None]] = {}
        for agent, seed in self._seeds(order, asked).items():
            arena = self.hooked[agent].arena
            at = firsts.get(arena, asked[agent]) if arena else asked[agent]
            by_place.setdefault(min(at, len(order.by_slot)), {})[agent] = seed
        for at, seeds in by_place.items():
            self.begin(seeds, order.by_slot[at] if at < len(order.by_slot) else order.options)

    def _seeds(self, order: Order, asked: dict[int, int]) -> dict[int, int | None]:
        """An arena takes the first seed of its members' places, also if that member is away."""
        arenas = {at: self.arena_of(each) for at, each in order.pending.items()}
        arenas |= {at: self.hooked[agent].arena for agent, at in asked.items()}
        order.arenas |= {arenas[at] for at in asked.values()} - {""}
        seeds: dict[str, int | None] = {}
        for at, arena in sorted(arenas.items()):
            if arena in order.arenas and seeds.get(arena) is None:
                seeds[arena] = nth_seed(order.seeds, at)
        for at in order.pending.keys() - asked.values():
            if arenas[at] in order.arenas:
                del order.pending[at]
        return {a: seeds.get(arenas[at], nth_seed(order.seeds, at)) for a, at in asked.items()}

    def _apply(self, message: channel.Message) -> None:
        if isinstance(message, channel.Welcome):
            _check_version(message)
            self.present = bool(message.features & channel.Feature.AGENT_IDS)
            self._says_subscribed = message.minor >= _SAYS_SUBSCRIBED_FROM
        elif isinstance(message, channel.Subscribed):
            self.subscribed = True
        elif isinstance(message, channel.Joined):
            if self._says_subscribed:  # it looks only while it has an agent
                self.subscribed = bool(self.subscribed)
            parked = message.level == Level.EPISODE_AGENT
            self.hooked[message.agent] = HookedAgent("", message.level, parked, message.arena)
            self._rename(self.hooked[message.agent], message.name)
            if parked:
                self.between.add(message.agent)
        elif isinstance(message, channel.Began) and message.agent in self.hooked:
            self._began(message)
        elif isinstance(message, channel.Ended) and message.agent in self.hooked:
            hooked = self.hooked[message.agent]
            hooked.parked = hooked.level == Level.EPISODE_AGENT
            if hooked.parked:
                self.between.add(message.agent)
            if message.reported:
                self._ends.setdefault(message.agent, message)
        elif isinstance(message, channel.Left) and message.agent in self.hooked:
            hooked = self.left[message.agent] = self.hooked.pop(message.agent)
            if self.order is not None and message.agent in self.order.places:
                self.order.attempts[self.order.places.pop(message.agent)] += hooked.asked

    def _rename(self, hooked: HookedAgent, name: str) -> None:
        hooked.name = f"{hooked.arena}/{name}" if hooked.arena else name
        if hooked.arena:
            self._arena_of[hooked.name] = hooked.arena

    def _began(self, message: channel.Began) -> None:
        hooked, order = self.hooked[message.agent], self.order
        hooked.began, hooked.parked = message, False
        self._rename(hooked, message.name)
        hooked.parameters = self._parameters
        if message.cause == BeginCause.REQUESTED:
            hooked.asked = False
            if order is not None and message.agent in order.places:
                order.closed = True
                served = order.pending.pop(order.places[message.agent], None)
                order.late |= served is not None and order.together
                self.order = order if order.specific and order.pending else None

    def _refusal(self, refusals: list[channel.Refused]) -> SceneError | None:
        if not refusals:
            return None
        for refusal in refusals:
            if refusal.agent in self.hooked:
                self.hooked[refusal.agent].asked = False
        texts = "\n".join(dict.fromkeys(refusal.text for refusal in refusals))
        return SceneError(
            f"The Unity package reports: {texts}\nUnity's log has the details. "
            "Fix the scene; reset() tries again."
        )


def _names(hooked: HookedAgent) -> Info:
    if not hooked.arena:
        return {"agent_name": hooked.name}
    return {"agent_name": hooked.name.removeprefix(f"{hooked.arena}/"), "arena": hooked.arena}


def _check_version(welcome: channel.Welcome) -> None:
    if welcome.major != channel.MAJOR:
        raise PlayerError(
            f"The unitybridge package in the player speaks version {welcome.major}.{welcome.minor} "
            f"of the episode channel, and this Python package speaks {channel.MAJOR}."
            f"{channel.MINOR}. The major versions must match: take both from one release."
        )
