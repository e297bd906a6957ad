"""Which group has which slot of a `UnityGroupEnv`, and which member has which place in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unitybridge._engine import Traits, match
from unitybridge._values.errors import SceneError
from unitybridge._values.specs import team_of


class Member(NamedTuple):
    """`name` is None without the Unity package."""

    player: int
    group: int
    agent: int
    behavior: str
    agent_index: int
    name: str | None = None


class Places:
    """A place is counted over all slots, as `slot * width + column`.

    Attributes:
        player, team, group: by slot. `group` is the id that the slot held last.
        sizes: by slot, the most members that its game has had at once. 0 while it stands empty.
        slot, group_at: by place.
        alive: by place, whether a member's episode is open there.
        holders: by place, who has it or had it last.
    """

    def __init__(self, members: Sequence[Member], width: int | None) -> None:
        groups = sorted(_by_group(members).items())
        self.count = len(groups)
        self.width = int(width or max(len(own) for _, own in groups))
        self.player, self.group = np.array([key for key, _ in groups]).T.copy()
        self.team = np.array([team_of(own[0].behavior) for _, own in groups])
        self.sizes = np.zeros(self.count, np.intp)
        self.slot = np.arange(self.count).repeat(self.width)
        self.group_at = self.group[self.slot]
        self.alive = np.zeros(len(self.slot), bool)
        self.holders: list[Member | None] = [None] * len(self.slot)
        self._held: dict[Member | None, int] = {}  # the reverse, for the slots' current groups
        self.assign(members, (), ())
        self.alive[:] = False

    def living(self, slot: int) -> int:
        """How many of the slot's members have an open episode."""
        return int(np.count_nonzero(self.alive[slot * self.width : (slot + 1) * self.width]))

    def size_of(self, player: int, group: int) -> int:
        return int(self.sizes[(self.player == player) & (self.group == group)].sum())

    def first_members(self) -> list[list[tuple[str, int]]]:
        """For each player, the behavior and index of the agent in each slot's first place.

        An index outlasts a relaunch, and an id does not.
        """
        firsts: list[list[tuple[str, int]]] = [[] for _ in range(self.player[-1] + 1)]
        for player, each in zip(self.player.tolist(), self.holders[:: self.width], strict=True):
            firsts[player].append((each.behavior, each.agent_index) if each else ("", 0))
        return firsts

    def assign(
        self, members: Sequence[Member], ended: Collection[int], vacated: Collection[int]
    ) -> Mapping[Member | None, int]:
        """Give each member a place, or refuse them all. The result may have others' places too.

        `ended` are the slots that a new group id tries first. `vacated` are the places that a
        newcomer tries last, since the step still has their members' last rewards.
        """
        if not all(map(self._held.__contains__, members)):
            groups, found = _by_group(members), {}
            slots = self._slots(groups, ended)
            for key, own in groups.items():
                found.update(self._places(slots[key], own, () if slots[key] in ended else vacated))
            for (_, group), slot in slots.items():
                if group != self.group[slot]:
                    places = slice(slot * self.width, (slot + 1) * self.width)
                    self.group[slot] = self.group_at[places] = group
                    self._forget(self.holders[places])
            self._forget([self.holders[place] for place in found.values()])
            for member, place in found.items():
                self.holders[place], self._held[member] = member, place
        for member in members:
            self.alive[self._held[member]] = True
        return self._held

    def _forget(self, members: list[Member | None]) -> None:
        for member in members:
            self._held.pop(member, None)

    def _slots(
        self, groups: dict[tuple[int, int], list[Member]], ended: Collection[int]
    ) -> dict[tuple[int, int], int]:
        keys = zip(self.player.tolist(), self.group.tolist(), strict=True)
        slots = {key: slot for slot, key in enumerate(keys) if key in groups}
        for key in sorted(groups.keys() - slots.keys()):
            first = groups[key][0]
            free = (self.player == first.player) & (self.team == team_of(first.behavior))
            free &= ~self.alive.reshape(self.count, -1).any(1)
            free[list(slots.values())] = False
            if not free.any():
                raise SceneError(
                    f"The agents {_ids(groups[key])} of {first.behavior!r} are in the new group "
                    f"{first.group}, and no slot of their team is empty: their player's slots "
                    f"belong to the groups {self.group[self.player == first.player].tolist()[:20]}"
                    ". Have every group in the scene from its first step, or use AgentPool."
                )
            slots[key] = min(free.nonzero()[0].tolist(), key=lambda slot: slot not in ended)
        return slots

    def _places(
        self, slot: int, members: list[Member], vacated: Collection[int]
    ) -> dict[Member, int]:
        own = range(slot * self.width, (slot + 1) * self.width)
        free = {place: self.holders[place] for place in own if not self.alive[place]}
        if len(members) > len(free):
            size = self.width - len(free) + len(members)
            raise SceneError(
                f"With the agents {_ids(members)} of {members[0].behavior!r}, the group "
                f"{members[0].group} has {size} members, and a slot has {self.width} places. Pass "
                f"max_members={size}, or the most that any group will have."
            )
        last_held = {holder.agent: place for place, holder in free.items() if holder}
        found = {each: last_held[each.agent] for each in members if each.agent in last_held}
        newcomers = [each for each in members if each not in found]
        vacant = {
            place: Traits(holder.name if holder else None)
            for place, holder in free.items()
            if place not in found.values()
        }

        def likeliest_first(places: list[int]) -> list[int]:
            """A place that has a name waits for that agent, as long as there is another."""
            return sorted(places, key=lambda at: (vacant[at].name is not None, at in vacated))

        chosen = match([Traits(each.name) for each in newcomers], vacant, likeliest_first)
        return found | {
            each: at for each, at in zip(newcomers, chosen, strict=True) if at is not None
        }


def _by_group(members: Sequence[Member]) -> dict[tuple[int, int], list[Member]]:
    if alone := [each for each in members if not each.group]:
        raise SceneError(
            f"The agents {_ids(alone)} of {alone[0].behavior!r} are in no group, so they have no "
            "slot. Register each with a SimpleMultiAgentGroup, also after it has been disabled. "
            "For agents that play alone, use UnityVectorEnv."
        )
    groups = defaultdict(list)
    for member in sorted(members):
        groups[member.player, member.group].append(member)
    return groups


def _ids(members: Sequence[Member]) -> list[int]:
    return [each.agent for each in members[:20]]
