"""One launch of one player, from the handshake on: reads its messages and writes their replies."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import Final, NamedTuple

from unitybridge._engine.context import Context
from unitybridge._engine.identity import Identities
from unitybridge._engine.package import Package
from unitybridge._engine.side_channels import SideChannels
from unitybridge._engine.tracker import Tracker
from unitybridge._links.link import Link
from unitybridge._links.player import Player
from unitybridge._protocol import channel, describe, replies, side
from unitybridge._protocol.rows import Rows
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec, SensorSpec

_MAX_PHANTOM_RUN: Final = 1000


class Phase(enum.Enum):
    GREETING = enum.auto()
    READY = enum.auto()
    PLAYING = enum.auto()
    LEAVING = enum.auto()


class Pace(NamedTuple):
    """How agents get from one episode to the next. `channel.Pace` explains the first two.

    Attributes:
        hold: an `EpisodeAgent` that has ended stays parked until it is released, or until a reset.
        together: the front end needs the served agents to decide on the same steps.
    """

    ahead: bool = False
    lockstep: bool = False
    hold: bool = False
    together: bool = False


class Lasting(NamedTuple):
    """What a source keeps from one launch to the next."""

    player: int
    source: Player
    channels: SideChannels
    identities: dict[str, Identities]


class Connection:
    """Never waits: `read` is called when a message is there, and a reply leaves at once.

    Attributes:
        holding: the player's latest message is read and not yet answered.
        served: the trackers whose rows go to the front end.
        first_agents: the ids of those that made the first decisions, by behavior.
        touched: an action or a second RESET has gone out.
        progressed: the latest message moved one of the served episodes.
        error: why only a RESET can go on from the latest message.
    """

    def __init__(self, link: Link, seed: int, lasting: Lasting, context: Context) -> None:
        # This import is here so that `import unitybridge` stays free of protobuf.
        from unitybridge._protocol.decoder import Decoder

        self.link, self.seed = link, seed
        self.phase, self.pace = Phase.GREETING, Pace()
        self.holding = self.touched = self.progressed = False
        self.error: SceneError | None = None
        self.package = Package()
        self.trackers: dict[str, Tracker] = {}
        self.served: list[Tracker] = []
        self.first_agents: dict[str, list[int]] = {}
        self.decoder = Decoder(context.options)
        self._player, self._source, self._channels, self._identities = lasting
        self._context = context
        self._after_reset = False
        self._phantom_run = 0

    def can_reply(self) -> bool:
        if not self.holding or self.error:
            return False
        return not any([tracker.unanswered for tracker in self.trackers.values()])  # noqa: C419

    def read(self, data: bytes, now: float) -> list[SideMessage]:
        """Returns the messages for the user's side channels."""
        self.progressed = False
        if self.phase is Phase.PLAYING:
            return self._read_step(data, now)
        if self.phase is Phase.GREETING:
            self.decoder.read_greeting(data)
            self.phase = Phase.READY
            self.link.answer(replies.greeting(self.seed, self._source.num_areas))
        elif self.phase is Phase.READY:
            self.phase = Phase.PLAYING
            self._send_first_reset()
        else:
            self.link.answer(replies.GOODBYE)
        return []

    def reply(self) -> None:
        if self.package.present and (agents := self.due_to_begin()):
            self.package.begin(dict.fromkeys(agents), {})
        actions = {name: given for name, each in self.trackers.items() if (given := each.answers())}
        self.holding = False
        side_data = self._side_data()
        self.link.answer(replies.step(actions, side_data, legacy=self.decoder.legacy_actions))

    def due_to_begin(self) -> list[int]:
        """The parked agents whose next episode the reply would ask for."""
        return [
            agent
            for tracker in (() if self.pace.ahead else self.trackers.values())
            for agent in tracker.parked
            if not self.package.members[agent].asked and not self._is_held(tracker, agent)
        ]

    def set_pace(self, pace: Pace) -> None:
        if pace[:2] != self.pace[:2]:
            self.package.outbox.append(channel.Pace(pace.ahead, pace.lockstep))
        self.pace = pace

    def send_reset(self) -> None:
        self.abandon()
        for tracker in self.trackers.values():
            tracker.on_reset()
        self.package.on_reset()
        self.error, self.holding, self._phantom_run = None, False, 0
        self.touched = self._after_reset = True
        self._context.stats.resets += 1
        self.link.answer(replies.reset(self._side_data()))

    def abandon(self, agents: Collection[int] | None = None) -> None:
        for name, tracker in self.trackers.items():
            aborts = tracker.abandon(agents)
            if aborts is not None and tracker.served:
                self._context.backlog.add_aborts(name, aborts)

    def reissue(self) -> None:
        """Report each unplayed episode again, as an ABORT and then a FIRST with a new id."""
        for tracker in self.served:
            if tracker.unanswered and (aborts := tracker.reissue()):
                self._context.backlog.add_aborts(tracker.spec.name, aborts)
                self._context.backlog.add(tracker.spec.name, tracker.waiting_rows())

    def _is_held(self, tracker: Tracker, agent: int) -> bool:
        """Where agents keep in step, one that comes back under a new id waits too."""
        ended = tracker.who.ended.get(tracker.who.index[agent])
        held = ended == agent or (ended is not None and self.pace.together)
        return self.pace.hold and tracker.served and held

    def _send_first_reset(self) -> None:
        if self.link.resumes:
            self.link.answer(replies.reset(b""))
            return
        self.package.outbox.insert(0, channel.Hello(channel.MAJOR, channel.MINOR, self.seed))
        # Ours go first, so that a setting on the user's own channel wins.
        settings = self._source._engine_settings() + self._channels.take_for_launch()
        self._after_reset = self.link.was_running
        self._context.stats.resets += 1
        self.link.answer(replies.reset(side.pack(settings) + self._side_data()))

    def _side_data(self) -> bytes:
        channels, outbox = self._channels, self.package.outbox
        messages = channels.take() if channels.channels or channels.queued else []
        while outbox:
            messages.append((channel.CHANNEL_ID, channel.encode(outbox.pop(0))))
        return side.pack(messages) if messages else b""

    def _read_step(self, data: bytes, now: float) -> list[SideMessage]:
        message = self.decoder.read(data)
        if message.leaving:
            self.phase = Phase.LEAVING
            self.link.answer(replies.GOODBYE)  # Academy.Dispose blocks until it is answered
            return []
        self.holding, self.error = True, message.error
        self._context.stats.messages += 1
        messages = side.unpack(message.side_data) if message.side_data else []
        if messages or self.package.present:
            ours = [body for channel_id, body in messages if channel_id == channel.CHANNEL_ID]
            self.error = self.package.read(ours) or self.error
            messages = [each for each in messages if each[0] != channel.CHANNEL_ID]
        if not message.rows.keys() <= self.trackers.keys():
            self._meet([self.decoder.specs[n] for n in message.rows if n not in self.trackers])
        self._track(message.rows, now)
        return messages

    def _track(self, batches: dict[str, Rows], now: float) -> None:
        context, reported = self._context, False
        phantoms = context.stats.phantoms
        for name, rows in batches.items():
            tracker = self.trackers[name]
            steps = tracker.read(rows, now, after_reset=self._after_reset)
            self.error = self.error or tracker.error
            if tracker.served and steps is not None:
                context.backlog.add(name, steps)
                self.progressed = reported = True
            elif tracker.served:
                self.progressed |= rows.done.tobytes().count(0) > len(tracker.parked)
        if not self.first_agents:
            agents = {each.spec.name: each.present() for each in self.served}
            self.first_agents = {name: ids for name, ids in sorted(agents.items()) if ids}
        if self._after_reset:
            self._after_reset = all(rows.done.all() for rows in batches.values())
        self._phantom_run += context.stats.phantoms > phantoms
        if reported:
            self._phantom_run = 0
        elif self._phantom_run >= _MAX_PHANTOM_RUN:
            self.error = SceneError(
                f"{self._phantom_run} episodes in a row ended before Python could act in them. "
                "The scene ends each one as it starts: look for an end condition that is still "
                "true after OnEpisodeBegin, or agents that are disabled as soon as they appear."
            )

    def _meet(self, specs: list[BehaviorSpec]) -> None:
        for spec in specs:
            if spec.name in self._identities:  # an earlier launch of this source had it
                _refuse_change(self._context.behaviors.specs[spec.name], spec)
        self._context.behaviors.meet(specs)
        for spec in specs:
            who = self._identities.setdefault(spec.name, Identities())
            self.trackers[spec.name] = Tracker(spec, self._player, who, self.package, self._context)
            self._warn_of_raw_order(spec)
        self.served = [tracker for tracker in self.trackers.values() if tracker.served]

    def _warn_of_raw_order(self, spec: BehaviorSpec) -> None:
        options, version = self._context.options, self.decoder.package
        keys = [each.key for each in spec.sensors if describe.may_be_scrambled(each, version)]
        if not keys or options.raw_order != "auto" or (version and not options.stock_images):
            return
        done = (
            "wrap leaves them as the stock library does"
            if options.stock_images
            else "A live UnityEnvironment does not keep the version, so that is assumed and undone"
        )
        self._context.warn(
            f"ML-Agents 3.0.0 to 4.0.0 scrambles uncompressed images, such as {keys}. {done}. "
            "Pass raw_order='hwc' for those versions, or raw_order='chw' for later ones.",
            once="raw order",
        )


def _refuse_change(old: BehaviorSpec, new: BehaviorSpec) -> None:
    if old == new:
        return
    before, after = ({each.key: each for each in spec.sensors} for spec in (old, new))
    changes = [
        f"the sensor {key!r} was {_outline(before.get(key))} and is {_outline(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    if old.actions != new.actions:
        changes.append(f"the actions were {old.actions} and are {new.actions}")
    raise SceneError(
        f"The behavior {new.name!r} has changed since the player last ran: "
        f"{', and '.join(changes) or 'its sensors have another order'}. This env's spaces, and a "
        "model made for them, no longer fit. Open a new env, after undoing the change if you want "
        "to keep the model."
    )


def _outline(sensor: SensorSpec | None) -> str:
    return "absent" if sensor is None else f"{sensor.shape} {sensor.dtype}"
