"""What the two PettingZoo envs share: the player, each agent's spaces, infos and actions."""

from __future__ import annotations

import dataclasses
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

import numpy as np
from gymnasium import Space

from unitybridge._engine import Behaviors, Policy, Source, Unplayed
from unitybridge._front import camera, refusals, spaces
from unitybridge._front.base import FrontEnd
from unitybridge._front.callers import called_from
from unitybridge._front.named_rows import Row, agent_name
from unitybridge._front.pettingzoo.game import Game
from unitybridge._values.actions import CheckedActions, by_branch, check_actions, mask_size
from unitybridge._values.errors import SceneError, UsageError, needs_extra
from unitybridge._values.infos import row_info
from unitybridge._values.options import Options
from unitybridge._values.seeds import check_seed
from unitybridge._values.specs import ActionSpec, BehaviorSpec, without_team
from unitybridge._values.steps import Array, Info

_NAME: Final = re.compile(r"(.*)_team(-?\d+)_(?:0|[1-9]\d*)", re.DOTALL)
_OLDEST: Final = (1, 24)
_TORCHRLS_WRAPPER: Final = "torchrl.envs.libs.pettingzoo"
_RLLIBS_WRAPPER: Final = "ray.rllib.env.wrappers.pettingzoo_env"

with needs_extra("pettingzoo", "A PettingZoo env"):
    from importlib.metadata import version

    # mlagents-envs 1.1.0 pins PettingZoo 1.15, whose import can fail, so the version comes first.
    if tuple(map(int, re.findall(r"\d+", version("pettingzoo"))[:2])) < _OLDEST:
        raise ImportError(f"pettingzoo {version('pettingzoo')} is too old: it predates Gymnasium")
    from pettingzoo import AECEnv as AECEnv
    from pettingzoo import ParallelEnv as ParallelEnv


