"""The layout that `inspect` gives both kinds of file."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Indented, with each column as wide as it needs."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        yield f"  {'  '.join(cells)}".rstrip()


def bullets(heading: str, sentences: Sequence[str]) -> Iterator[str]:
    """Nothing, if there are no sentences."""
    if sentences:
        yield from ("", heading)
    for sentence in sentences:
        yield from textwrap.wrap(
            sentence,
            98,
            initial_indent="  - ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )


def actions(continuous: int, branches: Sequence[int]) -> str:
    parts = [f"{continuous} continuous"] if continuous else []
    if branches:
        parts.append(f"discrete branches {list(branches)}")
    return ", ".join(parts) or "none"
