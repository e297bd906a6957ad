"""Lets `mlagents_envs` import on today's Python, protobuf and numpy.

Its generated protobuf modules fail from protobuf 4, it imports `distutils` (gone in Python 3.12)
and it uses `np.bool` (absent from numpy 1.24 to 1.26). This hook mends those three in memory, and
only where the import would otherwise fail. `UNITYBRIDGE_NO_COMPAT=1` turns it off.

A `.pth` file installs it, because import sorters put `mlagents_envs` above `unitybridge`. So it
runs in every interpreter of the environment, and must import nothing until it is needed.
That is also before pytest can rewrite it, so it is marked PYTEST_DONT_REWRITE.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every interpreter's start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any


def install() -> None:
    """Put the hook in place, once."""
    if os.environ.get("UNITYBRIDGE_NO_COMPAT", "0") in ("", "0") and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class StrictVersion:
    """As much of the `distutils` class as `mlagents_envs` uses."""

    def __init__(self, text: str) -> None:
        self.version = tuple(int(part) for part in text.split("."))


def define_messages(namespace: dict[str, Any], descriptor: bytes) -> None:
    """Fill a `_pb2` module from its serialized descriptor, as today's protoc would."""
    import importlib

    from google.protobuf import descriptor_pb2, descriptor_pool

    builder = importlib.import_module("google.protobuf.internal.builder")
    for name in descriptor_pb2.FileDescriptorProto.FromString(descriptor).dependency:
        importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
    file = namespace["DESCRIPTOR"] = descriptor_pool.Default().AddSerializedFile(descriptor)
    builder.BuildMessageAndEnumDescriptors(file, namespace)
    builder.BuildTopDescriptorsAndMessages(file, namespace["__name__"], namespace)


def _mend(source: str) -> str:
    import importlib.util
    import re

    if old_style := re.search(r"serialized_pb=_b\(('.*')\)", source):
        from google.protobuf import __version__

        if int(__version__.split(".")[0]) >= 4:
            return f"__import__({__name__!r}).define_messages(globals(), b{old_style[1]})"
    if "from distutils.version import" in source and not importlib.util.find_spec("distutils"):
        source = source.replace("from distutils.version import", f"from {__name__} import")
    if re.search(r"\bnp\.bool\b", source):
        import numpy

        if numpy.__version__.startswith(("1.24.", "1.25.", "1.26.")):
            source = re.sub(r"\bnp\.bool\b", "bool", source)
    return source


class _Finder:
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not fullname.startswith("mlagents_envs."):
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(fullname, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        source = spec.loader.get_source(fullname) or ""
        mended = _mend(source)
        if mended == source:
            return None

        class Loader(SourceFileLoader):
            def get_code(self, fullname: str | None = None) -> Any:
                # Never cached: a .pyc would outlive the hook and the versions that called for it.
                return compile(mended, self.path, "exec", dont_inherit=True)

        spec.loader = Loader(fullname, spec.loader.path)
        return spec


_FINDER = _Finder()
