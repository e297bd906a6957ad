"""Seeds: any that Gymnasium allows comes in, and Unity's 31 bits go out."""

from __future__ import annotations

import hashlib
import numbers
import secrets
from collections.abc import Sequence
from typing import Any

from unitybridge._values.errors import UsageError


def check_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral) or int(seed) < 0:
        raise UsageError(f"The seed {seed!r:.200} cannot be used. Pass a whole number, 0 or more.")
    return int(seed)


def draw_seed() -> int:
    """From the system, since forked workers share the state of Python's and numpy's generators."""
    return secrets.randbits(31)


def fold_seed(seed: int) -> int:
    """Small seeds stay as they are. Large ones are hashed, so that they do not land on those."""
    if seed < 2**31:
        return seed
    digest = hashlib.sha256(seed.to_bytes(seed.bit_length() // 8 + 1, "little")).digest()
    return int.from_bytes(digest[:4], "little") >> 1


def nth_seed(seeds: Sequence[int | None], place: int) -> int | None:
    """Unity's seed for this place in the list. Past its end, the last seed counts on."""
    listed = min(place, len(seeds) - 1)
    seed = seeds[listed]
    return None if seed is None else fold_seed(seed + place - listed)
