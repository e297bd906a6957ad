"""Checks what an env shows, and brings its action masks into one flat form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from unitybridge._values.steps import Array
from unitybridge.torch._parts import Parts, plain


class CheckedObserver:
    """A reader's `observe`, for spaces of fixed shape."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        self._obs, self._action = (
            Parts(observation_space, "The env's obs"),
            Parts(action_space, "actions"),
        )
        self._mask = plain("The env's action_mask", bool, (self._action.choices,)).each[0]

    def __call__(self, obs: Any, masks: Sequence[Any] | Array) -> tuple[Any, Array | None]:
        batch = self._obs.build(self._obs.rows(obs))
        if not self._action.choices:
            return batch, None
        if not isinstance(masks, np.ndarray):
            # PettingZoo's board games put the mask in the observation.
            usual = batch.get("action_mask") if isinstance(batch, dict) else None
            if usual is None:
                usual = np.ones((len(masks), self._action.choices), bool)
            if any(mask is not None for mask in masks):
                pairs = zip(masks, usual, strict=True)
                usual = np.concatenate([self._flat(b if a is None else a) for a, b in pairs])
            masks = usual
        return batch, self._mask.rows(masks.reshape(len(masks), -1))  # a group's go end to end

    def _flat(self, mask: Any) -> Array:
        if isinstance(mask, dict | tuple):
            mask = np.hstack(list(_branch_masks(self._action.space, mask)))
        return self._mask.rows(np.ravel(mask) if isinstance(mask, np.ndarray) else mask)


def _branch_masks(space: Space[Any], mask: Any) -> Iterator[Any]:
    """The pieces of a mask that is nested as `space.sample` takes it. None allows everything."""
    if mask is None:
        yield np.ones(Parts(space, "actions").choices, bool)
    elif isinstance(space, spaces.Dict) and isinstance(mask, dict):
        for key, inner in space.items():
            yield from _branch_masks(inner, mask.get(key))
    elif isinstance(space, spaces.Tuple) and len(mask) == len(space):
        for inner, piece in zip(space, mask, strict=True):
            yield from _branch_masks(inner, piece)
    else:
        yield from mask if isinstance(mask, tuple) else [mask]
