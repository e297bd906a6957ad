"""What each slot of a vector env has been told so far. It knows nothing of autoreset modes."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from unitybridge._front.slots import Index, Slots
from unitybridge._pool.core import PoolCore
from unitybridge._pool.infos import row_info
from unitybridge._values.actions import Actions, flatten_mask
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, StepKind, Steps, copy, take

_NONE: Final = -1
_FIRST, _ABORT = int(StepKind.FIRST), int(StepKind.ABORT)


class Board:
    """Collects the pool's rows until every slot has its own.

    Attributes:
        reward, truncated, ended: by slot, the outcome of the current step. New for each step.
    """

    def __init__(self, core: PoolCore, spec: BehaviorSpec, flattened: bool) -> None:
        self.slots = Slots(spec.name, [seat.talk.crew for seat in core.seats])
        self._core = core
        self._spec = spec
        self._flattened = flattened
        self._count = count = len(self.slots.agent)
        self._episode = np.full(count, _NONE, np.int64)
        self._waiting = np.zeros(count, bool)
        self._all, self._everyone = slice(0, count), np.ones(count, bool)
        obs = {each.key: np.zeros((count, *each.shape), each.dtype) for each in spec.observed}
        allowed = np.ones((count, sum(spec.actions.branches)), bool)
        # Each slot's newest observation and mask, in the form that `Steps` has them.
        self._seen: tuple[Any, Any] = (
            next(iter(obs.values())) if len(obs) == 1 else obs,
            allowed if spec.actions.branches else None,
        )
        self._borrowed = False
        self._grouped = np.zeros(count, bool)
        self._has_groups = False
        self._starts: dict[int, Info] = {}  # of the episodes that have not been acted in
        self.clear_outcomes()

    @property
    def begun(self) -> Array:
        """The slots that hold an episode which has not been acted in."""
        begun = np.zeros(self._count, bool)
        begun[list(self._starts)] = True
        return begun

    def clear_outcomes(self) -> None:
        self.reward = np.zeros(self._count, np.float64)
        self.truncated = np.zeros(self._count, bool)
        self.ended = np.zeros(self._count, bool)
        self._group_reward = np.zeros(self._count, np.float64)
        self._ends: dict[int, tuple[Steps, int]] = {}

    def send(self, actions: Actions, slots: Array | None) -> None:
        if slots is None:
            episodes, self._starts = self._episode, {}
            self._waiting.fill(False)
        else:
            episodes, actions = self._episode[slots], actions.take(slots)
            self._starts = {slot: info for slot, info in self._starts.items() if not slots[slot]}
            self._waiting[slots] = False
        if len(episodes):
            self._core.send(self._core.waiting(episodes), actions)

    def release(self, slots: Array) -> None:
        """Let these slots' parked agents begin."""
        for slot in np.flatnonzero(slots).tolist():
            self._held(slot).discard(int(self.slots.agent[slot]))

    def drain(self) -> None:
        """Take in the rows that have arrived already, such as a reset's ABORTs."""
        while self._core.shared.backlog:
            self._absorb((), hold=False)

    def fill(self, slots: Array | None, *, ends_suffice: bool = False, hold: bool = False) -> None:
        """Wait until these slots, or all, want an action. `hold` keeps ended agents parked."""
        while True:
            ready = self._waiting | self.ended if ends_suffice else self._waiting
            if slots is not None:
                ready = ready | ~slots
            if 0 not in (flags := ready.tobytes()):
                return
            players = None
            if 1 in flags:
                late = ~ready
                players = set(self.slots.player[late].tolist())
                self._refuse_if_blocked(players, late)
            self._absorb(players, hold=hold)

    def observe(self, slots: Array | None, *, show_ends: bool = False) -> tuple[Any, Info]:
        """Each slot's newest observation, or with `show_ends` the last of an episode that ended."""
        obs, allowed = map(copy, self._seen)
        infos = self._starts
        if slots is not None or show_ends:
            infos = {slot: each for slot, each in infos.items() if slots is None or slots[slot]}
        if show_ends:
            for slot, (steps, row) in self._ends.items():
                _place((obs, allowed), slot, steps, row)
                infos[slot] = steps._notes[row]
        info = self._batched(infos)
        if allowed is not None:
            branches = self._spec.actions.branches
            info["action_mask"] = flatten_mask(allowed, branches) if self._flattened else allowed
            info["_action_mask"] = self._everyone.copy()
        if self._has_groups and np.count_nonzero(self._grouped):
            info["group_reward"], info["_group_reward"] = self._group_reward, self._grouped.copy()
        return obs, info

    def add_final(self, info: Info) -> None:
        """Add the ended episodes' last observations and infos, as SAME_STEP has them."""
        if not self._ends:
            return
        final, infos = np.empty(self._count, object), {}
        for slot, (steps, row) in self._ends.items():
            final[slot] = take(steps.obs, row)
            infos[slot] = row_info(steps, row, self._spec.actions, flattened=self._flattened)
        info["final_obs"], info["_final_obs"] = final, self.ended.copy()
        info["final_info"], info["_final_info"] = self._batched(infos), self.ended.copy()

    def _absorb(self, players: Any, *, hold: bool) -> None:
        steps = self._core.peek(players)[self._spec.name]
        notes = steps._notes  # the rows with a note are exactly those that are not MID
        slots, rows, noted = self.slots.match(steps, self._episode)
        self._core.shared.backlog.drop()
        kinds = steps.kind.tobytes()
        for slot, (row, note) in zip(noted, notes.items(), strict=True):
            if kinds[row] == _FIRST:
                self._starts[slot] = note
                continue
            self._episode[slot], self._waiting[slot] = _NONE, False
            if self._starts.pop(slot, None) is None:  # one that was never played just vanishes
                self._end(slot, steps, row, aborted=kinds[row] == _ABORT)
                if hold:
                    self._held(slot).add(steps.agent.item(row))
        self._episode[slots] = steps.episode[rows]
        self._waiting[slots] = True
        self.reward[slots] += steps.reward[rows]  # added, since a FIRST's 0 follows a LAST's reward
        self._keep(slots, steps, rows)
        self._has_groups = self._has_groups or steps.group.tobytes() != bytes(steps.group.nbytes)
        if self._has_groups:
            ended_in_one = self.ended[slots] & self._grouped[slots]
            self._grouped[slots] = (steps.group[rows] != 0) | ended_in_one
            self._group_reward[slots] += steps.group_reward[rows]

    def _end(self, slot: int, steps: Steps, row: int, *, aborted: bool) -> None:
        self._ends[slot] = steps, row
        self.ended[slot] = True
        if aborted or steps.truncated.item(row):
            self.truncated[slot] = True
        self.reward[slot] = steps.reward.item(row)
        self._group_reward[slot] = steps.group_reward.item(row)

    def _keep(self, slots: Index, steps: Steps, rows: Index) -> None:
        """Rows for all slots at once are not copied, since nothing changes them."""
        if isinstance(slots, slice) and slots == self._all:
            self._seen = _view(steps.obs, rows), _view(steps.action_mask, rows)
            self._borrowed = True
            return
        if self._borrowed:
            self._seen, self._borrowed = copy(self._seen), False
        _place(self._seen, slots, steps, rows)

    def _held(self, slot: int) -> set[int]:
        return self._core.seats[int(self.slots.player[slot])].talk.held

    def _batched(self, infos: dict[int, Info]) -> Info:
        """Gymnasium's form: an array for each key, and under `_key` the slots that have it."""
        batched: Info = {}
        columns: dict[str, tuple[Array, Array]] = {}
        for slot, info in infos.items():
            for key, value in info.items():
                if key not in columns:
                    columns[key] = batched[key], batched[f"_{key}"] = _column(value, self._count)
                values, given = columns[key]
                values[slot], given[slot] = value, True
        return batched

    def _refuse_if_blocked(self, players: set[int], late: Array) -> None:
        for player in players:
            own = self.slots.of_player[player]
            if self._waiting[own].any():
                agents = self.slots.agent[own]
                ready, behind = agents[self._waiting[own]].tolist(), agents[late[own]].tolist()
                raise SceneError(
                    f"Agents {ready[:20]} of {self._spec.name!r} want an action, "
                    f"but agents {behind[:20]} have not asked yet. "
                    "Unity cannot go on without an answer, so they cannot share one step(). Give "
                    "them the same Decision Period and Decision Step (with single_step, also "
                    "episodes of one length), or use AgentPool."
                )


def _view(batch: Any, rows: Index) -> Any:
    if isinstance(batch, dict):
        return {key: part[rows] for key, part in batch.items()}
    return None if batch is None else batch[rows]


def _place(seen: tuple[Any, Any], slots: Index | int, steps: Steps, rows: Index | int) -> None:
    obs, allowed = seen
    if isinstance(obs, dict):
        for key, part in obs.items():
            part[slots] = steps.obs[key][rows]
    else:
        obs[slots] = steps.obs[rows]
    if steps.action_mask is not None:
        allowed[slots] = steps.action_mask[rows]


def _column(value: Any, count: int) -> tuple[Array, Array]:
    if isinstance(value, np.ndarray):
        return np.zeros((count, *value.shape), value.dtype), np.zeros(count, bool)
    values = np.empty(count, object) if isinstance(value, str) else np.zeros(count, type(value))
    return values, np.zeros(count, bool)
