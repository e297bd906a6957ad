"""Two teams of two race to a flag on a grid. Both have one behavior, and each is a group.

Every runner starts three moves from the flag. The group that reaches it first earns 1, and the
other loses 1. Arriving together is a draw, and so is a game that is interrupted after 12 steps.
"""

from __future__ import annotations

from typing import Any, Final

from unitybridge.testing import Actions, Agent, AgentGroup, MonoBehaviour, Scene, VectorSensor

__all__ = ["Duel", "Runner", "duel_scene"]

_EDGE: Final = 3
_STARTS: Final = tuple(
    (x, y) for x in range(-3, 4) for y in range(-3, 4) if abs(x) + abs(y) == _EDGE
)
_MOVES: Final = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0))
_MOST_STEPS: Final = 12


class Runner(Agent):
    """Sees its (x, y) from the flag and the nearest opponent's distance. It stays, or steps."""

    observation_size = 3
    discrete_branches = (len(_MOVES),)
    duel: Duel
    x = y = 0

    def collect_observations(self, sensor: VectorSensor) -> None:
        theirs = self.duel.distance(1 - self.team_id)
        sensor.add_observation([self.x / _EDGE, self.y / _EDGE, theirs / _EDGE])

    def on_action_received(self, actions: Actions) -> None:
        right, up = _MOVES[actions.discrete[0]]
        if max(abs(self.x + right), abs(self.y + up)) <= _EDGE:
            self.x, self.y = self.x + right, self.y + up


class Duel(MonoBehaviour):
    """One grid and its two groups. It logs each game's end as an event of the kind "game"."""

    def __init__(self) -> None:
        self.runners = [Runner(team_id=team, duel=self) for team in (0, 0, 1, 1)]

    def distance(self, team: int) -> int:
        return min(abs(each.x) + abs(each.y) for each in self.runners if each.team_id == team)

    def awake(self) -> None:
        self.groups = [AgentGroup(self.academy), AgentGroup(self.academy)]

    def on_environment_reset(self) -> None:
        self.steps = 0
        for runner in self.runners:
            runner.x, runner.y = _STARTS[self.random.integers(len(_STARTS))]
            self.groups[runner.team_id].register_agent(runner)

    def fixed_update(self) -> None:
        if not self.academy.step_count:  # a RESET came in this step, and nobody has decided since
            return
        self.steps += 1
        arrived = [self.distance(team) == 0 for team in (0, 1)]
        if not any(arrived) and self.steps < _MOST_STEPS:
            return
        score = arrived[0] - arrived[1]
        for group, reward in zip(self.groups, (score, -score), strict=True):
            group.add_group_reward(reward)
            if any(arrived):
                group.end_group_episode()
            else:
                group.group_episode_interrupted()
        self.record("game", score=score, steps=self.steps)
        self.on_environment_reset()


def duel_scene(arenas: int = 8, **fields: Any) -> Scene:
    """Two groups of two for each arena, team 0's first. The fields are `Scene`'s."""
    duels = [Duel() for _ in range(arenas)]
    return Scene(*duels, *(runner for duel in duels for runner in duel.runners), **fields)
