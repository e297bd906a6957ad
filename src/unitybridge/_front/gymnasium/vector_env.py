"""`UnityVectorEnv`: each agent of each player is a slot of a Gymnasium vector env."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Final

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from unitybridge._engine import Behaviors, Level, Policy, Source, Unplayed
from unitybridge._front import camera, refusals, spaces
from unitybridge._front.gymnasium.episode_statistics import refuse_faulty_recorder
from unitybridge._front.gymnasium.slots import Slots
from unitybridge._front.gymnasium.vector_front_end import Outcome, VectorFrontEnd
from unitybridge._values.actions import CheckedActions, check_actions
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.options import Options
from unitybridge._values.steps import Array, Info

_UNEQUAL_TIME: Final = (
    " One-action episodes that take unequal time need EpisodeAgents from the Unity package, in a "
    "UnityVectorEnv with autoreset_mode='DISABLED', or else one agent in each player."
)


class UnityVectorEnv(VectorFrontEnd):
    """For agents that decide on the same steps, and for one agent in each of several players.

    Any other scene is refused, never padded. All players run at the same time.

    Slots are ordered by player and then by agent id. An agent that comes back under a new id takes
    the slot that it left. `info` has Gymnasium's form: an array for each key, and under `_key` the
    slots that have it. With `single_step`, episodes of unequal time need `EpisodeAgent`s and
    DISABLED, or one agent in each player.

    Args:
        sources: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`,
            or a list of those, such as `[path] * 4`.
        behavior, others, flatten_branches, render_mode: as in `UnityEnv`.
        autoreset_mode: SAME_STEP and DISABLED fit every such scene. NEXT_STEP needs slots that can
            wait: one agent in each player, or agents that derive from `EpisodeAgent`.
        **options: those of `AgentPool`, such as `single_step`.
    """

    def __init__(
        self,
        sources: Source | list[Source],
        *,
        behavior: str | None = None,
        others: Mapping[str, Policy] | None = None,
        flatten_branches: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        behaviors = Behaviors(others, behavior, single=True)
        self.autoreset_mode = _as_mode(autoreset_mode)
        self.render_mode = camera.check_mode(render_mode)
        self.flatten_branches = flatten_branches
        self._started = False
        own = dataclasses.replace(Options.from_keywords(options), looks_ahead=True)
        with self._open_pool(sources, own, behaviors) as pool:
            scenes = pool.connect()
            self._spec = behaviors.specs[behaviors.served[0]]
            agents = [scene.agents[self._spec.name] for scene in scenes]
            for player, scene in enumerate(scenes):
                self._set_pace(player, agents[player], scene.levels or {})
            self._slots = Slots(pool, self._spec, agents, flatten_branches)
            if pool.options.single_step and self.autoreset_mode is not AutoresetMode.NEXT_STEP:
                self._slots.more_advice = _UNEQUAL_TIME
            self.num_envs = self._slots.count
            self.single_observation_space = spaces.observation_space(self._spec)
            self.single_action_space = spaces.action_space(
                self._spec.actions, flattened=flatten_branches
            )
            self.observation_space = batch_space(self.single_observation_space, self.num_envs)
            self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = camera.metadata(render_mode, [self._spec])
        self.metadata["autoreset_mode"] = self.autoreset_mode
        # A slot rests from the step that returns its end until its next start is returned.
        self._resting = np.zeros(self.num_envs, bool)
        # Until a reset has been completed, the next one must cover these slots.
        self._unready = np.ones(self.num_envs, bool)

    @property
    def behavior(self) -> str:
        """The full name of the behavior that this env serves."""
        return self._spec.name

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, Info]:
        """Slot i gets `seed + i`. `options["reset_mask"]` names the slots to reset, if not all.

        An unmodified build has one seed for each player, and takes its first slot's.

        The mask can name all of a player's slots at any time. A slot that shares its player with
        others can be reset alone only after its end, and without a seed or options. To restart one
        in mid-episode, use `AgentPool.restart`.
        """
        given = options if isinstance(options, dict) else {}
        mask = self._as_mask(given.get("reset_mask"))
        # The mask stays in the caller's dict, since Gymnasium's wrappers read it after this call.
        rest = {key: given[key] for key in given if key != "reset_mask"} if given else options
        slots = self._slots
        players = self._players_to_reset(mask, specific=seed is not None or bool(rest))
        refuse_faulty_recorder(self.autoreset_mode)
        with self._pool.guard:
            self._reset_players(players, seed, rest)
            self._reset_scenes(self._resting & np.isin(slots.player, slots.player[mask]))
            if isinstance(seed, int):
                super().reset(seed=seed)
            self._retry.forget()
            self._started, self._unready = False, mask
            slots.drain()
            slots.clear_outcomes()
            if self.autoreset_mode is AutoresetMode.DISABLED:
                self._pool.release()
            slots.fill(mask)
            self._resting &= ~mask
            self._started = True
            return slots.observe(mask)

    def step(self, actions: Any) -> Outcome:
        """Send one action for each slot. After a timeout or Ctrl-C, call it again."""
        checked = self._checked(actions)
        outcome: Outcome = self._retry.step([checked], lambda: self._send(checked), self._outcome)
        return outcome

    def render(self) -> tuple[Any, ...] | None:
        """One frame for each slot: the camera's picture in the observation that it last gave."""
        if self.render_mode is None:
            return None
        show_ends = self.autoreset_mode is not AutoresetMode.SAME_STEP
        obs = self._slots.observe(None, show_ends=show_ends)[0] if self._started else None
        return tuple(camera.frames(self._spec, obs))

    def _checked(self, actions: Any) -> CheckedActions:
        if not self._started:
            raise refusals.needs_reset("step")
        disabled = self.autoreset_mode is AutoresetMode.DISABLED
        if disabled and self._resting.any() and self._retry.sent is None:
            raise UsageError(
                f"The slots {np.flatnonzero(self._resting)[:20].tolist()} have ended. Call "
                "reset(options={'reset_mask': terminated | truncated}) before the next step()."
            )
        return check_actions(
            self._spec.actions, actions, self.num_envs, flattened=self.flatten_branches
        )

    def _step_async(self, actions: Any) -> None:
        checked = self._checked(actions)
        with self._pool.guard:
            self._retry.start([checked], lambda: self._send(checked))

    def _step_wait(self) -> Outcome:
        if self._retry.sent is None:
            raise UsageError("step_wait() has no step to wait for. Call step_async() first.")
        outcome: Outcome = self._retry.step(None, lambda: None, self._outcome)
        return outcome

    def _send(self, actions: CheckedActions) -> None:
        if self.autoreset_mode is AutoresetMode.NEXT_STEP:
            self._pool.release()  # this comes first, so that their begins go with this reply
            self._slots.send(actions, ~self._resting)
        else:
            self._slots.send(actions, None)
        self._slots.clear_outcomes()  # the players are already at work

    def _outcome(self) -> Outcome:
        slots = self._slots
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            if self._pool.options.scene_reset:
                slots.fill(None, ends_suffice=True)
                self._reset_scenes(slots.ended)
            slots.fill(None)
            obs, info = slots.observe(None)
            slots.add_final(info)
        else:
            self._reset_scenes(self._resting)
            slots.fill(None, ends_suffice=True)
            obs, info = slots.observe(None, show_ends=True)
            self._resting = slots.ended.copy()
        return obs, slots.reward, slots.ended & ~slots.truncated, slots.truncated, info

    def _reset_players(self, players: list[int], seed: Any, options: Any) -> None:
        """An unplayed episode cannot wait for its player's parked agents, so it begins anew too."""
        begun, slots = self._slots.begun, self._slots.of_player
        uneven = [each for each in players if begun[slots[each]].any() != begun[slots[each]].all()]
        self._pool.reset(seed, options, players=sorted({*players} - {*uneven}))
        if uneven:
            self._pool.reset(seed, options, players=uneven, unplayed=Unplayed.RESTART)

    def _reset_scenes(self, ended: Array) -> None:
        """Reset the players that are due for it, once their slots' ends have been taken in."""
        slots = self._slots.of_player
        if due := [each for each in self._pool.due_for_reset() if ended[slots[each]].all()]:
            self._pool.reset(players=due)
            self._slots.drain()

    def _set_pace(self, player: int, agents: list[int], levels: Mapping[int, int]) -> None:
        parking = [levels.get(agent) == Level.EPISODE_AGENT for agent in agents]
        shared, hold = len(agents) > 1, self.autoreset_mode is AutoresetMode.NEXT_STEP
        if shared and hold and not all(parking):
            raise SceneError(
                "NEXT_STEP needs a slot to wait while the others move, but the agents "
                f"{agents[:20]} share a player, and Unity moves them together. Use SAME_STEP or "
                "DISABLED as the autoreset_mode, or one agent in each player, or derive the "
                "agents from the Unity package's EpisodeAgent."
            )
        if self.autoreset_mode is AutoresetMode.DISABLED and self._pool.options.single_step:
            # One-action episodes may take unequal time. All end in each step, so all can wait.
            hold = all(parking)
        lockstep = shared and any(parking)
        ahead = lockstep and not hold
        self._pool.pace(player, ahead=ahead, lockstep=lockstep, hold=hold, together=True)

    def _as_mask(self, given: Any) -> Array:
        if given is None:
            return np.ones(self.num_envs, bool)
        try:
            mask = np.array(given)
        except ValueError:
            mask = np.array(())
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise UsageError(
                f"reset_mask={given!r:.200} cannot be used. Pass {self.num_envs} booleans, at "
                "least one of them true."
            )
        if not self._started and (self._unready & ~mask).any():
            raise UsageError("The other slots have no episode yet. Reset them all first.")
        if self._retry.sent is not None and not mask.all():
            raise UsageError(
                "The previous step() was cut short, and the other slots still wait for its "
                "outcome. Call step() again with the same actions, or reset all slots."
            )
        return mask

    def _players_to_reset(self, mask: Array, *, specific: bool) -> list[int]:
        players, ended = [], self._slots.begun
        if self.autoreset_mode is AutoresetMode.DISABLED:
            # If all of a player's agents ended between two ticks, none has begun again yet.
            ended |= self._resting
        for player, own in enumerate(self._slots.of_player):
            if mask[own].all():
                players.append(player)
            elif mask[own].any() and (specific or not ended[own][mask[own]].all()):
                chosen = np.flatnonzero(mask[own]) + own.start
                raise UsageError(
                    f"The slots {chosen[:20].tolist()} share a player "
                    "with others, which would have to move while these restart. Only slots that "
                    "have ended can be reset alone, and without a seed or options. Reset all of "
                    "the player's slots, or use AgentPool.restart with the Unity package."
                )
        return players


def _as_mode(mode: AutoresetMode | str) -> AutoresetMode:
    for each in AutoresetMode:
        if mode is each or (isinstance(mode, str) and mode in (each.value, each.name)):
            return each
    choices = ", ".join(each.name for each in AutoresetMode)
    raise UsageError(
        f"autoreset_mode={mode!r:.80} is none of Gymnasium's AutoresetMode: {choices}."
    )
