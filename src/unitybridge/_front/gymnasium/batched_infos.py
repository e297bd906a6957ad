"""Gymnasium's form of a vector env's `info`: an array for each key, and under `_key` who has it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from unitybridge._values.steps import Array, Info


def batched(infos: Mapping[int, Info], count: int, *, inner: bool = False) -> Info:
    """Batch the infos of some of `count` slots. A dict in them, such as `report`, is too."""
    columns: Info = {}
    if not infos:  # as on most steps
        return columns
    for key in dict.fromkeys(itertools.chain.from_iterable(infos.values())):
        own = {slot: info[key] for slot, info in infos.items() if key in info}
        given, first = np.zeros(count, bool), next(iter(own.values()))
        if type(first) is dict and not inner:
            column: Any = batched(own, count, inner=True)
        elif type(first) is str or (inner and dict in map(type, own.values())):  # a sampler
            column = np.empty(count, object)
        elif isinstance(first, np.ndarray):
            column = np.zeros((count, *first.shape), first.dtype)
        else:
            column = np.zeros(count, type(first))
        for slot, value in own.items():
            given[slot] = True
            if type(column) is not dict:
                column[slot] = value
        columns[key], columns["_" + key] = column, given
    return columns


def add_final(info: Info, obs: Array, last: Mapping[int, Info], ended: Array) -> None:
    """Add the last observations and infos of the slots that have ended, as SAME_STEP has them."""
    columns = batched(last, len(ended))
    info["final_obs"], info["_final_obs"] = obs, ended.copy()
    info["final_info"], info["_final_info"] = columns, ended.copy()
    if "episode" in columns:  # Gymnasium's RecordEpisodeStatistics puts it at the top
        info["episode"], info["_episode"] = columns["episode"], columns["_episode"]


def by_slot(columns: Info, count: int) -> list[Info]:
    """The reverse of `batched`: a dict for each slot."""
    infos: list[Info] = [{} for _ in range(count)]
    for key, column in columns.items():
        if f"_{key}" in columns:
            if isinstance(column, dict):
                # Gymnasium's recorder gives the keys of its `episode` no masks of their own.
                bare = not any(f"_{name}" in column for name in column)
                masks = {f"_{name}": columns[f"_{key}"] for name in column if bare}
                values = by_slot(column | masks, count)
            else:
                values = column.tolist() if column.ndim == 1 else column.copy()
            for slot in np.flatnonzero(columns[f"_{key}"]).tolist():
                infos[slot][key] = values[slot]
    return infos
