"""Warns at the user's own line, however deep the cause lies."""

from __future__ import annotations

import inspect
import warnings

from unitybridge._values.errors import BridgeWarning


def warn(text: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("unitybridge.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, BridgeWarning, stacklevel=level)
