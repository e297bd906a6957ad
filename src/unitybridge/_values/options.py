"""The pool's options, which every front end takes by name."""

from __future__ import annotations

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Any, Literal

from unitybridge._values.errors import UsageError


@dataclass(frozen=True)
class Options:
    """`AgentPool` documents most, and `UnityEnv` the weight.

    `stock_images` is for `wrap`: floats, in the declared layout. With `by_group`, the front end
    counts its groups' games, so agents' episodes are left out of the metrics. Without
    `takes_relaunch`, no error advises that option. With `asks_for_scene_reset`, the user has not
    chosen that one, and a scene that subscribes to `OnEnvironmentReset` is refused until they do.
    With `looks_ahead`, the first decisions must show all agents: see `LookAhead`.
    """

    single_step: bool = False
    scene_reset: bool = False
    quick_reset: bool = False
    actions_between_decisions: bool = True
    relaunch: int = 0
    max_repeats: int = 10_000
    image_layout: Literal["chw", "hwc"] = "chw"
    raw_order: Literal["auto", "chw", "hwc"] = "auto"
    blank_cameras: bool = False
    max_message_bytes: int = 256 * 2**20
    max_image_bytes: int = 512 * 2**20
    episode_stats: bool = False
    group_reward_weight: float = 1
    stock_images: bool = dataclasses.field(default=False, metadata={"internal": True})
    takes_relaunch: bool = dataclasses.field(default=True, metadata={"internal": True})
    asks_for_scene_reset: bool = dataclasses.field(default=False, metadata={"internal": True})
    looks_ahead: bool = dataclasses.field(default=False, metadata={"internal": True})
    by_group: bool = dataclasses.field(default=False, metadata={"internal": True})

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Options:
        known = [field.name for field in dataclasses.fields(cls) if not field.metadata]
        if unknown := sorted(set(keywords) - set(known)):
            raise UsageError(
                f"There is no option {', '.join(unknown)}. The options are {', '.join(known)}. "
                "How to launch (seed, timeout, no_graphics and so on) goes in Player(path, ...)."
            )
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, allowed in (
            ("single_step", (False, True)),
            ("scene_reset", (False, True)),
            ("quick_reset", (False, True)),
            ("actions_between_decisions", (False, True)),
            ("blank_cameras", (False, True)),
            ("episode_stats", (False, True)),
            ("image_layout", ("chw", "hwc")),
            ("raw_order", ("auto", "chw", "hwc")),
        ):
            if getattr(self, name) not in allowed:
                raise UsageError(f"{name}={getattr(self, name)!r:.200} is not one of {allowed}.")
        weight = self.group_reward_weight
        if not (isinstance(weight, numbers.Real) and math.isfinite(weight)):
            raise UsageError(f"group_reward_weight={weight!r:.200} cannot be used. Pass a number.")
        for name, low, high in (
            ("relaunch", 0, 2**63),
            ("max_repeats", 0, 2**63),
            ("max_message_bytes", 1024, 2**31 - 1),
            ("max_image_bytes", 1, 2**63),
        ):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
                bounds = f"{low} or more" if high == 2**63 else f"from {low} to {high}"
                raise UsageError(
                    f"{name}={value!r:.200} cannot be used. Pass a whole number, {bounds}."
                )
