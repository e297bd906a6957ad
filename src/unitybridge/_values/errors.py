"""Errors, sorted by whose fault they are."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Iterator
from typing import Literal

Fault = Literal["launch", "never_connected", "no_decision", "exited", "silent", "protocol"]


class BridgeError(Exception):
    """The base of every error that unitybridge raises."""


class UsageError(BridgeError):
    """The call is wrong. Nothing was sent, and the run can go on."""


class SceneError(BridgeError):
    """The scene does not fit this front end, or sends values that cannot be used."""


class PlayerError(BridgeError):
    """The player died, hung, never came, or does not speak ML-Agents' protocol.

    With several sources, its text starts with the one that failed, as in `sources[2]:`.

    Attributes:
        fault: which of these it was.
        exit_code: the process's exit code, or None if it still runs or is not ours.
        log_tail: the last lines of the player's log, if we launched it.
    """

    def __init__(
        self,
        message: str,
        *,
        fault: Fault = "protocol",
        exit_code: int | None = None,
        log_tail: str = "",
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.exit_code = exit_code
        self.log_tail = log_tail


class BridgeWarning(UserWarning):
    """The run goes on, but not quite as asked."""


def brief(value: object) -> str:
    """A value as an error shows it. `repr` alone would fail on an integer with too many digits."""
    huge = isinstance(value, int) and value.bit_length() > 200
    return "a huge integer" if huge else reprlib.repr(value)


@contextlib.contextmanager
def needs_extra(extra: str, user: str) -> Iterator[None]:
    """Turn a failed import in the block into one that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{user} needs the {extra!r} extra, unitybridge[{extra}] ({error}). "
            f'In a clone of unitybridge, run: pip install ".[{extra}]"'
        ) from error