class PettingZooEnv(FrontEnd):
    """The base of both envs. `UnityParallelEnv` documents the arguments."""

    render_mode: str | None = None
    _together = False  # whether the agents must decide on the same steps
    # Whether TorchRL's wrapper for PettingZoo made the last reset, and whether it or RLlib's did.
    _for_torchrl = _for_trainer = False

    def __init__(
        self,
        source: Source,
        *,
        possible_agents: Sequence[str] | None = None,
        flatten_branches: bool = False,
        others: Mapping[str, Policy] | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if isinstance(source, list | tuple):
            raise UsageError(
                f"{type(self).__name__} takes one source. For several, use AgentPool, or an env "
                "for each."
            )
        possible = None if possible_agents is None else _checked_names(possible_agents)
        self.render_mode = camera.check_mode(render_mode)
        self.flatten_branches = flatten_branches
        self.agents: list[str] = []
        self._spaces: dict[str, tuple[BehaviorSpec, Space[Any], Space[Any]]] = {}
        self._seed: int | None = None
        with self._open_pool(source, Options.from_keywords(options), Behaviors(others)) as pool:
            [scene] = pool.connect()
            lockstep = self._together and scene.levels is not None
            pool.pace(0, lockstep=lockstep, hold=True, together=self._together)
        self.metadata = camera.metadata(render_mode, pool.behaviors.specs.values())
        self.metadata["name"] = type(self).__name__
        names = {a: agent_name(b, n) for b, ids in scene.agents.items() for n, a in enumerate(ids)}
        self._first_names = [names[agent] for agent in sorted(names)]
        if possible is None and self._together:
            possible = self._first_names
        self._game = Game(pool, possible, together=self._together)
        if possible is not None:  # PettingZoo wants it complete, or absent
            self.possible_agents = list(possible)

    @property
    def observation_spaces(self) -> dict[str, Space[Any]]:
        """For `possible_agents`, or without those for every agent that has been seen so far."""
        return {name: self.observation_space(name) for name in self._known_names()}

    @property
    def action_spaces(self) -> dict[str, Space[Any]]:
        """By name, for the same agents as `observation_spaces`."""
        return {name: self.action_space(name) for name in self._known_names()}

    def observation_space(self, agent: str) -> Space[Any]:
        """The observation space of the agent with this name."""
        return self._described(agent)[1]

    def action_space(self, agent: str) -> Space[Any]:
        """The action space of the agent with this name."""
        return self._described(agent)[2]

    def render(self) -> Array | None:
        """The newest picture of one agent's camera, as height x width x 3 bytes.

        It is that of `agent_selection` if the env has one, or else of the first in `agents`.
        """
        if self.render_mode is None:
            return None
        latest = self._game.latest
        names = [getattr(self, "agent_selection", ""), *self.agents, *self._in_order(latest)]
        rows = [latest[name] for name in names if name in latest]
        return camera.first_frame(self._pool.behaviors.specs, rows)

    def _new_game(self, seed: int | None, options: Mapping[str, Any] | None) -> dict[str, Row]:
        """Returns the first row of each agent that starts it."""
        self._for_torchrl = called_from(_TORCHRLS_WRAPPER)
        self._for_trainer = self._for_torchrl or called_from(_RLLIBS_WRAPPER)
        seed = None if seed is None else check_seed(seed)
        # Those wrappers reset once just to read the spaces, which is no reason to restart a game.
        unplayed = Unplayed.KEEP if self._for_trainer else Unplayed.RESAMPLE
        self._pool.reset(seed, options, unplayed=unplayed)
        self._game.clear()
        self._retry.forget()
        self.agents = []
        self._seed = self._seed if seed is None else seed
        self._game.begin()
        rows = self._game.waiting
        return {name: rows[name] for name in self._in_order(rows)}

    def _known_names(self) -> Iterable[str]:
        return self._game.possible or [*self._first_names, *self._game.ids]

    def _in_order(self, names: Iterable[str]) -> list[str]:
        places = self._game.possible
        return list(names) if places is None else sorted(names, key=places.__getitem__)

    def _require_game(self) -> None:
        if not self.agents:
            raise refusals.needs_reset("step", ended=bool(self._game.latest), what="game")

    def _checked(self, name: str, action: Any) -> CheckedActions:
        spec = self._described(name)[0].actions
        try:
            return check_actions(spec, action, None, flattened=self.flatten_branches)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None

    def _info(self, name: str, row: Row) -> Info:
        spec, assumed = self._pool.behaviors.specs[row.behavior], self._described(name)[0]
        if spec is not assumed and dataclasses.replace(assumed, name=spec.name) != spec:
            del self._spaces[name]
            raise SceneError(
                f"The spaces of {name!r} were asked for before it spoke, and taken from "
                f"{assumed.name!r}, but its own differ. Give its behavior another name in Unity, "
                "or ask for its spaces once it is in `agents`."
            )
        info = row_info(row.steps, row.at, spec.actions, flattened=self.flatten_branches)
        return self._shaped(info, spec.actions)

    def _absent_info(self, name: str) -> Info:
        """The info of an agent that has to be listed before Unity has said anything of it."""
        spec = self._described(name)[0].actions
        size = mask_size(spec.branches, flattened=self.flatten_branches)
        return self._shaped({"action_mask": np.ones(size, bool)} if spec.branches else {}, spec)

    def _shaped(self, info: Info, spec: ActionSpec) -> Info:
        if self._for_torchrl:
            return _for_torchrl(info, spec, episode_stats=self._pool.options.episode_stats)
        if "action_mask" in info:
            info["action_mask"] = _for_sample(info["action_mask"], spec, self.flatten_branches)
        return info

    def _described(self, name: str) -> tuple[BehaviorSpec, Space[Any], Space[Any]]:
        if name not in self._spaces:
            spec = self._spec(name)
            actions = spaces.action_space(spec.actions, flattened=self.flatten_branches)
            if self._seed is not None:  # nobody can have seeded the space of an agent that is new
                actions.seed(self._seed + zlib.crc32(name.encode()))
            self._spaces[name] = spec, spaces.observation_space(spec), actions
        return self._spaces[name]

    def _spec(self, name: str) -> BehaviorSpec:
        """A team that has not spoken yet is taken to be like another team of its behavior."""
        behavior, specs = _behavior_of(name), self._pool.behaviors.specs
        for wanted in (behavior, without_team(behavior)):
            for each, spec in specs.items():
                if wanted in (each, without_team(each)):
                    return spec
        raise UsageError(
            f"The spaces of {name!r} are not known, since Unity describes a behavior only with "
            f"its first decision, and only {list(specs)} have decided. Ask once it is in `agents`."
        )


def _behavior_of(name: object) -> str:
    """The full name of the behavior that an agent's name stands for."""
    found = _NAME.fullmatch(name) if isinstance(name, str) else None
    if found is None:
        raise UsageError(
            f"{name!r:.80} is no agent's name. A name is the behavior, the team and a number that "
            "counts from 0, as in 'Striker_team1_0'."
        )
    return f"{found[1]}?team={found[2]}"


def _checked_names(names: Sequence[str]) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple) else []
    for name in listed:
        _behavior_of(name)
    if not listed or len(set(listed)) < len(listed):
        raise UsageError(
            f"possible_agents={names!r:.200} cannot be used. Pass a list with each name once, "
            "such as ['Striker_team0_0', 'Striker_team1_0']."
        )
    return listed


def _for_torchrl(info: Info, spec: ActionSpec, *, episode_stats: bool) -> Info:
    """TorchRL turns an info into tensors, so it takes only numbers, under the first info's keys."""
    keys = ("clean_start", "reward_before_start", "seeded", "group_reward", "aborted")
    numbers = {key: info.get(key, 0.0) for key in keys}
    if episode_stats:
        numbers |= {f"episode_{key}": info.get("episode", {}).get(key, 0.0) for key in "rlt"}
    if spec.branches:  # TorchRL fails on the key `action_mask` if some actions are continuous
        numbers["discrete_mask" if spec.continuous else "action_mask"] = info["action_mask"]
    return numbers


def _for_sample(allowed: Array, spec: ActionSpec, flattened: bool) -> Any:
    """PettingZoo's users, and its tests, pass the mask straight to `action_space.sample`."""
    mask: Any = allowed.astype(np.int8)
    if len(spec.branches) > 1 and not flattened:
        mask = tuple(by_branch(mask, spec.branches))
    return {"continuous": None, "discrete": mask} if spec.continuous else mask
