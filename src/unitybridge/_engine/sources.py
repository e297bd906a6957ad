"""Turns whatever the user gave as sources into `Player`s, each with a seed of its own."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

from unitybridge._links.player import Player
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.seeds import fold_seed

# A path, a Player or a live UnityEnvironment, which has no type information to name here.
Source: TypeAlias = str | os.PathLike[str] | Player | Any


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


def choose_seeds(players: list[Player]) -> list[int]:
    """Give each player a seed of its own, or copies of a build would play the same episodes.

    A source has the user's seed, or else draws one. If that is taken, it gets the next one up.
    """
    wanted = {player: player._first_seed() for player in dict.fromkeys(players)}
    seeds: list[int] = []
    for player in players:
        seed = fold_seed(wanted[player])
        while seed in seeds:
            seed = fold_seed(seed + 1)
        seeds.append(seed)
    return seeds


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
