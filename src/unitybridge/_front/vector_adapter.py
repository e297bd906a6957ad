"""What the envs that reshape `UnityVectorEnv` for another library share."""

from __future__ import annotations

from typing import Any, TypeVar

from gymnasium.vector import AutoresetMode

from unitybridge._front.vector_env import UnityVectorEnv
from unitybridge._pool.sources import Source
from unitybridge._values.errors import UsageError
from unitybridge._values.stats import Stats

_Self = TypeVar("_Self", bound="VectorAdapter")


class VectorAdapter:
    """Goes before the library's base class. It uses SAME_STEP, which fits every vector scene."""

    def _launch(self, sources: Source | list[Source], **options: Any) -> UnityVectorEnv:
        if "autoreset_mode" in options:
            raise UsageError(
                f"{type(self).__name__} resets as its library expects. Leave autoreset_mode out."
            )
        self._unity = UnityVectorEnv(sources, autoreset_mode=AutoresetMode.SAME_STEP, **options)
        return self._unity

    @property
    def stats(self) -> Stats:
        return self._unity.stats

    @property
    def behavior(self) -> str:
        """The full name of the behavior that this env serves."""
        return self._unity.behavior

    def close(self) -> None:
        """Stop the players. Safe to call twice."""
        self._unity.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
