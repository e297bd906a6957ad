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


def as_players(sources: Source | list[Source], options: Options) -> list[tuple[Player, int]]:
    given = list(sources) if isinstance(sources, list | tuple) else [sources]
    if not given:
        raise UsageError("The list of sources is empty. Pass at least one build or Player.")
    players = [_as_player(source, options) for source in given]
    if options.relaunch and not all(player._launches for player in players):
        raise UsageError(
            "relaunch needs players that we launch. The Editor and a live UnityEnvironment "
            "cannot be replaced: pass a build's path, or leave relaunch at 0."
        )
    live = [id(source) for source in given if hasattr(source, "_communicator")]
    if len(set(live)) < len(live):
        raise UsageError("One UnityEnvironment is listed twice. List each once, or use Players.")
    seeds: list[int] = []
    for player in players:
        seed = fold_seed(player.seed)
        while seed in seeds:  # with equal seeds, copies of a build would play the same episodes
            seed = fold_seed(seed + 1)
        seeds.append(seed)
    return list(zip(players, seeds, strict=True))


def _as_player(source: Source, options: Options) -> Player:
    if isinstance(source, Player):
        return source
    if isinstance(source, str | os.PathLike):
        return Player(source)
    if hasattr(source, "_communicator"):
        from unitybridge._links.live import LiveSource

        return LiveSource(source, options)
    raise UsageError(
        f"{source!r} is no source. Pass a build's path, a Player (Player() waits for the Editor), "
        "testing.FakePlayer(scene), or a UnityEnvironment that is not wrapped yet."
    )
