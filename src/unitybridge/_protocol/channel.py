"""The codec of the episode channel, which the C# package speaks. See docs/episode-channel.md.

A message is a type byte, then little-endian fields. A minor version only appends fields or adds
types, so a reader ignores trailing bytes and unknown types.
"""

from __future__ import annotations

import enum
import struct
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, TypeAlias

from unitybridge._values.errors import PlayerError

CHANNEL_ID: Final = uuid.UUID("7f3c1b52-9d64-4e0a-b8a7-5c2e6d41f903")
MAJOR: Final = 1
MINOR: Final = 2
NO_AGENT: Final = -1
NO_SEED: Final = -1

Option: TypeAlias = bool | int | float | str | list[float]


class Level(enum.IntEnum):
    HOOKS = 1
    EPISODE_AGENT = 2


class Feature(enum.IntFlag):
    AGENT_IDS = 1  # the package can read wire ids; without this it sends nothing further


class BeginCause(enum.IntEnum):
    FIRST = 0  # the agent's first since it was enabled
    AFTER_END = 1
    RESET = 2
    REQUESTED = 3  # the answer to a Begin


class EndReason(enum.IntEnum):
    ENDED = 0
    INTERRUPTED = 1
    MAX_STEP = 2
    DISABLED = 3
    RESTARTED = 4
    RESET = 5


@dataclass(frozen=True)
class Hello:
    """To C#, on the first RESET. Episodes that get no seed derive theirs from `seed`."""

    major: int
    minor: int
    seed: int


@dataclass(frozen=True)
class Welcome:
    """To Python, in the first message or never."""

    major: int
    minor: int
    features: int


@dataclass(frozen=True)
class Begin:
    """To C#: begin parked agents and restart running ones. `seeds` maps each agent to its seed."""

    seeds: Mapping[int, int]
    options: Mapping[str, Option] = field(default_factory=dict)


@dataclass(frozen=True)
class Began:
    agent: int
    name: str
    index: int
    seed: int
    cause: int


@dataclass(frozen=True)
class Ended:
    """`reported` says whether ML-Agents sent a terminal for it. `report` is the game's results."""

    agent: int
    index: int
    reason: int
    label: str
    reported: bool
    arena: str = ""
    report: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class GameEnded:
    """To Python: an arena's label and results, for its members' episodes of the same index."""

    arena: str
    index: int
    label: str
    report: Mapping[str, float]


@dataclass(frozen=True)
class Refused:
    agent: int
    text: str


@dataclass(frozen=True)
class Joined:
    """To Python, no later than the agent's first row. An `EpisodeAgent` joins parked."""

    agent: int
    name: str
    level: int
    arena: str = ""


@dataclass(frozen=True)
class Left:
    """To Python: the agent was disabled, and its id will not return."""

    agent: int


@dataclass(frozen=True)
class Pace:
    """To C#: how each `EpisodeAgent` gets from one episode to the next.

    With `ahead` it begins by itself. With `lockstep` it begins, and speaks while parked, only on
    Academy steps that its decision period divides, so that all agents keep deciding together.
    """

    ahead: bool
    lockstep: bool


@dataclass(frozen=True)
class Subscribed:
    """To Python, once: the scene has subscribed to `OnEnvironmentReset`. New in version 1.2."""


Message: TypeAlias = (
    Hello
    | Welcome
    | Begin
    | Began
    | Ended
    | Refused
    | Joined
    | Left
    | Pace
    | GameEnded
    | Subscribed
)

# By type byte, the class and its fields as `struct` codes. "s" is an int32 length and UTF-8, and
# "m" is an int32 count of names and doubles. Version 1.1 appended the fields after the space. They
# are left off while they are all empty.
_LAYOUTS: Final[dict[int, tuple[type, str]]] = {
    1: (Hello, "HHi"),
    2: (Welcome, "HHI"),
    4: (Began, "isiiB"),
    5: (Ended, "iiBs? sm"),
    6: (Refused, "is"),
    7: (Joined, "isB s"),
    8: (Left, "i"),
    9: (Pace, "??"),
    10: (GameEnded, "sism"),
    11: (Subscribed, ""),
}
_TYPES: Final = {cls: (byte, codes) for byte, (cls, codes) in _LAYOUTS.items()}
_BEGIN: Final = 3
# An option is its name, a tag, an int32 size and that many bytes, so unknown tags can be skipped.
_NUMBERS: Final = {0: (bool, "?"), 1: (int, "q"), 2: (float, "d")}
_TEXT: Final = 3
_FLOAT_LIST: Final = 4


