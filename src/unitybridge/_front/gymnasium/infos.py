"""Gymnasium's form of a vector env's `info`: an array for each key, and under `_key` who has it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from unitybridge._values.steps import Array, Info


def batched(infos: Mapping[int, Info], count: int, *, inner: bool = False) -> Info:
    """From the infos of some of `count` slots. A dict in them, such as `report`, is batched too."""
    columns: Info = {}
    nested: dict[str, dict[int, Info]] = {}
    for slot, info in infos.items():
        for key, value in info.items():
            if key not in columns:
                columns[key], columns[f"_{key}"] = _column(value, count), np.zeros(count, bool)
            if type(value) is dict and inner:  # a sampler, among the numbers of other slots
                columns[key] = columns[key].astype(object)
            elif type(value) is dict:
                nested.setdefault(key, {})[slot] = value
            columns[key][slot], columns["_" + key][slot] = value, True
    return columns | {key: batched(own, count, inner=True) for key, own in nested.items()}


def _column(value: Any, count: int) -> Array:
    if isinstance(value, np.ndarray):
        return np.zeros((count, *value.shape), value.dtype)
    return (
        np.empty(count, object) if isinstance(value, str | dict) else np.zeros(count, type(value))
    )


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
