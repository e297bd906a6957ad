"""Holds the wrappers that normalize still for an evaluation.

It then has the game's own returns, and neither uses nor leaves statistics that it has changed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Final

from gymnasium.wrappers.utils import RunningMeanStd

from unitybridge._assets.behavior import library_classes, wrapped_env
from unitybridge._readers.reader import single_envs

_NO_STATISTICS: Final = (
    "{} has no statistics yet, so the policy got unscaled observations. For a trained policy, "
    "give it the obs_rms of the env that it was trained on."
)


@contextlib.contextmanager
def frozen_normalizers(env: Any) -> Iterator[list[str]]:
    """Gives notes for the evaluation's result."""
    notes = set()
    with contextlib.ExitStack() as stack:
        for layer in (env, *single_envs(env)):
            while layer is not None:
                for name, value in _settings_for(layer).items():
                    stack.callback(setattr, layer, name, getattr(layer, name))
                    setattr(layer, name, value)
                if _lacks_statistics(layer):
                    notes.add(_NO_STATISTICS.format(type(layer).__name__))
                layer = wrapped_env(layer)
        yield sorted(notes)


def _settings_for(wrapper: Any) -> dict[str, Any]:
    names = library_classes(wrapper)
    if "NormalizeReward" in names:  # it has no switch, but new statistics have a variance of 1
        statistics = RunningMeanStd()  # type: ignore[no-untyped-call]
        return {"return_rms": statistics, "epsilon": 0.0, "update_running_mean": False}
    if "NormalizeObservation" in names:
        return {"update_running_mean": False}
    return {"norm_reward": False, "training": False} if "VecNormalize" in names else {}


def _lacks_statistics(wrapper: Any) -> bool:
    names = library_classes(wrapper)
    if not ("NormalizeObservation" in names or ("VecNormalize" in names and wrapper.norm_obs)):
        return False
    statistics = wrapper.obs_rms
    parts = statistics.values() if isinstance(statistics, dict) else [statistics]
    return all(each.count < 1 for each in parts)
