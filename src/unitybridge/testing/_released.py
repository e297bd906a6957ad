"""The module names that users' pickles and fake builds from the first release refer to."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any, Final

_TESTING: Final = "unitybridge.testing"
_MODULES: Final = (
    *("_academy", "_agent", "_behaviour", "_episode", "_episode_agents", "_group", "_life", "_log"),
    *("_player", "_recorder", "_recording", "_replay", "_scene", "_sensors", "_stock", "_wire"),
)
# Where the private names in such a pickle are now. Every other name in it is public.
_PRIVATE: Final = {
    "_same": "._unity.scene",
    "_EpisodeRandom": "._package.episode",
    "_File": "._recordings.recorder",
    "Launch": "._recordings.recording",
}


class _Moved(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that walk sys.modules ask for __file__ and __path__
            raise AttributeError(name)
        return getattr(importlib.import_module(_PRIVATE.get(name, "."), _TESTING), name)


def keep_module_names() -> None:
    """Let `pickle` find each class under the module that it was written with."""
    for module in _MODULES:
        sys.modules[f"{_TESTING}.{module}"] = _Moved(f"{_TESTING}.{module}")
