"""Finds the decisions that come too early for agents that must decide together.

ML-Agents' Decision Requester goes on asking while its agent is disabled. So an agent that is
enabled again decides at once, whatever its period, and then falls in step with the others. Its
early decision gets zeros, which is what the others run until their own first decision.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from unitybridge._engine.identity import last_game
from unitybridge._engine.package import Package
from unitybridge._engine.table import IDLE
from unitybridge._engine.tracker import Tracker
from unitybridge._protocol.rows import Rows


def early_agents(
    trackers: Sequence[Tracker],
    batches: Mapping[str, Rows],
    package: Package,
    group_size: Callable[[int], int] | None,
) -> set[int]:
    """The new ids that decide in this message, if it is not one in which all agents decide."""
    spoken = [(each, batches[each.spec.name]) for each in trackers if each.spec.name in batches]
    new = {agent for tracker, rows in spoken for agent in _newcomers(tracker, rows, package)}
    if not new:
        return new
    deciding = {agent for _, rows in spoken for agent in rows.agent[~rows.done].tolist()}
    if group_size is None and all(_decisions(batches, t) >= len(t.agents) for t in trackers):
        return set()
    ending = {agent for _, rows in spoken for agent in rows.agent[rows.done].tolist()}
    spans = [
        (tracker.id_of(agent), agent.began, agent.ended if agent.state == IDLE else None)
        for tracker in trackers
        for agent in tracker.agents
    ]
    late = any(ended is None and a not in deciding and a not in ending for a, _, ended in spans)
    if group_size is not None:
        if late or deciding != new:
            return new if late else set()
        counts = Counter(each for _, rows in spoken for each in rows.group[~rows.done].tolist())
        return new if any(count < group_size(group) for group, count in counts.items()) else set()
    away = [
        (began, math.inf if agent in ending else ended)
        for agent, began, ended in spans
        if agent not in deciding and (agent in ending or ended is not None)
    ]
    if not away:  # nobody is missing, so the newcomers have not come back but joined
        return set()
    if late:
        return new
    # A group's survivors keep their ids, even if no game so far has had any.
    replaced = all(each.who.ids_last is False and not rows.group.any() for each, rows in spoken)
    if deciding - new or replaced:
        return set()
    start, _ = last_game([(began, ended or 0.0) for began, ended in away])
    return new if len(new) < sum((ended or 0.0) >= start for _, ended in away) else set()


def _decisions(batches: Mapping[str, Rows], tracker: Tracker) -> int:
    rows = batches.get(tracker.spec.name)
    return 0 if rows is None else int((~rows.done).sum())


def _newcomers(tracker: Tracker, rows: Rows, package: Package) -> list[int]:
    """The ids that decide for the first time, and not as parked agents."""
    records = zip(rows.agent.tolist(), rows.done.tolist(), strict=True)
    deciding = {agent for agent, done in records if not done}
    unknown = deciding.difference(tracker.who.index, tracker.starts.early)
    return [each for each in unknown if not (tracker.who.knows(each) or package.ignores(each))]
