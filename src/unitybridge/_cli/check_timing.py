"""Works out from a play's rows when agents decide, and how their episodes go."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from unitybridge._cli.play import PlayedRow, Run
from unitybridge._values.steps import StepKind

Pattern = Literal["one", "together", "changing", "turns", "apart"]


@dataclass
class PlayedEpisode:
    rows: list[PlayedRow]

    @property
    def first(self) -> PlayedRow:
        return self.rows[0]

    @property
    def last(self) -> PlayedRow | None:
        """None if it had not ended."""
        return self.rows[-1] if self.rows[-1].kind is StepKind.LAST else None

    @property
    def decisions(self) -> int:
        return len(self.rows) - bool(self.last)

    @property
    def total_reward(self) -> float:
        return sum(row.reward for row in self.rows)


def episodes(rows: Sequence[PlayedRow]) -> list[PlayedEpisode]:
    found: list[PlayedEpisode] = []
    running: dict[tuple[str, int], PlayedEpisode] = {}
    for row in rows:
        if row.kind is StepKind.FIRST:
            found.append(PlayedEpisode([]))
            running[row.behavior, row.agent] = found[-1]
        running[row.behavior, row.agent].rows.append(row)
    return found


def decided_late(rows: Sequence[PlayedRow]) -> list[PlayedEpisode]:
    """The episodes whose first decision came neither at the start nor with the last terminal."""
    ends = {(row.message, row.agent) for row in rows if row.kind is StepKind.LAST}
    return [
        each
        for each in episodes(rows)
        if each.first.message > rows[0].message
        and (each.first.message, each.first.agent) not in ends
    ]


def repeated_observations(rows: Sequence[PlayedRow]) -> list[bool]:
    """For each decision but an episode's first, whether it saw the same as the one before."""
    return [
        row.obs_checksum == before.obs_checksum
        for each in episodes(rows)
        for before, row in itertools.pairwise(each.rows)
        if row.kind is StepKind.MID
    ]


def went_silent_at_the_end(run: Run) -> bool:
    silent = getattr(run.error, "fault", None) == "silent"
    return silent and run.stats.begun == run.stats.finished > 0


def ends_between_decisions(rows: Sequence[PlayedRow]) -> bool:
    """Whether some terminal came in a message in which no episode of its behavior began."""
    begins = {(row.message, row.behavior) for row in rows if row.kind is StepKind.FIRST}
    ends = {(row.message, row.behavior) for row in rows if row.kind is StepKind.LAST}
    return not ends <= begins


def pattern(rows: Sequence[PlayedRow]) -> Pattern:
    """An agent may come back under a new id. An old id that comes back is another agent."""
    turns = [(deciding, running) for deciding, running in rounds(rows) if deciding]
    sizes = {len(deciding) for deciding, _ in turns}
    absent: set[int] = set()
    in_step = True
    for (before, _), (deciding, running) in zip([*turns[:1], *turns], turns, strict=False):
        in_step &= deciding == running and absent.isdisjoint(deciding)
        absent |= before - deciding
    if sizes == {1}:
        return "one" if in_step else "turns"
    if in_step and len(sizes) == 1:
        return "together"
    return "changing" if all(deciding == running for deciding, running in turns) else "apart"


def most_at_once(rows: Sequence[PlayedRow]) -> int:
    return max((len(running) for _, running in rounds(rows)), default=0)


def plays_games(rows: Sequence[PlayedRow], *, late_entry: bool) -> bool:
    """Whether nobody begins again until all have ended, and that was seen to happen."""
    running, games, someone_ended = 0, 0, False
    for message in by_message(rows):
        ended = sum(row.kind is StepKind.LAST for row in message)
        begun = sum(row.kind is StepKind.FIRST for row in message)
        running, someone_ended = running - ended, someone_ended or bool(ended)
        if not running:
            games, someone_ended = games + bool(ended), False
        elif begun and (someone_ended or not late_entry):
            return False
        running += begun
    return games > 0


def lone_ends(rows: Sequence[PlayedRow]) -> int:
    """How many terminals came in a message that had no decision."""
    messages = by_message(rows)
    return sum(len(each) for each in messages if all(row.kind is StepKind.LAST for row in each))


def by_message(rows: Sequence[PlayedRow]) -> Iterator[list[PlayedRow]]:
    return (list(each) for _, each in itertools.groupby(rows, attrgetter("message")))


def rounds(rows: Sequence[PlayedRow]) -> Iterator[tuple[set[int], set[int]]]:
    """For each message, the agents that decide in it, and all that are then in an episode."""
    running: set[int] = set()
    for message in by_message(rows):
        deciding = {row.agent for row in message if row.kind is not StepKind.LAST}
        running = running - {row.agent for row in message} | deciding
        yield deciding, running
