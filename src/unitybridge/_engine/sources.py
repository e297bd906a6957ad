"""Turns whatever the user gave as sources into `Player`s, each with a seed of its own."""

from __future__ import annotations

import gc
import itertools
import multiprocessing
import os
import threading
import weakref
import zlib
from typing import Any, TypeAlias

from unitybridge._links.player import Player
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.seeds import fold_seed

# A path, a Player or a live UnityEnvironment, which has no type information to name here.
Source: TypeAlias = str | os.PathLike[str] | Player | Any

_held: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()
_in_use: weakref.WeakSet[Any] = weakref.WeakSet()
_lock = threading.RLock()


def as_players(sources: Source | list[Source], options: Options) -> list[Player]:
    given = list(sources) if isinstance(sources, list | tuple) else [sources]
    if not given:
        raise UsageError("The list of sources is empty. Pass at least one build or Player.")
    players = [_as_player(source, options) for source in given]
    if options.relaunch and not all(player._can_reconnect for player in players):
        raise UsageError(
            "relaunch cannot replace a live UnityEnvironment. Pass a Player or a build's path, or "
            "leave relaunch at 0."
        )
    live = [id(source) for source in given if hasattr(source, "_communicator")]
    if len(set(live)) < len(live):
        raise UsageError("One UnityEnvironment is listed twice. List each once, or use Players.")
    return players


def choose_seeds(players: list[Player], owner: object) -> list[int]:
    """Give each player a seed of its own, or copies of a build would play the same episodes.

    A seed that the user chose is kept, or the next one up if the list has it twice. The other
    players get the lowest run of seeds that no open env holds, until `release_seeds(owner)`.
    """
    seeds: dict[int, int] = {}
    for at, player in enumerate(players):
        if player._is_seeded:
            seed = fold_seed(player.seed)
            while seed in seeds.values():
                seed = fold_seed(seed + 1)
            seeds[at] = seed
    unseeded = [at for at in range(len(players)) if at not in seeds]
    # A worker's envs cannot see its siblings', so each worker starts at a seed of its own.
    worker = multiprocessing.current_process()._identity
    start = zlib.crc32(repr(worker).encode()) >> 2 if worker else 0
    holders = [env for env, own in list(_held.items()) if start in own and env not in _in_use]
    if unseeded and holders:
        # An env that was dropped unclosed must not decide the seed by when it is collected.
        # A collection is slow, so each holder is put to that test once.
        _in_use.update(holders)
        del holders
        gc.collect()
    with _lock:
        held = {seed for each in _held.values() for seed in each}
        for first in itertools.count(start):
            free = (seed for seed in itertools.count(first) if seed not in seeds.values())
            run = dict(zip(unseeded, free, strict=False))
            if held.isdisjoint(run.values()):
                break
        seeds |= run
        _held[owner] = list(seeds.values())
    return [seeds[at] for at in range(len(players))]


def release_seeds(owner: object) -> None:
    _held.pop(owner, None)


def _as_player(source: Source, options: Options) -> Player:
    if isinstance(source, Player):
        return source
    if isinstance(source, str | os.PathLike):
        return Player(source)
    if hasattr(source, "_communicator"):
        from unitybridge._links.live import LiveSource

        return LiveSource(source, options)
    raise UsageError(
        f"{source!r:.200} is no source. Pass a build's path, a Player (Player() waits for the "
        "Editor), testing.FakePlayer(scene), or a UnityEnvironment that is not wrapped yet."
    )
