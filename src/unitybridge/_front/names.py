"""PettingZoo's names for agents, such as `Striker_team1_0`. A name outlives Unity's ids."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable
from typing import Final, TypeAlias

from unitybridge._values.errors import UsageError

# An agent as the wire knows it: its behavior's full name, and its id.
Identity: TypeAlias = tuple[str, int]

_NAME: Final = re.compile(r"(.*)_team(-?\d+)_(?:0|[1-9]\d*)", re.DOTALL)


class Names:
    """Remembers one id for each name, so memory stays flat in scenes that use an id once."""

    def __init__(self) -> None:
        self._owners: dict[str, Identity] = {}

    def give(
        self, agents: Iterable[Identity], taken: Iterable[str], here: Container[int]
    ) -> list[str]:
        """An id keeps its name. A new one gets its behavior's first name that is free.

        Args:
            agents: in wire order, which stays the same when a scene hands out new ids.
            taken: the names that this game has used.
            here: the ids that are known to be in the scene, even if they have not spoken.
        """
        known = {owner: name for name, owner in self._owners.items()}
        names = {agent: known.get(agent, "") for agent in agents}
        busy = {*taken, *names.values(), *(known[each] for each in known if each[1] in here)}
        for agent in [agent for agent, name in names.items() if not name]:
            behavior, _, team = agent[0].partition("?team=")
            choices = (f"{behavior}_team{team or 0}_{number}" for number in itertools.count())
            name = names[agent] = next(each for each in choices if each not in busy)
            self._owners[name] = agent
            busy.add(name)
        return list(names.values())


def behavior_of(name: object) -> str:
    """The full name of the behavior that an agent's name stands for."""
    found = _NAME.fullmatch(name) if isinstance(name, str) else None
    if found is None:
        raise UsageError(
            f"{name!r} is no agent's name. A name is the behavior, the team and a number that "
            "counts from 0, as in 'Striker_team1_0'."
        )
    return f"{found[1]}?team={found[2]}"
