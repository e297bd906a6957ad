"""Warns where Gymnasium's vector `RecordEpisodeStatistics` would log wrong figures."""

from __future__ import annotations

import gymnasium
from gymnasium.vector import AutoresetMode

from unitybridge._engine import Pool
from unitybridge._front.callers import called_from


def warn_of_recorder(pool: Pool, mode: AutoresetMode, *, partial: bool = False) -> None:
    """Call it from `reset()`. The wrapper has the same faults over Gymnasium's own vector envs."""
    mended = tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4)
    if mode is AutoresetMode.SAME_STEP and not mended:
        fault = "drops the first step of most episodes under SAME_STEP, before version 1.4"
    elif partial:
        fault = "starts all slots over when only some are reset"
    else:
        return
    if called_from("gymnasium.wrappers.vector.common"):  # which holds no other wrapper
        cure = "" if pool.options.episode_stats else " and pass episode_stats=True"
        pool.warn(
            f"Gymnasium's vector RecordEpisodeStatistics {fault}, so its returns and lengths are "
            f"wrong. Leave that wrapper out{cure}: info['episode'] then has the right ones.",
            once="recorder",
        )
