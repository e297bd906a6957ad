"""Holds Ctrl-C back to the places where nothing is half done.

A KeyboardInterrupt between two lines of bookkeeping would lose a message or answer one twice.
Inside `with guard:` it is only noted. It is raised by `guard.checkpoint()`, which the wait loop
calls at least every 50 ms, or at the end of the block. A second Ctrl-C is raised at once.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal`'s enum wrappers cost ten times more
import threading
from dataclasses import dataclass
from types import FrameType
from typing import Any, Final


@dataclass
class Call:
    """One outermost `with guard:`. `cut_off` turns true if it ends in any exception."""

    cut_off: bool = False


class _Guard:
    def __init__(self) -> None:
        self._depth = 0
        self._handler: Any = None
        self._pending = False
        self._call: Call | None = None

    def __enter__(self) -> None:
        if _on_main_thread():
            if not self._depth and callable(handler := _signal.getsignal(_signal.SIGINT)):
                _signal.signal(_signal.SIGINT, self._note)
                self._handler = handler
            self._depth += 1

    def __exit__(self, kind: object, *_: object) -> None:
        if not _on_main_thread():
            return
        self._depth -= 1
        if self._depth:
            return
        call, self._call = self._call, None
        if call is not None:
            call.cut_off = True  # until the held Ctrl-C, if there is one, has had its chance
        if self._handler is not None:
            handler, self._handler = self._handler, None
            _signal.signal(_signal.SIGINT, handler)
            self._deliver(handler)
        if call is not None:
            call.cut_off = kind is not None

    def call(self) -> Call:
        """The block that is running, to learn later whether its result reached the caller."""
        if not self._depth or not _on_main_thread():
            return Call()
        self._call = self._call or Call()
        return self._call

    def checkpoint(self) -> None:
        if self._pending and _on_main_thread():
            self._deliver(self._handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._pending and self._handler is not None:
            self._deliver(self._handler)
        else:
            self._pending = True

    def _deliver(self, handler: Any) -> None:
        if self._pending:
            self._pending = False
            handler(_signal.SIGINT, None)


def _on_main_thread() -> bool:
    """Python runs signal handlers there alone."""
    return threading.get_ident() == threading.main_thread().ident


guard: Final = _Guard()
