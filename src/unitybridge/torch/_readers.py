"""How Gymnasium, Stable-Baselines3 and PettingZoo each tell of an episode's end."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Final

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array, Info
from unitybridge.torch._slots import SlotReader
from unitybridge.torch._transitions import each_array

_OF_THE_STEP: Final = ("group_reward", "member_reward")  # they belong to the action before


class SingleReader(SlotReader):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)

    def reset(self, seed: int | None, options: Info | None) -> None:
        obs, info = self.env.reset(seed=seed, options=options)
        self.abort_all()
        self.begin(0, obs, info)

    def send(self, actions: list[Array]) -> None:
        self.advance(0, *self.env.step(self.by_key(actions)[0]))

    def read_on(self) -> None:
        if not self.waiting():
            self.begin(0, *self.env.reset())


class VectorReader(SlotReader):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._sent: list[Array] = []

    def reset(self, seed: int | None, options: Info | None) -> None:
        obs, info = self.env.reset(seed=seed, options=options)
        self.abort_all()
        self._begin_idle(obs, info)

    def send(self, actions: list[Array]) -> None:
        actions, waiting = self.as_sampled(actions), self.waiting()
        if len(waiting) < self.env.num_envs:
            # NEXT_STEP wants an action for the slots that it is about to reset, and ignores it.
            given, actions = actions, [batch.copy() for batch in self._sent]
            for batch, rows in zip(actions, given, strict=True):
                batch[waiting] = rows
        self._step(actions)

    def read_on(self) -> None:
        if self._mode is AutoresetMode.NEXT_STEP:
            while not self.waiting():
                self._step(self._sent)
        elif len(waiting := self.waiting()) < self.env.num_envs:
            idle = ~np.isin(np.arange(self.env.num_envs), waiting)
            self._begin_idle(*self.env.reset(options={"reset_mask": idle}))

    def _step(self, actions: list[Array]) -> None:
        obs, reward, terminated, truncated, infos = self.env.step(self._action.build(actions))
        self._sent = actions
        for slot, now in enumerate(iterate(self.env.observation_space, obs)):
            info, outcome = _info_of(infos, slot), (reward[slot], terminated[slot], truncated[slot])
            if self._mode is AutoresetMode.SAME_STEP and (terminated[slot] or truncated[slot]):
                self.advance(slot, info.pop("final_obs"), *outcome, self._last_info(info))
                self.begin(slot, now, info)
            else:
                self.advance(slot, now, *outcome, info)

    def _last_info(self, info: Info) -> Info:
        return dict(info.pop("final_info", {}))

    def _begin_idle(self, obs: Any, infos: Info) -> None:
        busy = set(self.waiting())
        for slot, now in enumerate(iterate(self.env.observation_space, obs)):
            if slot not in busy:
                self.begin(slot, now, _info_of(infos, slot))


class GroupReader(VectorReader):
    """A `UnityGroupEnv`, in which a row is a whole group. One that stands empty has no row."""

    def begin(self, key: Hashable, obs: Any, info: Info) -> None:
        if "clean_start" in info:
            super().begin(key, obs, {name: info[name] for name in info.keys() - _OF_THE_STEP})

    def send(self, actions: list[Array]) -> None:
        given, waiting = self.as_sampled(actions), self.waiting()
        batches = [np.zeros((self.env.num_envs, *rows.shape[1:]), rows.dtype) for rows in given]
        for batch, rows in zip(batches, given, strict=True):
            batch[waiting] = rows
        self._step(batches)

    def read_on(self) -> None:
        """Some group decides in every step."""

    def _last_info(self, info: Info) -> Info:
        return super()._last_info(info) | {name: info[name] for name in _OF_THE_STEP}

    def _mask_of(self, obs: Any, info: Info) -> Array | None:
        """The members' masks go end to end."""
        return info["action_mask"].reshape(1, -1).copy() if self._action.choices else None


def _info_of(infos: Info, slot: int) -> Info:
    """One slot's share of a vector env's info, where `_key` marks the slots that have `key`."""
    return {
        key: _info_of(value, slot) if isinstance(value, dict) else value[slot]
        for key, value in infos.items()
        if not (key.startswith("_") and key[1:] in infos)
        and (f"_{key}" not in infos or infos[f"_{key}"][slot])
    }


