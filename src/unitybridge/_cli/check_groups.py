"""Works out from a play's rows whether `UnityGroupEnv` fits, and with which arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from unitybridge._cli import check_timing as timing
from unitybridge._cli.play import PlayedRow
from unitybridge._values.specs import ActionSpec, BehaviorSpec, alike, without_team
from unitybridge._values.steps import StepKind


class Code(str):
    """Python that the advised line holds as it is. The JSON has it as text."""

    __repr__ = str.__str__


def facts(rows: Sequence[PlayedRow]) -> dict[str, Any] | None:
    """Describe one behavior's groups for the report, or return None if it has none."""
    if not any(row.group or row.group_reward for row in rows):
        return None
    sizes = _sizes(rows)
    return {
        "at_once": max(map(len, sizes)),
        "most_members": max(max(each.values(), default=0) for each in sizes),
        "pay_reward": any(row.group_reward for row in rows),
    }


def arguments(
    rows: Sequence[PlayedRow], specs: Mapping[str, BehaviorSpec]
) -> dict[str, Any] | None:
    """The arguments for `UnityGroupEnv`, or None if it does not fit or no group has two members."""
    deciding = [row for row in rows if row.kind is not StepKind.LAST]
    owners = {(row.group, row.behavior) for row in deciding}
    if not deciding or 0 in dict(owners) or len(dict(owners)) < len(owners):
        return None
    first = Counter(row.behavior for row in deciding if row.message == deciding[0].message)
    served = _teams(first.most_common(1)[0][0], specs)
    rows = [row for row in rows if row.behavior in served]
    sizes = _sizes(rows)
    largest = [max(each.values(), default=0) for each in sizes]
    if max(largest) < 2 or max(map(len, sizes)) > len(sizes[0]) or not _keep_in_step(rows):
        return None
    found: dict[str, Any] = {}
    if others := [name for name in specs if name not in served]:
        found["behavior"] = without_team(served[0]) if served[1:] else served[0]
        found["others"] = {name: _zeros(specs[name].actions) for name in others}
    return found | ({"max_members": max(largest)} if max(largest) > largest[0] else {})


def _teams(name: str, specs: Mapping[str, BehaviorSpec]) -> list[str]:
    """All teams of this behavior, if they can share a batch."""
    teams = [each for each in specs if without_team(each) == without_team(name)]
    return teams if all(alike(specs[name], specs[each]) for each in teams) else [name]


def _sizes(rows: Sequence[PlayedRow]) -> list[Counter[int]]:
    """For each message, how many members of each group are then in an episode."""
    groups: dict[int, int] = {}
    sizes = []
    for message in timing.by_message(rows):
        for row in message:
            groups[row.agent] = 0 if row.kind is StepKind.LAST else row.group
        groups = {agent: group for agent, group in groups.items() if group}
        sizes.append(Counter(groups.values()))
    return sizes


def _keep_in_step(rows: Sequence[PlayedRow]) -> bool:
    """Whether only agents that have just been enabled decide without the rest."""
    known: set[int] = set()
    for deciding, running in timing.rounds(rows):
        if deciding & known and deciding != running:
            return False
        known |= deciding
    return True


def _zeros(spec: ActionSpec) -> Code:
    widths = {"continuous": spec.continuous, "discrete": len(spec.branches)}
    parts = {key: Code(f"[[0] * {size}] * len(steps)") for key, size in widths.items() if size}
    return Code(f"lambda steps: {next(iter(parts.values())) if len(parts) == 1 else parts}")
