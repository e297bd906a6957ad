"""`UnityTorchRLEnv`: each agent of each player as one row of a batched TorchRL env.

TorchRL's `GymWrapper` is right for `UnityEnv`, and for `UnityVectorEnv` with autoreset disabled.
Arenas that share a player cannot wait for a reset, and `GymWrapper` misreads the one mode that
serves them. This env shows an ended row's last observation, and keeps the first one of the episode
that Unity has begun until TorchRL asks for it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from unitybridge._engine import Policy, Source
from unitybridge._front.gymnasium.adapter import VectorAdapter
from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._front.gymnasium.vector_env import UnityVectorEnv
from unitybridge._values.errors import UsageError, needs_extra
from unitybridge._values.seeds import check_seed
from unitybridge._values.steps import Array, Info, take

with needs_extra("torchrl", "unitybridge.torchrl"):
    import torch
    from tensordict import TensorDict, TensorDictBase
    from torchrl import data  # type: ignore[import-untyped]
    from torchrl.envs import EnvBase  # type: ignore[import-untyped]

__all__ = ["UnityTorchRLEnv"]


class UnityTorchRLEnv(VectorAdapter, EnvBase):  # type: ignore[misc]
    """Fits the scenes that `UnityVectorEnv` fits. Its batch size is the number of agents.

    Beside `observation` it gives `group_reward`, `aborted` (true on the row that a relaunch left
    without an outcome) and, with discrete actions, `action_mask`. Discrete actions are indices.
    With `episode_stats=True`, `episode` holds `r`, `l` and `t` on a last step, and zeros otherwise.
    `set_seed` applies to the next `reset`, which also takes `options=`.

    With `groups=True` it fits the scenes of `UnityGroupEnv`, and a row is a group. As in TorchRL's
    multi-agent envs, the key `agents` then holds each member's `observation`, `action` and
    `action_mask`, a `mask` of those that are alive, and their `member_reward`.

    Args:
        sources, behavior, others, flatten_branches: as in `UnityVectorEnv`.
        device: where the tensors go.
        **options: those of `UnityVectorEnv`, such as `render_mode` and `episode_stats`.
    """

    def __init__(
        self,
        sources: Source | list[Source],
        *,
        behavior: str | None = None,
        others: Mapping[str, Policy] | None = None,
        flatten_branches: bool = False,
        device: torch.device | str | None = None,
        groups: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(device=device)
        options |= {"behavior": behavior, "others": others, "flatten_branches": flatten_branches}
        env = self._launch(sources, UnityGroupEnv if groups else UnityVectorEnv, **options)
        self._groups = groups
        count = env.num_envs
        self.batch_size = torch.Size([count])
        self._next_seed: int | None = None
        self._ended = np.zeros(count, bool)
        self._newest: tuple[Any, Info] = None, {}
        self._finals: Any = None  # the last observations of the rows that have ended
        obs_space = env.member_observation_space if groups else env.single_observation_space
        action_space = env.member_action_space if groups else env.single_action_space
        observed = data.Composite(observation=_spec(obs_space))
        if size := _mask_size(action_space):
            observed["action_mask"] = _flags(size)
        actions = data.Composite(action=_spec(action_space))
        if groups:
            observed["member_reward"] = data.Unbounded((1,))
            observed["mask"] = data.Categorical(2, dtype=torch.bool)
            observed = data.Composite(agents=observed.expand(env.max_members))
            actions = data.Composite(agents=actions.expand(env.max_members))
        observed["group_reward"], observed["aborted"] = data.Unbounded((1,)), _flags(1)
        if self._pool.options.episode_stats:
            observed["episode"] = data.Composite({key: data.Unbounded((1,)) for key in "rlt"})
        self.observation_spec = observed.expand(count)
        self.full_action_spec = actions.expand(count)
        self.reward_spec = data.Unbounded((count, 1))
        ends = {key: _flags(1) for key in ("done", "terminated", "truncated")}
        self.full_done_spec = data.Composite(ends).expand(count)
        self.is_closed = False

    def close(self, *, raise_if_closed: bool = True) -> None:
        """Stop the players. Safe to call twice."""
        super().close()
        self.is_closed = True

    def render(self) -> Array | None:
        """Each row's camera, for `PixelRenderTransform`. An ended row shows its last picture."""
        if (shown := self._unity.render()) is None:
            return None
        frames = np.stack(shown)
        for row in np.flatnonzero(self._ended).tolist():
            obs = self._finals[row]
            obs = take(obs["members"], int(obs["alive"].argmax())) if self._groups else obs
            frames[row] = self._frame(obs)
        return frames

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = None if seed is None else check_seed(seed)

    def _reset(
        self, tensordict: TensorDictBase | None = None, *, options: Info | None = None, **_: Any
    ) -> TensorDictBase:
        asked = None if tensordict is None else tensordict.get("_reset", None)
        rows = np.ones_like(self._ended) if asked is None else asked.reshape(-1).cpu().numpy()
        # A seed waits for a reset of every row, since rows that share a player have one.
        seed = self._next_seed if rows.all() else None
        if seed is not None or options or (rows & ~self._ended).any():
            everything = {**(options or {}), "reset_mask": rows}
            self._newest = self._unity.reset(seed=seed, options=everything)
        if rows.all():
            self._next_seed = None
        self._ended &= ~rows
        obs, info = self._newest
        return self._rows(obs, info.get("action_mask"), {})

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        if self._ended.any():
            raise UsageError(
                f"The rows {np.flatnonzero(self._ended)[:20].tolist()} have ended. Reset them "
                "first, as collectors, step_and_maybe_reset() and "
                "rollout(break_when_any_done=False) do."
            )
        action = tensordict.get(("agents", "action") if self._groups else "action")
        obs, reward, terminated, truncated, info = self._unity.step(
            action.to_dict() if isinstance(action, TensorDictBase) else action
        )
        self._newest, self._ended = (obs, info), terminated | truncated
        self._finals, finals = info.get("final_obs"), info.get("final_info", {})
        outcome: dict[Any, Any] = {"reward": reward, "group_reward": info.get("group_reward")}
        outcome |= {"terminated": terminated, "truncated": truncated}
        outcome |= {"done": self._ended, "aborted": finals.get("aborted")}
        if "episode" in info:
            outcome |= {("episode", key): info["episode"][key] for key in "rlt"}
        rows = self._rows(obs, info.get("action_mask"), outcome)
        for row in np.flatnonzero(self._ended).tolist():
            last = self._seen(self._finals[row], take(finals.get("action_mask"), row))
            rows[row].update_(TensorDict(last, device=self.device))
        if self._groups:
            rows["agents", "member_reward"][..., 0] = torch.as_tensor(info["member_reward"])
        return rows

    def _seen(self, obs: Any, mask: Array | None) -> Info:
        masks = {} if mask is None else {"action_mask": mask}
        if self._groups:
            return {"agents": {"observation": obs["members"], "mask": obs["alive"], **masks}}
        return {"observation": obs, **masks}

    def _rows(self, obs: Any, mask: Array | None, columns: Info) -> TensorDictBase:
        rows: TensorDictBase = self.observation_spec.zero().update(self.full_done_spec.zero())
        if "reward" in columns:
            rows.update(self.full_reward_spec.zero())
        given = {key: column[:, None] for key, column in columns.items() if column is not None}
        return rows.update_(TensorDict(given | self._seen(obs, mask), self.batch_size))


def _flags(size: int) -> data.TensorSpec:
    return data.Binary(size, dtype=torch.bool)


def _mask_size(space: Space[Any]) -> int:
    if isinstance(space, spaces.Dict):
        return _mask_size(space["discrete"])
    return 0 if isinstance(space, spaces.Box) else spaces.flatdim(space)


def _spec(space: Space[Any]) -> data.TensorSpec:
    if isinstance(space, spaces.Dict):
        return data.Composite({key: _spec(part) for key, part in space.items()})
    if isinstance(space, spaces.Discrete):
        return data.Categorical(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return data.MultiCategorical(space.nvec.tolist())
    assert isinstance(space, spaces.Box)
    if not space.is_bounded():
        return data.Unbounded(space.shape)
    low, high = torch.tensor(space.low), torch.tensor(space.high)
    return data.Bounded(low, high, space.shape, dtype=low.dtype)
