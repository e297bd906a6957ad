"""The errors that several front ends raise."""

from __future__ import annotations

from typing import Final

from unitybridge._values.errors import SceneError, UsageError

SAME_PERIOD: Final = "Give them the same Decision Period and Decision Step"


def needs_reset(call: str, *, ended: bool = False, what: str = "episode") -> UsageError:
    when = f"after the {what} ended" if ended else f"before any {what} began"
    return UsageError(f"{call}() was called {when}. Call reset() first.")


def out_of_step(asking: str, late: str, cure: str) -> SceneError:
    return SceneError(
        f"{asking} want an action, but {late} have not asked yet. Unity cannot go on without an "
        f"answer, so they cannot share one step(). {cure}"
    )
