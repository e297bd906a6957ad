"""One source over all its launches: watches the player's health, and replaces it."""

from __future__ import annotations

import logging
import time
from typing import Final

from unitybridge._links.link import Explained, Gone, Oversized
from unitybridge._links.player import Player
from unitybridge._pool import faults
from unitybridge._pool.conversation import Conversation, Phase
from unitybridge._pool.interrupts import guard
from unitybridge._pool.mailbox import Mailbox
from unitybridge._pool.shared import Shared
from unitybridge._values.errors import BridgeError, PlayerError
from unitybridge._values.seeds import fold_seed

_CHECK_SECONDS: Final = 0.1
_FAREWELL_SECONDS: Final = 0.6  # for the exit code of a player that said that it is leaving
_LAST_CALL_SECONDS: Final = 0.2
_RELAUNCH_SEED_STEP: Final = 1_000_003


class Seat:
    """A place for one player.

    Attributes:
        talk: the current launch's conversation.
        launches: how many there have been. Agent ids start over with each.
        population: how many agents it showed at first, which is its share of a reset's seeds.
    """

    def __init__(self, index: int, source: Player, seed: int, shared: Shared) -> None:
        self.index = index
        self.source = source
        self.mailbox = Mailbox(source.side_channels, shared.mailboxes, shared.notices)
        self.launches = 0
        self.population = 0
        self._shared = shared
        self._relaunches = 0
        self._fatal: BridgeError | None = None
        self._timed_out: BridgeError | None = None
        self._hung = False
        self._heard_at = self._checked_at = self._late_at = self.wanted_since = 0.0
        self.talk = self._launch(seed)
        if self.talk.link.patient and self.talk.link.message is None:
            logging.getLogger("unitybridge").warning(
                "%s is awaited. Press Play in Unity.", self.talk.link.name
            )

    @property
    def expecting(self) -> bool:
        return not self.talk.holding and self._fatal is None

    @property
    def failed(self) -> bool:
        return bool(self._fatal or self._timed_out or self.talk.error)

    def raise_failure(self) -> None:
        """A timeout is raised once, so that the call can be tried again. The others stay."""
        timed_out, self._timed_out = self._timed_out, None
        if error := self._fatal or timed_out or self.talk.error:
            raise self._located(error).with_traceback(None)

    def reply(self) -> None:
        self._heard_at = self._checked_at = time.monotonic()
        self.talk.reply()

    def send_reset(self) -> None:
        self._heard_at = self._checked_at = time.monotonic()
        self.talk.send_reset()

    def attend(self, now: float) -> None:
        """Read the message that has come, or else see whether one still can."""
        data = self.talk.link.message
        if data is not None:
            self._read(data, now)
        elif now >= self._checked_at + _CHECK_SECONDS or not self.talk.link.rings:
            self._check(now)

    def relaunch(self, seed: int) -> None:
        old = self.talk
        old.abandon()
        self.close()
        try:
            self.talk = self._launch(seed)
        except BridgeError as error:
            self._fatal = error
        else:
            self.talk.set_pace(old.pace)
            self.talk.held = old.held

    def dismiss(self) -> None:
        """Before `close`, so that several players can leave at the same time."""
        self.talk.link.dismiss()

    def close(self) -> None:
        with guard:
            if self._hung:
                self.talk.link.kill()
            else:
                self.talk.link.close()

    def _launch(self, seed: int) -> Conversation:
        link = self.source._open(self._shared.bell, int(self._shared.options.max_message_bytes))
        self.launches += 1
        self._hung, self._timed_out = False, None
        self._heard_at = self._checked_at = self.wanted_since = time.monotonic()
        try:
            return Conversation(link, self.source, seed, self.index, self.mailbox, self._shared)
        except BaseException:
            link.kill()
            raise

    def _read(self, data: bytes, now: float) -> None:
        talk = self.talk
        self._heard_at = self._checked_at = now
        self._hung, self._timed_out = False, None
        try:
            mail = talk.read(data)
        except BridgeError as error:
            self._fatal = faults.with_log(error, talk.link)
            self.close()
            return
        self.population = self.population or len(talk.crew)
        if talk.progressed or not talk.trackers:
            self.wanted_since = now
        elif now > self.wanted_since + self.source.timeout:
            focus = self._shared.focus
            wanted = focus.label if focus else None
            self._timed_out = faults.talks_past_us(talk, wanted, self.source.timeout)
        if mail:
            self.mailbox.deliver(mail)

    def _check(self, now: float) -> None:
        talk, timeout = self.talk, self.source.timeout
        since_check, self._checked_at = now - self._checked_at, now
        trouble = talk.link.trouble()
        if talk.link.message is not None:
            return
        silence = now - self._heard_at
        if trouble is None and talk.phase is Phase.LEAVING:
            trouble = Gone() if silence > _FAREWELL_SECONDS else None
        elif trouble is None and talk.link.patient and talk.phase is not Phase.GREETING:
            self.wanted_since = min(now, self.wanted_since + since_check)  # a pause is no fault
            if silence > timeout:
                self._shared.notices.warn(faults.pause_warning(talk, timeout), once="pause")
        elif trouble is None and silence > timeout and self._is_overdue(now):
            self._fail(faults.from_silence(talk, timeout))
        if trouble is not None:
            error = faults.from_trouble(talk, trouble, timeout, self._shared.options)
            self._fail(error, final=isinstance(trouble, Explained | Oversized))

    def _is_overdue(self, now: float) -> bool:
        """If Python itself was stopped, the message has come, and needs a moment to reach us."""
        if self._late_at <= self._heard_at:
            self._late_at = now
        return now >= self._late_at + _LAST_CALL_SECONDS

    def _fail(self, error: PlayerError, *, final: bool = False) -> None:
        self._hung = error.fault != "exited" or self.talk.phase is not Phase.LEAVING
        # A player that has never played would fail in the same way again.
        if self._relaunches < self._shared.options.relaunch and self.population and not final:
            self._relaunches += 1
            self._shared.ledger.stats.relaunches += 1
            # With the old seed it would replay the episodes that were just trained on.
            self.relaunch(fold_seed(self.talk.seed + _RELAUNCH_SEED_STEP))
            count = f"{self._relaunches} of {self._shared.options.relaunch:d}"
            self._shared.notices.warn(f"Relaunch {count}: {self._located(error)}", once=None)
            return
        if not final:
            faults.add_cure(error, self.source._launches, self._relaunches, bool(self.population))
        if final or error.fault == "exited":
            self._fatal = error
            self.close()
        else:
            self._timed_out = error
            self._heard_at = time.monotonic()

    def _located(self, error: BridgeError) -> BridgeError:
        """Say which of several players it is about."""
        prefix = f"sources[{self.index}]: "
        if len(self._shared.mailboxes) > 1 and not str(error).startswith(prefix):
            error.args = (f"{prefix}{error}",)
        return error
