"""A group's `info`, made from those of its members' first and last steps."""

from __future__ import annotations

import statistics
from collections import defaultdict
from typing import Final

import numpy as np

from unitybridge._front.gymnasium.games import Part
from unitybridge._values.steps import Info

_OF_THE_START: Final = ("arena", "episode_seed", "parameters", "group_reward_before_start")
_OF_THE_END: Final[tuple[str, ...]] = ("arena", "end_reason", "end_label", "aborted")


def by_group(parts: list[Part], width: int) -> dict[int, dict[int, Info]]:
    """The rows' infos by slot, and there by column."""
    groups: dict[int, dict[int, Info]] = defaultdict(dict)
    for part in parts:
        for place, note in part.notes():
            groups[place // width][place % width] = note
    return groups


def first_info(members: dict[int, Info], width: int, *, new_game: bool) -> Info:
    """For a group in which these members' episodes begin."""
    notes = [members[column] for column in sorted(members)]
    before = np.zeros(width)
    for column, note in members.items():
        before[column] = note["reward_before_start"]
    info: Info = {"reward_before_start": before}
    if early := sum("early_decisions" in note for note in notes):
        info["early_decisions"] = early
    if "agent_name" in notes[0]:
        names = [members.get(column, {}).get("agent_name") for column in range(width)]
        info["agent_name"] = np.array(names, object)
    if new_game:
        info["clean_start"] = all(note["clean_start"] for note in notes)
        info |= {key: note[key] for note in notes[::-1] for key in _OF_THE_START if key in note}
    return info


def last_info(members: dict[int, Info]) -> Info:
    """For a game that these members lasted to the end of. The last to end speaks for it."""
    info = {key: note[key] for note in members.values() for key in _OF_THE_END if key in note}
    reports = defaultdict(list)
    for note in members.values():
        for key, value in note.get("report", {}).items():
            reports[key].append(value)
    if reports:
        info["report"] = {key: statistics.fmean(values) for key, values in reports.items()}
    return info
