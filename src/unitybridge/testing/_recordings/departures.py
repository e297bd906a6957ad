"""Finds where one of Python's replies differs from the recorded one, and says so."""

from __future__ import annotations

import math
import struct
import uuid
from collections.abc import Collection
from itertools import zip_longest
from typing import Any, Final

from google.protobuf.message import DecodeError
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from unitybridge._protocol import channel, side
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import UsageError

_COMMANDS: Final = {0: "a step", 1: "a RESET", 2: "a QUIT"}
_ANALYTICS: Final = uuid.UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356")
_TIME_SCALE: Final = side.setting_key(side.time_scale(1))
_SHOWN: Final = 8


def parse(data: bytes) -> Any:
    try:
        return UnityMessageProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise UsageError("The recording holds a damaged message. Record it again.") from error


def seed_of(greeting: bytes) -> int:
    return int(parse(greeting).unity_input.rl_initialization_input.seed)


def find(
    message: bytes, recorded: bytes, sent: bytes, compare: Collection[str], tolerance: float
) -> str | None:
    """The first difference between two replies to `message`, with its cure."""
    if recorded == sent:
        return None
    expected, got = (parse(each).unity_input.rl_input for each in (recorded, sent))
    if expected.command != got.command:
        names = [_COMMANDS.get(each.command, "another command") for each in (expected, got)]
        return (
            f"expected {names[0]}, got {names[1]}. Reset at the same points, with the same "
            "options, as the recorded run did"
        )
    side_data = [side.unpack(each.side_channel) for each in (expected, got)]
    orders = [_orders(each, compare) for each in side_data]
    if orders[0] != orders[1]:
        return (
            f"expected {orders[0] or 'nothing'} for the Unity package, got "
            f"{orders[1] or 'nothing'}. Use the same front end, and reset as the recorded run did"
        )
    users = map(_users_messages, side_data)
    if "side_channels" in compare and (difference := _in_side_channels(*users)):
        return f'{difference}. To allow that, leave "side_channels" out of `compare`'
    if "actions" in compare and (difference := _in_actions(message, expected, got, tolerance)):
        return f'{difference}. If the policy is meant to differ, leave "actions" out of `compare`'
    return None


def _orders(messages: list[SideMessage], compare: Collection[str]) -> list[channel.Message]:
    """What steers the package's episodes. These are commands, so they are always compared."""
    orders: list[channel.Message] = []
    for key, body in messages:
        order = channel.decode(body) if key == channel.CHANNEL_ID else None
        if isinstance(order, channel.Begin):
            seeds = (
                order.seeds if "seed" in compare else dict.fromkeys(order.seeds, channel.NO_SEED)
            )
            orders.append(channel.Begin(seeds, order.options if "side_channels" in compare else {}))
        elif isinstance(order, channel.Pace):
            orders.append(order)
    return orders


def _users_messages(messages: list[SideMessage]) -> list[SideMessage]:
    """Leave out what each library sends by itself, none of which changes an episode."""
    return [
        each
        for each in messages
        if each[0] not in (channel.CHANNEL_ID, _ANALYTICS) and side.setting_key(each) != _TIME_SCALE
    ]


def _in_side_channels(expected: list[SideMessage], got: list[SideMessage]) -> str | None:
    # Only the order within a channel means anything.
    ordered = (
        sorted(each, key=lambda m: (m[0] != side.PARAMETERS, m[0])) for each in (expected, got)
    )
    for one, other in zip_longest(*ordered):
        if one != other:
            return f"expected {_describe(one)}, got {_describe(other)}"
    return None


def _describe(message: SideMessage | None) -> str:
    if message is None:
        return "no further side-channel message"
    key, body = message
    end = 4 + int.from_bytes(body[:4], "little")
    if key == side.PARAMETERS and body[end:-4] == bytes(4):
        name, (value,) = body[4:end].decode(errors="replace"), struct.unpack("<f", body[-4:])
        return f"the parameter {name!r} = {value:g}"
    return f"{len(body)} bytes on the side channel {key} ({body[:40]!r})"


def _in_actions(message: bytes, expected: Any, got: Any, tolerance: float) -> str | None:
    for name, rows in sorted(parse(message).unity_output.rl_output.agentInfos.items()):
        agents = [row.id for row in rows.value if not row.done]
        answers = (map(_values, each.agent_actions[name].value) for each in (expected, got))
        for agent, one, other in zip_longest(agents, *answers):
            if (at := _first_mismatch(one or [], other or [], tolerance)) is not None:
                start = max(0, at + 1 - _SHOWN)
                shown = [_brief(each or [], start) for each in (one, other)]
                return f"agent {agent} of {name!r}: expected the action {shown[0]}, got {shown[1]}"
    return None


def _values(action: Any) -> list[float]:
    values = [*action.continuous_actions, *action.discrete_actions]
    return values or list(action.vector_actions_deprecated)


def _first_mismatch(one: list[float], other: list[float], tolerance: float) -> int | None:
    for at, (a, b) in enumerate(zip_longest(one, other, fillvalue=math.nan)):
        if not abs(a - b) <= (0 if isinstance(a, int) else tolerance):
            return at
    return None


def _brief(values: list[float], start: int) -> str:
    parts = [f"{value:.7g}" for value in values[start : start + _SHOWN]]
    before = [f"({start} more)"] if start else []
    return f"[{', '.join(before + parts + ['...'] * (len(values) > start + _SHOWN))}]"
