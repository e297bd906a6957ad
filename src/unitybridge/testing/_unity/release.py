"""What differs on the wire between releases of the ML-Agents C# package."""

from __future__ import annotations

import re
from dataclasses import dataclass

from unitybridge._values.errors import SceneError


@dataclass(frozen=True)
class Release:
    """How one release of ML-Agents sends its observations.

    Attributes:
        declares_channel_first: an image's shape reads channel, height, width.
        writes_channel_first: so do an uncompressed image's values.
        updates_sensors_at_end: stacks advance and buffers clear before a terminal observation.
    """

    version: str
    declares_channel_first: bool
    writes_channel_first: bool
    updates_sensors_at_end: bool

    @classmethod
    def of(cls, version: str) -> Release:
        match = re.match(r"(\d+)\.(\d+)\.(\d+)", version) if isinstance(version, str) else None
        if not match:
            raise SceneError(
                f"package_version is {version!r}. Give a release of com.unity.ml-agents as a "
                "string, such as '2.0.1', '3.0.0' or '4.0.1'."
            )
        number = tuple(map(int, match.groups()))
        return cls(version, number >= (3, 0, 0), number > (4, 0, 0), number >= (2, 1, 0))
