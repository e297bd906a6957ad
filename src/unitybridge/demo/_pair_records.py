"""Pairs a file's records into transitions, and says which of them have no usable action."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, NamedTuple

import numpy as np

from unitybridge._assets.behavior import env_actions
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import CheckedActions, flatten_mask
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, take
from unitybridge.demo import _action_sizes
from unitybridge.demo._container import FormatError
from unitybridge.demo._demo import ActionRecord, Demo

_MOST_NAMED: Final = 10


class _Faults(NamedTuple):
    """The records whose action cannot be used, and those whose action the mask forbids."""

    unusable: list[int]
    forbidden: list[int]


def pair(
    spec: BehaviorSpec,
    rows: Rows,
    records: Sequence[Any],
    action_record: ActionRecord,
    flattened: bool,
) -> tuple[Demo, str | None]:
    """The transitions, and a sentence on what is wrong with some of them."""
    actions, action_of = _action_sizes.decode(spec.actions, records)
    start, end, episode = _link(rows)
    holders = {"next": end, "same": start}
    faults = {
        name: _faults(spec, rows, start, actions, action_of, holder)
        for name, holder in holders.items()
    }
    doubt = _describe_faults(faults, action_record, len(start))
    action_rows = action_of[holders[action_record]]
    kept = action_rows >= 0
    start, end = start[kept], end[kept]
    done, masks = rows.done[end], rows.allowed
    if masks is not None and flattened:
        masks = flatten_mask(masks, spec.actions.branches)
    demo = Demo(
        obs=take(rows.obs, start),
        action=env_actions(spec.actions, actions.take(action_rows[kept]), flattened),
        reward=rows.reward[end],
        next_obs=take(rows.obs, end),
        terminated=done & ~rows.interrupted[end],
        truncated=done & rows.interrupted[end],
        action_mask=take(masks, start),
        next_action_mask=take(masks, end),
        group_reward=rows.group_reward[end],
        episode=np.unique(episode[kept], return_inverse=True)[1],
        flatten_branches=flattened,
        _spec=spec,
        _other_rewards=np.delete(rows.reward, end),
    )
    return demo, doubt


def _link(rows: Rows) -> tuple[Array, Array, Array]:
    """Each transition's two records and its episode, with an episode's transitions together.

    Records are linked by agent id, since a new id can start an episode with no done record.
    """
    running: dict[int, tuple[int, int]] = {}
    pairs = []
    records = zip(rows.agent.tolist(), rows.done.tolist(), strict=True)
    for index, (agent, done) in enumerate(records):
        first, latest = running.pop(agent, (index, index))
        if latest != index:
            pairs.append((first, latest, index))
        if not done:
            running[agent] = (first, index)
    episode, start, end = np.array(sorted(pairs), np.int64).reshape(-1, 3).T
    return start, end, episode


def _faults(
    spec: BehaviorSpec,
    rows: Rows,
    start: Array,
    actions: CheckedActions,
    action_of: Array,
    holder: Array,
) -> _Faults:
    """The faults, if the observations in the records `start` have their actions in `holder`."""
    usable = action_of[holder] >= 0
    forbidden = np.zeros(len(usable), bool)
    if rows.allowed is not None:
        offsets = np.cumsum([0, *spec.actions.branches[:-1]])
        columns = actions.discrete[action_of[holder[usable]]] + offsets
        forbidden[usable] = ~np.all(rows.allowed[start[usable, None], columns], axis=1)
    return _Faults(sorted(holder[~usable].tolist()), sorted(holder[forbidden].tolist()))


def _describe_faults(faults: dict[str, _Faults], chosen: ActionRecord, count: int) -> str | None:
    """Say what is wrong with the chosen pairing, and whether the other one would be sound.

    Only the files that `write` makes say how they are paired.
    """
    unusable, forbidden = faults[chosen]
    other = "same" if chosen == "next" else "next"
    other_is_sound = not any(faults[other])
    cure = f" With action_record={other!r} it has none, so it probably needs that."
    if count and len(unusable) == count:
        raise FormatError(
            "none of its actions fits: each is missing, out of range or not finite."
            + (cure if other_is_sound else " Check what the agent's Heuristic writes.")
        )
    said = []
    if unusable:
        what = "a missing, out-of-range or non-finite action"
        said.append(f"{len(unusable):,} with {what} (left out; {_name(unusable)})")
    if forbidden and other_is_sound:
        said.append(f"{len(forbidden):,} with an action that the mask forbids ({_name(forbidden)})")
    if not said:
        return None
    return f"has {count:,} transitions, among them {' and '.join(said)}.{cure * other_is_sound}"


def _name(records: list[int]) -> str:
    named = ", ".join(map(str, records[:_MOST_NAMED]))
    more = f" and {len(records) - _MOST_NAMED:,} more" if len(records) > _MOST_NAMED else ""
    return f"in record{'s' * (len(records) > 1)} {named}{more}, counted from 0"
