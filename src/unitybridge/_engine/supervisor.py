"""One source over all its launches: watches the player's health, and replaces it."""

from __future__ import annotations

import dataclasses
import functools
import logging
import time
from typing import Final

from unitybridge._engine import faults
from unitybridge._engine.connection import Connection, Phase, SourceState
from unitybridge._engine.context import Context
from unitybridge._engine.exception_watch import ExceptionWatch
from unitybridge._engine.look_ahead import LookAhead
from unitybridge._engine.plan import History
from unitybridge._engine.source_channels import SourceChannels
from unitybridge._links.link import Explained, Gone, Oversized, Stalled
from unitybridge._links.player import Player
from unitybridge._values.errors import BridgeError, PlayerError
from unitybridge._values.seeds import fold_seed

_CHECK_SECONDS: Final = 0.1
_FAREWELL_SECONDS: Final = 0.6  # for the exit code of a player that said that it is leaving
_LAST_CALL_SECONDS: Final = 0.2
_PLAY_OUT_SILENCE: Final = 3.0  # seconds
_RELAUNCH_SEED_STEP: Final = 1_000_003


class Supervisor:
    """Keeps one source's player running.

    Attributes:
        connection: the connection to the current launch.
        population: how many agents it showed at first, which is its share of a reset's seeds.
        launch_seconds: how long the last launch took, up to its first decisions.
        wanted_since: since when the caller has waited for a step from it.
    """

    def __init__(
        self, index: int, source: Player, seed: int, channels: SourceChannels, context: Context
    ) -> None:
        self.index, self.source, self.channels = index, source, channels
        self.history = History()
        looks = context.options.looks_ahead and source._launches and not context.options.quick_reset
        self._kept = SourceState(index, source, channels, {}, LookAhead(wanted=looks))
        self._raised: BridgeError | None = None
        self.population, self.launch_seconds = 0, 0.0
        self._context = context
        self._relaunches = 0
        self._first_counts: dict[str, int] = {}
        self._fatal: BridgeError | None = None
        self._timed_out: BridgeError | None = None
        self._hung = False
        self._heard_at = self._checked_at = self._late_at = self.wanted_since = 0.0
        self.connection = self._launch(seed)

    @property
    def expecting(self) -> bool:
        return not self.connection.holding and self._fatal is None

    @property
    def failed(self) -> bool:
        return bool(self._fatal or self._timed_out or self.connection.error)

    @property
    def can_reset(self) -> bool:
        """Whether it waits for us, or else has fallen silent while it was played out."""
        play_out = self.connection.play_out
        if play_out is None or self.connection.error:
            return self.connection.holding
        return not play_out.under_way

    @property
    def subscribes(self) -> bool | None:
        """Whether the scene subscribes to `OnEnvironmentReset`, or None if nothing tells."""
        told = self.connection.package.subscribed
        return self._source_subscribes if told is None else told

    @functools.cached_property
    def _source_subscribes(self) -> bool | None:
        return self.source._subscribes()

    def raise_failure(self) -> None:
        """A timeout is raised once, so that the call can be tried again. The others stay."""
        timed_out, self._timed_out, self._raised = self._timed_out, None, self.connection.error
        if error := self._fatal or timed_out or self.connection.error:
            raise self._located(error).with_traceback(None)

    def raise_new_error(self) -> None:
        if self.connection.error not in (None, self._raised):
            self.raise_failure()

    def note_action(self) -> None:
        self.connection.played, self.connection.due_for_reset = True, False
        self.history.sends += 1

    def let_go(self) -> None:
        """Reply if all actions are in, unless that would begin a parked agent.

        Such a reply waits until the next rows are asked for, so that the agent can get a seed.
        """
        connection = self.connection
        if not connection.can_reply():
            return
        if not (connection.package.present and connection.due_to_begin()):
            self.reply()

    def reply(self) -> None:
        self._heard_at = self._checked_at = time.perf_counter()
        self.connection.reply()

    def send_reset(self, *, mid_game: bool) -> None:
        self._heard_at = self._checked_at = time.perf_counter()
        self.connection.send_reset(mid_game=mid_game)

    def attend(self, now: float) -> None:
        """Read the message that has come, or else see whether one still can."""
        self.exceptions.poll(now)
        data = self.connection.link.message
        if data is not None:
            self._read(data, now)
        elif now >= self._checked_at + _CHECK_SECONDS or not self.connection.link.rings:
            self._check(now)

    def relaunch(self, seed: int) -> None:
        old = self.connection
        old.abandon()
        self.close()
        try:
            self.connection = self._launch(seed)
        except BridgeError as error:
            self._fatal = error
        else:
            self.connection.set_pace(old.pace)
            for identities in self._kept.identities.values():
                identities.relaunch()
            if (order := old.package.order) and order.specific and not order.closed:
                # The player was lost before the episodes of a reset began, so ask the new one.
                self.connection.package.order = order.afresh()
            if old.seeds:  # the same goes for a seed, but one in the handshake is lost
                self.connection.seeds = dataclasses.replace(
                    old.seeds, taken=bool(old.seeds.ordered)
                )

    def next_seed(self) -> int:
        """A seed for a new launch, which with the old one would replay the same episodes."""
        return fold_seed(self.connection.seed + _RELAUNCH_SEED_STEP)

    def release(self) -> None:
        for identities in self._kept.identities.values():
            identities.ended.clear()

    def close(self) -> None:
        try:
            self.exceptions.finish()
        finally:
            if self._hung:
                self.connection.link.kill()
            else:
                self.connection.link.close()

    def _launch(self, seed: int) -> Connection:
        self._launched_at = time.perf_counter()
        link = self.source._open(self._context.bell, int(self._context.options.max_message_bytes))
        self.exceptions = ExceptionWatch(link, self._context)
        self._hung, self._timed_out = False, None
        self._heard_at = self._checked_at = self.wanted_since = time.perf_counter()
        if link.may_pause and link.message is None:
            logging.getLogger("unitybridge").warning(
                "%s has not connected yet. Press Play in Unity.", link.name
            )
        try:
            return Connection(link, seed, self._kept, self._context)
        except BaseException:
            link.kill()
            raise

    def _read(self, data: bytes, now: float) -> None:
        connection = self.connection
        self._heard_at = self._checked_at = now
        self._hung, self._timed_out = False, None
        is_starting = not connection.trackers
        try:
            messages = connection.read(data, now)
        except BridgeError as error:
            self._fatal = faults.with_log(error, connection.link)
            self.close()
            return
        if self._kept.look_ahead.failed:
            self.relaunch(connection.seed)
            return
        self.population = self.population or len(next(iter(connection.first_agents.values()), ()))
        if connection.progressed or not connection.trackers:
            self.wanted_since = now
        elif now > self.wanted_since + self.source.timeout:
            wanted = self._context.behaviors.label
            self._timed_out = faults.from_other_behaviors(connection, wanted, self.source.timeout)
        if messages:
            self.channels.deliver(messages)
        if is_starting and connection.trackers:
            self.launch_seconds = now - self._launched_at
            if connection.link.may_pause:
                self._compare_with_last_play()

    def _compare_with_last_play(self) -> None:
        """In the Editor, people add, remove and rename agents between Stop and Play."""
        counts = {name: len(each.present()) for name, each in self.connection.trackers.items()}
        before, self._first_counts = self._first_counts, counts
        if before and before != counts:
            self._context.warn(
                f"The scene began with {before} agents at the last Play, and now begins with "
                f"{counts}. If you changed it, open a new env, since this one keeps its behaviors "
                "and its number of slots.",
                once="other agents",
            )

    def _check(self, now: float) -> None:
        connection, timeout = self.connection, self.source.timeout
        since_check, self._checked_at = now - self._checked_at, now
        trouble = connection.link.trouble()
        if connection.link.message is not None:
            return
        silence = now - self._heard_at
        stalls = isinstance(trouble, Stalled) or silence > min(timeout, _PLAY_OUT_SILENCE)
        if stalls and connection.play_out and self.source._launches:
            # Zeros may bring a game to a halt, and a new launch serves the reset as well.
            connection.play_out.given_up = self._hung = True
            return
        if trouble is None and connection.phase is Phase.LEAVING:
            trouble = Gone() if silence > _FAREWELL_SECONDS else None
        elif trouble is None and self._may_take_any_time():
            self.wanted_since = min(now, self.wanted_since + since_check)  # a pause is no fault
            if silence > timeout:
                self._warn_of_wait()
        elif trouble is None and silence > timeout and self._is_overdue(now):
            self._fail(faults.from_silence(connection, timeout))
        if trouble is not None:
            error = faults.from_trouble(connection, trouble, timeout, self._context.options)
            self._fail(error, final=isinstance(trouble, Explained | Oversized))

    def _may_take_any_time(self) -> bool:
        """People pause the Editor, and edit the scene between Stop and Play."""
        has_come = self._relaunches > 0 or self.connection.phase is not Phase.GREETING
        return self.connection.link.may_pause and has_come

    def _warn_of_wait(self) -> None:
        connection, timeout = self.connection, self.source.timeout
        if connection.phase is Phase.GREETING:
            self._context.warn(
                f"{connection.link.name} has not come back in {timeout:g} s. Still waiting for "
                "Play; Ctrl-C stops that.",
                once="absence",
            )
        else:
            self._context.warn(faults.pause_warning(connection, timeout), once="pause")

    def _is_overdue(self, now: float) -> bool:
        """If Python itself was stopped, the message has come, and needs a moment to reach us."""
        if self._late_at <= self._heard_at:
            self._late_at = now
        return now >= self._late_at + _LAST_CALL_SECONDS

    def _fail(self, error: PlayerError, *, final: bool = False) -> None:
        self._hung = error.fault != "exited" or self.connection.phase is not Phase.LEAVING
        # A player that has never played would fail in the same way again.
        if self._relaunches < self._context.options.relaunch and self.population and not final:
            self._relaunches += 1
            self.channels.crashes += 1
            self._context.stats.relaunches += 1
            self.relaunch(self.next_seed())
            count = f"{self._relaunches} of {self._context.options.relaunch:d}"
            self._context.warn(f"Relaunch {count}: {self._located(error)}", once=None)
            return
        if not final:
            replaceable = self.source._can_reconnect and self._context.options.takes_relaunch
            faults.add_cure(error, replaceable, self._relaunches, bool(self.population))
        if final or error.fault == "exited":
            self._fatal = error
            self.close()
        else:
            self._timed_out = error
            self._heard_at = time.perf_counter()

    def _located(self, error: BridgeError) -> BridgeError:
        """Say which of several players it is about."""
        prefix = f"sources[{self.index}]: "
        if self._context.players > 1 and not str(error).startswith(prefix):
            error.args = (f"{prefix}{error}",)
        return error
