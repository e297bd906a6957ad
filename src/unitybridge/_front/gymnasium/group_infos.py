"""A group's `info`, made from those of its members' first and last steps."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Final

import numpy as np

from unitybridge._values.steps import Info

_OF_THE_START: Final = (
    "arena",
    "episode_seed",
    "seeded",
    "parameters",
    "group_reward_before_start",
)
_OF_THE_END: Final[tuple[str, ...]] = ("arena", "end_reason", "end_label", "aborted")


def first_info(members: dict[int, Info], width: int, *, new_game: bool) -> Info:
    """The info of a group in which members' episodes begin, made from their infos by column."""
    before, early, clean = np.zeros(width), 0, True
    info: Info = {"reward_before_start": before}
    for column in sorted(members, reverse=True):  # so that the first place speaks for the game
        own = members[column]
        before[column], clean = own["reward_before_start"], clean and own["clean_start"]
        early += "early_decisions" in own
        if "agent_name" in own:
            info.setdefault("agent_name", np.empty(width, object))[column] = own["agent_name"]
        if new_game:
            info |= {key: own[key] for key in _OF_THE_START if key in own}
    if early:
        info["early_decisions"] = early
    if new_game:
        info["clean_start"] = clean
    return info


def last_info(members: Iterable[Info]) -> Info:
    """A game's last info, from those of the members that lasted. The last one to end wins."""
    info: Info = {}
    reports = defaultdict(list)
    for own in filter(None, members):
        info |= {key: own[key] for key in _OF_THE_END if key in own}
        for key, value in own.get("report", {}).items():
            reports[key].append(value)
    if reports:
        info["report"] = {key: statistics.fmean(values) for key, values in reports.items()}
    return info
