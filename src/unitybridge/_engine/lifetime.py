"""Who may use and stop a pool's players, when the pool is dropped or its process is forked."""

from __future__ import annotations

import contextlib
import os
import weakref

from unitybridge._engine.interrupts import Guard
from unitybridge._engine.supervisor import Supervisor
from unitybridge._values.errors import UsageError

_open: weakref.WeakKeyDictionary[Guard, list[Supervisor]] = weakref.WeakKeyDictionary()


def stop(players: list[Supervisor], owner: int, *, borrowed: bool) -> None:
    """Stop the players, unless this is a forked copy of the process that launched them.

    Without `borrowed`, a `UnityEnvironment` that the user has opened stays open.
    """
    players = [each for each in players if borrowed or not each.connection.link.borrowed]
    if os.getpid() == owner:
        with contextlib.ExitStack() as stack:
            for player in players:
                stack.callback(player.close)
                player.channels.close()
            for player in players:  # all at once, so that their grace periods overlap
                player.exceptions.finish()
                player.connection.link.dismiss()


def guard_against_forks(guard: Guard, players: list[Supervisor]) -> None:
    _open[guard] = players


def _after_fork() -> None:
    """A fake player in this process is copied with it. Any other stays with the parent."""
    for guard, players in _open.items():
        if any(each.connection.link.rings or each.connection.link.borrowed for each in players):
            guard.on_entry = _refuse_inherited


def _refuse_inherited() -> None:
    raise UsageError(
        "This env was opened in another process, and a forked one cannot reach its players. "
        "Open it in the worker, as in AsyncVectorEnv([lambda: UnityEnv(path)])."
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
