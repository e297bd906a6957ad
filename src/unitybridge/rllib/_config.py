"""A whole RLlib config for a source, whose figures are about Unity's episodes."""

from __future__ import annotations

from typing import Any, Final

import numpy as np
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner

from unitybridge._engine import Pool, Source
from unitybridge._front.named_rows import agent_name
from unitybridge._values.errors import UsageError
from unitybridge.rllib._env import UnityMultiAgentEnv, team_name
from unitybridge.rllib._episode import RLlibEpisode
from unitybridge.rllib._settings import parse

_MOST_RANDOM_STEPS: Final = 100
# RLlib has filters of its own for only a few sizes of image. These fit any.
_CONV_FILTERS: Final = [[16, 4, 2], [32, 4, 2], [64, 4, 2], [128, 4, 2]]


def make_config(
    source: Source, algorithm: type[AlgorithmConfig] = PPOConfig, **env_config: Any
) -> AlgorithmConfig:
    """An RLlib config that trains on this source as it is. Change it with its usual methods.

    It launches the player once, and plays at random until an episode ends or for 100 steps, to
    find the behaviors. Each team of each behavior gets a policy, such as `Striker_team1`.
    `episode_return_mean`, `episode_len_mean` and their kin are about Unity's episodes, each of one
    agent, and `module_episode_returns_mean` has the returns by policy.

    Args:
        source: a build's path, a `Player` or a `testing.FakePlayer`.
        algorithm: the class of the config.
        **env_config: the other keys of `UnityMultiAgentEnv`'s. Here `flatten_observations` and
            `episode_stats` are on.
    """
    if not (isinstance(algorithm, type) and issubclass(algorithm, AlgorithmConfig)):
        raise UsageError(f"algorithm={algorithm!r:.80} cannot be used. Pass a class: PPOConfig.")
    env_config = {"source": source, "flatten_observations": True, **env_config}
    behaviors = _find_behaviors(env_config)
    env_config |= {"late_behaviors": behaviors, "episode_stats": True}
    config: AlgorithmConfig = (
        algorithm()
        .environment(UnityMultiAgentEnv, env_config=env_config)
        # A batch that outlasts RLlib's timeout is dropped. The player has a timeout of its own.
        .env_runners(env_runner_cls=UnityEnvRunner, sample_timeout_s=None)
        .multi_agent(
            policies={team_name(agent_name(behavior, 0)) for behavior in behaviors},
            policy_mapping_fn=lambda name, *_, **__: team_name(str(name)),
        )
        .rl_module(model_config={"conv_filters": _CONV_FILTERS})
    )
    return config


def _find_behaviors(env_config: dict[str, Any]) -> list[str]:
    """Their full names. Which of them decide on the first step may differ between launches."""
    settings, options = parse(env_config)
    pool, random = Pool(settings.unseeded_source(), options), np.random.default_rng()
    try:
        with pool.guard:
            pool.connect()
            episode = RLlibEpisode(pool, settings.horizon, settings.lossy_cuts)
            episode.meet(settings.late_behaviors)
            for _ in range(_MOST_RANDOM_STEPS):
                if not pool.stats.finished:
                    episode.step_at_random(random)
    finally:
        pool.close()
    return list(pool.behaviors.specs)


class UnityEnvRunner(MultiAgentEnvRunner):
    """Logs each of Unity's episodes, where RLlib's runner adds up all agents between two cuts."""

    def sample(self, **how: Any) -> Any:
        episodes: Any = super().sample(**how)
        for own in (own for episode in episodes for own in episode.agent_episodes.values()):
            if len(own) and (totals := own.get_infos(-1).get("episode")):
                team, total, length = team_name(own.agent_id), totals["r"], totals["l"]
                super()._log_episode_metrics(  # type: ignore[no-untyped-call]
                    length,
                    total,
                    totals["t"],
                    {team: total},
                    {own.module_id: total},
                    {team: length},
                )
        return episodes

    def _log_episode_metrics(self, *_: Any, **__: Any) -> None:
        """RLlib calls this for each of its own episodes."""
