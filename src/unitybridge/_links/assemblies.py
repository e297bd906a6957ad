"""What a build's own code shows of the game."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Final

from unitybridge._links.build import find_executable
from unitybridge._values.errors import UsageError

# An assembly holds the name of each method that it calls, and `+=` on the event calls this one.
_SUBSCRIBE: Final = b"add_OnEnvironmentReset"
_ML_AGENTS: Final = "Unity.ML-Agents.dll"
# An assembly's strings are UTF-16, in the order of their first use, with a flag and a length
# between them. The Academy first uses its version as the value of this key.
_VERSION_KEY: Final = "com.unity.ml-agents_version".encode("utf-16-le")
_VERSION: Final = re.compile(re.escape(_VERSION_KEY) + rb"..((?:[\d.]\0){5,})", re.DOTALL)


def subscribes_to_reset(build: str | os.PathLike[str]) -> bool | None:
    """Whether its code subscribes to `OnEnvironmentReset`. None unless it is a Mono build here."""
    try:
        assemblies = _assemblies(find_executable(build))
        own = [each for each in assemblies if each.name != _ML_AGENTS]
        return any(_SUBSCRIBE in each.read_bytes() for each in own) if own else None
    except (UsageError, OSError):  # such as a path that only the Player's `command` can reach
        return None


def ml_agents_version(build: str | os.PathLike[str]) -> str:
    """The version that it gives in a handshake, less any suffix. Empty unless it is Mono here."""
    try:
        for each in _assemblies(find_executable(build)):
            if each.name == _ML_AGENTS and (found := _VERSION.search(each.read_bytes())):
                return found[1].decode("utf-16-le")
    except (UsageError, OSError):
        pass
    return ""


def _assemblies(executable: Path) -> list[Path]:
    folders = (
        executable.with_name(f"{executable.stem}_Data"),
        executable.with_name(f"{executable.name}_Data"),
        executable.parent.parent / "Resources" / "Data",  # in a macOS bundle
    )
    return [each for folder in dict.fromkeys(folders) for each in folder.glob("Managed/*.dll")]
