"""Columns of arrays with one row for each open episode."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from unitybridge._values.steps import Array
from unitybridge.torch._transitions import each_array

# By name, equally long arrays, or dicts and tuples of them.
Columns: TypeAlias = dict[str, Any]


class EpisodeTable:
    """A column appears when it is first written. A removed episode's row is used again.

    Attributes:
        rows: for each episode held, its row.
    """

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self._free: list[int] = []
        self._columns: Columns = {}

    def add(self, episodes: list[int]) -> None:
        for episode in episodes:
            if episode not in self.rows:
                if not self._free:
                    self._grow()
                self.rows[episode] = self._free.pop()

    def remove(self, episodes: list[int]) -> None:
        self._free += [self.rows.pop(episode) for episode in episodes if episode in self.rows]

    def read(self, episodes: list[int]) -> Columns:
        """A copy of every column for these episodes."""
        return select(self._columns, self._index(episodes))

    def write(self, episodes: list[int], columns: Columns) -> None:
        index, size = self._index(episodes), len(self.rows) + len(self._free)
        for name, values in columns.items():
            if name not in self._columns:
                self._columns[name] = each_array(lambda part: _zeros(size, part), values)
            each_array(lambda kept, new: kept.__setitem__(index, new), self._columns[name], values)

    def _index(self, episodes: list[int]) -> Array:
        return np.fromiter(map(self.rows.__getitem__, episodes), np.intp, len(episodes))

    def _grow(self) -> None:
        size = len(self.rows)
        more = max(size, 1)
        self._free += range(size, size + more)
        self._columns = each_array(
            lambda column: np.concatenate([column, _zeros(more, column)]), self._columns
        )


def select(columns: Columns, rows: Array) -> Columns:
    """A copy of these rows of every column."""
    return {
        name: column[rows] if type(column) is np.ndarray else each_array(lambda x: x[rows], column)
        for name, column in columns.items()
    }


def concatenate(batches: list[Columns]) -> Columns:
    joined: Columns = each_array(lambda *parts: np.concatenate(parts), *batches)
    return joined


def _zeros(rows: int, like: Array) -> Array:
    return np.zeros((rows, *like.shape[1:]), like.dtype)
