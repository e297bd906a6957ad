"""One launch of one player, from the handshake on: reads its messages and writes their replies."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from typing import Final, NamedTuple

from unitybridge._engine import checks
from unitybridge._engine.behaviors import refuse_change
from unitybridge._engine.context import Context
from unitybridge._engine.early import early_agents
from unitybridge._engine.identity import Identities, Identity
from unitybridge._engine.look_ahead import LookAhead
from unitybridge._engine.package import Package
from unitybridge._engine.play_out import PlayOut
from unitybridge._engine.reset_seeds import ResetSeeds
from unitybridge._engine.source_channels import SourceChannels
from unitybridge._engine.tracker import Tracker
from unitybridge._links.link import MAX_REPLY_BYTES, Link
from unitybridge._links.player import Player
from unitybridge._protocol import channel, replies, side
from unitybridge._protocol.rows import Rows
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import SceneError
from unitybridge._values.options import Options
from unitybridge._values.specs import BehaviorSpec

_MAX_PHANTOM_RUN: Final = 1000
_REPEATS_BEFORE_WARNING: Final = 100


class Phase(enum.Enum):
    GREETING = enum.auto()
    READY = enum.auto()
    PLAYING = enum.auto()
    LEAVING = enum.auto()


class Pacing(NamedTuple):
    """How agents get from one episode to the next. `channel.Pace` explains the first two.

    Attributes:
        hold: an `EpisodeAgent` that has ended stays parked until it is released, or until a reset.
        together: the front end needs the served agents to decide on the same steps.
        group_size: where it serves groups, how many members the game of a group id has had.
    """

    ahead: bool = False
    lockstep: bool = False
    hold: bool = False
    together: bool = False
    group_size: Callable[[int], int] | None = None


class SourceState(NamedTuple):
    """What a source keeps from one launch to the next."""

    player: int
    source: Player
    channels: SourceChannels
    identities: dict[str, Identities]
    look_ahead: LookAhead


class Connection:
    """Never waits: `read` is called when a message is there, and a reply leaves at once.

    Attributes:
        holding: the player's latest message is read and not yet answered.
        served: the trackers whose rows go to the front end.
        first_agents: the ids of those that made the first decisions, by behavior.
        played: an action or a second RESET has gone out.
        progressed: the latest message moved one of the served episodes.
        due_for_reset: under `scene_reset`, the served episodes have all ended, and no action has
            gone to a later one. Such a scene may fall silent if it is stepped on.
        play_out: that of a reset which has not got its episodes yet.
        error: why only a reset can go on from the latest message.
    """

    def __init__(self, link: Link, seed: int, kept: SourceState, context: Context) -> None:
        # This import is here so that `import unitybridge` stays free of protobuf.
        from unitybridge._protocol.decoder import Decoder

        self.link, self.seed = link, seed
        self.phase, self.pace = Phase.GREETING, Pacing()
        self.holding = self.played = self.progressed = self.due_for_reset = False
        self.seeds: ResetSeeds | None = None
        self.play_out: PlayOut | None = None
        self.error: SceneError | None = None
        self.package = Package()
        self.trackers: dict[str, Tracker] = {}
        self.served: list[Tracker] = []
        self.first_agents: dict[str, list[int]] = {}
        self.decoder = Decoder(context.options, renders=kept.source._renders)
        self.options = context.options
        self._player, self.source, self._channels, self._identities, self._look_ahead = kept
        self._look_ahead.launched()
        self._context = context
        self._after_reset = False
        self._phantom_run = 0  # messages in a row that have had phantoms, and no row

    def served_agent(self, behavior: str, index: int) -> Identity | None:
        tracker = self.trackers.get(behavior)
        return tracker.who.agents[index] if tracker else None

    def served_agents(self) -> list[Identity]:
        """In the order in which a reset's seeds go to them."""
        agents = (agent for tracker in self.served for agent in tracker.who.agents)
        return sorted(agents, key=lambda agent: agent.first_id)

    def can_reply(self) -> bool:
        if not self.holding or self.error:
            return False
        return not any(tracker.waiting for tracker in self.trackers.values())

    def read(self, data: bytes, now: float) -> list[SideMessage]:
        """Take in one message, and return what it holds for the user's side channels."""
        self.progressed = False
        if self.phase is Phase.PLAYING:
            return self._read_step(data, now)
        if self.phase is Phase.GREETING:
            self.decoder.read_greeting(data)
            self.phase = Phase.READY
            self.link.answer(replies.greeting(self.seed, self.source.num_areas))
        elif self.phase is Phase.READY:
            self.phase = Phase.PLAYING
            self._send_first_reset()
        else:
            self.link.answer(replies.GOODBYE)
        return []

    def reply(self) -> None:
        if self.package.present and (agents := self.due_to_begin()):
            self.package.begin(dict.fromkeys(agents), {})
        actions = {name: given for name, each in self.trackers.items() if (given := each.reply())}
        reply = replies.step(actions, self._side_data())
        if len(reply) > MAX_REPLY_BYTES:
            self.error = SceneError(
                f"One step's actions, seeds and options take {len(reply):,} bytes, and Unity quits "
                "at a reply over 4 MiB, so it was not sent. Spread the agents over more players, "
                "or give fewer of them large options at once. reset() goes on from here."
            )
            return
        self.holding = False
        self.link.answer(reply)

    def due_to_begin(self) -> list[int]:
        """The parked agents whose next episode the reply would ask for."""
        if self.pace.ahead:
            return []
        return [
            agent
            for tracker in self.trackers.values()
            for agent in tracker.parked
            if not self.package.hooked[agent].asked and not self._is_held(tracker, agent)
        ]

    def set_pace(self, pace: Pacing) -> None:
        if (pace.ahead, pace.lockstep) != (self.pace.ahead, self.pace.lockstep):
            self.package.outbox.append(channel.Pace(pace.ahead, pace.lockstep))
        self.pace = pace

    def start_play_out(self, *, all_must_end: bool) -> None:
        """With `all_must_end`, episodes that have begun and not yet decided are unwanted too."""
        self.play_out, self.played = PlayOut(), True
        for name, tracker in self.trackers.items():
            aborts = tracker.discard(all_must_end=all_must_end)
            if aborts is not None and tracker.served:
                self._context.backlog.add_aborts(name, aborts)

    def send_reset(self, *, mid_game: bool) -> None:
        """With `mid_game`, a manager's game runs on, so not even the package can begin cleanly."""
        side_data = self._side_data(reset=True)
        self.abandon()
        for tracker in self.trackers.values():
            tracker.on_reset(mid_game=mid_game)
        self.package.on_reset()
        self.error, self.holding, self._phantom_run = None, False, 0
        self.played = self._after_reset = True
        self.due_for_reset = False
        self._context.stats.resets += 1
        self.link.answer(replies.reset(side_data))

    def abandon(self, agents: Collection[int] | None = None) -> None:
        for name, tracker in self.trackers.items():
            aborts = tracker.abandon(agents)
            if aborts is not None and tracker.served:
                self._context.backlog.add_aborts(name, aborts)

    def reissue(self) -> None:
        """Report each unplayed episode again, as an ABORT and then a FIRST with a new id."""
        for tracker in self.served:
            if tracker.waiting and (aborts := tracker.reissue()):
                self._context.backlog.add_aborts(tracker.spec.name, aborts)
                self._context.backlog.add(tracker.spec.name, tracker.waiting_rows())

    def expect_seeds(self, seeds: ResetSeeds | None) -> None:
        """Note a reset's seeds, if it has any. The episodes that it gives may be open already."""
        self.seeds = seeds
        for tracker in self.served:
            for agent in tracker.fresh():
                agent.first_info.pop("seeded", None)
        self._mark_seeded()

    def _mark_seeded(self) -> None:
        """The first episodes to open after a reset are those that it gives."""
        if (seeds := self.seeds) is None:
            return
        for tracker in self.served:
            for agent in tracker.fresh():
                seeds.mark(tracker.who.agents[agent.index], agent.first_info)
                self.seeds = None
        if seeds.ignored is not None:
            self._context.ignored_seed = seeds.ignored

    def _is_held(self, tracker: Tracker, agent: int) -> bool:
        """Where agents keep in step, one that comes back under a new id waits too."""
        ended = tracker.who.ended.get(tracker.who.index[agent])
        held = ended == agent or (ended is not None and self.pace.together)
        return self.pace.hold and tracker.served and held

    def _send_first_reset(self) -> None:
        if self.link.resumes:
            self._channels.resume()
            self.link.answer(replies.reset(b""))
            return
        self.package.outbox.insert(0, channel.Hello(channel.MAJOR, channel.MINOR, self.seed))
        # Ours go first, so that a setting on the user's own channel wins.
        settings = self.source._engine_settings() + self._channels.take_for_launch(self.seed)
        self._after_reset = self.link.was_running
        self._context.stats.resets += 1
        self.link.answer(replies.reset(side.pack(settings) + self._side_data()))

    def _side_data(self, *, reset: bool = False) -> bytes:
        channels, outbox = self._channels, self.package.outbox
        messages = (
            channels.take(reset=reset) if reset or channels.channels or channels.queued else []
        )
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
            self.error = self.package.read(ours, self._channels.parameters) or self.error
            messages = [each for each in messages if each[0] != channel.CHANNEL_ID]
        if self.package.missed and self.package.missed.has_options and not self.options.quick_reset:
            self.package.missed, self.error = None, self.error or SceneError(checks.MISSED_OPTIONS)
        early: Collection[int] = ()
        if self.trackers:
            self._look_ahead.later_step(message.rows)
        elif not self.package.present:
            early = self._look_ahead.first_step(message.rows, self.decoder.package)
        if self._look_ahead.failed:
            return []
        if new := [self.decoder.specs[n] for n in message.rows if n not in self.trackers]:
            self._meet(new)
        plays_out = self.play_out is not None and self.play_out.discarding
        has_rows = self._track(message.rows, early, now)
        if plays_out:  # nobody asked for these episodes, so nothing of them is counted
            messages = [each for each in messages if each[0] != side.STATS]
        elif phantoms := sum(self.trackers[name].phantoms for name in message.rows):
            self._context.stats.phantoms += phantoms
            self._phantom_run += 1
            self._context.phantom_statistics |= any(each[0] == side.STATS for each in messages)
        if has_rows:
            self._phantom_run = 0
        elif self._phantom_run >= _MAX_PHANTOM_RUN:
            self.error = SceneError(
                f"{self._phantom_run} episodes in a row ended before Python could act in them. "
                "The scene ends each one as it starts: look for an end condition that is still "
                "true after OnEpisodeBegin, or agents that are disabled as soon as they appear."
            )
        self._check(message.rows)
        return messages

    def _check(self, batches: dict[str, Rows]) -> None:
        """Give warnings. They follow the bookkeeping, since a filter may turn them into errors."""
        context, options = self._context, self.options
        for tracker in self.served:
            long = tracker.repeats >= _REPEATS_BEFORE_WARNING
            if long and options.max_repeats == Options.max_repeats:
                checks.warn_of_repeats(tracker.spec, tracker.repeats, context)
        if context.phantom_statistics and side.STATS in self._channels.channels:
            context.warn(checks.PHANTOM_STATISTICS, once="phantom statistics")
        if self.package.missed:
            context.warn(checks.MISSED_ORDER, once="missed order")
        checks.check_seeds(context)

    def _track(self, batches: dict[str, Rows], early: Collection[int], now: float) -> bool:
        """Run the trackers over a message's records. Returns whether any row is to be delivered."""
        if self.pace.together and not early:
            early = early_agents(self.served, batches, self.package, self.pace.group_size)
        if self.play_out:
            self.play_out.before_tracking(list(self.trackers.values()), batches)
        has_rows = has_finished = False
        for name, rows in batches.items():
            tracker = self.trackers[name]
            steps = tracker.read(rows, now, early, after_reset=self._after_reset)
            self.error = self.error or tracker.error
            if not tracker.served:
                continue
            if steps is None:
                self.progressed |= int((~rows.done).sum()) > len(tracker.parked)
            else:
                self._context.backlog.add(name, steps)
                if steps.info_by_row:  # which MID rows lack, so most steps skip this
                    self._context.behaviors.note_starts(name, steps)
                self.progressed = has_rows = True
                has_finished |= tracker.finished > 0
        if self.played and not (self._after_reset or self.play_out):  # so it is a step
            for watcher in self._context.metrics.watchers:
                watcher.on_message()
        self._mark_seeded()
        if self.play_out:
            self.play_out.after_tracking(self.served)
        if has_finished:  # by an episode's end, all have had a turn
            self.error = self.error or self._context.behaviors.unmatched_others()
        if has_finished and self.options.scene_reset:
            self.due_for_reset = not any(tracker.has_acted() for tracker in self.served)
        if not self.first_agents:
            agents = {each.spec.name: each.present() for each in self.served}
            self.first_agents = {name: ids for name, ids in sorted(agents.items()) if ids}
        if self._after_reset:
            self._after_reset = all(rows.done.all() for rows in batches.values())
        return has_rows

    def _meet(self, specs: list[BehaviorSpec]) -> None:
        for spec in specs:
            if spec.name in self._identities:
                refuse_change(self._context.behaviors.specs[spec.name], spec)
        self._context.behaviors.meet(specs)
        for spec in specs:
            who = self._identities.setdefault(spec.name, Identities())
            self.trackers[spec.name] = Tracker(
                spec, self._player, who, self.package, self._channels, self._context
            )
        self.served = [tracker for tracker in self.trackers.values() if tracker.served]
