"""A reset's `options`, as the C# package takes them and as environment parameters."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any, Final

from unitybridge._links.link import MAX_SIDE_BYTES
from unitybridge._protocol import side
from unitybridge._protocol.channel import Option
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import UsageError, brief
from unitybridge._values.steps import FLOAT32_MAX

# Under this key `evaluate` gives each player a list of its slots' options. Wrappers pass it on.
BY_SLOT: Final = "_unitybridge_by_slot"


class ResetOptions:
    """One player's options.

    Attributes:
        parameters: the numbers that all its slots have, as stock messages.
        left_out: the names of the other options.
        by_slot: each slot's options, if they differ.
    """

    def __init__(self, options: Mapping[str, Any] | None, player: int = 0) -> None:
        self.by_slot: list[dict[str, Any]] = []
        self.parameters: list[SideMessage] = []
        self.left_out: list[str] = []
        self._values: dict[str, Any] = {}
        if options is None:
            return
        if isinstance(options, Mapping) and BY_SLOT in options:
            own = [ResetOptions(each)._values for each in options[BY_SLOT][player]]
            options = {k: v for k, v in own[0].items() if all(each.get(k) == v for each in own)}
            self.by_slot = [] if all(each == options for each in own) else own
        if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
            raise UsageError(
                f"options={reprlib.repr(options)} cannot be used. Pass a dict with string keys."
            )
        self._values = {name: _plain(value) for name, value in options.items()}
        self.left_out = sorted({name for each in self.by_slot for name in each} - options.keys())
        for name, value in self._values.items():
            if isinstance(value, int | float) and not abs(value) <= FLOAT32_MAX:
                raise UsageError(f"The option {_shown(name, value)}. Pass a finite float32 number.")
            # ML-Agents reads a parameter's name as ASCII.
            if isinstance(value, int | float) and name.isascii():
                self.parameters.append(side.parameter(name, value))
            else:
                self.left_out.append(name)

    @property
    def numbers(self) -> list[str]:
        """The names of the `parameters`."""
        return [name for name in self._values if name not in self.left_out]

    def why_left_out(self) -> str:
        return (
            f"The options {self.left_out[:20]!r:.200} cannot be sent: an unmodified build takes "
            "only numbers with ASCII names. For the rest, add the unitybridge Unity package."
        )

    def for_package(self) -> dict[str, Option]:
        room = MAX_SIDE_BYTES
        for name, value in self._values.items():
            if not (_is_text(name) and _is_option(value)):
                raise UsageError(
                    f"The option {_shown(name, value)}, which Unity cannot be given. Pass a bool, "
                    "a 64-bit integer, a float, a string, or a flat list of finite numbers."
                )
            room -= len(name) + _size(value)
            if room < 0:
                raise UsageError(
                    f"With the option {reprlib.repr(name)}, the options are over the 4 MiB that "
                    "Unity takes in one reply. Put large data in a file, and pass its name."
                )
        return self._values


def _shown(name: str, value: Any) -> str:
    return f"{brief(name)} is {brief(value)}"


def _size(value: Option) -> int:
    """About how many bytes the value takes in the episode channel."""
    if isinstance(value, list):
        return 4 * len(value)
    return len(value) if isinstance(value, str) else 8


def _plain(value: Any) -> Any:
    """Python's own values for those of numpy and torch. Only flat lists are options."""
    if isinstance(value, list | tuple):
        return [item if isinstance(item, list | tuple) else _plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _is_option(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(x, int | float) and abs(x) <= FLOAT32_MAX for x in value)
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, float) or (isinstance(value, str) and _is_text(value))


def _is_text(text: str) -> bool:
    return text.encode(errors="replace").decode() == text  # a lone surrogate has no UTF-8