def encode(message: Message) -> bytes:
    if not isinstance(message, Begin):
        byte, codes = _TYPES[type(message)]
        always, _, appended = codes.partition(" ")
        values = list(vars(message).values())
        if any(values[len(always) :]):
            return _pack("B" + always + appended, byte, *values)
        return _pack("B" + always, byte, *values[: len(always)])
    parts = [_pack("Bi", _BEGIN, len(message.seeds))]
    parts += [_pack("ii", agent, seed) for agent, seed in message.seeds.items()]
    parts.append(_pack("i", len(message.options)))
    for name, value in message.options.items():
        tag, body = _encode_option(value)
        parts.append(_pack("sBi", name, tag, len(body)) + body)
    return b"".join(parts)


def decode(data: bytes) -> Message | None:
    """The message, or None for a type from a later minor version."""
    reader = _FieldReader(data)
    try:
        (byte,) = reader.read("B")
        if byte == _BEGIN:
            return _decode_begin(reader)
        if byte not in _LAYOUTS:
            return None
        cls, codes = _LAYOUTS[byte]
        always, _, appended = codes.partition(" ")
        message: Message = cls(*reader.read(always), *reader.read(appended if reader.left else ""))
    except (struct.error, ValueError) as error:
        raise PlayerError(
            f"A message of {len(data)} bytes on the episode channel is truncated or garbled "
            f"({error}). Use the Unity package and the Python package from the same release."
        ) from None
    return message


def read(bodies: Iterable[bytes]) -> list[Message]:
    """What one of Unity's messages says, with each `GameEnded` merged into its members' `Ended`."""
    messages = [message for message in map(decode, bodies) if message is not None]
    games = {(each.arena, each.index): each for each in messages if isinstance(each, GameEnded)}
    for at, end in enumerate(messages if games else ()):
        if isinstance(end, Ended) and (game := games.get((end.arena, end.index))):
            report = {**game.report, **end.report}
            messages[at] = replace(end, label=end.label or game.label, report=report)
    return [message for message in messages if not isinstance(message, GameEnded)]


def _pack(codes: str, *values: Any) -> bytes:
    parts = []
    for code, value in zip(codes, values, strict=True):
        if code == "s":
            text = value.encode()
            parts.append(struct.pack("<i", len(text)) + text)
        elif code == "m":
            parts += [_pack("i", len(value)), *(_pack("sd", *item) for item in value.items())]
        else:
            parts.append(struct.pack("<" + code, value))
    return b"".join(parts)


def _encode_option(value: Option) -> tuple[int, bytes]:
    if isinstance(value, str):
        return _TEXT, value.encode()
    if isinstance(value, list):
        return _FLOAT_LIST, struct.pack(f"<{len(value)}f", *value)
    tag = next(tag for tag, (kind, _) in _NUMBERS.items() if isinstance(value, kind))
    return tag, _pack(_NUMBERS[tag][1], value)


def _decode_begin(reader: _FieldReader) -> Begin:
    seeds = dict(reader.read("ii") for _ in range(reader.size()))
    options: dict[str, Option] = {}
    for _ in range(reader.size()):
        name, tag = reader.read("sB")
        body = reader.take(reader.size())
        if tag in _NUMBERS:
            (options[name],) = struct.unpack("<" + _NUMBERS[tag][1], body)
        elif tag == _TEXT:
            options[name] = body.decode()
        elif tag == _FLOAT_LIST:
            options[name] = list(struct.unpack(f"<{len(body) // 4}f", body))
    return Begin(seeds, options)


class _FieldReader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    @property
    def left(self) -> int:
        return len(self._data) - self._at

    def take(self, size: int) -> bytes:
        if size > self.left:
            raise ValueError(
                f"{size} bytes are needed at byte {self._at}, and {self.left} are left"
            )
        self._at += size
        return self._data[self._at - size : self._at]

    def size(self) -> int:
        size = int.from_bytes(self.take(4), "little", signed=True)
        if size < 0:
            raise ValueError(f"a length of {size}")
        return size

    def read(self, codes: str) -> list[Any]:
        return [self._field(code) for code in codes]

    def _field(self, code: str) -> Any:
        if code == "s":
            return self.take(self.size()).decode()
        if code == "m":
            return dict(self.read("sd") for _ in range(self.size()))
        return struct.unpack("<" + code, self.take(struct.calcsize("<" + code)))[0]
