"""`wrap`: the one changed line for loops written against the stock library."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Final

from unitybridge._engine import Source
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options

if TYPE_CHECKING:
    from unitybridge._front.stock.wrapped_env import WrappedEnv

_OPTIONS: Final = (
    "single_step",
    "scene_reset",
    "quick_reset",
    "actions_between_decisions",
    "max_repeats",
    "image_layout",
    "raw_order",
    "blank_cameras",
    "max_message_bytes",
    "max_image_bytes",
)


def wrap(
    env: Source, *, single_step: bool = False, scene_reset: bool | None = None, **options: Any
) -> WrappedEnv:
    """Give a `UnityEnvironment` exact episodes, with the same interface and step classes.

    `reset()` restarts nothing unless an open episode has been acted in, and `step()` goes on until
    an agent needs an action, with every terminal on the way.

    It differs from the stock env in these ways too:

    - No terminal comes out of `reset()`.
    - If the wait in `step()` fails, the terminals so far are still delivered, and the next call
      raises. Under `scene_reset` it stops at the terminal of the last open episode.
    - Actions are checked. Those left unset are zeros, as in stock, with one warning.
    - The PNGs of every ML-Agents release decode, and uncompressed images are unscrambled.
    - An env that was already reset has none of the Unity package's features, which are agreed on
      the first reset. Its open episodes count as not yet acted in. They are restarted if their
      images may be scrambled.

    A subclass's overrides run, with their own arguments, and their `super()` calls are the exact
    ones. The group's reward stays apart from `reward`, in the steps' `group_reward`.

    Args:
        env: a `UnityEnvironment`, which is taken over as it stands. Or a `Player` or a build's
            path, which gives the same interface on unitybridge's own, faster transport.
        single_step: one action is one episode, so `step()` waits for its terminal.
        scene_reset: whether every `reset()` sends RESET. A game that is known to subscribe to
            `OnEnvironmentReset` needs True or False here, and any other gets False.
        **options: `AgentPool`'s `quick_reset`, `actions_between_decisions`, `max_repeats`,
            `raw_order`, `blank_cameras` and limits, and `image_layout`, without which images have
            the shape that the player declares.
    """
    # This import is here so that `import unitybridge` stays free of `mlagents_envs`.
    from unitybridge._front.stock.wrapped_env import WrappedEnv

    if isinstance(env, list | tuple) or "relaunch" in options:
        raise UsageError(
            "The stock interface has one player, and no way to report a relaunch. For several "
            "sources or relaunch, use AgentPool."
        )
    if "episode_stats" in options:
        raise UsageError("wrap takes no episode_stats: its steps have no info. Use metrics().")
    if options.pop("group_reward_weight", 0):
        raise UsageError(
            "wrap takes no group_reward_weight but 0, since the stock steps hold the group's "
            "reward apart. Add their `group_reward` in your loop, or use a Gymnasium env."
        )
    if unknown := sorted(options.keys() - set(_OPTIONS)):
        raise UsageError(
            f"There is no option {', '.join(unknown):.200}. wrap takes {', '.join(_OPTIONS)}. How "
            "to launch (seed, timeout, no_graphics and so on) goes in Player(path, ...)."
        )
    checked = Options.from_keywords(
        {
            "single_step": single_step,
            "scene_reset": False if scene_reset is None else scene_reset,
            **options,
        }
    )
    kind: type[WrappedEnv] = WrappedEnv
    if hasattr(env, "_communicator"):
        from unitybridge._front.stock.subclass import WrappedLiveEnv

        kind = WrappedLiveEnv
    return kind(
        env,
        dataclasses.replace(
            checked,
            stock_images=True,
            takes_relaunch=False,
            asks_for_scene_reset=scene_reset is None,
            group_reward_weight=0,
        ),
        layout=options.get("image_layout"),
    )
