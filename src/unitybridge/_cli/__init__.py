"""The `unitybridge` command. Each subcommand loads its libraries only when it runs."""

from __future__ import annotations

import argparse
import errno
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, Final

from unitybridge._cli import bench, check, evaluate, inspect, record
from unitybridge._cli.output import show
from unitybridge._values.errors import BridgeError

_FAILED: Final = 2
_INTERRUPTED: Final = 130
_PIPE_CLOSED: Final = 141


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: _complain("warning", text)
            code: int = args.run(args) or 0
        sys.stdout.flush()
    except (BridgeError, ImportError) as error:
        _complain("error", error)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        if not _is_closed_pipe(error):
            raise
        # Python would try the unwritten output again when it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return code


def _is_closed_pipe(error: OSError) -> bool:
    """A pipe closes after `| head`, which Windows reports as an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="unitybridge", description="Exact episode control for Unity ML-Agents scenes."
    )
    parser.add_argument("--version", action="version", version=version("unitybridge"))
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (check, bench, evaluate, record, inspect):
        command.add_parser(subparsers)
    return parser


def _complain(kind: str, text: Any) -> None:
    show(f"unitybridge: {kind}: {text}".split("\n"), sys.stderr)
