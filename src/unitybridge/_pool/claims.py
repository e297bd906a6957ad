"""Finds whose actions a batch holds, from its episode ids."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from unitybridge._episodes.episode import Episode, Ledger
from unitybridge._episodes.tracker import Tracker
from unitybridge._pool.seat import Seat
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array


class Claim(NamedTuple):
    """Consecutive rows of a batch that answer one tracker. `episodes` is as `act` takes it."""

    tracker: Tracker
    episodes: list[Episode] | None
    rows: slice


def find(ids: Array, ledger: Ledger, seats: Sequence[Seat]) -> list[Claim]:
    """`ids` are int64. Usually they are whole messages' decisions in order, which is one test."""
    claims: dict[Tracker, Claim] = {}
    given, start = ids.tobytes(), 0
    while start < len(ids):
        episode = ledger.episodes.get(ids.item(start))
        tracker = None if episode is None else _tracker(episode, seats)
        if (
            tracker is None
            or tracker in claims
            or not (tracker.asking and given.startswith(tracker.asking, start * ids.itemsize))
        ):
            return _find_each(ids.tolist(), ledger, seats)
        claims[tracker] = Claim(tracker, None, slice(start, start := start + tracker.unanswered))
    return list(claims.values())


def waiting(ledger: Ledger, seats: Sequence[Seat]) -> list[int]:
    return [each.id for each in ledger.episodes.values() if _tracker(each, seats).waits(each)]


def refuse_repeats(ids: Sequence[int]) -> None:
    if len(set(ids)) < len(ids):
        raise UsageError(f"An episode is named twice in {ids[:20]}. Name each once.")


def _find_each(ids: list[int], ledger: Ledger, seats: Sequence[Seat]) -> list[Claim]:
    refuse_repeats(ids)
    known = filter(None, map(ledger.episodes.get, ids))
    found = [episode for episode in known if _tracker(episode, seats).waits(episode)]
    if len(found) < len(ids):
        stale = sorted(set(ids) - {episode.id for episode in found})
        raise UsageError(
            f"The episodes {stale[:20]} do not wait for an action: they have ended, have one "
            "already, or never existed. Send to steps.episode[steps.waiting], once for each "
            "recv(). Nothing was sent."
        )
    claims, start = [], 0
    for tracker, run in itertools.groupby(found, lambda episode: _tracker(episode, seats)):
        episodes = list(run)
        claims.append(Claim(tracker, episodes, slice(start, start := start + len(episodes))))
    return claims


def _tracker(episode: Episode, seats: Sequence[Seat]) -> Tracker:
    return seats[episode.player].talk.trackers[episode.behavior]
