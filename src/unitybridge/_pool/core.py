"""The pool itself, and its one wait loop. `AgentPool` is its public face; front ends use it too.

Callers hold `interrupts.guard` around each call.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Final

import numpy as np

from unitybridge._pool import claims
from unitybridge._pool.claims import Claim
from unitybridge._pool.focus import Focus
from unitybridge._pool.interrupts import guard
from unitybridge._pool.reset_options import ResetOptions
from unitybridge._pool.resets import Plan, Request, Resetter, Unplayed
from unitybridge._pool.seat import Seat
from unitybridge._pool.shared import Shared
from unitybridge._pool.sources import Source, as_players
from unitybridge._values.actions import Actions, check_actions
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.seeds import check_seed
from unitybridge._values.steps import Array, Steps

_PAUSE_SECONDS: Final = 0.05
_SHARED_PAUSE_SECONDS: Final = 0.001  # when a link that cannot ring is one of several


class PoolCore:
    """Launches its players at once, and hears from them in `connect`."""

    def __init__(
        self, sources: Source | list[Source], options: Options, focus: Focus | None = None
    ) -> None:
        self.options = options
        self.shared = Shared(options, focus)
        self.specs = self.shared.specs
        self.stats = self.shared.ledger.stats
        self.seats: list[Seat] = []
        self._owner = os.getpid()
        # Runs when the pool is collected, and at exit.
        self._forgotten = weakref.finalize(self, _close_own_seats, self.seats, self._owner)
        with self.closing_on_error(), guard:
            for index, (player, seed) in enumerate(as_players(sources, options)):
                self.seats.append(Seat(index, player, seed, self.shared))
        self._resetters = [Resetter(seat, self.shared) for seat in self.seats]

    def close(self) -> None:
        if self._forgotten.detach():
            _close_seats(self.seats, self._owner)

    def closing_on_error(self) -> contextlib.ExitStack:
        """For constructors, whose caller will have nothing to close."""
        stack = contextlib.ExitStack()
        stack.push(lambda kind, *_: self.close() if kind else None)
        return stack

    def connect(self) -> None:
        """Wait until each player has shown an agent that decides."""
        self._wait(lambda: [seat for seat in self.seats if not seat.talk.crew])
        if self.shared.focus is not None:
            for name, _ in self.shared.unserved:
                self.shared.focus.policy(name)

    def has_package(self, player: int) -> bool:
        return self._resetters[player].has_package

    def reset(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        players: Collection[int] | None = None,
        unplayed: Unplayed = Unplayed.RESAMPLE,
        reissue: bool = False,
    ) -> dict[int, bool]:
        """Returns whether each player took the seed. A list gives each slot a seed of its own.

        An adopted episode's FIRST row is not delivered a second time, unless with `reissue`.
        """
        self._check_open()
        parsed, seeds = ResetOptions(options), self._seeds_by_seat(seed)
        seats = self._seats(players)
        self._wait(lambda: [seat for seat in seats if not seat.talk.holding])
        for seat in seats:  # a reset recovers from the scene's error, but must not hide it
            if seat.talk.error not in (None, seat.talk.raised):
                _raise_failure(seat)
        resetters = {seat.index: self._resetters[seat.index] for seat in seats}
        if options and any(resetter.has_package for resetter in resetters.values()):
            parsed.for_package()  # refuse bad options before any player is touched
        requests = {index: Request(seeds[index], parsed, unplayed) for index in resetters}
        done = {index: each.reset(requests[index]) for index, each in resetters.items()}
        for index, (plan, _) in done.items():
            if reissue and plan is Plan.ADOPT:
                self._reissue(self.seats[index])
        for index, (plan, seeded) in done.items():
            resetters[index].warn(requests[index], plan, seeded)
        return {index: seeded for index, (_, seeded) in done.items()}

    def recv(self, players: Collection[int] | None = None) -> dict[str, Steps]:
        """The next rows. Only `players` are moved on, but any player's rows are delivered.

        Their arrays are still the trackers', for a later ABORT: hand out copies.
        """
        batch = self.peek(players)
        self.shared.backlog.drop()
        return batch

    def peek(
        self, players: Collection[int] | None = None, *, aborts_suffice: bool = True
    ) -> dict[str, Steps]:
        backlog, seats = self.shared.backlog, self._seats(players)

        def pending() -> list[Seat]:
            if backlog and (
                aborts_suffice or backlog.more_than_aborts() or any(seat.failed for seat in seats)
            ):
                return []
            return seats

        try:
            self._wait(pending)
        except BaseException:
            for resetter in self._resetters:
                resetter.cut_off = not resetter.sends
            raise
        if not backlog:
            waiting = claims.waiting(self.shared.ledger, self.seats)
            raise UsageError(
                f"No rows can come, because the episodes {waiting[:20]} still wait for actions, "
                "and Unity needs all of a player's at once. Call send() for them before recv()."
            )
        return backlog.peek()

    def waiting(self, ids: Array | Sequence[int]) -> list[Claim]:
        """For `send`: the episodes with these ids, which must all wait for an action."""
        self._check_open()
        return claims.find(np.asarray(ids, np.int64), self.shared.ledger, self.seats)

    def send(self, found: list[Claim], actions: Actions) -> None:
        """For episodes of one behavior. A player that has all its answers is let go."""
        self._act(found, actions)
        for player in {claim.tracker.player for claim in found}:
            self._resetters[player].sends += 1
            self.let_go(self.seats[player])

    def let_go(self, seat: Seat) -> None:
        # A parked agent's begin waits for `recv`, so that the caller can still give it a seed.
        talk = seat.talk
        if talk.can_reply() and not (talk.roster.present and talk.due_to_begin()):
            seat.reply()

    def _check_open(self) -> None:
        if not self._forgotten.alive:
            raise UsageError("This env or pool is closed. Create a new one.")

    def _seats(self, players: Collection[int] | None) -> list[Seat]:
        return self.seats if players is None else [self.seats[player] for player in players]

    def _wait(self, pending: Callable[[], list[Seat]]) -> None:
        """Move the pending seats on until none is left, or all need the caller."""
        self._check_open()
        started = None
        while seats := pending():
            guard.checkpoint()
            started = started or time.monotonic()
            for seat in seats:
                seat.wanted_since = max(seat.wanted_since, started)
                if seat.failed:
                    _raise_failure(seat)
            while self.shared.unserved:
                self._serve_others()
            stuck = True
            for seat in seats:
                if seat.talk.can_reply():
                    seat.reply()
                stuck &= seat.talk.holding
            if stuck:
                return
            self._listen()

    def _listen(self) -> None:
        self.shared.bell.clear()
        expecting, pumped, pause = [], [], _PAUSE_SECONDS
        for seat in self.seats:
            if seat.expecting:
                expecting.append(seat)
                if seat.talk.link.message is not None:
                    pause = 0.0
                elif not seat.talk.link.rings:
                    pumped.append(seat.talk.link)
        for link in pumped:
            if len(expecting) == 1:
                link.pump(pause)
            else:
                link.take_turn(min(pause, _SHARED_PAUSE_SECONDS))
        if pause and not pumped:
            self.shared.bell.wait(pause)
        now = time.monotonic()
        for seat in expecting:
            seat.attend(now)

    def _serve_others(self) -> None:
        assert self.shared.focus is not None
        name, steps = self.shared.unserved[0]
        open_now = self.shared.ledger.episodes
        live = [row for row, id_ in enumerate(steps.episode.tolist()) if id_ in open_now]
        if live:
            found = self.waiting(steps.episode[live])
            actions = self.shared.focus.policy(name)(steps[live])
            try:
                self._act(found, check_actions(self.specs[name].actions, actions, len(live)))
            except UsageError as error:
                raise UsageError(f"The function in others for {name!r}: {error}") from None
        del self.shared.unserved[0]

    def _act(self, found: list[Claim], actions: Actions) -> None:
        for tracker, episodes, rows in found:
            self.seats[tracker.player].talk.touched = True
            tracker.act(episodes, actions if len(found) == 1 else actions.take(rows))

    def _reissue(self, seat: Seat) -> None:
        for tracker in seat.talk.shown:
            if pair := tracker.reissue():
                self.shared.backlog.add_aborts(tracker.spec.name, pair[0])
                self.shared.backlog.add(tracker.spec.name, pair[1])

    def _seeds_by_seat(self, seed: int | Sequence[int | None] | None) -> list[Sequence[int | None]]:
        if seed is None:
            return [(None,)] * len(self.seats)
        counts = [max(seat.population, 1) for seat in self.seats]
        seeds: Sequence[int | None]
        if isinstance(seed, list | tuple):
            seeds = [None if each is None else check_seed(each) for each in seed]
            if len(seeds) != sum(counts):
                raise UsageError(f"Got {len(seeds)} seeds. Pass one, or {sum(counts)} in a list.")
        else:
            seeds = range(check_seed(seed), check_seed(seed) + sum(counts))
        ends = list(itertools.accumulate(counts))
        return [seeds[end - count : end] for end, count in zip(ends, counts, strict=True)]


def _raise_failure(seat: Seat) -> None:
    seat.talk.raised = seat.talk.error
    seat.raise_failure()


def _close_own_seats(seats: list[Seat], owner: int) -> None:
    _close_seats([seat for seat in seats if not seat.talk.link.borrowed], owner)


def _close_seats(seats: list[Seat], owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave its parent's players alone
        with contextlib.ExitStack() as stack:
            for seat in seats:
                stack.callback(seat.close)
            for seat in seats:  # all at once, so that their grace periods overlap
                seat.dismiss()
