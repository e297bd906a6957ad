"""The file of a saved replay buffer: a zip archive of a JSON header and one .npy for each column.

Nothing in it is pickled. Columns are streamed, so that a buffer which nearly fills the machine's
memory can still be saved and loaded.
"""

from __future__ import annotations

import contextlib
import json
import operator
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from unitybridge._assets import files
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array
from unitybridge.torch._parts import describe

VERSION: Final = 1
_BYTES_AT_ONCE: Final = 2**24
_BIT_GENERATORS: Final = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


class Header(NamedTuple):
    """All of a buffer but its rows. `added` also counts those that were overwritten since."""

    capacity: int
    observation_space: Space[Any]
    action_space: Space[Any]
    next_actions: bool
    masks: bool
    device: str | None
    added: int
    random: np.random.Generator


def write(path: Path, header: Header, columns: Mapping[str, Array]) -> None:
    fields = {"version": VERSION} | header._asdict()
    fields["observation_space"] = _to_json(header.observation_space)
    fields["action_space"] = _to_json(header.action_space)
    fields["random"] = header.random.bit_generator.state
    text = json.dumps(fields, default=operator.methodcaller("tolist"))
    with files.writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(files.BUFFER_HEADER, text)
        for name, column in columns.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, column, allow_pickle=False)


def read_header(path: Path) -> Header:
    files.identify(path, "buffer")
    with _opened(path) as archive:
        fields = json.loads(archive.read(files.BUFFER_HEADER))
        if (version := fields.pop("version")) != VERSION:
            raise UsageError(
                f"{path} is a replay buffer in version {describe(version)} of the format, and this "
                f"unitybridge reads version {VERSION}. Upgrade unitybridge."
            )
        if operator.index(fields["added"]) < 0:
            raise ValueError("it counts a negative number of rows")
        bits = _BIT_GENERATORS[fields["random"]["bit_generator"]]()
        bits.state = fields["random"]
        fields["random"] = np.random.Generator(bits)
        for name in ("observation_space", "action_space"):
            fields[name] = _from_json(fields[name])
        return Header(**fields)


def read_columns(path: Path, columns: Mapping[str, Array]) -> None:
    """Fill the given arrays, whose shapes and dtypes the file's must have."""
    with _opened(path) as archive:
        for name, column in columns.items():
            with archive.open(f"{name}.npy") as member:
                np.lib.format.read_magic(member)
                found = np.lib.format.read_array_header_1_0(member)
                if found != (column.shape, False, column.dtype):
                    raise ValueError(f"the column {name} does not fit the header")
                for rows in np.array_split(column, 1 + column.nbytes // _BYTES_AT_ONCE):
                    data = member.read(rows.nbytes)
                    rows[:] = np.frombuffer(data, rows.dtype).reshape(rows.shape)
                if member.read(1):  # zipfile compares the checksum at a member's end
                    raise ValueError(f"the column {name} is too long")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # zipfile, json, numpy and Gymnasium each have their own
        raise UsageError(
            f"{path} is a replay buffer that is cut short or damaged ({error!s:.200}). "
            "Copy it again, or load an earlier one."
        ) from error


def _to_json(space: Space[Any]) -> dict[str, Any]:
    """What a buffer needs of a space. It never looks at a Box's bounds."""
    if isinstance(space, spaces.Dict):
        for key in space.spaces:
            if not isinstance(key, str | int):
                raise UsageError(
                    f"A buffer whose Dict space has the key {key!r:.80} cannot be saved. "
                    "Use strings or integers as keys."
                )
        return {"dict": [(key, _to_json(inner)) for key, inner in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [_to_json(inner) for inner in space.spaces]}
    dtype = np.dtype(space.dtype).name
    if isinstance(space, spaces.Discrete):
        # Gymnasium 1.1 has no dtype argument here, and there it is always int64.
        other = {} if dtype == "int64" else {"dtype": dtype}
        return {"discrete": {"n": space.n, "start": space.start, **other}}
    if isinstance(space, spaces.MultiDiscrete):
        return {"multi_discrete": {"nvec": space.nvec, "start": space.start, "dtype": dtype}}
    return {"array": {"shape": space.shape, "dtype": dtype}}


def _from_json(value: dict[str, Any]) -> Space[Any]:
    ((kind, content),) = value.items()
    if kind == "dict":
        return spaces.Dict([(key, _from_json(inner)) for key, inner in content])
    if kind == "tuple":
        return spaces.Tuple(map(_from_json, content))
    if kind == "array":
        return Space(tuple(map(operator.index, content["shape"])), content["dtype"])
    if kind == "discrete":
        return spaces.Discrete(**content)
    return spaces.MultiDiscrete(**content)
