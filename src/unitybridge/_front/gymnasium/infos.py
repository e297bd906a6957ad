"""Gymnasium's form of a vector env's `info`: an array for each key, and under `_key` who has it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from unitybridge._values.steps import Array, Info


def batched(
    slots: Sequence[int], infos: Collection[Info], count: int, *, inner: bool = False
) -> Info:
    """From the infos of some of `count` slots. A dict in them, such as `report`, is batched too."""
    columns: Info = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(infos)):
        values, own = [info[key] for info in infos if key in info], slots
        if len(values) < len(infos):
            own = [slot for slot, info in zip(slots, infos, strict=True) if key in info]
        whole = isinstance(values[0], str | dict) or (inner and dict in map(type, values))
        add_column(columns, key, own, np.array(values, object if whole else None), count)
        if isinstance(values[0], dict) and not inner:
            columns[key] = batched(own, values, count, inner=True)
    return columns


def add_column(columns: Info, key: str, slots: Any, values: Array, count: int) -> None:
    blank = np.empty if values.dtype == object else np.zeros
    columns[key], columns[f"_{key}"] = (
        blank((count, *values.shape[1:]), values.dtype),
        np.zeros(count, bool),
    )
    columns[key][slots], columns[f"_{key}"][slots] = values, True


def by_slot(columns: Info, count: int) -> list[Info]:
    """The reverse: a dict for each slot."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, column in columns.items():
        if f"_{key}" in columns:
            if isinstance(column, dict):
                values = by_slot(column, count)
            else:
                values = column.tolist() if column.ndim == 1 else column.copy()
            for slot in np.flatnonzero(columns[f"_{key}"]).tolist():
                infos[slot][key] = values[slot]
    return infos
