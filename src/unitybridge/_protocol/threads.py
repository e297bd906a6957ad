"""Threads that share the decoding of a batch of PNGs, which Pillow does without the GIL."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Final

_MOST_THREADS: Final = 4  # a part of the work holds the GIL, so more would only queue for it
# In pixels. The least is about half a millisecond's work, and the most stays in a core's cache.
_LEAST_SHARED, _MOST_AT_ONCE = 20_000, 70_000


def share(function: Callable[[slice], None], count: int, pixels: int) -> None:
    """Call `function` on slices that make up `count` rows, of so many pixels each.

    Of several errors, the earliest slice's is raised.
    """
    threads = min(_cores(), _MOST_THREADS, count) if count * pixels >= _LEAST_SHARED else 1
    turns = math.ceil(count * pixels / (threads * _MOST_AT_ONCE))
    size = min(threads * max(turns, 1), count)
    todo = iter(list(range(size)))
    ended: queue.SimpleQueue[None] = queue.SimpleQueue()
    errors: dict[int, Exception] = {}

    def work() -> None:
        for part in todo:
            try:
                function(slice(count * part // size, count * (part + 1) // size))
            except Exception as error:
                errors[part] = error
            finally:
                ended.put(None)

    with contextlib.suppress(RuntimeError):  # no thread can start, or Python is exiting
        for _ in range(threads - 1):
            _executor(os.getpid()).submit(work)
    work()
    for _ in range(size):  # and not for the threads: on a busy machine some have not begun
        ended.get()
    if errors:
        raise errors[min(errors)]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _executor(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not copy threads."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "unitybridge-png")
