"""Open episodes, and the rows that report them."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from unitybridge._episodes.table import ABORT, IDLE, LAST, MID, State
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Info, StepKind, Steps, join, take


@dataclass(eq=False, slots=True)
class Episode:
    """`rows` and `row` point at its latest record, whose index is also its place in the reply."""

    id: int
    player: int
    behavior: str
    agent: int
    rows: Rows
    row: int
    state: State = IDLE
    first_info: Info = field(default_factory=dict)
    # single_step: the action to repeat, how often that was done, and the rewards on the way
    action: Actions | None = None
    repeats: int = 0
    reward: float = 0.0
    group_reward: float = 0.0


@dataclass
class Ledger:
    """What all trackers of one pool share: the open episodes by id, new ids, and totals."""

    episodes: dict[int, Episode] = field(default_factory=dict)
    ids: Iterator[int] = field(default_factory=itertools.count)
    stats: Stats = field(default_factory=Stats)


def report(episodes: Sequence[Episode], events: dict[Episode, tuple[StepKind, Info]]) -> Steps:
    """Rows for episodes of one message, in wire order. Those without an event are MID."""
    rows = episodes[0].rows
    order = [episode.row for episode in episodes]
    index = np.array(order, np.intp)
    count = len(order)
    kind = np.empty(count, np.int8)
    kind.fill(MID)
    player = np.empty(count, np.int32)
    player.fill(episodes[0].player)
    steps = Steps(
        episode=np.array([episode.id for episode in episodes], np.int64),
        player=player,
        agent=np.array([episode.agent for episode in episodes], np.int32),
        kind=kind,
        obs=take(rows.obs, index),
        reward=rows.reward[index],
        group_reward=rows.group_reward[index],
        group=rows.group[index],
        truncated=np.zeros(count, bool),
        action_mask=take(rows.allowed, index),
        waiting=np.frombuffer(bytearray(b"\1" * count), bool),
    )
    for episode, (event, info) in events.items():
        at = bisect_left(order, episode.row)
        kind[at] = int(event)
        steps._notes[at] = info
        if event is LAST:
            steps.truncated[at] = rows.interrupted[episode.row]
        else:
            steps.reward[at] = steps.group_reward[at] = 0.0
        if event is LAST or event is ABORT:
            steps.waiting[at] = False
    return steps


def report_again(events: dict[Episode, tuple[StepKind, Info]]) -> Steps:
    """Rows that repeat each episode's latest record, whichever message that came in."""
    by_message: dict[Rows, list[Episode]] = {}
    for episode in sorted(events, key=lambda episode: episode.row):
        by_message.setdefault(episode.rows, []).append(episode)
    return join(
        [report(part, {each: events[each] for each in part}) for part in by_message.values()]
    )
