"""What `env_config` may hold."""

from __future__ import annotations

import copy
import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from unitybridge._engine import Source
from unitybridge._links.player import Player
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options

_FLAGS: Final = ("lossy_cuts", "flatten_branches", "flatten_observations", "mask_in_observation")


@dataclass(frozen=True)
class Settings:
    """`UnityMultiAgentEnv` documents each field."""

    source: Source
    late_behaviors: Sequence[str] = ()
    max_agents: int | None = None
    horizon: int = 1000
    lossy_cuts: bool = False
    flatten_branches: bool = False
    flatten_observations: bool = False
    mask_in_observation: bool = False
    render_mode: str | None = None

    def __post_init__(self) -> None:
        late = self.late_behaviors
        names = isinstance(late, list | tuple) and all(isinstance(each, str) for each in late)
        for name, holds, wanted in (
            (
                "source",
                not isinstance(self.source, list | tuple),
                "one source; for more players, raise num_env_runners or num_envs_per_env_runner",
            ),
            ("late_behaviors", names, "a list of behaviors' names"),
            ("max_agents", self.max_agents is None or _counts(self.max_agents), "1 or more"),
            ("horizon", _counts(self.horizon), "1 or more"),
            *((flag, getattr(self, flag) in (False, True), "True or False") for flag in _FLAGS),
        ):
            if not holds:
                raise UsageError(
                    f"env_config has {name}={getattr(self, name)!r:.200}. Pass {wanted}."
                )

    def unseeded_source(self) -> Source:
        """So that each env draws a seed, since nothing that RLlib tells an env is unique to it.

        `vector_index` is always 0, and evaluation and restarted runners reuse a `worker_index`.
        """
        source = self.source
        if isinstance(source, Player):
            source = copy.copy(source)
            source.seed = None
        return source


def parse(config: Mapping[str, Any] | None) -> tuple[Settings, Options]:
    if not isinstance(config, Mapping) or "source" not in config:
        raise UsageError(
            f"UnityMultiAgentEnv got {config!r:.200}, which names no source. Use "
            "config.environment(UnityMultiAgentEnv, env_config={'source': path_or_player})."
        )
    own = [field.name for field in dataclasses.fields(Settings)]
    rest = {key: value for key, value in config.items() if key not in own}
    try:
        options = Options.from_keywords({"image_layout": "hwc", **rest})  # as RLlib's CNNs read
    except UsageError as error:
        raise UsageError(f"{error} env_config also takes {', '.join(own)}.") from None
    return Settings(**{key: config[key] for key in own if key in config}), options


def _counts(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and int(value) > 0
