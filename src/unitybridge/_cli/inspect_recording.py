"""What `inspect` says of a recording: its episodes, and one of them step by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Final

from unitybridge._cli.inspect_text import table
from unitybridge._cli.output import printable
from unitybridge._cli.recorded_episodes import LaunchReader, RecordedEpisode
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge._values.steps import Array
from unitybridge._values.warn import warn
from unitybridge.testing._recordings import recording

_MOST_VALUES: Final = 8


def read(path: Path, max_image_bytes: int) -> list[RecordedEpisode]:
    """The episodes of all its launches."""
    launches = [each for each in recording.load(path) if each.messages]
    readers = [LaunchReader(each, Options(max_image_bytes=max_image_bytes)) for each in launches]
    if not all(each.ended for each in launches):
        warn(f"{path} was cut short or damaged. It is shown up to that point.")
    for error in (each.error for each in readers if each.error):
        warn(f"A launch is shown only up to a message that cannot be used. {error}")
    if not (episodes := [episode for each in readers for episode in each.episodes]):
        raise UsageError(f"{path} ends before the first action. Record it again.")
    return episodes


def describe(path: Path, episodes: Sequence[RecordedEpisode], number: int) -> list[str]:
    if not 0 <= number < len(episodes):
        raise UsageError(f"{path} has no episode {number}. Pass 0 to {len(episodes) - 1}.")
    episode = episodes[number]
    return [
        f"{path} is a recording of {len(episodes):,} episode{'s' * (len(episodes) > 1)}.",
        "",
        *table([("behavior", "episodes", "finished", "mean return"), *_behaviors(episodes)]),
        "",
        f"Episode {number}: agent {episode.agent} of {episode.behavior}, {episode.ending}, with a "
        f"return of {sum(episode.rewards):.4g}",
        *table([("step", "observation", "action", "reward"), *_steps(episode)]),
    ]


def _behaviors(episodes: Sequence[RecordedEpisode]) -> Iterator[tuple[str, ...]]:
    for name in sorted({each.behavior for each in episodes}):
        own = [each for each in episodes if each.behavior == name]
        returns = [sum(each.rewards) for each in own if each.finished]
        mean = f"{fmean(returns):.4g}" if returns else ""
        yield printable(name), f"{len(own):,}", f"{len(returns):,}", mean


def _steps(episode: RecordedEpisode) -> Iterator[tuple[str, ...]]:
    """A line has an observation, the action that answered it, and the reward that followed."""
    rewards = [f"{each:.4g}" for each in episode.rewards]
    for number, (step, reward) in enumerate(zip(episode.steps, [*rewards, ""], strict=True)):
        sensors = episode.observation(step)
        seen = [
            f"{printable(key)}: " * (len(sensors) > 1) + _brief(sensors[key]) for key in sensors
        ]
        action = "" if step.action is None else _numbers(step.action)
        yield str(number), "; ".join(seen), action, reward


def _brief(obs: Array) -> str:
    if obs.ndim > 1:
        return f"{' x '.join(map(str, obs.shape))} with a mean of {obs.mean():.4g}"
    return _numbers(obs.tolist())


def _numbers(values: Sequence[float]) -> str:
    more = f" and {len(values) - _MOST_VALUES} more" if len(values) > _MOST_VALUES else ""
    return " ".join(f"{each:.4g}" for each in values[:_MOST_VALUES]) + more
