"""Checks the cases, and shares them out among the arenas, one reset at a time."""

from __future__ import annotations

import reprlib
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Final, NamedTuple

import numpy as np

from unitybridge._engine import BY_SLOT
from unitybridge._evaluate.layout import EnvLayout
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import check_seed
from unitybridge._values.steps import Info

_FORM: Final = "Pass a list such as [{'seed': 1, 'options': {'wind': 4.0}}, ...]."


class Case(NamedTuple):
    """One episode that the user asked for.

    Attributes:
        shared: the options in which cases must agree to begin with one reset, as a key. A player
            has one value for each parameter, and a library's batch has one dict of options.
    """

    number: int
    seed: int | None
    options: Info
    shared: str


class Round(NamedTuple):
    """The cases that begin with one reset, each under its arena's first slot, and that reset."""

    cases: dict[int, Case]
    seeds: list[int | None]
    options: Info | None


def read_cases(given: Any, layout: EnvLayout) -> list[Case]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise UsageError(f"cases={reprlib.repr(given)} cannot be used. {_FORM}")
    cases = []
    for number, each in enumerate(given):
        try:
            cases.append(_read(number, each, layout))
        except UsageError as error:
            raise UsageError(f"cases[{number}]: {error} Nothing was played.") from None
    if not cases:
        raise UsageError(f"The list of cases is empty. {_FORM}")
    return cases


def _read(number: int, given: Any, layout: EnvLayout) -> Case:
    if not isinstance(given, Mapping) or given.keys() - {"seed", "options"}:
        raise UsageError(f"{reprlib.repr(given)} is no dict of a seed and options. {_FORM}")
    seed, options = given.get("seed"), given.get("options")
    options = {} if options is None else options
    if not isinstance(options, Mapping) or "reset_mask" in options:
        raise UsageError(f"The options {reprlib.repr(options)} cannot be used. {_FORM}")
    if options and layout.remote:
        raise UsageError(
            "The envs are in other processes, where their parameters cannot be restored after "
            "these options. Evaluate on UnityVectorEnv([path] * n), or on sb3.UnityVecEnv."
        )
    parameters = {name for player in layout.players for name in player.baseline.check(options)}
    shared = _as_key({name: options[name] for name in (parameters if layout.direct else options)})
    seed = None if seed is None else check_seed(seed)
    return Case(number, seed, dict(options), shared)


def _as_key(options: Mapping[str, Any]) -> str:
    plain = ((k, v.tolist() if hasattr(v, "tolist") else v) for k, v in options.items())
    return str(sorted(map(repr, plain)))


class CaseQueue:
    """Holds the cases that are still to be played. It is true while there are any."""

    def __init__(self, cases: list[Case], layout: EnvLayout) -> None:
        self._layout = layout
        self._waiting: OrderedDict[str, deque[Case]] = OrderedDict()  # by `Case.shared`
        for case in cases:
            self.add(case)
        # Seeded so that a run can be repeated, and each evaluation in it has other episodes.
        pairs = [(abs(each.baseline.seed), each.pool.stats.begun) for each in layout.players]
        self._random = np.random.default_rng([number for pair in pairs for number in pair] or None)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, case: Case) -> None:
        self._waiting.setdefault(case.shared, deque()).append(case)

    def next_round(self, empty: Collection[int]) -> Round:
        """The next round. The players get cases in turn, in the arenas that are not `empty`."""
        layout = self._layout
        seeds: list[int | None] = [None] * layout.count
        firsts: dict[int, Case] = {}  # each player's first case, which the others must agree with
        cases, options = dict[int, Case](), dict[int, Info]()
        for player, arena in self._turns(empty):
            first = firsts.get(player if layout.direct else 0)
            if (case := self._take(first.shared if first else None)) is None:
                continue
            firsts.setdefault(player if layout.direct else 0, case)
            cases[arena[0]] = case
            options |= dict.fromkeys(arena, case.options)
            for slot, seed in self._seeds(case, player, arena):
                seeds[slot] = seed
        if len({_as_key(case.options) for case in cases.values()}) == 1:
            return Round(cases, seeds, dict(next(iter(cases.values())).options) or None)
        by_slot = [
            [options.get(slot, firsts[at].options if at in firsts else {}) for slot in player.slots]
            for at, player in enumerate(layout.players)
        ]
        return Round(cases, seeds, {BY_SLOT: by_slot})

    def _turns(self, empty: Collection[int]) -> list[tuple[int, list[int]]]:
        """Each arena with its player's index: all players' first, then their second, ..."""
        turns = []
        for index, player in enumerate(self._layout.players):
            arenas = [each for each in player.arenas if each[0] not in empty] or player.arenas
            # A player's agents draw from one sampler, so a case's seed can only govern it alone.
            arenas = arenas[:1] if player.baseline.has_samplers else arenas
            turns += [(turn, index, arena) for turn, arena in enumerate(arenas)]
        turns = turns or [(0, slot, [slot]) for slot in range(self._layout.count)]
        return [(index, arena) for _, index, arena in sorted(turns)]

    def _take(self, shared: str | None) -> Case | None:
        """The next case with these shared options, or with any."""
        shared = next(iter(self._waiting), "") if shared is None else shared
        if shared not in self._waiting:
            return None
        case = self._waiting[shared].popleft()
        if not self._waiting[shared]:
            del self._waiting[shared]
        return case

    def _seeds(self, case: Case, player: int, arena: list[int]) -> list[tuple[int, int]]:
        """The package hands over options with a seed, so a seed shows whether they arrived."""
        baseline = self._layout.players[player].baseline if self._layout.players else None
        seed = case.seed
        if seed is None and case.options and baseline and baseline.package:
            seed = int(self._random.integers(2**30))
        if seed is None:
            return []
        slots = arena[:1] if baseline and baseline.arenas else arena
        return [(slot, seed + place) for place, slot in enumerate(slots)]


def restore(layout: EnvLayout, coming: Round | None) -> set[int]:
    """Put back the parameters that the coming round does not set.

    Returns the slots whose player keeps a value from an earlier case.
    """
    unrestored: set[int] = set()
    for player in layout.players:
        own = coming.seeds[player.slots.start : player.slots.stop] if coming else []
        seed = next((each for each in own if each is not None), None)
        with player.pool.guard:
            if player.baseline.restore(coming.options if coming else None, seed):
                unrestored.update(player.slots)
    return unrestored
