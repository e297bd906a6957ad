"""What a loop on the stock interface gets wrong without noticing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Final

from unitybridge._engine import Pool
from unitybridge._values.steps import Steps

# An agent's own reward may come only as its episode ends, so the first steps prove nothing.
_ENDS_TO_WAIT: Final = 5
_FEWEST_STEPS, _MOST_STEPS = 50, 1000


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
