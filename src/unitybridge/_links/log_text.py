"""Tells a game's own lines and exceptions from the rest of a Unity log. It does no I/O."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from unitybridge._protocol.channel import CHANNEL_ID

_TAIL_LINES: Final = 20
_ENTRY_LINES: Final = 8
_LINE_LENGTH: Final = 500
_UNFINISHED_LENGTH: Final = 8192  # more than the start of an exception takes

# How the entries start that a healthy player writes too.
_NOISE: Final = (
    # Mono
    "Fallback handler could not load library",
    "Mono path[",
    "Mono config path",
    "Begin MonoManager ReloadAssembly",
    "Completed reload",
    "- Completed reload",
    "- Loaded All Assemblies",
    "- Finished resetting the current domain",
    # The engine's start
    "Found path:",
    "Preloaded '",
    "Player data archive not found",
    "PlayerPrefs - Creating folder",
    "Initialize engine version",
    "[UnityMemory]",
    "[Subsystems]",
    "[Physics::Module]",
    "[PhysX] Initialized",
    "Forcing GfxDevice",
    "GfxDevice:",
    "NullGfxDevice:",
    "Direct3D:",
    "AudioManager:",
    "<RI> ",
    "WARNING: Shader",
    "ERROR: Shader",
    # Its work, and its end
    "(Filename:",
    "UnloadTime:",
    "Input System module state changed",
    "Input System polling thread",
    "Memory Statistics:",
    "[ALLOC_",
    # ML-Agents
    "Registered Communicator in Agent.",
)
_OTHER_NOISE: Final = re.compile(
    r"Setting up \d+ worker threads|Unloading \d+ [uU]nused|Total: [\d.]+ ms \(FindLiveObjects"
    r"|Thread \w+ may have been prematurely finalized"
    rf"|.*{CHANNEL_ID}"  # our greeting, which a build without our Unity package does not know
)
# An exception has `  at Ball.Roll (Int32 n) [0x0004e] in Ball.cs:12`, and Debug.Log has
# `Ball:Roll (int) (at Ball.cs:12)`. A release build knows no file.
_FRAME: Final = re.compile(
    r"\s+at (?P<thrown>[^\s(]+|\(wrapper)|(?P<logged>[\w.`<>/]+:[A-Za-z.<][\w<>]*) ?\(.*\)$"
)
_FILE: Final = re.compile(r"[^/\\ ]+\.cs:\d+")
_LIBRARIES: Final = ("(wrapper", "System.", "UnityEngine.", "Unity.", "Grpc.", "Google.")
_EXCEPTION: Final = re.compile(r"((?:\w+\.)*\w*Exception)(?:: (.*))?")


@dataclass(frozen=True)
class LoggedException:
    """Exceptions are equal if they have one type and place, since messages often hold numbers.

    `place` is the first line of the stack that is in the game's code, or else its first line.
    """

    type: str
    message: str = field(compare=False)
    place: str

    def __str__(self) -> str:
        message = f": {self.message}" if self.message else ""
        return f"{self.type}{message}" + (f" (at {self.place})" if self.place else "")


@dataclass
class _Entry:
    """What one call wrote to the log."""

    lines: list[str]
    stack: list[str] = field(default_factory=list)

    @property
    def place(self) -> str:
        own = [frame for frame in self.stack if not frame.startswith(_LIBRARIES)]
        return next(iter(own or self.stack), "")

    @property
    def is_noise(self) -> bool:
        return self.lines[0].startswith(_NOISE) or bool(_OTHER_NOISE.match(self.lines[0]))

    def quote(self) -> tuple[str, ...]:
        lines, half = self.lines, _ENTRY_LINES // 2
        if len(lines) > _ENTRY_LINES:
            lines = [*lines[:half], "  ...", *lines[-half:]]
        return (*lines, f"  at {self.place}") if self.stack else tuple(lines)


def tail(text: str) -> str:
    """The last lines that are no noise. An entry that repeats stands once, where it came last."""
    counts: dict[tuple[str, ...], int] = {}
    for entry in _entries(text):
        if not entry.is_noise:
            quoted = entry.quote()
            counts[quoted] = counts.pop(quoted, 0) + 1
    lines: list[str] = []
    for (first, *rest), count in counts.items():
        lines += [f"{first} ({count:,} times)" if count > 1 else first, *rest]
    return "\n".join(lines[-_TAIL_LINES:])


def exceptions(text: str) -> Counter[LoggedException]:
    found: Counter[LoggedException] = Counter()
    if "Exception" in text:  # which spares a run the parsing of a healthy game's chatter
        for entry in _entries(text):
            if match := _EXCEPTION.fullmatch(entry.lines[0]):
                found[LoggedException(match[1], match[2] or "", entry.place)] += 1
    return found


def split_unfinished(text: str) -> tuple[str, str]:
    """Split off the end that the player may still be writing. A blank line ends an exception."""
    blank = max(text.rfind("\n\n"), text.rfind("\n\r\n"))
    cut = max(blank, text.rfind("\n", 0, -_UNFINISHED_LENGTH)) + 1
    return text[:cut], text[cut:]


def _entries(text: str) -> Iterator[_Entry]:
    """An entry is a line, the indented lines below it, and its stack."""
    entry, is_open = None, False
    for whole_line in text.split("\n"):
        line = whole_line[:_LINE_LENGTH].rstrip()
        if not line:
            is_open = False
        elif entry and is_open and (frame := _FRAME.match(line)):
            file = _FILE.search(line)
            method = frame["thrown"] or frame["logged"]
            entry.stack.append(f"{method}, {file[0]}" if file else method)
        elif entry and is_open and (line[0].isspace() or _continues_exception(entry, line)):
            entry.lines.append(line)
        else:
            if entry:
                yield entry
            entry, is_open = _Entry([line]), True
    if entry:
        yield entry


def _continues_exception(entry: _Entry, line: str) -> bool:
    """An exception's message can have a second line, such as `Parameter name: index`."""
    is_second = len(entry.lines) == 1 and not entry.stack
    return is_second and bool(_EXCEPTION.fullmatch(entry.lines[0])) and not _starts_entry(line)


def _starts_entry(line: str) -> bool:
    return bool(_EXCEPTION.fullmatch(line)) or line.startswith(_NOISE)
