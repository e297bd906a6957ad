"""The Unity package's `Episode`, with the same seeds and the same draws."""

from __future__ import annotations

import functools
import numbers
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from unitybridge._protocol.channel import BeginCause, Option
from unitybridge._values.errors import SceneError

_64_BITS: Final = 2**64 - 1


def _bits(seed: int, count: int) -> int:
    """The count-th value of SplitMix64."""
    z = (seed % 2**32 + count * 0x9E3779B97F4A7C15) & _64_BITS
    z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & _64_BITS
    z = ((z ^ z >> 27) * 0x94D049BB133111EB) & _64_BITS
    return z ^ z >> 31


def derive(root: int, count: int) -> int:
    return _bits(root, -1 - count) >> 33


class _EpisodeRandom(random.Random):
    def __init__(self, seed: int = 0, draws: int = 0) -> None:
        super().__init__(seed)
        self._seed = seed
        self._draws = draws

    def __reduce__(self) -> tuple[Any, ...]:
        # Python 3.10's Random takes at most one argument by position.
        return functools.partial(type(self), draws=self._draws), (self._seed,), self.getstate()

    def random(self) -> float:
        self._draws += 1
        return (_bits(self._seed, self._draws) >> 11) / 2**53


@dataclass
class Episode:
    """One episode of an agent that has the Unity package, or one game of an arena.

    Attributes:
        index: counts episodes from 0, and is -1 before the first. An arena's member has its game's.
        seed: the seed that Python gave, or one derived from the last that it gave.
        cause: first, after_end, reset or requested.
        options: what Python passed for this episode alone.
        random: its `random()` gives what `Episode.Random.NextDouble()` gives in C#.
        end_reason: ended, interrupted, max_step, disabled, restarted or reset. None until then.
        end_label: the word given to `end` or `interrupt`.
    """

    index: int = -1
    seed: int = 0
    cause: str = "first"
    options: Mapping[str, Option] = field(default_factory=dict)
    random: random.Random = field(init=False, repr=False, compare=False)
    end_reason: str | None = None
    end_label: str = ""

    def __post_init__(self) -> None:
        self.random = _EpisodeRandom(self.seed)
        self._results: dict[str, float] = {}
        self._closed = False  # its end hook has run, and its results are on their way

    def report(self, name: str, value: float) -> None:
        """Set a result for `info["report"]`, while the episode runs or from its end hook."""
        if self.index < 0 or self._closed:
            raise SceneError(
                f"The result {name!r} was reported between episodes, so it would reach nobody. "
                "Report it before the episode ends, or from on_episode_ended."
            )
        if not isinstance(name, str) or not isinstance(value, numbers.Real):
            raise SceneError(f"report got {name!r} and {value!r}. Give a name and one number.")
        self._results[name] = float(value)

    @property
    def state(self) -> str:
        """waiting (before the first), running or ended."""
        return "waiting" if self.index < 0 else "ended" if self.end_reason else "running"


class BeginOrder(NamedTuple):
    """One agent's share of a BEGIN."""

    seed: int
    options: Mapping[str, Option]


class Series:
    """Numbers and seeds the episodes of one agent or arena."""

    def __init__(self, scene_seed: int, place: int) -> None:
        self.current = Episode()
        self._root = derive(scene_seed, place)
        self._derived = 0

    def next(self, cause: BeginCause, order: BeginOrder | None) -> Episode:
        if order is not None and order.seed >= 0:
            seed = self._root = order.seed
            self._derived = 0
        else:
            seed = derive(self._root, self._derived)
            self._derived += 1
        options = {} if order is None else dict(order.options)
        self.current = Episode(self.current.index + 1, seed, cause.name.lower(), options)
        return self.current

    def next_in(self, game: Episode, cause: str, place: int) -> Episode:
        """A member's part in a game. It has its own generator, which no other member shifts."""
        self.current = Episode(game.index, game.seed, cause, dict(game.options))
        self.current.random = _EpisodeRandom(_bits(game.seed, 2**63 + place) >> 33)
        return self.current
