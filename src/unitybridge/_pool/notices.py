"""Warnings, each given once and pointing at the user's line."""

from __future__ import annotations

import inspect
import warnings

from unitybridge._values.errors import BridgeWarning


class Notices:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, text: str, *, once: str | None) -> None:
        """`once` names the topic; None warns every time."""
        if once is not None:
            if once in self._given:
                return
            self._given.add(once)
        frame, level = inspect.currentframe(), 1
        while frame and frame.f_globals.get("__name__", "").startswith("unitybridge."):
            frame, level = frame.f_back, level + 1
        warnings.warn(text, BridgeWarning, stacklevel=level)
