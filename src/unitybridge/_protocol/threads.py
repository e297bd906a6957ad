"""Threads that share the decoding of a batch of PNGs, which Pillow does without the GIL."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final, TypeVar

T = TypeVar("T")

_MOST_THREADS: Final = 4  # a quarter of the work holds the GIL, so more would only queue for it


def shared_map(function: Callable[[int], T], count: int) -> list[T]:
    """`function` of each of `range(count)`. Of several errors, the lowest index's is raised."""
    results: dict[int, T] = {}
    todo = iter(list(range(count)))

    def work() -> None:
        with contextlib.suppress(Exception):  # it is raised below, when its index is tried again
            for index in todo:
                results[index] = function(index)

    jobs: list[Future[None]] = []
    with contextlib.suppress(RuntimeError):  # no thread can start, or Python is exiting
        for _ in range(min(_cores(), _MOST_THREADS, count) - 1):
            jobs.append(_executor(os.getpid()).submit(work))
    work()
    for job in jobs:
        if not job.cancel():  # on a busy machine, do not wait for a thread that has not begun
            job.result()
    return [results[index] if index in results else function(index) for index in range(count)]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _executor(pid: int) -> ThreadPoolExecutor:
    """One for each process, since a fork does not copy threads."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "unitybridge-png")
