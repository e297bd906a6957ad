"""Chooses which episodes count, and says in which ways each is inexact."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np

from unitybridge._evaluate.cases import Case, CaseQueue, Round, restore
from unitybridge._evaluate.layout import EnvLayout
from unitybridge._evaluate.score import Score, Slot
from unitybridge._evaluate.scorer import Scorer
from unitybridge._readers.pool_reader import PoolReader
from unitybridge._readers.reader import Reader
from unitybridge._values.errors import SceneError
from unitybridge._values.steps import Info

Played: TypeAlias = tuple[Score, list[str]]  # with the ways in which it is inexact

DISTURBED: Final = "a reset in mid-episode may have disturbed the start"
_SHORTENED: Final = "the RESET for scene_reset played the first action, whose reward is left out"
_ESTIMATED: Final = (
    "the members that lasted had joined between the others' decisions, so the group's reward "
    "from just before that may be missing"
)
_MOST_ATTEMPTS: Final = 3


class Selection:
    """Plays an env until it has the episodes that count. `bar` is tqdm's."""

    def __init__(
        self, reader: Reader, policy: Callable[..., Any], layout: EnvLayout, bar: Any
    ) -> None:
        self._reader, self._policy, self._layout, self._bar = reader, policy, layout, bar
        self._is_pool = isinstance(reader, PoolReader)
        self._scene_reset = layout.scene_reset
        self._arena_of = {
            slot: arena[0] for player in layout.players for arena in player.arenas for slot in arena
        }

    def in_turn(self, count: int) -> list[Played]:
        """Take an episode from each slot in turn. The first to end would be the short ones."""
        scorer, bar = Scorer(self._reader, self._policy), self._bar
        ready: dict[Slot, list[Score]] = defaultdict(list)
        slot_of: dict[tuple[int, int], Slot] = {}
        have_ended: set[Slot] = set()
        for _, ended in scorer.play(None, None):
            for score in ended:
                if not score.group:
                    _follow_index(score, slot_of, ready)
                counts = score.slot in have_ended or not self._began_badly(score.first, {})
                have_ended.add(score.slot)
                if counts and not score.last.get("aborted") and len(ready[score.slot]) < count:
                    ready[score.slot].append(score)
                    is_needed = (len(ready[score.slot]) - 1) * len(scorer.slots) < count
                    bar.update(int(is_needed and bar.n < count))
            if ended and self._has_enough(scorer, ready, count):
                break
        turns = itertools.zip_longest(*(ready[slot] for slot in sorted(scorer.slots)))
        chosen = itertools.islice(filter(None, itertools.chain.from_iterable(turns)), count)
        return [(score, self._faults(score)) for score in chosen]

    def _has_enough(self, scorer: Scorer, ready: dict[Slot, list[Score]], count: int) -> bool:
        """Whether `count` turns come before that of the first slot whose episode is not in yet."""
        slots = sorted(scorer.slots)
        if self._is_pool and len({slot.player for slot in slots}) < len(self._layout.players):
            return False
        sizes = [len(ready[slot]) for slot in slots]
        present = (at for at, slot in enumerate(slots) if not scorer.has_left(slot))
        behind = min(present, key=sizes.__getitem__)
        return (
            sum(min(size, sizes[behind] + (at < behind)) for at, size in enumerate(sizes)) >= count
        )

    def by_case(self, cases: list[Case]) -> list[Played]:
        queue, played = CaseQueue(cases, self._layout), dict[int, Played]()
        empty, attempts = set[int](), Counter[int]()
        try:
            while queue:
                for arena, case in self._play_round(queue, queue.next_round(empty), played).items():
                    empty.add(arena)
                    queue.add(case)
                    attempts[case.number] += 1
                    if attempts[case.number] > _MOST_ATTEMPTS + len(empty):
                        raise _never_played(case)
        finally:
            restore(self._layout, None)
        return [played[case.number] for case in cases]

    def _play_round(
        self, queue: CaseQueue, coming: Round, played: dict[int, Played]
    ) -> dict[int, Case]:
        """A case goes to the first to begin in its arena. Returns those whose agents have left."""
        unrestored = restore(self._layout, coming)
        scorer, running = Scorer(self._reader, self._policy), dict(coming.cases)
        slot_of: dict[int, Slot] = {}  # by arena
        have_ended: set[Slot] = set()
        seeds = coming.seeds if any(seed is not None for seed in coming.seeds) else None
        for begun, ended in scorer.play(seeds, coming.options):
            for score in begun:
                slot_of.setdefault(self._arena(score), score.slot)
            for score in ended:
                arena, is_first = self._arena(score), score.slot not in have_ended
                have_ended.add(score.slot)
                if arena not in running or slot_of[arena] != score.slot:
                    continue
                if is_first and self._began_badly(score.first, running[arena].options):
                    continue
                case = running.pop(arena)
                if score.last.get("aborted"):
                    queue.add(case)
                    continue
                seeded = coming.seeds[arena] is not None
                faults = _case_faults(case, score.first, seeded, arena in unrestored)
                played[case.number] = score, faults + self._faults(score)
                self._bar.update()
            awaited = (slot_of.get(arena) or self._absent_slot(arena) for arena in running)
            if ended and all(map(scorer.has_left, awaited)):
                break
        return running

    def _arena(self, score: Score) -> int:
        """The first slot of the arena that it is played in, or -1 if that is not known."""
        if not self._is_pool:
            return self._arena_of.get(score.index, score.index)
        player = self._layout.players[score.slot.player]
        if len(player.arenas) == 1:
            return player.slots[0]
        return self._arena_of[player.slots[score.index]] if score.index < len(player.slots) else -1

    def _absent_slot(self, arena: int) -> Slot:
        """Stands for an arena in which nothing has begun yet."""
        players = self._layout.players if self._is_pool else []
        return Slot(
            next((at for at, each in enumerate(players) if arena in each.slots), 0), agent_index=-1
        )

    def _began_badly(self, first: Info, options: Info) -> bool:
        """Whether to leave a slot's first episode out, and take its next.

        It began badly if the RESET disturbed it, or if `set_parameters` came too late for it. It
        still counts if it has a seed, which the next episode would not have.
        """
        players = self._layout.players
        wanted = players[0].baseline.values if players and not options else {}
        had = first.get("parameters", wanted)
        late = any(repr(had.get(name)) != repr(wanted[name]) for name in wanted)  # may hold arrays
        return (late or self._is_disturbed(first)) and not first.get("seeded")

    def _is_disturbed(self, first: Info) -> bool:
        """Under `scene_reset`, the RESET is how episodes are meant to begin."""
        return not (first.get("clean_start", True) or self._scene_reset)

    def _faults(self, score: Score) -> list[str]:
        return self._start_faults(score.first) + [_ESTIMATED] * score.is_estimate

    def _start_faults(self, first: Info) -> list[str]:
        """A RESET's zero action shows only if it earned a reward, which the first info has."""
        if first.get("clean_start", True):
            return []
        if self._is_disturbed(first):
            return [DISTURBED]
        rewards = first.get("reward_before_start"), first.get("group_reward_before_start")
        return [_SHORTENED] if any(map(np.any, rewards)) else []


