"""What the two Gymnasium vector envs share."""

from __future__ import annotations

from typing import Any, TypeAlias

from gymnasium.vector import VectorEnv

from unitybridge._front.base import FrontEnd
from unitybridge._values.steps import Array, Info

Outcome: TypeAlias = tuple[Any, Array, Array, Array, Info]


class VectorFrontEnd(VectorEnv[Any, Any, Any], FrontEnd):
    def close_extras(self, **kwargs: Any) -> None:
        """Stop the players. Gymnasium's `close` calls this."""
        if hasattr(self, "_pool"):  # Gymnasium also closes an env whose constructor failed
            self._pool.close()
