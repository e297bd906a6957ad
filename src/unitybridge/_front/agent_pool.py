"""`AgentPool`: the API that fits any scene."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import Space

from unitybridge._engine import Behaviors, Policy, Source
from unitybridge._front import refusals, spaces
from unitybridge._front.base import FrontEnd
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.specs import BehaviorSpec, without_team
from unitybridge._values.steps import Array, Steps, handed_out


class AgentPool(FrontEnd):
    """Every agent of one or more players, as rows addressed by episode.

    Each episode's rows read FIRST, MID..., then one LAST or ABORT, and each action lands once, in
    the episode that it was chosen for. Agents may decide at any time, and come and go.

    Args:
        sources: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`,
            or a list of those.
        others: for each behavior that you do not want rows of, such as an opponent, a function
            from its waiting `Steps` to their actions.
        single_step: one action is one episode. Later decisions get the same action again, and
            their rewards are added to the terminal's.
        scene_reset: every `reset` sends RESET. For scenes that rebuild in `OnEnvironmentReset`.
        quick_reset: where no unplayed episodes are at hand, `reset` sends ML-Agents' RESET, and
            does not play out or launch again. That disturbs the episodes which it begins.
        actions_between_decisions: pass False to tell `single_step` that the Decision Requester's
            *Take Actions Between Decisions* is off.
        relaunch: how often each player is replaced after a crash or a hang.
        max_repeats: with `single_step`, the most decisions that may precede a terminal.
        image_layout: how images are handed out, whichever way the player declares them.
        raw_order: the order of an uncompressed image's floats on the wire. "auto" goes by the
            version of ML-Agents, which is right unless a sensor writes by flat index.
        blank_cameras: accept a camera that is blank because the player has no graphics.
        max_message_bytes: the largest message that a player may send.
        max_image_bytes: the most that one behavior's PNGs in one message may decode to.
        episode_stats: put an episode's return `r`, length `l` and seconds `t` in
            `info["episode"]` on its last step.
    """

    def __init__(
        self,
        sources: Source | list[Source],
        *,
        others: Mapping[str, Policy] | None = None,
        single_step: bool = Options.single_step,
        scene_reset: bool = Options.scene_reset,
        quick_reset: bool = Options.quick_reset,
        actions_between_decisions: bool = Options.actions_between_decisions,
        relaunch: int = Options.relaunch,
        max_repeats: int = Options.max_repeats,
        image_layout: Literal["chw", "hwc"] = Options.image_layout,
        raw_order: Literal["auto", "chw", "hwc"] = Options.raw_order,
        blank_cameras: bool = Options.blank_cameras,
        max_message_bytes: int = Options.max_message_bytes,
        max_image_bytes: int = Options.max_image_bytes,
        episode_stats: bool = Options.episode_stats,
    ) -> None:
        options = Options(
            single_step=single_step,
            scene_reset=scene_reset,
            quick_reset=quick_reset,
            actions_between_decisions=actions_between_decisions,
            relaunch=relaunch,
            max_repeats=max_repeats,
            image_layout=image_layout,
            raw_order=raw_order,
            blank_cameras=blank_cameras,
            max_message_bytes=max_message_bytes,
            max_image_bytes=max_image_bytes,
            episode_stats=episode_stats,
            group_reward_weight=0,
        )
        self._was_reset = False
        with self._open_pool(sources, options, Behaviors(others)) as pool:
            pool.connect()

    @property
    def behaviors(self) -> list[str]:
        """The full names of the behaviors that have spoken so far. More can appear."""
        return list(self._pool.behaviors.served)

    @property
    def scene_reset(self) -> bool:
        """The option's value."""
        return self._pool.options.scene_reset

    @property
    def due_for_reset(self) -> list[int]:
        """Under `scene_reset`, the players whose episodes have all ended, as of the last `recv`.

        Pass them to `reset(players=...)` in place of sending them actions. That replaces any
        episode which has just begun there.
        """
        return self._pool.due_for_reset()

    def observation_space(self, behavior: str) -> Space[Any]:
        """Of one agent. `?team=` may be left out where that is unambiguous."""
        return spaces.observation_space(self._spec(behavior))

    def action_space(self, behavior: str) -> Space[Any]:
        """Of one agent. `?team=` may be left out where that is unambiguous."""
        return spaces.action_space(self._spec(behavior).actions)

    def reset(
        self,
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        players: Collection[int] | None = None,
    ) -> None:
        """Start over. `recv` then gives an ABORT for each open episode, and the FIRST rows.

        `players` are the indices of the sources to reset, if not all.
        """
        with self._pool.guard:
            self._pool.reset(seed, options, players=players, reissue=self._was_reset)
            self._was_reset = True

    def recv(self, min_rows: int = 0, timeout: float | None = None) -> dict[str, Steps]:
        """Wait for rows from any player, by behavior. After an error or Ctrl-C, call it again.

        Args:
            min_rows: go on waiting until this many rows need an action, or no more can come.
            timeout: after this many seconds, return what has arrived, which may be nothing.
        """
        self._require_reset("recv")
        if not isinstance(min_rows, numbers.Integral) or min_rows < 0:
            raise UsageError(f"min_rows={min_rows!r} cannot be used. Pass a count, 0 or more.")
        if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
            raise UsageError(f"timeout={timeout!r} cannot be used. Pass seconds, or None.")
        seconds = math.inf if timeout is None else float(timeout)
        with self._pool.guard:
            batch = self._pool.peek(min_rows=min_rows, timeout=seconds, aborts_suffice=False)
            batch = {name: handed_out(steps) for name, steps in batch.items()}
        if batch:
            self._pool.drop()
        return batch

    def send(self, episodes: Any, actions: Any) -> None:
        """Answer any waiting episodes of one behavior. `actions` is batched, in the same order.

        You may answer them in any order, and in as many calls as you like.
        """
        self._require_reset("send")
        with self._pool.guard:
            self._pool.send(_episode_ids(episodes), actions)

    def restart(
        self, episodes: Any, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        """In place of `send`: abort these episodes and begin their agents anew.

        Needs the Unity package. The i-th gets `seed + i`. An episode that has just ended can be
        named too, to give an `EpisodeAgent`'s next one a seed and options.
        """
        self._require_reset("restart")
        with self._pool.guard:
            self._pool.restart(_episode_ids(episodes), seed, options)

    def _require_reset(self, call: str) -> None:
        self._pool.refuse_after_evaluation()
        if not self._was_reset:
            raise refusals.needs_reset(call)

    def _spec(self, behavior: str) -> BehaviorSpec:
        specs = self._pool.behaviors.specs
        names = [name for name in specs if behavior in (name, without_team(name))]
        if len(names) != 1:
            raise UsageError(f"{behavior!r} does not name one behavior. Pass one of {list(specs)}.")
        return specs[names[0]]


def _episode_ids(episodes: Any) -> Array:
    array = np.asarray(episodes.cpu() if hasattr(episodes, "cpu") else episodes)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
        raise UsageError(
            f"Episodes are named by their ids, but got {episodes!r}. "
            "Pass steps.episode[steps.waiting], or a part of it."
        )
    return array if array.ndim else array[None]
