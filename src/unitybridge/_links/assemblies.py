"""What a build's own code shows of the game."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Final

from unitybridge._links.build import find_executable
from unitybridge._values.errors import UsageError

# An assembly holds the name of each method that it calls, and `+=` on the event calls this one.
_SUBSCRIBE: Final = b"add_OnEnvironmentReset"
_DECLARES_IT: Final = "Unity.ML-Agents.dll"


def subscribes_to_reset(build: str | os.PathLike[str]) -> bool | None:
    """Whether its code subscribes to `OnEnvironmentReset`. None unless it is a Mono build here."""
    try:
        assemblies = _assemblies(find_executable(build))
        own = [each for each in assemblies if each.name != _DECLARES_IT]
        return any(_SUBSCRIBE in each.read_bytes() for each in own) if own else None
    except (UsageError, OSError):  # such as a path that only the Player's `command` can reach
        return None


def _assemblies(executable: Path) -> list[Path]:
    folders = (
        executable.with_name(f"{executable.stem}_Data"),
        executable.with_name(f"{executable.name}_Data"),
        executable.parent.parent / "Resources" / "Data",  # in a macOS bundle
    )
    return [each for folder in dict.fromkeys(folders) for each in folder.glob("Managed/*.dll")]
