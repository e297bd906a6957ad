"""`unitybridge inspect FILE`: what a demonstration, a recording or a model holds."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path
from typing import Any

from unitybridge._assets import files
from unitybridge._cli.output import check_plot_path, printable, show
from unitybridge._protocol.wire import RECORDING_MAGIC
from unitybridge._values.errors import UsageError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="describe a .demo file, a recording or an ONNX model",
        description="Describe a demonstration's spaces, episodes and returns, a recording's "
        "episodes with one of them step by step, or a model's tensors and whatever breaks "
        "ML-Agents' contract. Exits with 1 if a model breaks it.",
    )
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="a .demo, a folder of them, a recording or a model"
    )
    both = parser.add_argument_group("for a demonstration or a recording")
    both.add_argument("--plot", metavar="PNG", type=Path, help="save a plot of its rewards")
    both.add_argument(
        "--max-image-bytes",
        metavar="N",
        type=int,
        default=2**31,
        help="the most that one file's PNGs may take once decoded (default: 2 GiB)",
    )
    parser.add_argument_group("for a recording").add_argument(
        "--episode", metavar="N", type=int, default=0, help="the one to show (default: 0)"
    )
    demos = parser.add_argument_group("for a demonstration")
    demos.add_argument(
        "--action-record",
        choices=("next", "same"),
        default="next",
        help="which record holds an observation's action: the next, as Unity records (default), or "
        "the same, as in files converted in 2019",
    )
    demos.add_argument(
        "--discrete-branches",
        metavar="SIZE",
        type=int,
        nargs="+",
        help="each branch's size, for an agent with actuator components",
    )
    models = parser.add_argument_group("for a model")
    models.add_argument(
        "--oldest-package",
        type=int,
        choices=(2, 3, 4),
        default=2,
        help="the oldest major version of ML-Agents that must run it (default: 2)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.plot is not None:
        check_plot_path(args.plot)
    if _is_recording(args.file):
        _show_recording(args)
    elif args.file.is_dir() or files.identify(args.file) == "demo":
        _show_demo(args)
    else:
        return _show_model(args)
    return 0


def _is_recording(path: Path) -> bool:
    with contextlib.suppress(OSError):  # `files.identify` explains it
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(RECORDING_MAGIC)) == RECORDING_MAGIC
    return False


def _show_recording(args: argparse.Namespace) -> None:
    from unitybridge._cli import inspect_recording

    episodes = inspect_recording.read(args.file, args.max_image_bytes)
    show(inspect_recording.describe(args.file, episodes, args.episode))
    if args.plot is None:
        show(["", "For another episode, add --episode N. For a plot, add: --plot rewards.png"])
        return
    from unitybridge._cli import inspect_recording_plot

    inspect_recording_plot.save(episodes, args.episode, args.plot, printable(args.file.name))
    show(["", f"Saved {args.plot}"])


def _show_demo(args: argparse.Namespace) -> None:
    from unitybridge._cli import inspect_demo

    demo, lines = inspect_demo.describe(
        args.file,
        action_record=args.action_record,
        discrete_branches=args.discrete_branches,
        max_image_bytes=args.max_image_bytes,
    )
    show(lines)
    if args.plot is None:
        show(["", "For a plot of returns, lengths and actions, add: --plot demo.png"])
        return
    from unitybridge._cli import inspect_plot

    inspect_plot.save(demo, args.plot, printable(f"{args.file.name}: {demo.behavior}"))
    show(["", f"Saved {args.plot}"])


def _show_model(args: argparse.Namespace) -> int:
    if args.plot is not None:
        raise UsageError(
            f"--plot is for demonstrations and recordings, and {args.file} is a model. "
            "Leave it out."
        )
    from unitybridge._cli import inspect_model

    ok, lines = inspect_model.describe(args.file, args.oldest_package)
    show(lines)
    return 0 if ok else 1
