"""Printing and drawing, such that names from a scene or a file stay text."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final, TextIO

from unitybridge._assets import files
from unitybridge._values.errors import UsageError

_FORMATS: Final = (".png", ".svg", ".pdf")


def show(lines: Iterable[str], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    for line in lines:
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def printable(text: str) -> str:
    """Escape every character that could control a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def as_keywords(values: Mapping[str, Any]) -> str:
    """As the arguments of a call. `repr` keeps text as text."""
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"--plot {path} needs one of the suffixes {', '.join(_FORMATS)}.")


def save_figure(figure: Any, path: Path) -> None:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(image, format=path.suffix[1:].lower(), dpi=110)
    files.save(path, image.getvalue())
