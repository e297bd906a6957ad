"""Works out from a play's rows when agents decide, and how their episodes go."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from unitybridge._cli.play import Mark
from unitybridge._values.steps import StepKind

Pattern = Literal["one", "together", "changing", "turns", "apart"]


@dataclass
class Played:
    """One episode. `last` is None if it had not ended."""

    first: Mark
    last: Mark | None = None
    decisions: int = 1
    total_reward: float = 0.0


def episodes(marks: Sequence[Mark]) -> list[Played]:
    found: list[Played] = []
    running: dict[tuple[str, int], Played] = {}
    for mark in marks:
        key = mark.behavior, mark.agent
        if mark.kind is StepKind.FIRST:
            found.append(Played(mark))
            running[key] = found[-1]
            continue
        running[key].total_reward += mark.reward
        if mark.kind is StepKind.MID:
            running[key].decisions += 1
        else:
            running.pop(key).last = mark
    return found


def pattern(marks: Sequence[Mark]) -> Pattern:
    """An agent may come back under a new id. An old id that comes back is another agent."""
    turns = [(deciding, running) for deciding, running in rounds(marks) if deciding]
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


def most_at_once(marks: Sequence[Mark]) -> int:
    return max((len(running) for _, running in rounds(marks)), default=0)


def plays_games(marks: Sequence[Mark], *, late_entry: bool) -> bool:
    """Whether nobody begins again until all have ended, and that was seen to happen."""
    running, games, someone_ended = 0, 0, False
    for message in by_message(marks):
        ended = sum(mark.kind is StepKind.LAST for mark in message)
        begun = sum(mark.kind is StepKind.FIRST for mark in message)
        running, someone_ended = running - ended, someone_ended or bool(ended)
        if not running:
            games, someone_ended = games + bool(ended), False
        elif begun and (someone_ended or not late_entry):
            return False
        running += begun
    return games > 0


def lone_ends(marks: Sequence[Mark]) -> int:
    """How many terminals came in a message that had no decision."""
    messages = by_message(marks)
    return sum(len(each) for each in messages if all(m.kind is StepKind.LAST for m in each))


def by_message(marks: Sequence[Mark]) -> Iterator[list[Mark]]:
    return (list(each) for _, each in itertools.groupby(marks, attrgetter("message")))


def rounds(marks: Sequence[Mark]) -> Iterator[tuple[set[int], set[int]]]:
    """For each message, the agents that decide in it, and all that are then in an episode."""
    running: set[int] = set()
    for message in by_message(marks):
        deciding = {mark.agent for mark in message if mark.kind is not StepKind.LAST}
        running = running - {mark.agent for mark in message} | deciding
        yield deciding, running
