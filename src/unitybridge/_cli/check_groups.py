"""Works out from a play's rows whether `UnityGroupEnv` fits, and with which arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from unitybridge._cli import check_rhythm as rhythm
from unitybridge._cli.play import Mark
from unitybridge._values.specs import ActionSpec, BehaviorSpec, without_team
from unitybridge._values.steps import StepKind


class Code(str):
    """Python that the advised line holds as it is. The JSON has it as text."""

    __repr__ = str.__str__


def facts(marks: Sequence[Mark]) -> dict[str, Any] | None:
    """Describe one behavior's groups for the report, or return None if it has none."""
    if not any(mark.group or mark.group_reward for mark in marks):
        return None
    sizes = _sizes(marks)
    return {
        "at_once": max(map(len, sizes)),
        "most_members": max(max(each.values(), default=0) for each in sizes),
        "pay_reward": any(mark.group_reward for mark in marks),
    }


def arguments(marks: Sequence[Mark], specs: Mapping[str, BehaviorSpec]) -> dict[str, Any] | None:
    """The arguments for `UnityGroupEnv`, or None if it does not fit or no group has two members."""
    deciding = [mark for mark in marks if mark.kind is not StepKind.LAST]
    owners = {(mark.group, mark.behavior) for mark in deciding}
    if not deciding or 0 in dict(owners) or len(dict(owners)) < len(owners):
        return None
    first = Counter(mark.behavior for mark in deciding if mark.message == deciding[0].message)
    served = _teams(first.most_common(1)[0][0], specs)
    marks = [mark for mark in marks if mark.behavior in served]
    sizes = _sizes(marks)
    largest = [max(each.values(), default=0) for each in sizes]
    if max(largest) < 2 or max(map(len, sizes)) > len(sizes[0]) or not _keep_in_step(marks):
        return None
    found: dict[str, Any] = {}
    if others := [name for name in specs if name not in served]:
        found["behavior"] = without_team(served[0]) if served[1:] else served[0]
        found["others"] = {name: _zeros(specs[name].actions) for name in others}
    return found | ({"max_members": max(largest)} if max(largest) > largest[0] else {})


def _teams(name: str, specs: Mapping[str, BehaviorSpec]) -> list[str]:
    """All teams of this behavior, if they can share a batch."""
    teams = [each for each in specs if without_team(each) == without_team(name)]
    alike = len({(specs[each].sensors, specs[each].actions) for each in teams}) == 1
    return teams if alike else [name]


def _sizes(marks: Sequence[Mark]) -> list[Counter[int]]:
    """For each message, how many members of each group are then in an episode."""
    groups: dict[int, int] = {}
    sizes = []
    for message in rhythm.by_message(marks):
        for mark in message:
            groups[mark.agent] = 0 if mark.kind is StepKind.LAST else mark.group
        groups = {agent: group for agent, group in groups.items() if group}
        sizes.append(Counter(groups.values()))
    return sizes


def _keep_in_step(marks: Sequence[Mark]) -> bool:
    """Whether only agents that have just been enabled decide without the rest."""
    known: set[int] = set()
    for deciding, running in rhythm.rounds(marks):
        if deciding & known and deciding != running:
            return False
        known |= deciding
    return True


def _zeros(spec: ActionSpec) -> Code:
    widths = {"continuous": spec.continuous, "discrete": len(spec.branches)}
    parts = {key: Code(f"[[0] * {size}] * len(steps)") for key, size in widths.items() if size}
    return Code(f"lambda steps: {next(iter(parts.values())) if len(parts) == 1 else parts}")
