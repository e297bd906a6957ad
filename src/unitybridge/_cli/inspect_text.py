"""The layout that `inspect` gives both kinds of file."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Final

_OPTION: Final = re.compile(
    r"(?<=\s)(action_record|discrete_branches|max_image_bytes|oldest_package)"
    r"(?:='?([\w,]+|\([\d, ]*\))'?|(?=[ ,]))"
)


def with_flags(message: str) -> str:
    """A message of the library's, with each option spelled as the flag that sets it here."""

    def flag(option: re.Match[str]) -> str:
        value = (option[2] or "").strip("()").replace(",", "")
        return f"--{option[1].replace('_', '-')} {value}".rstrip()

    return _OPTION.sub(flag, message)


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Lay out indented rows, with each column as wide as it needs to be."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        yield f"  {'  '.join(cells)}".rstrip()


def bullets(heading: str, sentences: Sequence[str]) -> Iterator[str]:
    """Lay out a list under a heading. An empty list gives no lines."""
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
