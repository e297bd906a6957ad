"""A reset's `options`, as the C# package takes them and as environment parameters."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from unitybridge._protocol import side
from unitybridge._protocol.channel import Option
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import UsageError

_FLOAT32_MAX: Final = float(np.finfo(np.float32).max)


class ResetOptions:
    """`parameters` holds the numbers as stock messages; `left_out` names the other options."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        options = {} if options is None else options
        if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
            raise UsageError(f"options={options!r} cannot be used. Pass a dict with string keys.")
        self._values = {name: _plain(value) for name, value in options.items()}
        self.parameters: list[SideMessage] = []
        self.left_out: list[str] = []
        for name, value in self._values.items():
            if isinstance(value, int | float) and not abs(value) <= _FLOAT32_MAX:
                raise UsageError(f"The option {name!r} is {value}. Pass a finite float32 number.")
            # ML-Agents reads a parameter's name as ASCII.
            if isinstance(value, int | float) and name.isascii():
                self.parameters.append(side.parameter(name, value))
            else:
                self.left_out.append(name)

    def for_package(self) -> dict[str, Option]:
        for name, value in self._values.items():
            if not (_is_text(name) and _is_option(value)):
                raise UsageError(
                    f"The option {name!r} is {value!r}, which Unity cannot be given. Pass a bool, "
                    "a 64-bit integer, a float, a string, or a flat list of finite numbers."
                )
        return self._values


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's and torch's scalars and arrays
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def _is_option(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(x, numbers.Real) and abs(float(x)) <= _FLOAT32_MAX for x in value)
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return isinstance(value, float) or (isinstance(value, str) and _is_text(value))


def _is_text(text: str) -> bool:
    return text.encode(errors="replace").decode() == text  # a lone surrogate has no UTF-8
