"""The `Steps` that report a message's records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final, TypeAlias

import numpy as np

from unitybridge._episodes.columns import Columns
from unitybridge._episodes.episode import Episode
from unitybridge._episodes.table import FIRST, LAST, MID
from unitybridge._protocol.rows import Rows
from unitybridge._values.steps import Array, Info, StepKind, Steps, join

# By record, those that are not MID: the kind, the episode's id, and the row's info.
Events: TypeAlias = dict[int, tuple[StepKind, int, Info]]

_MID, _LAST = bytes([MID]), bytes([LAST])
_WAITS: Final = bytes(kind <= MID for kind in range(256))


def first_info(rows: Rows, row: int, clean: bool) -> Info:
    """A FIRST row's own rewards belong to no action, so they are reported here."""
    info: Info = {"clean_start": clean, "reward_before_start": rows.reward.item(row)}
    if group_reward := rows.group_reward.item(row):
        info["group_reward_before_start"] = group_reward
    return info


def report(rows: Rows, player: int, columns: Columns, places: Array, events: Events) -> Steps:
    """A row for each record, on the arrays of `rows`. `places` has each record's agent."""
    episode, kinds, notes = columns.episode.take(places), bytearray(_MID * len(places)), {}
    for row, (kind, episode_id, info) in events.items():
        kinds[row], episode[row], notes[row] = kind, episode_id, info
        if kind is not LAST:
            rows.reward[row] = rows.group_reward[row] = 0.0
    return _steps(rows, player, episode, kinds, notes)


def report_round(rows: Rows, player: int, episode: Array, notes: dict[int, Info]) -> Steps:
    """As `report`, where `notes` has the LAST rows, which lead, and then as many FIRST rows."""
    ends = len(notes) // 2
    kinds = bytearray(_LAST * ends + _MID * (len(episode) - ends))
    for row in list(notes)[ends:]:
        kinds[row] = FIRST
        rows.reward[row] = rows.group_reward[row] = 0.0
    return _steps(rows, player, episode, kinds, notes)


def report_again(columns: Columns, kind: StepKind, infos: Mapping[Episode, Info]) -> Steps:
    """Rows that repeat each episode's latest record, whichever message that came in."""
    by_message: dict[Rows, list[Episode]] = {}
    for episode in sorted(infos, key=lambda episode: columns.row[episode.place]):
        by_message.setdefault(columns.message[episode.place], []).append(episode)
    parts = []
    for rows, episodes in by_message.items():
        places = np.array([episode.place for episode in episodes], np.intp)
        events = {at: (kind, each.id, infos[each]) for at, each in enumerate(episodes)}
        latest = rows.take(columns.row[places])
        parts.append(report(latest, episodes[0].player, columns, places, events))
    return join(parts)


def _steps(
    rows: Rows, player: int, episode: Array, kinds: bytearray, notes: dict[int, Info]
) -> Steps:
    players = np.empty(len(episode), np.int32)
    players.fill(player)
    return Steps(
        episode,
        players,
        rows.agent.copy(),
        np.frombuffer(kinds, np.int8),
        rows.obs,
        rows.reward,
        rows.group_reward,
        rows.group,
        rows.interrupted & rows.done,
        rows.allowed,
        np.frombuffer(kinds.translate(_WAITS), bool),
        notes,
    )
