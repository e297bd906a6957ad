"""Waits for the next message of any of a pool's players."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from unitybridge._links.bell import Bell
from unitybridge._links.link import Link

_PAUSE_SECONDS: Final = 0.05  # so that Ctrl-C and a player's death are noticed that soon
_TURN_SECONDS: Final = 0.001  # for a link that must be pumped, while others are awaited too


def listen(links: Sequence[Link], bell: Bell, seconds: float) -> None:
    """Return when one of the links may have a message, or after about `seconds` at most."""
    bell.clear()
    silent = [link for link in links if link.message is None]
    pause = min(_PAUSE_SECONDS, max(seconds, _TURN_SECONDS)) if len(silent) == len(links) else 0.0
    pumped = [link for link in silent if not link.rings]
    for link in pumped:
        if len(links) == 1:
            link.pump(pause)
        else:
            link.take_turn(min(pause, _TURN_SECONDS))
    if pause and not pumped:
        bell.wait(pause)
