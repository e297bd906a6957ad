"""Makes a call safe to cut short: Ctrl-C is held back until it can do no harm.

A KeyboardInterrupt between two lines of bookkeeping would lose a message or answer one twice.
Inside `with guard:` it is only noted. It is raised by `guard.checkpoint()`, which the wait loop
calls at least every 50 ms, or at the end of the block. A second Ctrl-C is raised at once.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal`'s enum wrappers cost ten times more
import ctypes
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from unitybridge._values.errors import UsageError

_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_pythons_own: int | None = None  # the address of the handler that Python gives the system


def _set_beside_native(number: int, handler: Any) -> None:
    """Change what Python does at a signal, and leave in place what a native library has set."""
    global _pythons_own
    if sys.platform == "win32":  # there, libraries use console handlers
        _signal.signal(number, handler)
        return
    sigaction, action = ctypes.PyDLL(None).sigaction, ctypes.create_string_buffer(256)
    sigaction(number, None, action)
    _signal.signal(number, handler)
    _pythons_own = _get_handler(number)
    sigaction(number, action, None)


class Guard:
    """One pool's calls, which may come from any thread, but only one at a time.

    Attributes:
        on_entry: raises if no call can be made now. It runs before anything has changed.
        if_cut_off: functions to call if this call ends in any exception.
        afterwards: a function to call when it ends, however it does.
        inside, outside: the seconds that have been spent in calls, and between them.
        finished_steps: how many outcomes `Retry` has handed over.
    """

    def __init__(self) -> None:
        self.on_entry: Callable[[], object] | None = None
        self.if_cut_off: list[Callable[[], None]] = []
        self.afterwards: Callable[[], None] | None = None
        self.inside = self.outside = 0.0
        self.lock = threading.RLock()
        self.depth = self.finished_steps = 0
        self._since = time.perf_counter()
        self._handler: Any = None
        self._pending = self._native = False

    def __enter__(self) -> None:
        # This comes first, so that no Ctrl-C can leave the lock taken.
        handler = None if self.depth else _signal.getsignal(_signal.SIGINT)
        if holds := callable(handler):
            native = _get_handler(_signal.SIGINT) != _pythons_own
            try:
                (_set_beside_native if native else _signal.signal)(_signal.SIGINT, self._note)
                self._native = native
            except ValueError:  # Python runs signal handlers on the main thread alone
                holds = False
        if not self.lock.acquire(False):
            if holds:
                self._restore(handler)
            raise UsageError(
                "Another thread is in a call of this env. Make one call at a time, with a lock "
                "around them, or give each thread an env of its own. Nothing was sent."
            )
        self.depth += 1
        if self.depth > 1:
            return
        self._handler = handler if holds else None
        now = time.perf_counter()
        self.outside += now - self._since
        self._since = now
        try:
            if self.on_entry is not None:
                self.on_entry()
        except BaseException:
            self.__exit__(BaseException)
            raise

    def __exit__(self, kind: object, *_: object) -> None:
        if self.depth > 1:
            self.depth -= 1
            self.lock.release()
            return
        callbacks, self.if_cut_off = self.if_cut_off, []
        try:
            try:
                if self.afterwards is not None:
                    afterwards, self.afterwards = self.afterwards, None
                    afterwards()
            finally:
                now = time.perf_counter()
                self.inside += now - self._since
                handler, self._handler, self._since, self.depth = self._handler, None, now, 0
                self.lock.release()
                if handler is not None:
                    self._restore(handler)
                    if self._pending:
                        self._deliver(handler)
            if kind is None:
                callbacks = []
        finally:
            for callback in callbacks:
                callback()

    def _restore(self, handler: Any) -> None:
        (_set_beside_native if self._native else _signal.signal)(_signal.SIGINT, handler)

    def restart_clock(self) -> None:
        self.inside, self.outside, self._since = 0.0, 0.0, time.perf_counter()

    def checkpoint(self) -> None:
        if self._pending:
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
