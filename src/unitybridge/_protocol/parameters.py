"""Environment parameters on the wire: numbers, and samplers as `mlagents-learn` spells them."""

from __future__ import annotations

import numbers
import struct
import zlib
from collections.abc import Mapping
from typing import Any, Final

import numpy as np

from unitybridge._protocol import side
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import UsageError, brief
from unitybridge._values.steps import FLOAT32_MAX

_SAMPLER: Final = struct.pack("<i", 1)
# In the order of their numbers on the wire, each with its fields and their defaults.
_SAMPLERS: Final[dict[str, dict[str, Any]]] = {
    "uniform": {"min_value": 0.0, "max_value": 1.0},
    "gaussian": {"mean": 1.0, "st_dev": 1.0},
    "multirangeuniform": {"intervals": [[0.0, 1.0]]},
}
_EXAMPLE: Final = (
    "{'sampler_type': 'uniform', 'sampler_parameters': {'min_value': 0, 'max_value': 1}}"
)


def encode(name: Any, value: Any, seed: int) -> SideMessage:
    """`seed` serves a sampler that has none of its own."""
    if not (isinstance(name, str) and name and name.isascii()):
        raise _refusal(name, value, "ML-Agents reads a name as ASCII, so pass such a string")
    if not isinstance(value, Mapping):
        return side.parameter(name, _number(name, value))
    kind, given = value.get("sampler_type"), value.get("sampler_parameters")
    if len(value) != 2 or not isinstance(given, Mapping):
        raise _refusal(name, value, f"Pass a number, or a sampler such as {_EXAMPLE}")
    if kind == "constant" and given.keys() <= {"value", "seed"}:
        return side.parameter(name, _number(name, given.get("value", 0.0)))
    if not isinstance(kind, str) or kind not in _SAMPLERS:
        cure = f"Pass a sampler_type of {list(_SAMPLERS)}, or 'constant' with a 'value'"
        raise _refusal(name, value, cure)
    if given.keys() - {*_SAMPLERS[kind], "seed"}:
        raise _refusal(name, value, f"A {kind} sampler takes {[*_SAMPLERS[kind], 'seed']}")
    seed = given["seed"] if has_seed(value) else seed
    if not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**31):
        raise _refusal(name, value, f"Pass a seed from 0 to {2**31 - 1}, or none")
    fields = [given.get(key, default) for key, default in _SAMPLERS[kind].items()]
    head = struct.pack("<i", len(name)) + name.encode() + _SAMPLER
    body = struct.pack("<ii", seed, list(_SAMPLERS).index(kind)) + _fields(name, kind, fields)
    return side.PARAMETERS, head + body


def has_seed(sampler: Mapping[str, Any]) -> bool:
    return not np.array_equal(sampler["sampler_parameters"].get("seed", -1), -1)


def decode(body: bytes) -> tuple[str, Any] | None:
    """The name and the value, or None for a message that ML-Agents would not understand either."""
    at = _value_at(body)
    name, rest = body[4:at].decode(errors="replace"), body[at + 4 :]
    try:
        if not is_sampler(body):
            return name, _floats(rest)[0]
        seed, number = struct.unpack_from("<ii", rest)
        kind, fields = list(_SAMPLERS)[number], _floats(rest[8:])
    except (struct.error, ValueError, IndexError):
        return None
    if kind == "multirangeuniform":
        fields = [[fields[at : at + 2] for at in range(1, len(fields), 2)]]
    given = dict(zip(_SAMPLERS[kind], fields, strict=False), seed=seed)
    return name, {"sampler_type": kind, "sampler_parameters": given}


def is_sampler(body: bytes) -> bool:
    return body.startswith(_SAMPLER, _value_at(body))


def reseeded(body: bytes, salt: int) -> bytes:
    """The same sampler with other draws. Seeds that are close give .NET similar ones, so hash."""
    at = _value_at(body) + len(_SAMPLER)
    seed = zlib.crc32(f"{body[at : at + 4].hex()} {salt}".encode()) >> 1
    return body[:at] + struct.pack("<i", seed) + body[at + 4 :]


def _value_at(body: bytes) -> int:
    return 4 + int.from_bytes(body[:4], "little")


def _floats(data: bytes) -> list[Any]:
    return [float(str(each)) for each in np.frombuffer(data, "<f4")]  # 0.1 stays 0.1


def _fields(name: str, kind: str, fields: list[Any]) -> bytes:
    pairs = fields[0] if kind == "multirangeuniform" else [fields]
    if not (_length(pairs) and all(_length(pair) == 2 for pair in pairs)):
        raise _refusal(name, pairs, "Pass intervals as a list of [low, high]")
    pairs = [[_number(name, each) for each in pair] for pair in pairs]
    for first, second in pairs:
        if second < (0 if kind == "gaussian" else first):
            cure = "a st_dev of 0 or more" if kind == "gaussian" else "the lower bound first"
            raise _refusal(name, [first, second], f"Pass {cure}")
    count = struct.pack("<i", 2 * len(pairs)) if kind == "multirangeuniform" else b""
    return count + np.array(pairs, "<f4").tobytes()


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else 0


def _number(name: str, value: Any) -> float:
    if getattr(value, "shape", None) == ():  # a scalar of numpy or torch
        value = value.item()
    if not (isinstance(value, int | float) and abs(value) <= FLOAT32_MAX):
        raise _refusal(name, value, "Pass a number that is finite as float32, or a sampler")
    return float(value)


def _refusal(name: Any, value: Any, cure: str) -> UsageError:
    return UsageError(
        f"The parameter {brief(name)} cannot be set to {brief(value)}. {cure}. Nothing was sent."
    )
