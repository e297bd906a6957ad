"""`unitybridge inspect FILE`: what a demonstration or a model holds."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from unitybridge._assets import files
from unitybridge._cli.output import check_plot_path, printable, show
from unitybridge._values.errors import UsageError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="describe a .demo file or an ONNX model",
        description="Describe a demonstration's spaces, episodes and returns, or a model's tensors "
        "and whatever breaks ML-Agents' contract. Exits with 1 if a model breaks it.",
    )
    parser.add_argument(
        "file", metavar="FILE", type=Path, help="a .demo, a folder of them, or a model"
    )
    demos = parser.add_argument_group("for a demonstration")
    demos.add_argument(
        "--plot", metavar="PNG", type=Path, help="save a plot of its returns, lengths and actions"
    )
    demos.add_argument(
        "--action-record",
        choices=("next", "same"),
        default="next",
        help="which record holds an observation's action: the next, as Unity records (default), or "
        "the same, as in files converted in 2019 or written for Unity's trainer",
    )
    demos.add_argument(
        "--discrete-branches",
        metavar="SIZE",
        type=int,
        nargs="+",
        help="each branch's size, for an agent with actuator components",
    )
    demos.add_argument(
        "--max-image-bytes",
        metavar="N",
        type=int,
        default=2**31,
        help="the most that one file's PNGs may take once decoded (default: 2 GiB)",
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
    if args.file.is_dir() or files.identify(args.file) == "demo":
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
            return 0
        from unitybridge._cli import inspect_plot

        inspect_plot.save(demo, args.plot, printable(f"{args.file.name}: {demo.behavior}"))
        show(["", f"Saved {args.plot}"])
        return 0
    if args.plot is not None:
        raise UsageError(f"--plot is for demonstrations, and {args.file} is a model. Leave it out.")
    from unitybridge._cli import inspect_model

    ok, lines = inspect_model.describe(args.file, args.oldest_package)
    show(lines)
    return 0 if ok else 1
