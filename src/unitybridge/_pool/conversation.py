"""One connection, from the handshake on: reads its messages and writes their replies."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Container
from typing import Final

from unitybridge._episodes.roster import Roster
from unitybridge._episodes.tracker import Tracker
from unitybridge._links.link import Link
from unitybridge._links.player import Player
from unitybridge._pool.mailbox import Mailbox
from unitybridge._pool.shared import Shared
from unitybridge._protocol import channel, describe, replies, side
from unitybridge._protocol.rows import Rows
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec

_MAX_PHANTOM_RUN: Final = 1000


class Phase(enum.Enum):
    GREETING = enum.auto()
    READY = enum.auto()
    PLAYING = enum.auto()
    LEAVING = enum.auto()


class Conversation:
    """Never waits: `read` is called when a message is there, and a reply leaves at once.

    Attributes:
        holding: the player's latest message is read and not yet answered.
        crew: the shown agents that asked for the first decisions. Empty until some have.
        touched: an action or a second RESET has gone out.
        progressed: the latest message moved one of the shown episodes.
        held: parked agents that must not be begun yet.
        error: why only a RESET can go on from the latest message.
        raised: the last such error that the caller was given.
    """

    def __init__(
        self, link: Link, source: Player, seed: int, player: int, mailbox: Mailbox, shared: Shared
    ) -> None:
        # Here, so that `import unitybridge` stays free of protobuf.
        from unitybridge._protocol.decoder import Decoder

        self.link = link
        self.seed = seed
        self.phase = Phase.GREETING
        self.holding = False
        self.crew: list[int] = []
        self.touched = False
        self.progressed = False
        self.held: set[int] = set()
        self.error: SceneError | None = None
        self.raised: SceneError | None = None
        self.pace = channel.Pace(ahead=False, lockstep=False)
        self.roster = Roster()
        self.trackers: dict[str, Tracker] = {}
        self.decoder = Decoder(shared.options)
        self._source = source
        self._player = player
        self._mailbox = mailbox
        self._shared = shared
        self._after_reset = False
        self._phantom_run = 0

    @property
    def shown(self) -> list[Tracker]:
        return [each for name, each in self.trackers.items() if self._shared.shows(name)]

    def can_reply(self) -> bool:
        if not self.holding or self.error:
            return False
        return not any(tracker.unanswered for tracker in self.trackers.values())

    def read(self, data: bytes) -> list[SideMessage]:
        """Returns the messages for the user's side channels."""
        self.progressed = False
        if self.phase is Phase.PLAYING:
            return self._read_step(data)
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
        if self.roster.present and (agents := self.due_to_begin()):
            self.roster.begin(dict.fromkeys(agents, channel.NO_SEED), {})
        actions = {name: given for name, each in self.trackers.items() if (given := each.answers())}
        self.holding = False
        self.link.answer(replies.step(actions, self._mail(), legacy=self.decoder.legacy_actions))

    def due_to_begin(self) -> list[int]:
        """Parked agents whose next episode the reply would ask for."""
        if self.pace.ahead:
            return []
        parked = (agent for tracker in self.trackers.values() for agent in tracker.parked)
        return [a for a in parked if a not in self.held and not self.roster.members[a].asked]

    def set_pace(self, pace: channel.Pace) -> None:
        if pace != self.pace:
            self.pace = pace
            self.roster.outbox.append(pace)

    def send_reset(self) -> None:
        self.abandon()
        for tracker in self.trackers.values():
            tracker.on_reset()
        self.roster.on_reset()
        self.error, self.holding, self._phantom_run = None, False, 0
        self.touched = self._after_reset = True
        self._shared.ledger.stats.resets += 1
        self.link.answer(replies.reset(self._mail()))

    def abandon(self, agents: Container[int] | None = None) -> None:
        for name, tracker in self.trackers.items():
            aborts = tracker.abandon(agents)
            if aborts is not None and self._shared.shows(name):
                self._shared.backlog.add_aborts(name, aborts)

    def _send_first_reset(self) -> None:
        if self.link.resumes:
            self.link.answer(replies.reset(b""))
            return
        scale = self._source.time_scale
        hello = channel.Hello(channel.MAJOR, channel.MINOR, self.seed)
        self.roster.outbox.insert(0, hello)
        # Ours goes first, so that a time scale on the user's own channel wins.
        mail = [] if scale is None else [side.time_scale(scale)]
        mail += self._mailbox.take_for_launch()
        self._after_reset = self.link.was_running
        self._shared.ledger.stats.resets += 1
        self.link.answer(replies.reset(side.pack(mail) + self._mail()))

    def _mail(self) -> bytes:
        messages = self._mailbox.take()
        if self.roster.outbox:
            messages += [(channel.CHANNEL_ID, channel.encode(each)) for each in self.roster.outbox]
            self.roster.outbox.clear()
        return side.pack(messages) if messages else b""

    def _read_step(self, data: bytes) -> list[SideMessage]:
        message = self.decoder.read(data)
        if message.leaving:
            self.phase = Phase.LEAVING
            self.link.answer(replies.GOODBYE)  # Academy.Dispose blocks until it is answered
            return []
        self.holding = True
        self._shared.ledger.stats.messages += 1
        mail = side.unpack(message.side_data)
        self.error = message.error
        if mail or self.roster.present:
            ours = [body for channel_id, body in mail if channel_id == channel.CHANNEL_ID]
            self.error = self.roster.read(ours) or self.error
            mail = [each for each in mail if each[0] != channel.CHANNEL_ID]
        if not message.rows.keys() <= self.trackers.keys():
            self._meet([name for name in message.rows if name not in self.trackers])
        self._track(message.rows)
        return mail

    def _track(self, batches: dict[str, Rows]) -> None:
        shared, reported = self._shared, False
        phantoms = shared.ledger.stats.phantoms
        for name, rows in batches.items():
            tracker = self.trackers[name]
            steps = tracker.read(rows, after_reset=self._after_reset)
            self.error = self.error or tracker.error
            if shared.shows(name):
                self.progressed |= steps is not None or tracker.decisions > len(tracker.parked)
                self.crew = self.crew or sorted([*tracker.open, *tracker.parked])
                if steps is not None:
                    shared.backlog.add(name, steps)
                    reported = True
            elif steps is not None and tracker.unanswered:
                shared.unserved.append((name, steps))
        if self._after_reset:
            self._after_reset = all(rows.done.all() for rows in batches.values())
        self._phantom_run += shared.ledger.stats.phantoms > phantoms
        if reported:
            self._phantom_run = 0
        elif self._phantom_run >= _MAX_PHANTOM_RUN:
            self.error = SceneError(
                f"{self._phantom_run} episodes in a row ended before Python could act in them. "
                "The scene ends each one as it starts: look for an end condition that is still "
                "true after OnEpisodeBegin, or agents that are disabled as soon as they appear."
            )

    def _meet(self, names: list[str]) -> None:
        shared = self._shared
        if shared.focus is not None:
            shared.focus.hear(names)
        for name in names:
            spec = self.decoder.specs[name]
            shared.learn(spec)
            options = shared.options
            if not shared.shows(name):  # `others` answer every decision
                options = dataclasses.replace(options, single_step=False)
            self.trackers[name] = Tracker(spec, self._player, shared.ledger, self.roster, options)
            self._warn_of_raw_order(spec)

    def _warn_of_raw_order(self, spec: BehaviorSpec) -> None:
        options, package = self._shared.options, self.decoder.package
        keys = [each.key for each in spec.sensors if describe.may_be_scrambled(each, package)]
        if not keys or options.raw_order != "auto" or (package and not options.stock_images):
            return
        done = (
            "wrap leaves them as the stock library does"
            if options.stock_images
            else "A live UnityEnvironment does not keep the version, so that is assumed and undone"
        )
        self._shared.notices.warn(
            f"ML-Agents 3.0.0 to 4.0.0 scrambles uncompressed images, such as {keys}. {done}. "
            "Pass raw_order='hwc' for those versions, or raw_order='chw' for later ones.",
            once="raw order",
        )
