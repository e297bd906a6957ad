"""One row's `info`, as the envs hand it out."""

from __future__ import annotations

from unitybridge._values.actions import flatten_mask
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import Info, Steps


def row_info(steps: Steps, row: int, actions: ActionSpec, *, flattened: bool = False) -> Info:
    info = dict(steps.info_by_row.get(row, ()))
    if steps.action_mask is not None:
        mask = steps.action_mask[row].copy()
        info["action_mask"] = flatten_mask(mask, actions.branches) if flattened else mask
    if steps.group.item(row) or steps.group_reward.item(row):
        info["group_reward"] = float(steps.group_reward[row])
    return info
