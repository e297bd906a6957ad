"""A demo's actions: their sizes, and each record's values.

DemonstrationRecorder puts only the actions of Behavior Parameters in the header. The records also
hold those of actuator components, so the true sizes must be worked out from the records.
"""

from __future__ import annotations

import math
import reprlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unitybridge._protocol import describe
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import BridgeError, UsageError
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import Array
from unitybridge.demo._container import Contents, FormatError


class Sizes(NamedTuple):
    """What a file's header declares, and how many values of each kind its records hold."""

    declared: ActionSpec
    continuous: int
    discrete: int


def check_branches(branches: Any) -> tuple[int, ...] | None:
    if branches is None:
        return None
    sizes = list(branches) if isinstance(branches, list | tuple | np.ndarray) else [0]
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise UsageError(
            f"discrete_branches is {reprlib.repr(branches)}. Pass each branch's size, as in (3, 2)."
        )
    return tuple(map(int, sizes))


def sizes_in(contents: Contents) -> Sizes:
    try:
        declared = describe.describe_actions(contents.brain)
    except BridgeError as error:
        raise FormatError(f"it describes no usable behavior. {error}") from error
    least = declared.continuous, len(declared.branches)
    counts = Counter(_counts(record.action_info) for record in contents.records)
    del counts[0, 0]  # records that have no action, or have it in the field of older packages
    [((continuous, discrete), _)] = counts.most_common(1) or [(least, 0)]
    if continuous < least[0] or discrete < least[1]:
        raise FormatError(
            f"its header declares {least[0]} continuous and {least[1]} discrete actions, and its "
            f"records hold {continuous} and {discrete}, so none of its actions fits. "
            "Record it again."
        )
    return Sizes(declared, continuous, discrete)


def find_spec(sizes: Sizes, records: Sequence[Any], given: tuple[int, ...] | None) -> ActionSpec:
    """The actions of all actuators together."""
    mask = max(len(record.agent_info.action_mask) for record in records)
    branches = sizes.declared.branches
    if given is not None:
        branches = given
        if len(given) != sizes.discrete or (given and mask not in (0, sum(given))):
            masks = f", and masks of {mask} choices" if mask else ""
            raise FormatError(
                f"it has {sizes.discrete} discrete actions{masks}, which "
                f"discrete_branches={reprlib.repr(given)} does not fit."
            )
    elif sizes.discrete > len(branches):
        branches = _actuators_branches(sizes, records, mask)
    if sizes.continuous + sum(branches) > describe.MAX_ACTIONS:
        raise FormatError(
            f"it would have {sizes.continuous:,} continuous actions and {sum(branches):,} discrete "
            f"choices, and the total may be {describe.MAX_ACTIONS:,} at most."
        )
    return ActionSpec(sizes.continuous, branches)


def decode(spec: ActionSpec, records: Sequence[Any]) -> tuple[CheckedActions, Array]:
    """The actions that fit the spec, and for each record the row of its action, or -1."""
    continuous: list[list[float]] = []
    discrete: list[list[float]] = []
    rows = np.full(len(records), -1)
    for index, record in enumerate(records):
        values, choices = _action(spec, record.action_info)
        if _fits(spec, values, choices):
            rows[index] = len(continuous)
            continuous.append(values)
            discrete.append(choices)
    count = len(continuous)
    actions = CheckedActions(
        np.array(continuous, np.float32).reshape(count, spec.continuous),
        np.array(discrete, np.int64).reshape(count, len(spec.branches)),
    )
    return actions, rows


def _actuators_branches(sizes: Sizes, records: Sequence[Any], mask: int) -> tuple[int, ...]:
    """A branch is at least as large as its choices show, and a mask is as long as all branches."""
    actions = [record.action_info for record in records]
    choices = [each.discrete_actions[:] for each in actions if _counts(each) == sizes[1:]]
    seen = tuple(max(0, *column) + 1 for column in zip(*choices, strict=True))
    if sum(seen) == mask:
        return seen
    declared = sizes.declared.branches
    fitting: set[tuple[int, ...]] = set()
    if sizes.discrete == len(declared) + 1:
        # Actuators are sorted by their names, which a demo does not hold.
        rest = mask - sum(declared)
        orders = {(rest, *declared), (*declared, rest)}
        fitting = {order for order in orders if np.all(np.less_equal(seen, order))}
    if len(fitting) != 1:
        known = f"{mask} choices in all" if mask else f"at least {reprlib.repr(seen)} choices"
        raise FormatError(
            f"its agent has actuator components, whose sizes Unity does not record. Its "
            f"{sizes.discrete} discrete branches have {known}. Pass discrete_branches to say "
            "how large each is, in the order of the actuators' names."
        )
    return fitting.pop()


def _counts(action: Any) -> tuple[int, int]:
    return len(action.continuous_actions), len(action.discrete_actions)


def _action(spec: ActionSpec, action: Any) -> tuple[list[float], list[float]]:
    if action.continuous_actions or action.discrete_actions:
        return list(action.continuous_actions), list(action.discrete_actions)
    both = list(action.vector_actions_deprecated)
    return both[: spec.continuous], both[spec.continuous :]


def _fits(spec: ActionSpec, values: list[float], choices: list[float]) -> bool:
    return (
        (len(values), len(choices)) == (spec.continuous, len(spec.branches))
        and all(map(math.isfinite, values))
        and all(
            0 <= n < size and n == int(n) for n, size in zip(choices, spec.branches, strict=True)
        )
    )
