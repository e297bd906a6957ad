"""`unitybridge check BUILD`: what a scene does, what is wrong with it, and how to drive it."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from unitybridge._cli import target
from unitybridge._cli.output import check_plot_path, printable, show
from unitybridge._values.errors import BridgeError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check",
        help="play a scene briefly, and say how to drive it",
        description="Play a scene with random actions. Report its spaces, when its agents decide, "
        "how episodes end and where the time goes, and give the line of Python that fits it. "
        "Exits with 1 if the scene has a problem, and with 2 if it could not be played.",
    )
    target.add_arguments(parser)
    add = parser.add_argument
    add("--seconds", type=target.positive(float), default=10, help="at most (default: 10)")
    add("--plot", metavar="PNG", type=Path, help="save a timeline of decisions and ends")
    add("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from unitybridge._cli import check_report, check_text
    from unitybridge._cli.play import play

    try:
        if args.plot is not None:  # before the play, which may have needed someone to press Play
            check_plot_path(args.plot)
            from unitybridge._cli import check_plot
        source, options = target.player(args), target.options(args)
        played = play(source, options, steps=args.steps, seconds=args.seconds, survey=True)
    except BridgeError as error:
        if args.json:
            print(json.dumps(check_report.failure(error), indent=2))
        raise
    report = check_report.build(played, args)
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        show(check_text.lines(report, args.plot))
    if args.plot is not None:
        check_plot.save(played, args.plot, printable(report["source"]))
    return 0 if report["ok"] else 1
