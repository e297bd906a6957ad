"""`AgentPool`: the API that fits any scene."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import Space

from unitybridge._pool import restarts, spaces
from unitybridge._pool.core import PoolCore
from unitybridge._pool.interrupts import guard
from unitybridge._pool.sources import Source
from unitybridge._values.actions import check_actions
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Array, StepKind, Steps, copy


class AgentPool:
    """Every agent of one or more players, as rows addressed by episode.

    Each episode's rows read FIRST, MID..., then one LAST or ABORT, and each action lands once, in
    the episode that it was chosen for. Agents may decide at any time, and come and go.

    Args:
        sources: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`,
            or a list of those.
        single_step: one action is one episode. Later decisions get the same action again, and
            their rewards are added to the terminal's.
        scene_reset: every `reset` sends RESET. For scenes that rebuild in `OnEnvironmentReset`.
        relaunch: how often each player is replaced after a crash or a hang.
        max_repeats: with `single_step`, the most decisions that may precede a terminal.
        image_layout: how images are handed out, whichever way the player declares them.
        raw_order: the order of an uncompressed image's floats on the wire. "auto" goes by the
            version of ML-Agents, which is right unless a sensor writes by flat index.
        max_message_bytes: the largest message that a player may send.
        max_image_bytes: the most that one behavior's PNGs in one message may decode to.
    """

    def __init__(
        self,
        sources: Source | list[Source],
        *,
        single_step: bool = Options.single_step,
        scene_reset: bool = Options.scene_reset,
        relaunch: int = Options.relaunch,
        max_repeats: int = Options.max_repeats,
        image_layout: Literal["chw", "hwc"] = Options.image_layout,
        raw_order: Literal["auto", "chw", "hwc"] = Options.raw_order,
        max_message_bytes: int = Options.max_message_bytes,
        max_image_bytes: int = Options.max_image_bytes,
    ) -> None:
        options = Options(
            single_step=single_step,
            scene_reset=scene_reset,
            relaunch=relaunch,
            max_repeats=max_repeats,
            image_layout=image_layout,
            raw_order=raw_order,
            max_message_bytes=max_message_bytes,
            max_image_bytes=max_image_bytes,
        )
        self._core = PoolCore(sources, options)
        self._was_reset = False
        self._seeded: dict[int, bool] = {}
        with self._core.closing_on_error():
            self._core.connect()

    def __enter__(self) -> AgentPool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def behaviors(self) -> list[str]:
        """The full names of the behaviors that have spoken so far. More can appear."""
        return list(self._core.specs)

    @property
    def stats(self) -> Stats:
        return dataclasses.replace(self._core.stats)

    def observation_space(self, behavior: str) -> Space[Any]:
        """Of one agent. `?team=` may be left out where that is unambiguous."""
        return spaces.observation_space(self._spec(behavior))

    def action_space(self, behavior: str) -> Space[Any]:
        """Of one agent. `?team=` may be left out where that is unambiguous."""
        return spaces.action_space(self._spec(behavior).actions)

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> None:
        """Start over. `recv` then gives an ABORT for each open episode, and the FIRST rows."""
        with guard:
            seeded = self._core.reset(seed, options, reissue=self._was_reset)
            self._seeded = {} if seed is None else seeded
            self._was_reset = True

    def recv(self) -> dict[str, Steps]:
        """Wait for rows from any player, by behavior. After a timeout or Ctrl-C, call it again."""
        self._require_reset("recv")
        with guard:
            batch = self._core.peek(aborts_suffice=False)
            for steps in batch.values():
                steps.obs, steps.group, steps.action_mask = copy(
                    (steps.obs, steps.group, steps.action_mask)
                )
            if self._seeded:
                self._note_seeded(batch)
        self._core.shared.backlog.drop()
        return batch

    def send(self, episodes: Any, actions: Any) -> None:
        """Answer any waiting episodes of one behavior. `actions` is batched, in the same order."""
        self._require_reset("send")
        ids = _episode_ids(episodes)
        found = self._core.waiting(ids)
        behaviors = {claim.tracker.spec.name for claim in found}
        if len(behaviors) > 1:
            raise UsageError(
                f"These episodes belong to {sorted(behaviors)}. Call send() once for each "
                "behavior. Nothing was sent."
            )
        if found:
            checked = check_actions(self._core.specs[behaviors.pop()].actions, actions, len(ids))
            with guard:
                self._core.send(found, checked)

    def restart(
        self, episodes: Any, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        """In place of `send`: abort these episodes and begin their agents anew.

        Needs the Unity package. The i-th gets `seed + i`. An episode that has just ended can be
        named too, to give an `EpisodeAgent`'s next one a seed and options.
        """
        self._require_reset("restart")
        with guard:
            self._core.waiting([])  # refuses a closed pool
            restarts.restart(self._core, _episode_ids(episodes).tolist(), seed, options)

    def close(self) -> None:
        """Stop the players. Safe to call twice."""
        self._core.close()

    def _require_reset(self, call: str) -> None:
        if not self._was_reset:
            raise UsageError(f"{call}() was called before any episode began. Call reset() first.")

    def _spec(self, behavior: str) -> BehaviorSpec:
        specs = self._core.specs
        names = [name for name in specs if behavior in (name, name.partition("?team=")[0])]
        if len(names) != 1:
            raise UsageError(f"{behavior!r} does not name one behavior. Pass one of {list(specs)}.")
        return specs[names[0]]

    def _note_seeded(self, batch: dict[str, Steps]) -> None:
        told = set()
        for steps in batch.values():
            for row in np.flatnonzero(steps.kind == StepKind.FIRST).tolist():
                if (player := int(steps.player[row])) in self._seeded:
                    steps._notes[row]["seeded"] = self._seeded[player]
                    told.add(player)
        self._seeded = {player: each for player, each in self._seeded.items() if player not in told}


def _episode_ids(episodes: Any) -> Array:
    array = np.atleast_1d(episodes.cpu() if hasattr(episodes, "cpu") else episodes)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UsageError(
            f"Episodes are named by their ids, but got {episodes!r}. "
            "Pass steps.episode[steps.waiting], or a part of it."
        )
    return array
