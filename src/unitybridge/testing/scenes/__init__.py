"""Built-in fake scenes, by name."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

from unitybridge._fake_ids import SCENES
from unitybridge._values.errors import UsageError
from unitybridge.testing._unity.scene import Scene

__all__ = ["make", "names"]


def names() -> list[str]:
    """The names that `make` and the command line's `--fake` take."""
    return sorted(SCENES)


def make(name: str, **options: Any) -> Scene:
    """Build a new copy of a built-in scene.

    The options are a `Scene`'s fields, and for every scene but "arm" a number of `arenas`.
    """
    if name not in SCENES:
        raise UsageError(f"There is no fake scene named {name!r}. Pick one of {names()}.")
    module, function = SCENES[name].factory.split(":")
    factory = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    own = inspect.getfullargspec(factory).args
    if unknown := [key for key in options if key not in own and not hasattr(Scene, key)]:
        takes = " and ".join([*own, "the fields of a Scene, such as package_version"])
        raise UsageError(f"The fake scene {name!r} has no option {unknown[0]!r}. It takes {takes}.")
    scene: Scene = factory(**options)
    return scene
