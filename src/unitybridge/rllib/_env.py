"""`UnityMultiAgentEnv`: a scene's steps as RLlib's dicts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Final, TypeAlias

import numpy as np
from gymnasium import Space, spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from unitybridge._front import camera
from unitybridge._front.base import FrontEnd
from unitybridge._front.named_rows import Row, agent_name
from unitybridge._front.spaces import action_space, observation_space
from unitybridge._values.actions import CheckedActions, check_actions, mask_size
from unitybridge._values.errors import UsageError
from unitybridge._values.infos import row_info
from unitybridge._values.seeds import check_seed
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, StepKind
from unitybridge.rllib._episode import News, RLlibEpisode
from unitybridge.rllib._settings import parse

ByName: TypeAlias = dict[Any, Any]
Outcome: TypeAlias = tuple[ByName, ByName, ByName, ByName, ByName]

_NAMES_PER_AGENT: Final = 8
_FEWEST_NAMES: Final = 64
_CHECKERS_RESET: Final[tuple[int, Info]] = (42, {})  # in ray.rllib.utils.pre_checks.env


class UnityMultiAgentEnv(FrontEnd, MultiAgentEnv):
    """Every agent of one player. `make_config` gives a config that uses it.

    Each of Unity's episodes is one RLlib agent, with a name such as `Striker_team1_7`. RLlib's
    episode ends when all of them have. Where they never end together, it is cut now and then:
    the agents are truncated and go on under new names, and Unity notices nothing.

    A cut comes once half the names are used, or after `horizon` steps. It needs a step on which no
    action waits for its outcome, because RLlib cannot carry an action into its next episode. Some
    scenes have none: agents with different Decision Steps, or several turn-based games in one
    player. When their names run out, or after ten horizons, they get a `SceneError`. With
    `lossy_cuts` RLlib never sees such an action's outcome, even a terminal, and a larger
    `max_agents` and `horizon` make that rarer. In the last step of an RLlib episode, only
    `truncateds["__all__"]` marks the truncated agents.

    Each player gets a random seed, whatever its `Player` says. `config.debugging(seed=)` costs a
    second launch, and RLlib then gives a restarted runner its old seed. RLlib tries each new env
    with seed 42 and one random action, which may be a masked one. The env ignores that seed and
    plays on from that step. `config.environment(disable_env_checking=True)` leaves the check out.

    Images are channel-last floats from 0 to 1, as RLlib's CNNs expect. The parameters below are
    the keys of `env_config`. By default `horizon` is 1,000, and the switches are off.

    Other Parameters:
        source: a build's path, a `Player` or a `testing.FakePlayer`. Each env launches its own,
            with a seed of its own, which `config.debugging(seed=)` makes repeatable.
        late_behaviors: behaviors or teams that do not decide on the first step. RLlib needs their
            spaces in advance, so the scene is played with random actions until they have spoken.
        max_agents: the names for each behavior in one RLlib episode. By default 8 for each agent
            that the scene starts with, and at least 64.
        horizon: the steps after which RLlib's episode is cut.
        lossy_cuts: allow a cut while an action is still out, in scenes where one always is. That
            action gets a row with `info["aborted"]` in place of its outcome.
        flatten_branches: offer the discrete branches as one `Discrete` of all combinations.
        flatten_observations: join the sensors into one vector, in Unity's order, since RLlib's
            default models take only that or one image. An only sensor that is an image stays one.
        mask_in_observation: observe `{"action_mask": ..., "observations": ...}` where there are
            discrete actions, as RLlib's masking modules expect.
        options: any of `UnityEnv`'s, each under its own name, such as `group_reward_weight`.
    """

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        self._settings, options = parse(config)
        super().__init__()  # type: ignore[no-untyped-call]
        self.render_mode = camera.check_mode(self._settings.render_mode)
        self._shown: dict[tuple[str, int], Row] = {}  # each agent's newest row, for `render`
        self._runner = getattr(config, "worker_index", None) or 0
        self._asked: dict[str, Row] = {}
        self._was_reset = False
        self._times_episodes = options.episode_stats
        options = dataclasses.replace(options, episode_stats=True)  # `log_returns` reads them
        self._on_trial = True  # RLlib has kept none of the steps so far
        with self._open_pool(self._settings.unseeded_source(), options) as pool:
            self._specs = pool.behaviors.specs
            self._episode = RLlibEpisode(pool, self._settings.horizon, self._settings.lossy_cuts)
            population = len(next(iter(pool.connect()[0].agents.values())))
            self._episode.meet(self._settings.late_behaviors)
        self.metadata = camera.metadata(self.render_mode, self._specs.values())
        capacity = self._settings.max_agents or max(_FEWEST_NAMES, _NAMES_PER_AGENT * population)
        self._episode.capacity = dict.fromkeys(self._specs, capacity)
        self.observation_spaces, self.action_spaces = {}, {}
        for behavior, spec in self._specs.items():
            names = [agent_name(behavior, number) for number in range(capacity)]
            self.observation_spaces |= dict.fromkeys(names, self._observation_space(spec))
            self.action_spaces |= dict.fromkeys(names, self._action_space(spec))
        self.agents, self.possible_agents = [], list(self.action_spaces)

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[ByName, ByName]:
        """After an end or a cut, Unity gets no command unless there is a seed or options."""
        # RLlib tries each new env with one seed, which would make all runners play alike.
        trial = not self._was_reset and (seed, options) == _CHECKERS_RESET
        seed = None if seed is None or trial else self._own_seed(seed)
        episode = self._episode
        with self._pool.guard:
            plays_on = episode.under_way and (self._on_trial or not episode.names)
            if seed is not None or options or not plays_on:
                self._pool.reset(seed, options)
            episode.end()
            self._retry.forget()
            self._was_reset, self._on_trial = True, trial
            joined = episode.begin()
        self.agents = list(joined)
        infos = {name: self._first_info(row) for name, row in joined.items()}
        return {name: self._observe(row) for name, row in joined.items()}, infos

    def step(self, action_dict: ByName) -> Outcome:  # type: ignore[override]
        """Send an action for each agent that has just observed and has not ended."""
        episode = self._episode
        if self._retry.sent is None:
            if not episode.names:
                when = "after the episode ended" if self._was_reset else "before any episode began"
                raise UsageError(f"step() was called {when}. Call reset() first.")
            self._asked = {episode.names[id_]: row for id_, row in episode.waiting.items()}
        if not isinstance(action_dict, Mapping) or action_dict.keys() != self._asked.keys():
            given = list(action_dict)[:20] if isinstance(action_dict, Mapping) else action_dict
            raise UsageError(
                f"step() got actions for {given!r:.400}. Pass a dict with one for each of "
                f"{list(self._asked)[:20]}. Nothing was sent."
            )
        rows = self._asked
        actions = [self._checked(name, row, action_dict[name]) for name, row in rows.items()]
        outcome: Outcome = self._retry.step(
            actions,
            lambda: self._episode.send(list(rows.values()), actions),
            lambda: self._outcome(episode.advance()),
        )
        return outcome

    def render(self) -> Array | None:  # type: ignore[override]
        """The newest picture of the first agent that has a camera, whatever its name is by now."""
        if self.render_mode is None:
            return None
        rows = [self._shown[agent] for agent in sorted(self._shown)]
        return camera.first_frame(self._specs, rows)

    def _own_seed(self, seed: int) -> int:
        """RLlib's seeds are consecutive, and overlap between runners that hold several envs."""
        return int(np.random.SeedSequence([check_seed(seed), self._runner]).generate_state(1)[0])

    def _checked(self, name: str, row: Row, action: Any) -> CheckedActions:
        spec = self._specs[row.behavior].actions
        try:
            return check_actions(spec, action, None, flattened=self._settings.flatten_branches)
        except UsageError as error:
            raise UsageError(f"The action for {name}: {error}") from None

    def _outcome(self, news: News) -> Outcome:
        shown = news.answered | news.joined | news.unanswered
        obs = {name: self._observe(row) for name, row in shown.items()}
        rewards, terminated = dict.fromkeys(shown, 0.0), dict.fromkeys(shown, False)
        truncated = dict(terminated)
        infos = {name: self._first_info(row) for name, row in news.joined.items()}
        infos |= {name: {"aborted": True, "cut": True} for name in news.unanswered}
        for name, row in news.answered.items():
            rewards[name] = row.reward
            terminated[name] = row.terminated
            # Once each agent has a flag of its own, RLlib marks them all terminated if any ever
            # was, and stops bootstrapping. So in the last step only `__all__` says truncated.
            truncated[name] = row.truncated and not news.last
            infos[name] = self._later_info(row, cut=news.last and not row.ended)
        terminated["__all__"] = news.last and all(terminated.values())
        truncated["__all__"] = news.last and not terminated["__all__"]
        self.agents = list(dict.fromkeys([*self._episode.names.values(), *shown]))
        return obs, rewards, terminated, truncated, infos

    def _info(self, row: Row) -> Info:
        spec = self._specs[row.behavior].actions
        return row_info(row.steps, row.at, spec, flattened=self._settings.flatten_branches)

    def _first_info(self, row: Row) -> Info:
        info = self._info(row) | {"continued": row.kind != StepKind.FIRST}
        info.pop("group_reward", None)  # an earlier action earned it
        return info

    def _later_info(self, row: Row, *, cut: bool) -> Info:
        info: Info = self._info(row) | ({"cut": True} if cut else {})
        if "episode" in info and not self._times_episodes:
            del info["episode"]["t"]
        return info

    def _shows_mask(self, spec: BehaviorSpec) -> bool:
        return self._settings.mask_in_observation and bool(spec.actions.branches)

    def _flattens(self, spec: BehaviorSpec) -> bool:
        is_image = [len(sensor.shape) for sensor in spec.observed] == [3]
        return self._settings.flatten_observations and not is_image

    def _observe(self, row: Row) -> Any:
        if self.render_mode:
            self._shown[row.behavior, row.steps.index.item(row.at)] = row
        obs, spec = _as_floats(row.obs), self._specs[row.behavior]
        if self._flattens(spec):
            obs = np.concatenate([*obs.values()] if isinstance(obs, dict) else [obs], axis=None)
        if self._shows_mask(spec):
            mask = self._info(row)["action_mask"].astype(np.float32)
            return {"action_mask": mask, "observations": obs}
        return obs

    def _observation_space(self, spec: BehaviorSpec) -> Space[Any]:
        floats = tuple(dataclasses.replace(each, dtype="float32") for each in spec.sensors)
        space = observation_space(dataclasses.replace(spec, sensors=floats))
        if self._flattens(spec):
            space = spaces.flatten_space(space)
        if not self._shows_mask(spec):
            return space
        size = mask_size(spec.actions.branches, flattened=self._settings.flatten_branches)
        mask = spaces.Box(0.0, 1.0, (size,), np.float32)
        return spaces.Dict({"action_mask": mask, "observations": space})

    def _action_space(self, spec: BehaviorSpec) -> Space[Any]:
        return action_space(spec.actions, flattened=self._settings.flatten_branches)


def _as_floats(obs: Any) -> Any:
    """RLlib's default models take no uint8."""
    if isinstance(obs, dict):
        return {key: _as_floats(part) for key, part in obs.items()}
    return obs / np.float32(255) if obs.dtype == np.uint8 else obs


def team_name(agent: str) -> str:
    """`Striker_team1` for `Striker_team1_7`."""
    return agent.rpartition("_")[0]


def log_returns(*, episode: Any, metrics_logger: Any, **_: Any) -> None:
    """Log the returns of Unity's own episodes. Pass it as `on_episode_step` to `callbacks`.

    It is for a config that does not come from `make_config`. There `episode_return_mean` is about
    RLlib's episodes, and adds up all agents between two cuts. This puts the mean of each runner's
    last 100 whole episodes in `result["env_runners"]["unity_return_mean"]`, under keys such as
    `Striker_team1`.
    """
    for name, info in episode.get_infos(-1).items():
        if "episode" in info:
            key = "unity_return_mean", team_name(name)
            metrics_logger.log_value(key, info["episode"]["r"], reduce="mean", window=100)
