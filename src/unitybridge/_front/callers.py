"""Finds out whether another library's wrapper made the current call.

A few wrappers ask for more than their interface promises, or misread it, and an env has no other
way to learn that it is inside one. It walks the stack, so only `reset()` uses it.
"""

from __future__ import annotations

import inspect


def called_from(module: str) -> bool:
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != module:
        frame = frame.f_back
    return frame is not None
