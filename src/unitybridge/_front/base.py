"""What every front end has in common."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from unitybridge._engine import Behaviors, Pool, Retry, Source
from unitybridge._values.options import Options
from unitybridge._values.stats import Stats

_Self = TypeVar("_Self", bound="FrontEnd")


class FrontEnd:
    # `evaluate` and the adapters take the pool from here, and use only its interface.
    _pool: Pool

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stats(self) -> Stats:
        """Running totals, over all players."""
        return dataclasses.replace(self._pool.stats)

    @property
    def player_seeds(self) -> list[int]:
        """The seed that each source was opened with. Give them to `Player`s to repeat a run."""
        return list(self._pool.seeds)

    @property
    def goal_signals(self) -> dict[str, list[str]]:
        """For each served behavior, the keys of the sensors that Unity marks as goal signals."""
        behaviors = self._pool.behaviors
        return {
            name: [sensor.key for sensor in behaviors.specs[name].observed if sensor.is_goal]
            for name in behaviors.served
        }

    def metrics(self) -> dict[str, float]:
        """What has happened since the last call, as a flat dict that TensorBoard can take.

        It has the finished episodes' mean `episode/return` and `episode/length`, and the game's
        `StatsRecorder` values under their own keys. A key with no new value is absent.
        """
        with self._pool.guard:
            return self._pool.metrics()

    def set_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Change environment parameters. Each is a number or a sampler.

        They reach the episodes that the next `reset` returns. Without a reset, the episodes that
        Unity has begun keep their old values. From now on, `info["parameters"]` on an episode's
        first step gives those that it began with, wherever that can be known.
        """
        with self._pool.guard:
            self._pool.set_parameters(parameters)

    def close(self) -> None:
        """Stop the players. Safe to call twice."""
        self._pool.close()

    def _evaluating(self) -> contextlib.AbstractContextManager[None]:
        return self._pool.evaluating()

    @contextlib.contextmanager
    def _open_pool(
        self, sources: Source | list[Source], options: Options, behaviors: Behaviors | None = None
    ) -> Iterator[Pool]:
        """Launch the players. If the block fails they are stopped, since nobody else could."""
        self._pool = Pool(sources, options, behaviors)
        self._retry: Retry[Any] = Retry(self._pool.guard, self._pool.refuse_after_evaluation)
        try:
            with self._pool.guard:
                yield self._pool
        except BaseException:
            self._pool.close()
            raise
