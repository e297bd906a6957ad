"""Checks the transitions that are to be written, and finds their episodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from unitybridge._assets.behavior import branch_mask, numbers, sensor_batches
from unitybridge._values.actions import CheckedActions, check_actions, mask_size
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array

_REQUIRED: Final = ("obs", "action", "reward", "next_obs", "terminated", "truncated")


@dataclass(frozen=True)
class Columns:
    """Observations are by sensor, and masks by branch. `runs` holds each unbroken run's rows."""

    obs: dict[str, Array]
    action: CheckedActions
    reward: Array
    group_reward: Array
    next_obs: dict[str, Array]
    terminated: Array
    truncated: Array
    mask: Array | None
    next_mask: Array | None
    runs: list[list[int]]


def check_columns(transitions: Any, spec: BehaviorSpec, flattened: bool) -> Columns:
    given = _Given(transitions)
    obs, next_obs = (given.observations(name, spec) for name in ("obs", "next_obs"))
    terminated, truncated = (given.array(name) != 0 for name in ("terminated", "truncated"))
    episode = None if given.get("episode") is None else given.array("episode").tolist()
    no_group = given.get("group_reward") is None
    return Columns(
        obs=obs,
        action=given.actions(spec, flattened),
        reward=given.array("reward"),
        group_reward=np.zeros(given.count) if no_group else given.array("group_reward"),
        next_obs=next_obs,
        terminated=terminated,
        truncated=truncated,
        mask=given.mask("action_mask", spec, flattened),
        next_mask=given.mask("next_action_mask", spec, flattened),
        runs=_runs(obs, next_obs, terminated | truncated, episode),
    )


class _Given:
    def __init__(self, transitions: Any) -> None:
        self._transitions = transitions
        if missing := [name for name in _REQUIRED if self.get(name) is None]:
            raise UsageError(
                f"transitions, a {type(transitions).__name__}, has no {', '.join(missing)}. Pass a "
                f"Demo, or a dict or an object with {', '.join(_REQUIRED)}."
            )
        reward = numbers(self.get("reward"), "reward")
        if reward.ndim == 2 and reward.shape[1] > 1:
            raise UsageError(
                f"reward has shape {reward.shape}, like a vector env's steps. Give each column a "
                "row for each transition of each agent, and add `episode`, with an id for each row."
            )
        self.count = reward.size
        if not self.count:
            raise UsageError("There are no transitions, and ML-Agents cannot load an empty demo.")

    def get(self, name: str) -> Any:
        source = self._transitions
        value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
        if not isinstance(value, list | tuple) or not value or not isinstance(value[0], Mapping):
            return value
        if any(not isinstance(row, Mapping) or row.keys() != value[0].keys() for row in value):
            raise UsageError(f"Not every row of {name} is a dict with the keys {list(value[0])}.")
        return {key: [row[key] for row in value] for key in value[0]}

    def array(self, name: str, *shape: int) -> Array:
        array = numbers(self.get(name), name)
        if array.shape != (self.count, *shape):
            raise UsageError(
                f"{name} has shape {array.shape}. Pass shape {(self.count, *shape)}: a row for "
                "each reward."
            )
        return array

    def observations(self, name: str, spec: BehaviorSpec) -> dict[str, Array]:
        batches = sensor_batches(spec, self.get(name), name)
        for batch in batches.values():
            if len(batch) != self.count:
                raise UsageError(f"{name} has {len(batch)} rows, and reward has {self.count}.")
        return batches

    def actions(self, spec: BehaviorSpec, flattened: bool) -> CheckedActions:
        try:
            return check_actions(spec.actions, self.get("action"), self.count, flattened=flattened)
        except UsageError as error:
            raise UsageError(str(error).partition(" Nothing was sent")[0]) from None

    def mask(self, name: str, spec: BehaviorSpec, flattened: bool) -> Array | None:
        branches = spec.actions.branches
        if not branches or self.get(name) is None:
            return None
        mask = self.array(name, mask_size(branches, flattened=flattened)) != 0
        return branch_mask(mask, branches) if flattened else mask


def _runs(
    obs: dict[str, Array], next_obs: dict[str, Array], done: Array, episode: list[int] | None
) -> list[list[int]]:
    """A file holds each observation once, so a run lasts while one row leads to the next."""
    runs: list[list[int]] = []
    running: dict[int, list[int]] = {}
    for row in range(len(done)):
        key = 0 if episode is None else episode[row]
        run = running.pop(key, [])
        if run and not all(np.array_equal(next_obs[name][run[-1]], obs[name][row]) for name in obs):
            if episode is None:
                raise UsageError(
                    f"Row {run[-1]} does not end its episode, yet its next_obs is not the obs of "
                    f"row {row}. Pass one agent's transitions in the order they were played, or "
                    "add `episode`, with an id for each row."
                )
            run = []
        if not run:
            runs.append(run)
        run.append(row)
        if not done[row]:
            running[key] = run
    return runs
