"""Turns off the wrappers that normalize rewards, so that an evaluation has the game's returns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from gymnasium.wrappers.utils import RunningMeanStd

from unitybridge._assets.behavior import library_classes, wrapped_env
from unitybridge._readers.reader import single_envs


@contextlib.contextmanager
def unnormalized_rewards(env: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for layer in (env, *single_envs(env)):
            while layer is not None:
                for name, value in _settings_for(layer).items():
                    stack.callback(setattr, layer, name, getattr(layer, name))
                    setattr(layer, name, value)
                layer = wrapped_env(layer)
        yield


def _settings_for(wrapper: Any) -> dict[str, Any]:
    names = library_classes(wrapper)
    if "NormalizeReward" in names:  # it has no switch, but new statistics have a variance of 1
        statistics = RunningMeanStd()  # type: ignore[no-untyped-call]
        return {"return_rms": statistics, "epsilon": 0.0, "update_running_mean": False}
    return {"norm_reward": False} if "VecNormalize" in names else {}
