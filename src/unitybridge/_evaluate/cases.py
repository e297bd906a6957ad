"""Checks the cases, and deals them out to the slots, one reset at a time."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import numpy as np

from unitybridge._engine import BY_SLOT
from unitybridge._evaluate.target import Share, Target
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed
from unitybridge._values.steps import Info

_FORM: Final = "Pass a list such as [{'seed': 1, 'options': {'wind': 4.0}}, ...]."


class Case(NamedTuple):
    """One episode that the user asked for.

    `numbers` names the options that can be sent as environment parameters, and `left_out` names
    those that cannot be sent at all.
    """

    number: int
    seed: int | None
    options: Info
    numbers: set[str]
    left_out: set[str]


class Round(NamedTuple):
    """The cases that begin with one reset, and that reset's arguments.

    Each case is kept under the slot whose episode counts for it.
    """

    cases: dict[int, Case]
    seeds: list[int | None] | None
    options: Info | None


def read_cases(given: Any, target: Target) -> list[Case]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise UsageError(f"cases={reprlib.repr(given)} cannot be used. {_FORM}")
    cases = []
    for number, each in enumerate(given):
        try:
            cases.append(_read(number, each, target))
        except UsageError as error:
            raise UsageError(f"cases[{number}]: {error} Nothing was played.") from None
    if not cases:
        raise UsageError(f"The list of cases is empty. {_FORM}")
    return cases


def _read(number: int, given: Any, target: Target) -> Case:
    if not isinstance(given, Mapping) or given.keys() - {"seed", "options"}:
        raise UsageError(f"{reprlib.repr(given)} is no dict of a seed and options. {_FORM}")
    seed, options = given.get("seed"), given.get("options")
    options = {} if options is None else options
    if not isinstance(options, Mapping) or "reset_mask" in options:
        raise UsageError(f"The options {reprlib.repr(options)} cannot be used. {_FORM}")
    if options and target.remote:
        raise UsageError(
            "The envs are in other processes, where their parameters cannot be restored after "
            "these options. Evaluate on UnityVectorEnv([path] * n), or on sb3.UnityVecEnv."
        )
    case = Case(number, None if seed is None else check_seed(seed), dict(options), set(), set())
    for share in target.shares:
        numbers, left_out = share.baseline.check(options)
        case.numbers.update(numbers)
        case.left_out.update(left_out)
    return case


def deal(waiting: list[Case], target: Target, count: int) -> Round:
    """Take the next round's cases out of `waiting`. The players get them in turn."""
    turns = [
        (turn, player, unit)
        for player, share in enumerate(target.shares)
        for turn, unit in enumerate(share.units)
    ] or [(0, slot, [slot]) for slot in range(count)]
    seeds: list[int | None] = [None] * count
    leaders: dict[int, Case] = {}  # each player's first case, which the others have to agree with
    cases, options = dict[int, Case](), dict[int, Info]()
    for _, player, unit in sorted(turns):
        leader = leaders.get(player if target.direct else 0)
        share = target.shares[player] if target.direct else None
        fitting = (at for at, each in enumerate(waiting) if _agree(each, leader, share))
        if (at := next(fitting, None)) is None:
            continue
        case = cases[unit[0]] = waiting.pop(at)
        leaders.setdefault(player if target.direct else 0, case)
        options |= dict.fromkeys(unit, case.options)
        seeds[unit[0]] = case.seed
        if case.seed is not None and share is not None and not share.baseline.arenas:
            seeds[unit[0] : unit[-1] + 1] = range(case.seed, case.seed + len(unit))
    given = seeds if any(seed is not None for seed in seeds) else None
    first = next(iter(cases.values())).options
    if all(_same(first, case.options) for case in cases.values()):
        return Round(cases, given, dict(first) or None)
    by_slot = [
        [options.get(slot, leaders[at].options if at in leaders else {}) for slot in share.slots]
        for at, share in enumerate(target.shares)
    ]
    return Round(cases, given, {BY_SLOT: by_slot})


def restore(target: Target, coming: Round | None) -> set[int]:
    """Put back the parameters that the coming round does not set.

    Returns the slots whose player keeps a value from an earlier case.
    """
    spoilt = set()
    for share in target.shares:
        with share.pool.guard:
            if share.baseline.restore(coming.options if coming else None):
                spoilt |= {*share.slots}
    return spoilt


def _agree(case: Case, leader: Case | None, share: Share | None) -> bool:
    """Whether the two cases can begin with one reset.

    A player has one value for each parameter, and a library's batch has one dict of options.
    """
    if leader is None:
        return True
    if share is None:
        return _same(case.options, leader.options)
    names = share.baseline.values.keys()
    one, other = ({k: v for k, v in each.options.items() if k in names} for each in (case, leader))
    return _same(one, other)


def _same(one: Info, other: Info) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)
