"""Six dials to turn to zero at once: six branches of three, or 729 actions, with masks."""

from __future__ import annotations

from typing import Any, Final

from unitybridge.testing import ActionMask, Actions, Agent, Scene, VectorSensor

__all__ = ["Dials", "dials_scene"]

_DIALS: Final = 6
_STOP: Final = 2
_DOWN, _UP = 0, 2


class Dials(Agent):
    """Each branch turns a dial down, not at all, or up. A turn past a dial's stop is masked.

    A step earns the share of the starting error that it removes, so the best return is 1. A turn
    that was masked jams the machine, which costs 1 and ends the episode.
    """

    observation_size = _DIALS
    discrete_branches = (3,) * _DIALS
    max_step = 4

    def on_episode_begin(self) -> None:
        self.dials = [0]
        while not any(self.dials):
            self.dials = self.random.integers(-_STOP, _STOP + 1, _DIALS).tolist()
        self.starting_error = sum(map(abs, self.dials))

    def collect_observations(self, sensor: VectorSensor) -> None:
        sensor.add_observation([dial / _STOP for dial in self.dials])

    def write_discrete_action_mask(self, mask: ActionMask) -> None:
        for branch, dial in enumerate(self.dials):
            if abs(dial) == _STOP:
                mask.set_action_enabled(branch, _UP if dial > 0 else _DOWN, False)

    def on_action_received(self, actions: Actions) -> None:
        turned = [dial + turn - 1 for dial, turn in zip(self.dials, actions.discrete, strict=True)]
        if max(map(abs, turned)) > _STOP:
            self.record("jam")
            self.add_reward(-1.0)
            self.end_episode()
            return
        self.add_reward((sum(map(abs, self.dials)) - sum(map(abs, turned))) / self.starting_error)
        self.dials = turned
        if not any(turned):
            self.end_episode()


def dials_scene(arenas: int = 8, **fields: Any) -> Scene:
    """One set of dials for each arena. The fields are `Scene`'s."""
    return Scene(*(Dials() for _ in range(arenas)), **fields)