def _follow_index(
    score: Score, slot_of: dict[tuple[int, int], Slot], ready: dict[Slot, list[Score]]
) -> None:
    """An idle agent can lose its index to one that starts late. Its episodes move with it."""
    agent = score.slot.player, score.agent
    old, slot_of[agent] = slot_of.get(agent, score.slot), score.slot
    if old != score.slot:
        ready[score.slot] += [each for each in ready[old] if each.agent == score.agent]
        ready[old] = [each for each in ready[old] if each.agent != score.agent]


def _case_faults(case: Case, first: Info, seeded: bool, unrestored: bool) -> list[str]:
    """`seeded` says whether a seed was sent, as it also is for options without one."""
    missed = seeded and "clean_start" in first and not first.get("seeded")
    if case.seed is None:
        first.pop("seeded", None)
    faults = {
        "the seed did not reach the game": missed and case.seed is not None,
        "the options did not reach the game": missed and case.seed is None,
        "a parameter kept its value from an earlier case": unrestored,
    }
    return [text for text, holds in faults.items() if holds]


def _never_played(case: Case) -> SceneError:
    return SceneError(
        f"cases[{case.number}] could not be played: each time, the agent that it was given to left "
        "the scene before it had finished a whole episode. Evaluate with episodes= instead."
    )
