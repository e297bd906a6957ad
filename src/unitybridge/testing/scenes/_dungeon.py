"""Three explorers in a corridor, who escape only if one of them is eaten.

A dragon lives at the left end, and the door is at the right. The dragon eats the first explorer to
reach it, who drops out of the game, and the door opens. When another reaches the open door the
group earns 1. Each step costs the group 0.02, and a game is interrupted after 16.
"""

from __future__ import annotations

from typing import Any, Final

from unitybridge.testing import Actions, Agent, AgentGroup, MonoBehaviour, Scene, VectorSensor

__all__ = ["Dungeon", "Explorer", "dungeon_scene"]

_DRAGON, _DOOR = -3, 3
_MOVES: Final = (0, -1, 1)
_STEP_COST: Final = 0.02
_MOST_STEPS: Final = 16


class Explorer(Agent):
    """Sees its place, whether the door is open, and whether it is the nearest to the dragon.

    It stays, or steps left or right.
    """

    observation_size = 3
    discrete_branches = (len(_MOVES),)
    dungeon: Dungeon
    place = 0

    def collect_observations(self, sensor: VectorSensor) -> None:
        dungeon = self.dungeon
        sensor.add_observation([self.place / _DOOR, dungeon.is_open, dungeon.leftmost is self])

    def on_action_received(self, actions: Actions) -> None:
        self.place = min(max(self.place + _MOVES[actions.discrete[0]], _DRAGON), _DOOR)


class Dungeon(MonoBehaviour):
    """One corridor and its group. It logs each game's end as an event of the kind "game"."""

    def __init__(self) -> None:
        self.explorers = [Explorer(dungeon=self) for _ in range(3)]

    @property
    def leftmost(self) -> Explorer:
        return min(self.explorers, key=lambda each: (not each.active, each.place))

    def awake(self) -> None:
        self.group = AgentGroup(self.academy)

    def on_environment_reset(self) -> None:
        self.steps, self.is_open = 0, False
        for explorer in self.explorers:
            explorer.place = int(self.random.integers(-1, 2))
            explorer.set_active(True)
            self.group.register_agent(explorer)

    def fixed_update(self) -> None:
        if not self.academy.step_count:  # a RESET came in this step, and nobody has decided since
            return
        self.steps += 1
        self.group.add_group_reward(-_STEP_COST)
        if not self.is_open and self.leftmost.place == _DRAGON:
            self.is_open = True
            self.leftmost.set_active(False)
        won = self.is_open and any(explorer.place == _DOOR for explorer in self.explorers)
        if won:
            self.group.add_group_reward(1.0)
            self.group.end_group_episode()
        elif self.steps == _MOST_STEPS:
            self.group.group_episode_interrupted()
        else:
            return
        self.record("game", won=won, steps=self.steps)
        self.on_environment_reset()


def dungeon_scene(arenas: int = 8, **fields: Any) -> Scene:
    """One group of three for each arena. The fields are `Scene`'s."""
    dungeons = [Dungeon() for _ in range(arenas)]
    return Scene(*dungeons, *(each for one in dungeons for each in one.explorers), **fields)
