"""The recording format, and the traces' JSON, read as what each launch of a player said and heard.

A recording is the line `unitybridge recording <version> <token>` and then frames. A frame is a kind
byte, the launch's 8-byte id, a uint32 size, that many bytes, and the CRC-32 of all that. Frames are
only ever appended, so whatever ends the writer leaves a file that is good up to its last whole one.
"""

from __future__ import annotations

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from unitybridge._links.link import Gone, Oversized, Stalled, Trouble
from unitybridge._links.player import ENGINE_SETTINGS
from unitybridge._protocol.wire import RECORDING_MAGIC
from unitybridge._values.errors import UsageError

VERSION: Final = 1
MAGIC: Final = RECORDING_MAGIC
# The first and last of a launch hold JSON, and the others one UnityMessageProto each.
LAUNCH, MESSAGE, REPLY, END = b"L", b"M", b"R", b"E"
_TRACE_VERSION: Final = 1
_HEAD: Final = struct.Struct("<c8sI")
_CRC: Final = struct.Struct("<I")
_GOODBYE: Final = "CgMIkAM="
# What parsed JSON of the wrong form makes its reader raise.
_MISSHAPEN: Final = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


@dataclass
class Launch:
    """One connection. `replies[i]` answers `messages[i]`, and both start with the handshake.

    Attributes:
        ours: whether Python launched the player, so that a seed could launch it again.
        seed: the source's own. The one that was sent is in the handshake.
        picked_seed: true on an env's first launch of a source that had no seed.
        settings: the source's engine settings, by `Player`'s names.
        exact_resets: false if a release made it whose resets were those of `quick_reset`.
        subscribes: what the source's files said of `OnEnvironmentReset`, if anything.
        ended: whether the file goes on to the launch's end.
        trouble: what stopped the player, if Python did not.
    """

    ours: bool
    seed: int
    messages: list[bytes] = field(default_factory=list)
    replies: list[bytes] = field(default_factory=list)
    picked_seed: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    exact_resets: bool = False
    subscribes: bool | None = None
    ended: bool = False
    trouble: Trouble | None = None
    log_tail: str = ""


def first_line(token: str) -> bytes:
    return MAGIC + f"{VERSION} {token}\n".encode()


def frame(kind: bytes, launch: bytes, body: bytes) -> bytes:
    data = _HEAD.pack(kind, launch, len(body)) + body
    return data + _CRC.pack(zlib.crc32(data))


def ending(trouble: Trouble | None, log_tail: str) -> bytes:
    names = {Gone: "exited", Stalled: "silent", Oversized: "oversized"}
    how = next((name for kind, name in names.items() if isinstance(trouble, kind)), "closed")
    code = trouble.exit_code if isinstance(trouble, Gone) else None
    return json.dumps({"how": how, "exit_code": code, "log_tail": log_tail}).encode()


def load(path: Path) -> list[Launch]:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file. Pass the path of a recording.")
        with path.open("rb") as file:
            head = file.read(64)
            if not head.startswith(MAGIC) and not head.lstrip().startswith(b"{"):
                raise _no_recording(path)
            data = head + file.read()
    except OSError as error:
        raise UsageError(f"The recording {path} cannot be read: {error.strerror}.") from error
    try:
        return _read(data, path) if data.startswith(MAGIC) else from_trace(json.loads(data), path)
    except _MISSHAPEN as error:
        raise _no_recording(path) from error


def from_trace(trace: Mapping[str, Any], name: object = "This dict") -> list[Launch]:
    try:
        _check_version(name, trace["format"], _TRACE_VERSION)
        shake, calls = trace["handshake"], trace["exchanges"]
        sent = [call for call in calls if call.get("python_to_player")]
        said = [call["player_to_python"] for call in sent if call.get("player_to_python")]
        messages = [shake["player_to_python_1"], shake["player_to_python_2"], *said]
        replies = [shake["python_to_player"], *(call["python_to_player"] for call in sent)]
        launch = Launch(False, trace["seed"], _unpacked(messages), _unpacked(replies), ended=True)
        if sent and sent[-1].get("error", {}).get("type") == "UnityTimeOutException":
            launch.trouble = Stalled("as in the recording")
        elif len(said) < len(sent) or messages[-1] == _GOODBYE:
            launch.trouble = _gone(trace["shutdown"]["exit_code"])
    except _MISSHAPEN as error:
        raise _no_recording(name) from error
    return [launch]


def _unpacked(texts: list[str]) -> list[bytes]:
    return [base64.b64decode(text, validate=True) for text in texts]


def _read(data: bytes, path: Path) -> list[Launch]:
    header = re.match(rb"(\d{1,9})[^\n]{0,200}\n", data[len(MAGIC) : len(MAGIC) + 256])
    if header is None:
        return []
    if header[0].endswith(b"\r\n"):
        raise UsageError(
            f"{path} was damaged by converting its line endings, as for a text file. Copy it "
            f"again as a binary one. For Git, add `{path.name} binary` to .gitattributes."
        )
    _check_version(path, int(header[1]), VERSION)
    launches: dict[bytes, Launch] = {}
    for kind, key, body in _frames(data, len(MAGIC) + header.end()):
        if kind == LAUNCH:
            launches[key] = _begin(json.loads(body))
        elif kind == MESSAGE:
            launches[key].messages.append(body)
        elif kind == REPLY:
            launches[key].replies.append(body)
        elif kind == END:
            _end(launches[key], json.loads(body))
    return list(launches.values())


def _frames(data: bytes, at: int) -> Iterator[tuple[bytes, bytes, bytes]]:
    while at + _HEAD.size <= len(data):
        kind, launch, size = _HEAD.unpack_from(data, at)
        end = at + _HEAD.size + size
        if data[end : end + _CRC.size] != _CRC.pack(zlib.crc32(memoryview(data)[at:end])):
            return
        yield kind, launch, data[end - size : end]
        at = end + _CRC.size


def _begin(facts: Mapping[str, Any]) -> Launch:
    given = facts.get("settings", {})
    return Launch(
        bool(facts["ours"]),
        facts["seed"],
        picked_seed=bool(facts.get("picked_seed")),
        settings={name: given[name] for name in ENGINE_SETTINGS if name in given},
        exact_resets=bool(facts.get("exact_resets")),
        subscribes=facts.get("subscribes"),
    )


def _end(launch: Launch, end: Mapping[str, Any]) -> None:
    troubles: dict[str, Trouble] = {
        "exited": _gone(end["exit_code"]),
        "silent": Stalled("as in the recording"),
        "oversized": Oversized(),
    }
    launch.ended, launch.trouble = True, troubles.get(end["how"])
    launch.log_tail = str(end["log_tail"])


def _gone(exit_code: Any) -> Gone:
    return Gone(exit_code if isinstance(exit_code, int) else None)


def _check_version(name: object, found: Any, known: int) -> None:
    if found != known:
        raise UsageError(
            f"{name} has format version {found!r:.20}, and this unitybridge reads version {known}. "
            "Upgrade unitybridge, or record it again."
        )


def _no_recording(name: object) -> UsageError:
    return UsageError(
        f"{name} is no recording. Pass a file that `unitybridge record` or RecordingPlayer wrote. "
        "If it is kept in Git LFS, fetch it with `git lfs pull`."
    )
