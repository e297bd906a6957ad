"""Two things that a loop on the stock interface gets wrong without noticing."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Mapping
from typing import Any, Final

from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

from unitybridge._engine import Pool
from unitybridge._values.steps import Steps

_TIME_SCALE: Final = struct.pack("<i", EngineConfigurationChannel.ConfigurationType.TIME_SCALE)
# An agent's own reward may come only as its episode ends, so the first steps prove nothing.
_ENDS_TO_WAIT: Final = 5
_FEWEST_STEPS, _MOST_STEPS = 50, 1000


class RealTime:
    """Warns of a build that the stock class has launched, and that nobody has sped up."""

    def __init__(self, source: Any) -> None:
        """Make it before the pool, which empties the channels' queues in each of its calls."""
        self._suspected = getattr(source, "_process", None) is not None  # the Editor has none
        channels = source._side_channel_manager._side_channels_dict if self._suspected else {}
        self._channels = [c for c in channels.values() if isinstance(c, EngineConfigurationChannel)]
        # Nothing tells what an earlier reset, or an earlier env, has taken from a channel.
        if any(source.behavior_specs or hasattr(c, "_unitybridge") for c in self._channels):
            self._suspected = False
        self.look()

    def look(self) -> None:
        queued = (message for each in self._channels for message in each.message_queue)
        if self._suspected and any(message.startswith(_TIME_SCALE) for message in queued):
            self._suspected = False

    def warn(self, pool: Pool) -> None:
        if self._suspected:
            self.look()
        if self._suspected:
            self._suspected = False
            pool.warn(
                "This build was given no time scale, so it runs in real time, where mlagents-learn "
                "runs it 20 times as fast. Use wrap(Player(path)), which does so too, or set "
                "time_scale on an EngineConfigurationChannel. A scale of 1 also ends this warning.",
                once="real time",
            )


class GroupRewardOnly:
    """Warns of a behavior whose `reward` stays 0 while its group earns."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._has_own: set[str] = set()
        # By behavior, since its first group reward: the steps, and those that ended an episode.
        self._steps: Counter[str] = Counter()
        self._ends: Counter[str] = Counter()

    def look(self, batch: Mapping[str, Steps]) -> None:
        for name in batch.keys() - self._has_own:
            steps = batch[name]
            if steps.reward.any():
                self._has_own.add(name)
                del self._steps[name]
            elif name in self._steps or steps.group_reward.any():
                self._steps[name] += 1
                self._ends[name] += not steps.waiting.all()

    def warn(self, *, closing: bool = False) -> None:
        for name, count in self._steps.items():
            enough = _FEWEST_STEPS if self._ends[name] >= _ENDS_TO_WAIT else _MOST_STEPS
            if closing or count >= enough:
                self._pool.warn(
                    f"The agents of {name!r} have earned only a group reward, so their `reward` "
                    "has always been 0. Add the steps' `group_reward` to it, as mlagents-learn "
                    "does. Once your loop does that, group_reward_weight=0 ends this warning.",
                    once="group reward",
                )