class SB3Reader(SlotReader):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)
        self._has_masks = bool(self._action.choices) and env.has_attr("action_masks")

    def reset(self, seed: int | None, options: Info | None) -> None:
        if seed is not None:
            self.env.seed(seed)
        if options is not None:
            self.env.set_options(options)
        obs = self.env.reset()
        self.abort_all()
        for slot, (now, mask) in enumerate(self._by_slot(obs)):
            self.begin(slot, now, self.env.unwrapped.reset_infos[slot] | mask)

    def send(self, actions: list[Array]) -> None:
        obs, reward, done, infos = self.env.step(self._action.build(self.as_sampled(actions)))
        for slot, (now, mask) in enumerate(self._by_slot(obs)):
            info = infos[slot]
            if done[slot]:
                cut = info.get("TimeLimit.truncated", False)
                self.advance(slot, info["terminal_observation"], reward[slot], not cut, cut, info)
                self.begin(slot, now, self.env.unwrapped.reset_infos[slot] | mask)
            else:
                self.advance(slot, now, reward[slot], False, False, info | mask)

    def read_on(self) -> None:
        """A VecEnv resets by itself."""

    def _by_slot(self, obs: Any) -> list[tuple[Any, Info]]:
        masks = self.env.env_method("action_masks") if self._has_masks else None
        return [
            (
                each_array(lambda batch, slot=slot: batch[slot], obs),
                {} if masks is None else {"action_mask": masks[slot]},
            )
            for slot in range(self.env.num_envs)
        ]


class _PettingZooReader(SlotReader):
    def __init__(self, env: Any) -> None:
        names = getattr(env, "possible_agents", None) or getattr(env, "agents", None)
        self._unused_resets: list[Any] = []
        if not names:  # only after a reset does it name an agent whose spaces can be asked for
            self._unused_resets.append(env.reset())
            names = env.agents
        self._first = names[0]
        super().__init__(env, env.observation_space(names[0]), env.action_space(names[0]))
        self._slots: dict[Any, int] = {}
        for name in names:
            self.slot(name)

    def slot(self, key: Any) -> int:
        if key not in self._slots:
            found = (self.env.observation_space(key), self.env.action_space(key))
            if found != (self.observation_space, self.action_space):
                raise UsageError(
                    f"Agents {self._first!r} and {key!r} have different spaces, so they cannot "
                    "share a batch. Use AgentPool, with one Pairing for each behavior."
                )
            self._slots[key] = len(self._slots)
        return self._slots[key]

    def read_on(self) -> None:
        if not self.waiting():
            self.reset(None, None)

    def _reset_env(self, seed: int | None, options: Info | None) -> Any:
        """The reset that found the spaces serves as the first, so that no episode begins twice."""
        unused, self._unused_resets = self._unused_resets, []
        if unused and seed is None and options is None:
            return unused[0]
        return self.env.reset(seed=seed, options=options)


class ParallelReader(_PettingZooReader):
    def reset(self, seed: int | None, options: Info | None) -> None:
        obs, infos = self._reset_env(seed, options)
        self.abort_all()
        for name in self.env.agents:
            self.begin(name, obs[name], infos.get(name, {}))

    def send(self, actions: list[Array]) -> None:
        obs, reward, terminated, truncated, infos = self.env.step(self.by_key(actions))
        self.answered()
        for name, now in obs.items():
            outcome = (reward[name], terminated[name], truncated[name])
            self.advance(name, now, *outcome, infos.get(name, {}))


class AECReader(_PettingZooReader):
    def reset(self, seed: int | None, options: Info | None) -> None:
        self._reset_env(seed, options)
        self.abort_all()
        self._find_turn()

    def send(self, actions: list[Array]) -> None:
        (action,) = self.by_key(actions).values()
        self.env.step(action)
        self.answered()

    def read_on(self) -> None:
        self._find_turn()
        super().read_on()

    def _find_turn(self) -> None:
        while self.env.agents and not self.waiting():
            self.advance(self.env.agent_selection, *self.env.last())
            if not self.waiting():
                self.env.step(None)  # how an AEC env lets go of an agent that has ended
