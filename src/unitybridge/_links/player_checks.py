"""Refuses each bad argument of `Player` at once, and returns a good one in its plain form."""

from __future__ import annotations

import ipaddress
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from unitybridge._links import logs
from unitybridge._values.errors import UsageError
from unitybridge._values.warn import warn

INT_MAX: Final = 2**31 - 1


def engine_setting(name: str, value: int | None, low: int) -> int | None:
    cure = f"a whole number, {low} or more, or None to leave it alone"
    require(value is None or is_whole(value, low, INT_MAX), f"{name}={value!r}", cure)
    return None if value is None else int(value)


def words(name: str, given: Iterable[object]) -> tuple[str, ...]:
    cure = "a list with one string for each argument"
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    require(is_list, f"{name}={given!r}", cure)
    texts = tuple(os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in given)
    require("\0" not in "".join(texts), f"{name}={texts!r}", f"{cure}, with no NUL character")
    return texts


def variables(env: Mapping[str, str] | None) -> dict[str, str]:
    # The values may be secrets, so no error shows them.
    cure = "a dict of names and their values as text"
    require(env is None or isinstance(env, Mapping), f"env as a {type(env).__name__}", cure)
    checked = {}
    for name, value in (env or {}).items():
        is_name = isinstance(name, str) and bool(re.fullmatch("[^=\0]+", name))
        is_value = isinstance(value, str | int | os.PathLike) and "\0" not in str(value)
        require(is_name and is_value, f"env with a bad entry for {name!r}", cure)
        checked[name] = str(value)
    return checked


def log_dir(folder: str | os.PathLike[str] | None, args: Sequence[str]) -> Path | None:
    if folder is None:
        return None
    require(is_path(folder), f"log_dir={folder!r}", "a folder's path")
    require(logs.find_flag(args) is None, "log_dir, and -logFile in args", "one of them")
    return Path(folder).expanduser().absolute()


def host(given: str | None) -> str | None:
    if given is None or given == "localhost":
        return None
    try:
        address = ipaddress.ip_address(str(given))
    except ValueError:
        raise UsageError(
            f"Player got host={given!r:.200}. Pass an IP address of this machine, such as "
            "'0.0.0.0' for all of them, and the port as `port`."
        ) from None
    if not address.is_loopback:
        warn(
            f"With host={given!r}, other machines may reach the port. ML-Agents' protocol has no "
            "authentication or encryption, so the first to connect is taken for the player. Keep "
            "the port private, as `docker run -p 127.0.0.1:5004:5004` does."
        )
    return str(address)


def side_channels(given: Iterable[Any]) -> tuple[Any, ...]:
    cure = "a list of mlagents_envs side channels with different ids"
    require(isinstance(given, Iterable), f"side_channels={given!r}", cure)
    channels = tuple(given)
    ids = {each.channel_id for each in channels if hasattr(each, "message_queue")}
    require(len(ids) == len(channels), f"side_channels={channels!r}", cure)
    return channels


def require(holds: bool, given: str, wanted: str) -> None:
    if not holds:
        raise UsageError(f"Player got {given:.300}. Pass {wanted}.")


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and bool(os.fspath(value))


def is_whole(value: Any, low: int, high: int) -> bool:
    return isinstance(value, numbers.Integral) and low <= int(value) <= high


def is_positive(value: Any) -> bool:
    return isinstance(value, numbers.Real) and float(value) > 0
