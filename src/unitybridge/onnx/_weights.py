"""Weights that a model keeps in other files, as PyTorch's exporter does from version 2.9."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import onnx
from google.protobuf.message import Message

from unitybridge._assets import files

_MOST_BYTES: Final = 2**31 - 2**24  # protobuf holds 2 GiB, and the graph needs some of that


class WeightsError(Exception):
    """Why a model's weights cannot be read, and the cure."""


def inline(proto: onnx.ModelProto, path: Path) -> list[Path]:
    """Read the external weights of the model at `path` into `proto`, and return their files.

    The model names those files itself, so only its own folder is searched. onnx's loader is not
    used, since it does not keep to that in every version.
    """
    found: dict[str, Path] = {}
    total = 0
    for tensor in _tensors(proto):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = entries.get("location", "")
        try:
            file = found[name] = found.get(name) or _find(name, path)
            size = file.stat().st_size
            start = int(entries.get("offset", 0))
            length = int(entries.get("length", size - start))
            if not 0 <= start <= start + length <= size:
                raise _too_short(file)
            if (total := total + length) > _MOST_BYTES:
                raise WeightsError("they take over 2 GB, which is more than can be run here")
            with file.open("rb") as source:
                source.seek(start)
                tensor.raw_data = source.read(length)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            why = getattr(error, "strerror", None) or "the model's entry for it is damaged"
            raise WeightsError(f"{reprlib.repr(name)} cannot be read: {why}") from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return list(found.values())


def _find(name: str, path: Path) -> Path:
    folder = path.parent.resolve()
    # mlagents-learn copies its last checkpoint to Behavior.onnx, and leaves that checkpoint's
    # weights in the folder Behavior.
    for place in (folder, folder / path.stem):
        file = (place / name).resolve()
        if not file.is_relative_to(folder):
            raise WeightsError(
                f"{name!r:.200} leads outside the model's folder, so it was not opened. Save the "
                "model with its weights beside it, as a real file and not a link"
            )
        if file.is_file():
            return file
    raise WeightsError(f"{name!r:.200} is missing. Copy it beside the model, and keep its name")


def _too_short(file: Path) -> WeightsError:
    with file.open("rb") as source:
        what, cure = files.other_kind(source.read(512))
    if what.endswith("pointer"):  # as a clone has in place of a large file
        return WeightsError(f"{file} is {what}.{cure}".rstrip("."))
    return WeightsError(f"{file} is shorter than the model says. Copy it again")


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor, also those of attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors(inner)
