"""Refuses Gymnasium's vector `RecordEpisodeStatistics` where it would log wrong figures."""

from __future__ import annotations

import gymnasium
from gymnasium.vector import AutoresetMode

from unitybridge._front.callers import called_from
from unitybridge._values.errors import UsageError


def refuse_faulty_recorder(mode: AutoresetMode) -> None:
    """Call it from `reset()`. The wrapper has the same fault over Gymnasium's own vector envs."""
    if mode is not AutoresetMode.SAME_STEP:
        return
    mended = tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4)
    if not mended and called_from("gymnasium.wrappers.vector.common"):  # it has no other wrapper
        raise UsageError(
            f"In Gymnasium {gymnasium.__version__}, the vector RecordEpisodeStatistics drops the "
            "first step of most episodes under SAME_STEP, so it would log wrong returns and "
            "lengths. Leave that wrapper out and pass episode_stats=True, which fills "
            "info['episode'] in the same way. Or install Gymnasium 1.4 or later."
        )
