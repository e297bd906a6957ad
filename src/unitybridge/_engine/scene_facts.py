"""What a front end may know of a player's scene, beyond its rows."""

from __future__ import annotations

from typing import NamedTuple

from unitybridge._engine.connection import Connection


class SceneFacts(NamedTuple):
    """What one player's current launch has shown.

    Attributes:
        agents: the ids of the served agents that decided first, by behavior and then by index.
        levels: the Unity package's level of each agent that has it. None without the package.
        returned: the ids that were taken to have left, and then decided again.
        groups: by id, the group that each served agent was in when it first decided.
    """

    agents: dict[str, list[int]]
    levels: dict[int, int] | None
    seed: int
    ml_agents: tuple[int, ...] | None
    returned: list[int]
    groups: dict[int, int]


def describe(connection: Connection) -> SceneFacts:
    package, served = connection.package, connection.served
    levels = {agent: each.level for agent, each in package.hooked.items()}
    return SceneFacts(
        agents=connection.first_agents,
        levels=levels if package.present else None,
        seed=connection.seed,
        ml_agents=connection.decoder.package,
        returned=[agent for tracker in served for agent in tracker.who.returned],
        groups={each.id: each.traits.group for tracker in served for each in tracker.who.agents},
    )
