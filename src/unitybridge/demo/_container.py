"""The frame of a .demo file: a header, brain parameters and records, each after its length."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from google.protobuf.message import DecodeError
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

from unitybridge._assets.files import HEADER_BYTES
from unitybridge._protocol.replies import varint
from unitybridge.demo._demo import ActionRecord

API_VERSION: Final = 1
# ML-Agents stops reading at the last record, so a note after it can say what the format does not.
_NOTE: Final = "\nunitybridge 1 action_record={} raw_order={}\n"
_NOTE_PATTERN: Final = re.compile(rb"\nunitybridge 1 action_record=(next|same) raw_order=(chw|hwc)")
_MOST_TRAILER_BYTES: Final = 64  # for our note, or Unity's copy of the header
_SKIP: Final = {1: 8, 5: 4}  # the sizes of protobuf's fixed-width wire types


class FormatError(ValueError):
    """What is wrong with a file. The caller knows which it is."""


@dataclass(frozen=True)
class Contents:
    """One file's messages.

    Attributes:
        size: the file's, in bytes.
        shortfall: why `records` may not be the whole recording.
        action_record, raw_order: known only for files that we wrote.
    """

    brain: Any
    records: list[Any]
    size: int
    shortfall: str | None
    action_record: ActionRecord | None
    raw_order: str | None


def unpack(data: bytes) -> Contents:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Unexpected end-group tag")  # see _message
        return _unpack(data)


def _unpack(data: bytes) -> Contents:
    header, _ = _message(DemonstrationMetaProto, data, 0)
    if header is not None and header.api_version not in (0, API_VERSION):
        raise FormatError(
            f"it has version {header.api_version} of the format, and only {API_VERSION} is known. "
            "A newer unitybridge may read it."
        )
    brain, at = _message(BrainParametersProto, data, HEADER_BYTES)
    if header is not None and brain is None and not header.number_steps:
        return Contents(None, [], len(data), _shortfall(header, 0, damaged=False), None, None)
    if header is None or brain is None or header.number_steps < 0:
        raise FormatError("it is cut short or damaged before its first record. Copy it again.")
    _refuse_legacy(_delimited(data, at)[0] or b"")
    records: list[Any] = []
    # The count is written on closing, as is a copy of the header after the last record.
    while not header.number_steps or len(records) < header.number_steps:
        record, end = _message(AgentInfoActionPairProto, data, at)
        if record is None or not record.HasField("agent_info"):
            break
        records.append(record)
        at = end
    note = _NOTE_PATTERN.search(data, at, at + 256)
    said: list[Any] = [each.decode() for each in note.groups()] if note else [None, None]
    action_record, raw_order = said
    shortfall = _shortfall(header, len(records), damaged=_delimited(data, at)[0] is not None)
    if not shortfall and len(data[at:].rstrip(b"\0")) > _MOST_TRAILER_BYTES:
        shortfall = (
            f"has {len(data) - at:,} unread bytes after its last record, as when files are joined "
            "end to end. Keep them apart, in one folder, and read that"
        )
    return Contents(brain, records, len(data), shortfall, action_record, raw_order)


def pack(name: str, brain: Any, records: Sequence[Any], action_record: str, order: str) -> bytes:
    episodes = 1 + sum(record.agent_info.done for record in records[:-1])
    header = DemonstrationMetaProto(
        api_version=API_VERSION,
        number_steps=len(records),
        number_episodes=episodes,
        mean_reward=sum(record.agent_info.reward for record in records) / episodes,
    )
    room = HEADER_BYTES - 3 - header.ByteSize()  # less the header's length, the name's, and a tag
    header.demonstration_name = name.encode(errors="ignore")[:room].decode(errors="ignore")
    parts = [_framed(header).ljust(HEADER_BYTES, b"\0"), _framed(brain), *map(_framed, records)]
    return b"".join([*parts, _NOTE.format(action_record, order).encode()])


def _framed(message: Any) -> bytes:
    body: bytes = message.SerializeToString()
    return varint(len(body)) + body


def _shortfall(header: Any, found: int, *, damaged: bool) -> str | None:
    if not header.number_episodes and not header.number_steps:
        return "was never closed, as happens when Unity crashes or is still recording"
    if found < header.number_steps:
        fault = f"is damaged at record {found}" if damaged else "is cut short"
        return f"{fault}: its header counts {header.number_steps:,} records"
    return None


def _number(data: bytes, at: int) -> tuple[int | None, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    return None, at


def _delimited(data: bytes, at: int) -> tuple[bytes | None, int]:
    size, start = _number(data, at)
    if size is None or start + size > len(data):
        return None, len(data)
    return data[start : start + size], start + size


def _message(kind: Any, data: bytes, at: int) -> tuple[Any, int]:
    body, end = _delimited(data, at)
    message = kind()
    try:
        # At some damage protobuf 3 only warns, and stops early.
        whole = body is not None and message.ParseFromString(body) == len(body)
    except (DecodeError, UnicodeDecodeError):
        whole = False
    return message if whole else None, end


def _refuse_legacy(record: bytes) -> None:
    """Its header is the same as today's, so only the first record's fields tell."""
    fields: set[int] = set()
    at = 0
    while at < len(record):
        tag, at = _number(record, at)
        if tag is None:
            return
        fields.add(tag >> 3)
        if tag & 7 == 0:
            _, at = _number(record, at)
        elif tag & 7 == 2:
            _, at = _delimited(record, at)
        else:
            at += _SKIP.get(tag & 7, len(record))
    if at == len(record) and 4 in fields:  # stored_vector_actions, which every such record has
        raise FormatError(
            "it has the legacy record format of 2019 (a bare AgentInfoProto, from ML-Agents "
            "before 0.12), which today's ML-Agents cannot read either. Record it again."
        )
