"""What every front end has in common."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

from unitybridge._engine import Behaviors, Pool, Retry, Source
from unitybridge._values.options import Options
from unitybridge._values.stats import Stats

_Self = TypeVar("_Self", bound="FrontEnd")


class FrontEnd:
    _pool: Pool

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stats(self) -> Stats:
        """Running totals, over all players."""
        return dataclasses.replace(self._pool.stats)

    def close(self) -> None:
        """Stop the players. Safe to call twice."""
        self._pool.close()

    @contextlib.contextmanager
    def _opening(
        self, sources: Source | list[Source], options: Options, behaviors: Behaviors | None = None
    ) -> Iterator[Pool]:
        """Launch the players. If the block fails they are stopped, since nobody else could."""
        self._pool = Pool(sources, options, behaviors)
        self._retry: Retry[Any] = Retry(self._pool.guard)
        try:
            with self._pool.guard:
                yield self._pool
        except BaseException:
            self._pool.close()
            raise
