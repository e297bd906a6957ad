"""A demonstration in memory."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from gymnasium import Space

from unitybridge._front import spaces
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array

ActionRecord: TypeAlias = Literal["next", "same"]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Demo:
    """Arrays with one row for each transition, episode after episode. `read` makes it.

    Attributes:
        obs: batched like its space: an array, or a dict of arrays.
        action: batched in the same way.
        next_obs: the observation that followed the action.
        terminated: the episode ended here.
        truncated: it was cut short here. Both are false where an episode was left unfinished.
        action_mask: flat, true for allowed. None without discrete actions.
        next_action_mask: the same for `next_obs`.
        episode: the row's episode, counted from 0.
    """

    obs: Any
    action: Any
    reward: Array
    next_obs: Any
    terminated: Array
    truncated: Array
    action_mask: Array | None
    next_action_mask: Array | None
    group_reward: Array
    episode: Array
    flatten_branches: bool
    _spec: BehaviorSpec
    _other_rewards: Array  # of the records that end no transition

    @property
    def behavior(self) -> str:
        """The name of the behavior that was recorded."""
        return self._spec.name

    @cached_property
    def observation_space(self) -> Space[Any]:
        """One agent's observation space, as `UnityEnv` has it."""
        return spaces.observation_space(self._spec)

    @cached_property
    def action_space(self) -> Space[Any]:
        """One agent's action space, as `UnityEnv` has it."""
        return spaces.action_space(self._spec.actions, flattened=self.flatten_branches)

    @property
    def returns(self) -> Array:
        """Each episode's sum of rewards, unfinished episodes included."""
        return np.bincount(self.episode, self.reward)

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"<Demo of {self.behavior!r}: {len(self)} transitions, {len(self.returns)} episodes>"


def check_action_record(action_record: object) -> None:
    if action_record not in ("next", "same"):
        raise UsageError(
            f"action_record={reprlib.repr(action_record)} is not one of ('next', 'same'). Unity's "
            "recorder puts an observation's action in the next record, and its trainer looks in "
            "the same one."
        )
