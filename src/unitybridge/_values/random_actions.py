"""Random play, for finding out what a scene does."""

from __future__ import annotations

import numpy as np

from unitybridge._values.actions import by_branch
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import Array


def random_actions(
    spec: ActionSpec, count: int, mask: Array | None, random: np.random.Generator
) -> dict[str, Array]:
    """Draw an action for each of `count` agents, from those that the mask allows."""
    parts = {"continuous": random.uniform(-1, 1, (count, spec.continuous))}
    if mask is not None:
        scores = random.random((count, sum(spec.branches))) + mask
        branches = by_branch(scores, spec.branches)
        parts["discrete"] = np.stack([each.argmax(axis=1) for each in branches], axis=1)
    return parts
