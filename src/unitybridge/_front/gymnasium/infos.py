"""Gymnasium's form of a vector env's `info`: an array for each key, and under `_key` who has it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from unitybridge._values.steps import Array, Info


def batched(slots: Sequence[int], infos: Collection[Info], count: int) -> Info:
    """From the infos of some of `count` slots."""
    columns: Info = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(infos)):
        values, own = [info[key] for info in infos if key in info], slots
        if len(values) < len(infos):
            own = [slot for slot, info in zip(slots, infos, strict=True) if key in info]
        add_column(columns, key, own, values, count)
    return columns


def add_column(columns: Info, key: str, slots: Any, values: Any, count: int) -> None:
    given: Array = np.array(values, object if isinstance(values[0], str) else None)
    shape = count, *given.shape[1:]
    columns[key] = (
        np.empty(shape, object) if given.dtype == object else np.zeros(shape, given.dtype)
    )
    columns[f"_{key}"] = np.zeros(count, bool)
    columns[key][slots], columns[f"_{key}"][slots] = given, True


def by_slot(columns: Info, count: int) -> list[Info]:
    """The reverse: a dict for each slot."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, column in columns.items():
        if f"_{key}" in columns:
            values = column.tolist() if column.ndim == 1 else column.copy()
            for slot in np.flatnonzero(columns[f"_{key}"]).tolist():
                infos[slot][key] = values[slot]
    return infos
