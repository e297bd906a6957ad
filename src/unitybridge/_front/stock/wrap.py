"""`wrap`: the one changed line for loops written against the stock library."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from unitybridge._engine import Source
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options

if TYPE_CHECKING:
    from unitybridge._front.stock.env import WrappedEnv


def wrap(
    env: Source, *, single_step: bool = False, scene_reset: bool = False, **options: Any
) -> WrappedEnv:
    """Give a `UnityEnvironment` exact episodes, with the same interface and step classes.

    `reset()` restarts nothing unless an open episode has been acted in, and `step()` goes on until
    an agent needs an action, with every terminal on the way.

    Args:
        env: a `UnityEnvironment`, which is taken over as it stands. Or a `Player` or a build's
            path, which gives the same interface on unitybridge's own, faster transport.
        single_step: one action is one episode, so `step()` waits for its terminal.
        scene_reset: every `reset()` sends RESET.
        **options: `AgentPool`'s `max_repeats`, `raw_order` and limits.
    """
    # Here, so that `import unitybridge` stays free of `mlagents_envs`.
    from unitybridge._front.stock.env import WrappedEnv

    if isinstance(env, list | tuple) or options.keys() & {"relaunch", "image_layout"}:
        raise UsageError(
            "The stock interface has one player, no way to report a relaunch, and images as they "
            "are declared. For several sources, relaunch or image_layout, use AgentPool."
        )
    if unfit := sorted(options.keys() & {"group_reward_weight", "episode_stats"}):
        raise UsageError(
            f"wrap takes no {unfit[0]}. The stock steps have no info, and hold the group's reward "
            "apart as `group_reward`. Use metrics(), or a Gymnasium or PettingZoo env."
        )
    checked = Options.from_keywords(
        {"single_step": single_step, "scene_reset": scene_reset, **options}
    )
    return WrappedEnv(env, dataclasses.replace(checked, stock_images=True, group_reward_weight=0))
