"""Who is who. Unity gives an agent a new id each time that it is enabled.

An agent's index within its behavior outlives its ids. Slots, PettingZoo's names and a reset's seeds
all go by it. A new id takes the index of an agent that has left, or else the next one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, TypeAlias

# By index, when the agent's last episode began and when it ended.
Spans: TypeAlias = Mapping[int, tuple[float, float]]

_FORMER_IDS_REMEMBERED: Final = 64


class Traits(NamedTuple):
    """What may show that a new id is an agent that we know. Only the Unity package gives names."""

    name: str | None
    group: int = 0


@dataclass(slots=True)
class Identity:
    first_id: int
    id: int
    traits: Traits
    since: float


class Identities:
    """The agents of one behavior of one source, over all its launches.

    Attributes:
        agents: by index.
        index: by current id.
        former: the latest ids without an index, each with whether it once had one.
        returned: the ids of the last newcomers that had lost their index to another.
        ended: by index, the id of each agent that has ended since `Pool.release` or a reset.
        ids_last: whether an id has outlived an episode. False if ids have only been replaced.
    """

    def __init__(self) -> None:
        self.agents: list[Identity] = []
        self.index: dict[int, int] = {}
        self.former: dict[int, bool] = {}
        self.returned: list[int] = []
        self.ended: dict[int, int] = {}
        self._expected: dict[int, int] = {}  # the index of each id that this launch has yet to show
        self.ids_last: bool | None = None

    def relaunch(self) -> None:
        """A new process hands out the same ids as the first one did."""
        self._expected = {agent.first_id: index for index, agent in enumerate(self.agents)}
        for index, agent in enumerate(self.agents):
            # An id that lost its index and came back is the first id of two. It keeps the later.
            agent.id = agent.first_id if self._expected[agent.first_id] == index else -1
            if index in self.ended:
                self.ended[index] = agent.id
        self.index, self.former, self.returned = {}, {}, []

    def knows(self, agent: int) -> bool:
        return agent in self.index or agent in self._expected

    def end(self, indices: list[int]) -> None:
        self.ended |= {index: self.agents[index].id for index in indices}

    def remember(self, agent: int, *, had_index: bool = False) -> None:
        self.former.setdefault(agent, had_index)
        if len(self.former) > _FORMER_IDS_REMEMBERED + len(self.agents):
            del self.former[next(iter(self.former))]

    def admit(self, newcomers: dict[int, Traits], vacant: Spans, now: float) -> None:
        """Give each new id an index. They come in wire order, which is usually the scene's."""
        self.index |= {a: self._expected.pop(a) for a in newcomers if a in self._expected}
        ids = [a for a in (newcomers if self.agents else sorted(newcomers)) if a not in self.index]
        self.returned = [agent for agent in ids if self.former.pop(agent, False)]
        if any(began > self.agents[index].since for index, (began, _) in vacant.items()):
            self.ids_last = True
        found = match(
            [newcomers[agent] for agent in ids],
            {index: self.agents[index].traits for index in vacant},
            lambda indices: self._likeliest_first({index: vacant[index] for index in indices}),
        )
        for agent, index in zip(ids, found, strict=True):
            if index is None:
                self.index[agent] = len(self.agents)
                self.agents.append(Identity(agent, agent, newcomers[agent], now))
                continue
            old = self.agents[index]
            self._expected.pop(old.id, None)
            if self.index.pop(old.id, None) is not None:
                self.remember(old.id, had_index=True)
            self.index[agent] = index
            self.agents[index] = Identity(old.first_id, agent, newcomers[agent], now)
            self.ids_last = bool(self.ids_last)

    def _likeliest_first(self, vacant: Spans) -> list[int]:
        """Sort the indices by how likely their agents are to come back under new ids.

        An agent that dropped out of the last game was disabled, but those that lasted keep theirs.
        """
        if self.ids_last is False or not vacant:
            return sorted(vacant)
        start, end = last_game(vacant.values())
        return sorted(vacant, key=lambda index: (not start <= vacant[index][1] < end, index))


def match(
    newcomers: Sequence[Traits],
    vacant: Mapping[int, Traits],
    likeliest_first: Callable[[list[int]], list[int]] = sorted,
    *,
    strangers: bool = True,
) -> list[int | None]:
    """Find a vacant index for each newcomer, or None.

    The first choice is one whose agent had the same name and group, and the second is one whose
    agent had the same name. With `strangers`, any other will do after that.
    """
    found: list[int | None] = [None] * len(newcomers)
    free = dict(vacant)
    for detail in (2, 1, 0) if strangers else (2, 1):
        alike: defaultdict[object, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for at, traits in enumerate(newcomers):
            if found[at] is None:
                alike[traits[:detail]][0].append(at)
        for index, traits in free.items():
            alike[traits[:detail]][1].append(index)
        for new, old in alike.values():
            chosen = sorted(likeliest_first(old)[: len(new)]) if new else []
            for at, index in zip(new, chosen, strict=False):
                found[at] = index
                del free[index]
        if None not in found:
            break
    return found


def last_game(spans: Collection[tuple[float, float]]) -> tuple[float, float]:
    """When the episodes that ended last began, and when they ended."""
    end = max(ended for _, ended in spans)
    return min(began for began, ended in spans if ended == end), end
