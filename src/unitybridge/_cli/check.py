"""`unitybridge check BUILD`: what a scene does, what is wrong with it, and how to drive it."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from unitybridge._cli import check_experiments, check_report, check_text, target
from unitybridge._cli.check_experiments import ExperimentResult
from unitybridge._cli.output import check_plot_path, printable, show
from unitybridge._cli.play import Run
from unitybridge._cli.trials import Trials, first_play
from unitybridge._links.player import Player
from unitybridge._values.errors import BridgeError


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "check",
        help="play a scene briefly, and say how to drive it",
        description="Play a scene with random actions. Report its spaces, when its agents decide, "
        "how episodes end and where the time goes, and give the line of Python that fits it. "
        "Then launch it again a few times, each with one thing changed, to find what is wrong. "
        "Exits with 1 if the scene has a problem, and with 2 if it could not be played.",
    )
    target.add_arguments(parser)
    add = parser.add_argument
    add("--seconds", type=target.positive(float), default=10, help="of play (default: 10)")
    add("--quick", action="store_true", help="play once, and leave out the experiments")
    add("--plot", metavar="PNG", type=Path, help="save a timeline of decisions and ends")
    add("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    try:
        if args.plot is not None:  # before the play, which may have needed someone to press Play
            check_plot_path(args.plot)
            from unitybridge._cli import check_plot
        played, report = examine(target.player(args), args)
    except BridgeError as error:
        if args.json:
            print(json.dumps(check_report.failure(error), indent=2))
        raise
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        show(check_text.lines(report, args.plot))
    if args.plot is not None:
        check_plot.save(played, args.plot, printable(report["source"]))
    return 0 if report["ok"] else 1


def examine(source: Player, args: argparse.Namespace) -> tuple[Run, dict[str, Any]]:
    """The first play, and the report."""
    trials = first_play(source, target.options(args), steps=args.steps, seconds=args.seconds)
    played = trials.baseline  # an experiment may replace it with one that plays better
    return played, check_report.build(played, _experiments(trials, args), args)


def _experiments(trials: Trials, args: argparse.Namespace) -> list[ExperimentResult]:
    """Ctrl-C keeps the results that are in."""
    played, results = trials.baseline, []
    if args.editor:
        return check_experiments.skipped("The Editor cannot be launched again, so check a build.")
    if args.quick:
        return check_experiments.skipped("--quick leaves them out.")
    try:
        if not played.interrupted:
            for each in check_experiments.run_all(trials, lambda line: show([line], sys.stderr)):
                results.append(each)
    except KeyboardInterrupt:
        played.interrupted = True
    return results + check_experiments.skipped("Ctrl-C ended the check.")[len(results) :]
