"""What the envs that reshape `UnityVectorEnv` for another library share."""

from __future__ import annotations

from typing import Any

from unitybridge._engine import Source
from unitybridge._front import camera
from unitybridge._front.base import FrontEnd
from unitybridge._front.gymnasium.vector_env import UnityVectorEnv
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array


class VectorAdapter(FrontEnd):
    """List it before the library's base class. It uses SAME_STEP, which fits the most scenes."""

    def _launch(
        self, sources: Source | list[Source], kind: type[Any] = UnityVectorEnv, /, **options: Any
    ) -> Any:
        if "autoreset_mode" in options:
            raise UsageError(
                f"{type(self).__name__} resets as its library expects. Leave autoreset_mode out."
            )
        self._unity: UnityVectorEnv = kind(sources, **options)
        self._pool = self._unity._pool
        return self._unity

    def _frame(self, obs: Any) -> Array:
        """The camera's picture in one agent's observation."""
        behaviors = self._pool.behaviors
        return camera.frames(behaviors.specs[behaviors.served[0]], obs)

    @property
    def behavior(self) -> str:
        """The full name of the behavior that this env serves."""
        return self._unity.behavior

    def metrics(self) -> dict[str, float]:
        """What has happened since the last call, as in `UnityVectorEnv.metrics`."""
        return self._unity.metrics()
