"""What is kept of each agent of one behavior in one launch, by the agent's index."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import numpy as np

from unitybridge._engine.identity import Identities, Traits
from unitybridge._engine.opening import Opening
from unitybridge._engine.package import Package
from unitybridge._engine.table import IDLE
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import Array

# This stands for the index of an id that has none. The arrays end in an entry that stays IDLE.
NOBODY: Final = -1
_DECIDERS_REMEMBERED: Final = 16


@dataclass(slots=True)
class Agent:
    """What changes only when an episode begins or ends."""

    began: float = 0.0
    ended: float = 0.0
    parameters: Any = ()  # what Unity had been sent when the open or the next episode began


class Deciders(NamedTuple):
    """The agents that decide in one message, in wire order."""

    ids: list[int]
    indices: list[int]
    array: Array  # the indices again
    at: slice | Array  # and as a slice if they count up, which numpy takes many times faster


class Agents:
    """What changes on every step is in arrays, so that a message updates all agents at once.

    Attributes:
        states, state_array: each agent's state in the table. The two share their memory.
        episode: the id of the open episode, or of the last one.
        length, returns, group_returns: totals over the episode's records after the first.
        action: the action to repeat, under single_step.
        newest: the latest message, and the indices of the agents that decided in it.
        earlier: the message with an open episode's latest record, if that is not the newest.
        deciders: the sets of agents that have decided together lately, by the bytes of their ids.
    """

    def __init__(
        self, who: Identities, package: Package, opening: Opening, actions: ActionSpec
    ) -> None:
        self.who, self._package, self._opening = who, package, opening
        self.each: list[Agent] = []
        self.states = bytearray()
        self.episode: Array = np.zeros(0, np.int64)
        self.length: Array = np.zeros(0, np.int64)
        self.returns: Array = np.zeros(0)
        self.group_returns: Array = np.zeros(0)
        self.earlier: Array = np.zeros(0, object)
        self.action = Actions.zeros(actions, 0)
        self.newest: tuple[Rows, Array] | None = None
        self.deciders: dict[bytes, Deciders] = {}
        self._grow()

    def identify(self, agents: Array, groups: Array, now: float, parameters: Any) -> Deciders:
        """Find the index of each deciding agent. A new id gets one."""
        ids, index, members = agents.tolist(), self.who.index, self._package.members
        indices: list[Any] = list(map(index.get, ids))
        if None in indices or len(self.deciders) >= _DECIDERS_REMEMBERED:
            self.deciders.clear()
        if None in indices:
            new = [place for place, each in enumerate(indices) if each is None]
            names = {a: members[a].name for a in map(ids.__getitem__, new) if a in members}
            traits = {ids[at]: Traits(names.get(ids[at]), groups.item(at)) for at in new}
            vacant = self._vacant(set(ids))
            holders = {at: self.who.agents[at].id for at in vacant}
            holders = {at: agent for at, agent in holders.items() if agent in index}
            self.who.admit(traits, vacant, now)
            self._grow()
            for place in new:
                indices[place] = at = index[ids[place]]
                if at in holders:  # it may only be between two episodes
                    self._opening.keep(holders[at], self.each[at].parameters)
                self.each[at].parameters = self._opening.parameters_of(ids[place], parameters)
        array, first, stop = np.array(indices, np.int64), indices[0], indices[-1] + 1
        counts_up = stop - first == len(indices) and indices == sorted(indices)
        found = Deciders(ids, indices, array, slice(first, stop) if counts_up else array)
        self.deciders[agents.tobytes()] = found
        return found

    def spans(self) -> dict[int, tuple[float, float | None]]:
        """When each id's latest episode began and ended. An open episode's end is None."""
        agents = zip(self.who.agents, self.each, self.states, strict=False)
        return {
            identity.id: (agent.began, agent.ended if state == IDLE else None)
            for identity, agent, state in agents
        }

    def playing_or(self, parked: Collection[int]) -> list[int]:
        """The ids that have an open episode or are among `parked`, by index."""
        agents, parked = zip(self.who.agents, self.states, strict=False), set(parked)
        return [agent.id for agent, state in agents if state != IDLE or agent.id in parked]

    def id_in(self, episode: int) -> int | None:
        """The id of the agent whose open or last episode this is."""
        found = (self.episode == episode).tobytes().find(1)
        return self.who.agents[found].id if found >= 0 and episode >= 0 else None

    def latest_records(self, indices: list[int]) -> list[tuple[Rows, Array]]:
        """Copies of these agents' latest decisions with their indices, a pair for each message."""
        by_message: dict[Any, dict[int, int]] = {}
        newest, deciders = self.newest or (None, np.zeros(0))
        for index, is_new in zip(indices, np.isin(indices, deciders).tolist(), strict=True):
            message = newest if is_new else self.earlier[index]
            by_message.setdefault(message, {})[self.who.agents[index].id] = index
        parts = []
        for message, own in by_message.items():
            records = (np.isin(message.agent, list(own)) & ~message.done).nonzero()[0]
            latest = dict(zip(message.agent[records].tolist(), records.tolist(), strict=True))
            rows = message.take(np.array(list(latest.values())))
            at = np.array([own[agent] for agent in latest], np.int64)
            parts.append(((records[0], self.episode[at[0]]), rows, at))
        return [(rows, at) for _, rows, at in sorted(parts, key=lambda part: part[0])]

    def _vacant(self, present: set[int]) -> dict[int, tuple[float, float]]:
        """The indices whose agents may have left, with the times of their last episodes."""
        identities, members = self.who.agents, self._package.members
        return {
            index: (self.each[index].began, self.each[index].ended)
            for index in (self.state_array[: len(identities)] == IDLE).nonzero()[0].tolist()
            if identities[index].id not in present and identities[index].id not in members
        }

    def _grow(self) -> None:
        if len(self.who.agents) >= len(self.states):
            more = 2 * len(self.who.agents) + 1 - len(self.states)
            self.states = self.states + bytes(more)
            self.state_array: Array = np.frombuffer(self.states, np.uint8)
            self.each += [Agent() for _ in range(more)]
            self.episode = np.append(self.episode, np.full(more, -1))
            self.length, self.returns, self.group_returns, self.earlier = (
                np.append(each, np.zeros(more, each.dtype))
                for each in (self.length, self.returns, self.group_returns, self.earlier)
            )
            self.action = Actions(*(np.pad(part, [(0, more), (0, 0)]) for part in self.action))
