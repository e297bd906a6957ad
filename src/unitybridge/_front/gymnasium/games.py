"""Gathers the pool's rows into the steps of groups.

The wire has no row for a group. A group's game is over when its last open episode ends, and a
message's terminals count before its decisions. Only FIRST and final rows are visited one by one.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from unitybridge._engine import Pool
from unitybridge._front import refusals
from unitybridge._front.gymnasium.places import Member, Places
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, StepKind, Steps, blank, put, view

_FIRST, _MID, _LAST, _ABORT = map(int, StepKind)


class Asking(NamedTuple):
    """The rows of `steps` that want an action, and their places."""

    steps: Steps
    rows: Array
    places: Array


class Games:
    """One step of all groups. An error leaves it so that `fill` can be called again.

    Attributes:
        member_reward: by place.
        group_reward, terminated, truncated: by slot.
        lasted: by slot and column, the final rows of the members that lasted to a game's end.
        joined: by slot and column, the first infos of the members that have not acted yet.
    """

    def __init__(self, pool: Pool, spec: BehaviorSpec, places: Places) -> None:
        self._pool, self._spec, self._places = pool, spec, places
        self._players = places.player.item(-1) + 1
        self._open: dict[int, int] = {}  # each episode's place
        self._tables: dict[str, Array] = {}  # each behavior's places, by player and agent index
        self._begin_step()

    def _begin_step(self) -> None:
        self._arrived: list[tuple[str, Steps]] = []  # those with rows that want an action
        self._ready: set[int] = set()  # the players that they came from
        self._newcomers: dict[int, tuple[Member, int, Info]] = {}  # by episode, with its index
        self._asking: list[Asking] = []
        self.joined: dict[int, dict[int, Info]] = {}
        self._clear_outcomes()

    def _clear_outcomes(self) -> None:
        count, width = self._places.count, self._places.width
        self.member_reward, self.group_reward = np.zeros(count * width), np.zeros(count)
        self.terminated, self.truncated = np.zeros(count, bool), np.zeros(count, bool)
        self.lasted: dict[int, dict[int, tuple[Steps, int]]] = {}
        self._vacated: set[int] = set()

    def send(self, actions: CheckedActions) -> None:
        """`actions` has a row for each place."""
        for steps, rows, places in self._asking:
            own = CheckedActions(
                actions.continuous.take(places, 0), actions.discrete.take(places, 0)
            )
            self._pool.send(steps.episode[rows], own)
        self._begin_step()  # while the players work

    def start_over(self) -> None:
        """Take in a reset's ABORTs. The games that it has cut off are no step's outcome."""
        self._clear_outcomes()  # the caller of the last step still has those arrays
        self._drain()
        self._clear_outcomes()

    def _drain(self) -> None:
        """Take in the rows that have arrived already, such as a reset's ABORTs."""
        while self._absorb(()):
            pass

    def fill(self, *, stepping: bool) -> None:
        """Wait until every player wants actions, and give its new members their places."""
        while len(self._ready) < self._players:
            self._absorb({*range(self._players)} - self._ready if self._ready else None)
            if stepping and (due := self._pool.due_for_reset()):
                self._pool.reset(players=due)
                self._drain()
        if self._newcomers:
            self._place_newcomers()
        self._asking = [self._find_places(*each) for each in self._arrived]
        self._check_members()
        for steps, rows, places in self._asking:
            self.member_reward[places] += steps.reward[rows]  # a FIRST adds 0 to a LAST's
            if self.joined:
                rows = (steps.kind == _MID) & steps.waiting
                places = places[rows[steps.waiting]]
            self.group_reward[self._places.slot.take(places)] = steps.group_reward[rows]

    def observe(self) -> tuple[Any, Array | None]:
        """Observations and action masks by place. An empty place has zeros, and allows all."""
        seen = blank(self._spec, len(self.member_reward))
        for steps, rows, places in self._asking:
            put(seen, places, (view(steps.obs, rows), view(steps.action_mask, rows)))
        return seen

    def observe_end(self, slot: int) -> tuple[Any, Array | None]:
        """The same by column, for the members that lasted to the end of the slot's game."""
        seen = blank(self._spec, self._places.width)
        for column, (steps, row) in self.lasted[slot].items():
            put(seen, column, (view(steps.obs, row), view(steps.action_mask, row)))
        return seen

    def _absorb(self, players: Collection[int] | None) -> bool:
        """A batch has at most one message from each player, after any ABORTs."""
        if not (batch := self._pool.peek(players)):
            return False
        self._pool.drop()
        ends: dict[int, dict[int, tuple[Steps, int]]] = {}
        for name, steps in batch.items():
            self._pool.behaviors.with_served_keys(name, steps)
            kinds = steps.kind.tolist()
            if _ABORT in kinds:
                self._withdraw(steps[steps.kind == _ABORT])
            for (
                row,
                info,
            ) in steps.info_by_row.items():  # those are exactly the rows that are not MID
                episode = steps.episode.item(row)
                if kinds[row] == _FIRST:
                    member = member_of(name, steps, row)
                    self._newcomers[episode] = member, steps.index.item(row), info
                elif self._newcomers.pop(episode, None) is None:  # or else it just vanishes
                    slot, column = self._leave(self._open.pop(episode), steps, row)
                    ends.setdefault(slot, {})[column] = steps, row
        for slot, members in ends.items():
            if not self._places.living(slot):
                cut = all(s.truncated[at] or s.kind[at] == _ABORT for s, at in members.values())
                (self.truncated if cut else self.terminated)[slot] = True
                self.lasted[slot] = members
                if any(steps.kind[at] == _ABORT for steps, at in members.values()):
                    # An aborted step has no reward, also if a member dropped out before the crash.
                    self.member_reward[self._places.slot == slot] = self.group_reward[slot] = 0
        for name, steps in batch.items():
            if steps.waiting.any():
                self._arrived.append((name, steps))
                players = steps.player[steps.waiting].tolist() if self._players > 1 else [0]
                self._ready.update(players)
        return True

    def _withdraw(self, aborts: Steps) -> None:
        self._ready.difference_update(aborts.player.tolist())
        for _, steps in self._arrived:
            steps.waiting = steps.waiting & ~np.isin(steps.episode, aborts.episode)

    def _leave(self, place: int, steps: Steps, row: int) -> tuple[int, int]:
        slot, column = divmod(place, self._places.width)
        self._places.alive[place] = False
        self._vacated.add(place)
        self.joined.pop(slot, None)  # only a reset ends a member that has not acted
        if steps.kind.item(row) == _LAST:
            self.member_reward[place] = steps.reward.item(row)
            # A member reports the group's reward until it leaves, so the last to speak counts.
            self.group_reward[slot] = steps.group_reward.item(row)
        return slot, column

    def _place_newcomers(self) -> None:
        members = [member for member, _, _ in self._newcomers.values()]
        found = self._places.assign(members, self.lasted, self._vacated)
        for episode, (member, index, info) in self._newcomers.items():
            place = self._open[episode] = found[member]
            table = self._tables.get(member.behavior)
            if table is None or index >= table.shape[1]:
                table = np.zeros((self._players, 0), np.intp) if table is None else table
                table = self._tables[member.behavior] = np.pad(table, [(0, 0), (0, index + 1)])
            table[member.player, index] = place
            slot, column = divmod(place, self._places.width)
            self.joined.setdefault(slot, {})[column] = info
        self._newcomers = {}

    def _find_places(self, behavior: str, steps: Steps) -> Asking:
        rows = steps.waiting.nonzero()[0]
        return Asking(steps, rows, self._tables[behavior][steps.player[rows], steps.index[rows]])

    def _check_members(self) -> None:
        places = self._places
        for steps, rows, own in self._asking:
            if (moved := steps.group[rows] != places.group_at[own]).any():
                raise SceneError(
                    f"The agents {self._agents(own[moved])} have left their group in the middle "
                    "of an episode, and go on deciding. Disable an agent, or end its episode, "
                    "when it leaves its group. Or use AgentPool."
                )
        if sum(len(each.places) for each in self._asking) < len(self._open):
            asking = np.concatenate([each.places for each in self._asking])
            late = np.setdiff1d(places.alive.nonzero()[0], asking)
            players = places.player[places.slot]
            asking, late = (own[players[own] == players[late[0]]] for own in (asking, late))
            timing = " and, under single_step, games of equal time" * self._pool.options.single_step
            raise refusals.out_of_step(
                f"The agents {self._agents(asking)}",
                f"the agents {self._agents(late)}",
                f"{refusals.SAME_PERIOD}{timing}, or use AgentPool.",
            )

    def _agents(self, places: Array) -> str:
        members = [each for each in map(self._places.holders.__getitem__, places[:20]) if each]
        return f"{[each.agent for each in members]} of {members[0].behavior!r}"


def member_of(behavior: str, steps: Steps, row: int) -> Member:
    """The member whose episode begins in this row."""
    name = steps.info_by_row[row].get("agent_name")
    player, group = steps.player.item(row), steps.group.item(row)
    return Member(player, group, steps.agent.item(row), behavior, steps.index.item(row), name)
