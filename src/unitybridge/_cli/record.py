"""`unitybridge record BUILD -o FILE`: capture a scene once, to replay it without Unity."""

from __future__ import annotations

import argparse
from typing import Any

from unitybridge._cli import target
from unitybridge._cli.output import show
from unitybridge._cli.play import play


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "record",
        help="capture a scene for ReplayPlayer",
        description="Play a scene with random actions, and write all that is said to a file that "
        "testing.ReplayPlayer replays. Ctrl-C stops early and keeps the file. To record your own "
        "policy, use testing.RecordingPlayer. Exits with 1 if the player failed on the way.",
    )
    target.add_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from unitybridge.testing import RecordingPlayer

    source = RecordingPlayer(target.player(args), args.output)
    played = play(source, target.options(args), steps=args.steps)
    if played.error is not None:
        show(f"The play ended early: {played.error}\n".split("\n"))
    stats = played.stats
    show(
        [
            f"Recorded {target.title(args)} to {args.output}. "
            f"Messages: {stats.messages:,}. Finished episodes: {stats.finished:,}.",
            "The actions were random, so replay it without comparing them:",
            "",
            "  from unitybridge.testing import ReplayPlayer",
            f"  source = ReplayPlayer({args.output!r}, compare=())",
        ]
    )
    return int(played.error is not None)
