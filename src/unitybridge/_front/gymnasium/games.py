"""Gathers the pool's rows into the steps of groups.

The wire has no row for a group. A group's game is over when its last open episode ends, and a
message's terminals count before its decisions.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from unitybridge._engine import Pool
from unitybridge._front.gymnasium.places import Member, Places
from unitybridge._values.actions import Actions
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, StepKind, Steps, put, take

_FIRST, _MID, _LAST, _ABORT = map(int, StepKind)


class Part(NamedTuple):
    """Some rows of `steps`, or with None all, and their places."""

    steps: Steps
    rows: Array | None
    places: Array

    def take(self, column: Any) -> Any:
        return column if self.rows is None else take(column, self.rows)

    def notes(self) -> Iterator[tuple[int, Info]]:
        assert self.rows is not None
        notes = map(self.steps._notes.__getitem__, self.rows.tolist())
        return zip(self.places.tolist(), notes, strict=True)


class Games:
    """One step of all groups. An error leaves it so that `fill` can be called again.

    Attributes:
        member_reward, vacated: by place. The second says where a member's episode has ended.
        group_reward, ended, terminated, aborted: by slot.
        lasted: the terminal rows of the members that lasted to their game's end.
        asking, joined: after `fill`, the rows that want an action, and the FIRST rows among them.
    """

    def __init__(self, pool: Pool, spec: BehaviorSpec, places: Places) -> None:
        self._pool, self._spec, self._places = pool, spec, places
        self._players = places.player.item(-1) + 1
        self._episode = np.zeros(len(places.alive), np.int64)  # by place
        self._tables: dict[str, Array] = {}  # each behavior's places, by player and agent index
        self._arrived: list[tuple[str, Steps]] = []  # those with rows that want an action
        self._ready: set[int] = set()  # the players that those came from
        self._restarted: set[int] = set()
        self.asking: list[Part] = []
        self.joined: list[Part] = []
        self.clear_outcomes()

    def clear_outcomes(self) -> None:
        count, size = self._places.count, len(self._episode)
        self.member_reward, self.group_reward = np.zeros(size), np.zeros(count)
        self.ended, self.terminated, self.aborted = np.zeros((3, count), bool)
        self.vacated = np.zeros(size, bool)
        self.lasted: list[Part] = []

    def send(self, actions: Actions) -> None:
        """`actions` has a row for each place."""
        asking, self.asking, self.joined, self._arrived = self.asking, [], [], []
        self._ready, self._restarted = set(), set()
        for part in asking:
            self._pool.send(part.take(part.steps.episode), actions.take(part.places))
        self.clear_outcomes()

    def drain(self) -> None:
        """Take in the rows that have arrived already, such as a reset's ABORTs."""
        while self._absorb(()):
            pass

    def fill(self, *, stepping: bool) -> None:
        """Wait until every player wants actions, and give its new members their places."""
        while len(self._ready) < self._players:
            self._absorb({*range(self._players)} - self._ready if self._ready else None)
            if stepping and self._pool.options.scene_reset:
                self._reset_scenes()
        self._seat()
        self.asking = []
        for name, steps in self._arrived:
            rows = steps.waiting.nonzero()[0] if 0 in steps.waiting.tobytes() else None
            self.asking.append(self._part(name, steps, rows))
        self._refuse_strays()
        for part in self.asking:
            self._pay(part)

    def observe(self, parts: list[Part]) -> tuple[Any, Array | None]:
        """Observations and action masks by place. Zeros, and all allowed, where there is no row."""
        size, spec = len(self._episode), self._spec
        obs = {each.key: np.zeros((size, *each.shape), each.dtype) for each in spec.observed}
        mask = np.ones((size, sum(spec.actions.branches)), bool) if spec.actions.branches else None
        seen = next(iter(obs.values())) if len(obs) == 1 else obs, mask
        for part in parts:
            put(seen, part.places, part.take((part.steps.obs, part.steps.action_mask)))
        return seen

    def _absorb(self, players: Collection[int] | None) -> bool:
        if not (batch := self._pool.peek(players)):
            return False
        self._pool.drop()
        ends = []
        for name, steps in batch.items():
            if _ABORT in (kinds := steps.kind.tobytes()):
                ends.append(self._aborts(name, steps))
            if _LAST in kinds:
                ends.append(self._part(name, steps, (steps.kind == _LAST).nonzero()[0]))
        if ends:
            self._end(ends)
        for name, steps in batch.items():
            if 1 in steps.waiting.tobytes():
                self._arrived.append((name, steps))
                self._ready.update(
                    steps.player[steps.waiting].tolist() if self._players > 1 else [0]
                )
        return True

    def _aborts(self, name: str, steps: Steps) -> Part:
        """An episode that has no place yet just vanishes."""
        aborted = steps.kind == _ABORT
        self._ready.difference_update(steps.player[aborted].tolist())
        for _, earlier in self._arrived:
            earlier.waiting = earlier.waiting & ~np.isin(earlier.episode, steps.episode[aborted])
        aborted &= np.isin(steps.episode, self._episode[self._places.alive])
        return self._part(name, steps, aborted.nonzero()[0])

    def _end(self, parts: list[Part]) -> None:
        """For the terminals of one message from each player."""
        places = self._places
        for part in parts:
            places.alive[part.places], self.vacated[part.places] = False, True
        empty = ~places.alive.reshape(places.count, -1).any(1)
        for part in parts:
            steps, slots = part.steps, part.places // places.width
            self.member_reward[part.places] = part.take(steps.reward)
            aborted = part.take(steps.kind) == _ABORT
            # A member reports the group's reward until it leaves, so the last to speak counts.
            self.group_reward[slots[~aborted]] = part.take(steps.group_reward)[~aborted]
            if 1 in (last := empty.take(slots)).tobytes():
                rows, slots, aborted = (
                    part.take(np.arange(len(steps)))[last],
                    slots[last],
                    aborted[last],
                )
                self.ended[slots] = self.aborted[slots[aborted]] = True
                self.terminated[slots[~(aborted | steps.truncated.take(rows))]] = True
                self.lasted.append(Part(steps, rows, part.places[last]))

    def _pay(self, part: Part) -> None:
        places, (reward, group_reward) = (
            part.places,
            part.take((part.steps.reward, part.steps.group_reward)),
        )
        if self.joined:
            going_on = part.take(part.steps.kind) == _MID
            places, reward, group_reward = take(
                (places, reward, group_reward), going_on.nonzero()[0]
            )
        self.member_reward[places] = reward
        self.group_reward[places // self._places.width] = group_reward

    def _seat(self) -> None:
        firsts, members = [], {}
        for name, steps in self._arrived:
            if _FIRST in steps.kind.tobytes():
                rows = ((steps.kind == _FIRST) & steps.waiting).nonzero()[0]
                firsts.append((name, steps, rows))
                for member, *key in zip(
                    members_of(name, steps, rows),
                    steps._index.take(rows).tolist(),
                    steps.episode.take(rows).tolist(),
                    strict=True,
                ):
                    members[member] = key
        if self.joined:  # a reset has taken over episodes that have their places
            seated = set(self._episode[self._places.alive].tolist())
            members = {member: key for member, key in members.items() if key[1] not in seated}
        if members:
            vacated = self.vacated & ~self.ended.repeat(self._places.width)
            for member, place in self._places.seat(list(members), self.ended, vacated).items():
                index, self._episode[place] = members[member]
                self._table(member.behavior, index)[member.player, index] = place
        self.joined = [self._part(*each) for each in firsts]

    def _table(self, name: str, index: int = 0) -> Array:
        table = self._tables.get(name)
        if table is None:
            table = self._tables[name] = np.zeros((self._players, len(self._episode)), np.intp)
        if index >= table.shape[1]:
            table = self._tables[name] = np.pad(table, [(0, 0), (0, index)])
        return table

    def _part(self, name: str, steps: Steps, rows: Array | None) -> Part:
        key = steps.player, steps._index
        return Part(steps, rows, self._table(name)[key if rows is None else take(key, rows)])

    def _reset_scenes(self) -> None:
        """Under `scene_reset`, a player whose games have all ended needs its RESET."""
        places = self._places
        playing = places.player[places.alive.reshape(places.count, -1).any(1)]
        over = {*places.player[self.ended & ~self.aborted].tolist()} - {*playing.tolist()}
        if due := over - self._restarted:
            self._pool.reset(players=due)
            self._restarted |= due
            self.drain()

    def _refuse_strays(self) -> None:
        places = self._places
        for part in self.asking:
            groups = part.take(part.steps.group)
            if 1 in (moved := groups != places.group.take(part.places // places.width)).tobytes():
                raise SceneError(
                    f"The agents {self._agents(part.places[moved])} of {self._label} have left "
                    "their group in the middle of an episode, and go on deciding. Disable an "
                    "agent, or end its episode, when it leaves its group. Or use AgentPool."
                )
        if sum(len(part.places) for part in self.asking) < places.alive.tobytes().count(1):
            asking = np.concatenate([part.places for part in self.asking])
            late = np.setdiff1d(places.alive.nonzero()[0], asking)
            players = places.player.repeat(places.width)
            asking, late = (own[players[own] == players[late[0]]] for own in (asking, late))
            raise SceneError(
                f"The agents {self._agents(asking)} of {self._label} want an action, but the "
                f"agents {self._agents(late)} have not asked yet. Unity cannot go on without an "
                "answer, so they cannot share one step(). Give them the same Decision Period and "
                "Decision Step, or use AgentPool."
            )

    @property
    def _label(self) -> str:
        return " and ".join(map(repr, self._tables))

    def _agents(self, places: Array) -> list[int]:
        holders = map(self._places.holders.__getitem__, places[:20].tolist())
        return [each.agent for each in holders if each]


def members_of(behavior: str, steps: Steps, rows: Array) -> list[Member]:
    """For FIRST rows."""
    columns = (each.take(rows).tolist() for each in (steps.player, steps.group, steps.agent))
    return [
        Member(player, group, agent, behavior, steps._notes[row].get("agent_name"))
        for row, player, group, agent in zip(rows.tolist(), *columns, strict=True)
    ]
