"""Tic-tac-toe: two teams that take turns, with masks. A win earns 1 and a loss costs 1.

Team 0 moves first. A move onto a taken cell loses, and is logged as an event of the kind
"forbidden".
"""

from __future__ import annotations

from typing import Any, Final

from unitybridge.testing import ActionMask, Actions, Agent, MonoBehaviour, Scene, VectorSensor

__all__ = ["Referee", "TicTacToe", "tictactoe_scene"]

_CELLS: Final = 9
_LINES: Final = (
    *({row, row + 1, row + 2} for row in (0, 3, 6)),
    *({column, column + 3, column + 6} for column in (0, 1, 2)),
    {0, 4, 8},
    {2, 4, 6},
)


class TicTacToe(Agent):
    """Observes its own nine cells, then the opponent's, row by row. Its action is a cell."""

    observation_size = 2 * _CELLS
    discrete_branches = (_CELLS,)
    decision_period = 0
    referee: Referee

    def collect_observations(self, sensor: VectorSensor) -> None:
        for team in (self.team_id, 1 - self.team_id):
            sensor.add_observation([float(c in self.referee.marks[team]) for c in range(_CELLS)])

    def write_discrete_action_mask(self, mask: ActionMask) -> None:
        for cell in self.referee.taken:
            mask.set_action_enabled(0, cell, False)

    def on_action_received(self, actions: Actions) -> None:
        self.referee.move(self, actions.discrete[0])


class Referee(MonoBehaviour):
    """Keeps one board, and asks the side whose turn it is."""

    def __init__(self) -> None:
        self.sides = [TicTacToe(team_id=team, referee=self) for team in (0, 1)]
        self.on_environment_reset()

    @property
    def taken(self) -> set[int]:
        return self.marks[0] | self.marks[1]

    def on_environment_reset(self) -> None:
        self.marks: list[set[int]] = [set(), set()]
        self.asked: TicTacToe | None = None

    def fixed_update(self) -> None:
        if self.asked is None:
            self.asked = self.sides[len(self.taken) % 2]
            self.asked.request_decision()

    def move(self, side: TicTacToe, cell: int) -> None:
        if side is not self.asked:  # a RESET runs the pending action, with zeros, on the new board
            return
        self.asked = None
        if cell in self.taken:
            side.record("forbidden", cell=cell)
            self._finish(side, -1.0)
            return
        marks = self.marks[side.team_id]
        marks.add(cell)
        if any(line <= marks for line in _LINES):
            self._finish(side, 1.0)
        elif len(self.taken) == _CELLS:
            self._finish(side, 0.0)

    def _finish(self, mover: TicTacToe, reward: float) -> None:
        for side in self.sides:
            side.add_reward(reward if side is mover else -reward)
            side.end_episode()
        self.on_environment_reset()


def tictactoe_scene(arenas: int = 1, **fields: Any) -> Scene:
    """One board and two agents for each arena. The fields are `Scene`'s."""
    referees = [Referee() for _ in range(arenas)]
    return Scene(*referees, *(side for each in referees for side in each.sides), **fields)
