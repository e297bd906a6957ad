"""Opens users' files, and says what one is when it is not what was asked for."""

from __future__ import annotations

import contextlib
import os
import reprlib
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Final, Literal, TypeAlias

from unitybridge._protocol.wire import RECORDING_MAGIC
from unitybridge._values.errors import UsageError

PathLike: TypeAlias = str | os.PathLike[str]
Kind: TypeAlias = Literal["demo", "model", "buffer"]

HEADER_BYTES: Final = 33  # DemonstrationWriter.MetaDataBytes, and a byte for the length
BUFFER_HEADER: Final = "replay_buffer.json"  # the first member of a saved buffer's zip archive
_LONGEST_PATH: Final = 4096
_WANTED: Final[dict[Kind | None, str]] = {
    "demo": "a demonstration (.demo)",
    "model": "an ONNX model",
    "buffer": "a saved replay buffer",
    None: "a demonstration (.demo) or an ONNX model",
}
_READER: Final = {
    "demo": "unitybridge.demo.read",
    "model": "unitybridge.onnx",
    "buffer": "unitybridge.torch.ReplayBuffer.load",
}
# For files that Python saved, where the cure depends on what was wanted.
_MAKER: Final[dict[Kind | None, str]] = {
    "demo": " Unpack it if it is an archive, or turn transitions into a demo with demo.write.",
    "model": " Turn a trained policy into a model with unitybridge.onnx.export.",
    "buffer": " Open it the way that it was saved, and call the buffer's save(path).",
    None: " Turn a trained policy into a model with unitybridge.onnx.export.",
}
_SIGNATURES: Final = (
    (b"version https://git-lfs", "a Git LFS pointer", " Fetch the real file with `git lfs pull`."),
    (b"/annex/objects/", "a git-annex pointer", " Fetch the real file with `git annex get`."),
    (b"fileFormatVersion:", "a Unity .meta file", " Pass the file beside it, without `.meta`."),
    (RECORDING_MAGIC, "a recording", " Replay it with unitybridge.testing.ReplayPlayer."),
    (b"\xff\xfe", "a UTF-16 text file", " PowerShell's > makes one of any file: copy it instead."),
    (b"PK\x03\x04", "a zip archive or a PyTorch checkpoint", None),
    (b"\x80\x02", "a Python pickle", None),
    (b"\x80\x04", "a Python pickle", None),
    (b"\x80\x05", "a Python pickle", None),
    (b"\x10\0\0\0\0\0\0\0", "a Barracuda model (.nn)", " Use the ONNX file of the same run."),
    (b"\x1f\x8b\x08", "a gzip archive", " Unpack it first."),
    (b"\x89PNG", "a PNG image", ""),
    (b"\xff\xd8\xff", "a JPEG image", ""),
    (b"\x93NUMPY", "a NumPy array", ""),
    (b"%PDF", "a PDF document", ""),
    (b"<!DOCTYPE html", "a web page", " Download the raw file instead."),
    (b"<html", "a web page", " Download the raw file instead."),
)


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"path is a {type(path).__name__}. Pass a str or a pathlib.Path.")
    text = os.fspath(path)
    if not isinstance(text, str) or "\0" in text or len(text) > _LONGEST_PATH:
        raise UsageError(f"path is {reprlib.repr(text)}. Pass a file's path, not its content.")
    return Path(os.path.expanduser(text))


def load(path: Path, wanted: Kind) -> bytes:
    """The bytes of a file that starts as the wanted kind does."""
    identify(path, wanted)
    return _read(path, -1)


def identify(path: Path, wanted: Kind | None = None) -> Kind:
    """The file's kind, by its first bytes. Any other than the wanted one is refused by name."""
    head = _read(path, 512)
    kind = _kind(head)
    if kind is not None and kind in ((wanted,) if wanted else ("demo", "model")):
        return kind
    what, cure = (_WANTED[kind], f" Open it with {_READER[kind]}.") if kind else other_kind(head)
    if kind is None and path.name.lower().endswith(".onnx.data"):
        what, cure = "the weights of a model", " Pass the .onnx file, and keep this beside it."
    cure = _MAKER[wanted] if cure is None else cure
    raise UsageError(f"{path} is {what}, not {_WANTED[wanted]}.{cure}")


def save(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole.

    Unity imports a file as soon as it appears, and a killed run needs its last checkpoint.
    """
    prefix = f".{zlib.crc32(os.fsencode(path.name)):08x}."  # the name itself may be too long
    draft = path.parent / f"{prefix}{uuid.uuid4().hex}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _put_in_place(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from error
    for left in path.parent.glob(f"{prefix}*.tmp"):  # by a save that was killed
        with contextlib.suppress(OSError):
            left.unlink()


def _put_in_place(draft: Path, path: Path) -> None:
    try:
        draft.replace(path)
    except FileNotFoundError:
        # Another save of this path finished meanwhile and cleared the draft. Its file stands.
        if not path.is_file():
            raise


def _read(path: Path, size: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is {'a folder, ' if path.is_dir() else ''}not a file.")
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error


def _kind(head: bytes) -> Kind | None:
    # A demo opens with its header's length and then field 1, the api_version. Version 0 leaves
    # that out, and starts with field 2, the name.
    if len(head) >= 3 and 2 <= head[0] < HEADER_BYTES and head[1] in b"\x08\x12":
        padding = head[1 + head[0] : HEADER_BYTES]
        if not any(padding):
            return "demo"
    # A model opens with field 1, the ir_version, and then another of ModelProto's fields.
    if len(head) >= 3 and head[0] == 8 and 0 < head[1] < 64 and head[2] in b"\x12\x1a\x22(2:B":
        return "model"
    if head.startswith(b"PK\x03\x04") and head.startswith(BUFFER_HEADER.encode(), 30):
        return "buffer"
    return None


def other_kind(head: bytes) -> tuple[str, str | None]:
    """What a file of none of our kinds is, and the cure. None stands for one of `_MAKER`."""
    if not head:
        return "an empty file", " Make or copy it again."
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip(b"\r\n ").lower()
    for signature, what, cure in _SIGNATURES:
        if start.startswith(signature.lower()):
            return what, cure
    text = head.decode("utf-8-sig", errors="replace")[:-1]  # the last character may be cut in two
    if "\ufffd" not in text and "".join(text.split()).isprintable() and len(head) > 2:
        return "a text file", ""
    return f"a file of an unknown kind, which starts with the bytes {head[:8].hex(' ')}", ""
