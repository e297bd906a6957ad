"""Readers for envs that step all their slots at once: Gymnasium's and Stable-Baselines3's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from unitybridge._front.gymnasium.batched_infos import batched, by_slot
from unitybridge._readers.reader import EnvReader, end_kind, unwrapped
from unitybridge._values.steps import Array, Info, StepKind, put, take

_NO_EPISODE: Final = -1
# Under SAME_STEP these stand beside a new episode's first info, and belong to the one before.
_OF_THE_STEP: Final = ("episode", "group_reward", "member_reward")


class VectorReader(EnvReader):
    """A Gymnasium vector env in any autoreset mode. A slot between episodes has no row."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = self._spaces(env)
        self._mode = self._autoreset_mode()
        self._episode = np.full(env.num_envs, _NO_EPISODE)  # by slot
        # The latest of each, for all slots. `_seen` is what `observe` has made of `_obs`.
        self._obs: Any = None
        self._info: Any = None
        self._actions: Any = None
        self._seen: Any = None

    @property
    def ready(self) -> bool:
        playing = self._episode != _NO_EPISODE
        return bool(playing.all() if self._mode is AutoresetMode.DISABLED else playing.any())

    def read_on(self) -> None:
        if self._mode is AutoresetMode.DISABLED:
            idle = self._episode == _NO_EPISODE
            self._begin(idle, self._read(*self.env.reset(options={"reset_mask": idle.copy()})))
        else:
            self._step(self._actions)

    def play(self, policy: Callable[..., Any]) -> None:
        self._step(policy(self._obs, self._info))

    def forget(self) -> None:
        super().forget()
        self._episode[:] = _NO_EPISODE

    def _spaces(self, env: Any) -> tuple[Any, Any]:
        return env.single_observation_space, env.single_action_space

    def _autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode(self.env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    def _reset_env(self, seed: Any, options: Info | None) -> Any:
        return self.env.reset(seed=seed, options=options)

    def _step_env(self, actions: Any) -> Any:
        return self.env.step(actions)

    def _begins(self, info: Info) -> bool:
        return True

    def _reset(self, seed: Any, options: Info | None) -> None:
        if len(slots := np.flatnonzero(self._episode != _NO_EPISODE)):
            seen = take(self._seen, slots)
            self._add(slots, self._episode[slots], StepKind.ABORT, seen, [])
            self._episode[:] = _NO_EPISODE
        self._begin(self._episode == _NO_EPISODE, self._read(*self._reset_env(seed, options)))

    def _send(self, actions: Any) -> None:
        playing = self._episode != _NO_EPISODE
        if not playing.all():  # an idle slot needs an action and ignores it, so it gets another's
            actions = take(actions, np.maximum(playing.cumsum() - 1, 0))
        self._step(actions)

    def _step(self, actions: Any) -> None:
        obs, reward, terminated, truncated, info = self._step_env(actions)
        self._actions, infos = actions, self._read(obs, info)
        done, playing = np.logical_or(terminated, truncated), self._episode != _NO_EPISODE
        slots = np.flatnonzero(playing)
        seen, row_infos = take(self._seen, slots), [infos[slot] for slot in slots.tolist()]
        kinds = np.full(len(slots), StepKind.MID, np.int8)
        for row in np.flatnonzero(done[slots]).tolist():
            if self._mode is AutoresetMode.SAME_STEP:
                final_obs, row_infos[row] = _of_the_end(row_infos[row])
                put(seen, np.array([row]), self.observe(final_obs, _masks([row_infos[row]])))
            kinds[row] = end_kind(row_infos[row])
        if len(slots):
            outcome = np.asarray(reward)[slots], np.logical_not(terminated)[slots]
            self._add(slots, self._episode[slots], kinds, seen, row_infos, *outcome)
        self._episode[done] = _NO_EPISODE
        self._begin(
            ~playing | done if self._mode is AutoresetMode.SAME_STEP else ~playing & ~done, infos
        )

    def _read(self, obs: Any, info: Info | list[Info]) -> list[Info]:
        """Keep what the env has returned, and give each slot's info as a dict of its own."""
        self._obs, self._info = obs, info
        if isinstance(info, list):  # as from Gymnasium's DictInfoToList
            infos = [dict(each) for each in info]
        else:
            infos = by_slot(_with_slot_flags(info, len(self._episode)), len(self._episode))
        self._seen = self.observe(obs, _mask_column(info, infos))
        return infos

    def _begin(self, idle: Array, infos: list[Info]) -> None:
        slots = np.array([slot for slot in np.flatnonzero(idle) if self._begins(infos[slot])])
        if len(slots):
            self._episode[slots] = self._new_episodes(len(slots))
            firsts = [_of_the_start(infos[slot]) for slot in slots]
            self._add(slots, self._episode[slots], StepKind.FIRST, take(self._seen, slots), firsts)


class GroupReader(VectorReader):
    """A `UnityGroupEnv`, in which a row is a whole group. One that stands empty has no row."""

    def _begins(self, info: Info) -> bool:
        return "clean_start" in info


class SB3Reader(VectorReader):
    """A `VecEnv`, read as a Gymnasium vector env under SAME_STEP whose `info` is a list."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._has_masks = not isinstance(env.action_space, spaces.Box) and env.has_attr(
            "action_masks"
        )

    def play(self, policy: Callable[..., Any]) -> None:
        """The policy gets its info as a Gymnasium vector env would give it."""
        infos = {
            slot: {key: info[key] for key in info if key not in ("final_obs", "final_info")}
            for slot, info in enumerate(self._info)
        }
        self._step(policy(self._obs, batched(infos, len(infos))))

    def _spaces(self, env: Any) -> tuple[Any, Any]:
        return env.observation_space, env.action_space

    def _autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP

    def _reset_env(self, seed: Any, options: Info | None) -> Any:
        if isinstance(seed, list):
            unwrapped(self.env)._seeds = list(seed)  # SB3's seed() gives only consecutive seeds
        elif seed is not None:
            self.env.seed(seed)
        if options is not None:
            self.env.set_options(options)
        obs = self.env.reset()
        return obs, self._with_action_masks(unwrapped(self.env).reset_infos)

    def _step_env(self, actions: Any) -> Any:
        obs, reward, done, given = self.env.step(actions)
        infos, truncated = list(given), np.zeros(len(done), bool)
        for slot in np.flatnonzero(done).tolist():
            last = dict(infos[slot])
            final = {"final_obs": last.pop("terminal_observation", None), "final_info": last}
            infos[slot] = unwrapped(self.env).reset_infos[slot] | final
            truncated[slot] = last.get("TimeLimit.truncated", False)
        return obs, reward, done & ~truncated, truncated, self._with_action_masks(infos)

    def _with_action_masks(self, infos: list[Info]) -> list[Info]:
        if not self._has_masks:
            return list(infos)
        masks = self.env.env_method("action_masks")
        return [info | {"action_mask": mask} for info, mask in zip(infos, masks, strict=True)]


def _masks(infos: list[Info]) -> list[Any]:
    return [info.get("action_mask") for info in infos]


def _mask_column(info: Any, infos: list[Info]) -> Array | list[Any]:
    """All slots' action masks, as one array if the env has given them so."""
    column = info.get("action_mask") if isinstance(info, dict) else None
    if isinstance(column, np.ndarray) and column.dtype != object:
        return column if np.all(info.get("_action_mask", True)) else _masks(infos)
    return _masks(infos)


def _with_slot_flags(info: Info, count: int) -> Info:
    """Some vector envs leave out the `_key` that says which slots have a key. Then all have it."""
    bare = [key for key in info if f"_{key}" not in info and not key.startswith("_")]
    return info | {f"_{key}": np.ones(count, bool) for key in bare}


def _of_the_end(info: Info) -> tuple[Any, Info]:
    """The last observation and info of the episode that has ended under SAME_STEP."""
    of_the_step = {key: info[key] for key in _OF_THE_STEP if key in info}
    return info.get("final_obs"), of_the_step | info.get("final_info", {})


def _of_the_start(info: Info) -> Info:
    return {key: info[key] for key in info if key not in ("final_obs", "final_info", *_OF_THE_STEP)}
