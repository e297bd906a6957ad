"""The options that say what to play, and for how long. The commands that play share them."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from typing import Any

from unitybridge._cli.output import as_keywords
from unitybridge._links.player import Player
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options


def add_arguments(parser: argparse.ArgumentParser, *, steps: bool = True) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("build", metavar="BUILD", nargs="?", help="the path of a Unity build")
    which.add_argument("--editor", action="store_true", help="wait for Play in the Unity Editor")
    which.add_argument("--fake", metavar="NAME", help="a built-in fake scene, such as arm")
    add = parser.add_argument_group("how to play").add_argument
    if steps:
        add("--steps", type=positive(int), default=1000, help="messages to play (default: 1000)")
    add("--seed", type=int, default=0, help="for the scene and the random actions (default: 0)")
    add("--no-graphics", action="store_true", help="run the build without rendering")
    add("--port", type=int, help="the port to listen on (the Editor's default: 5004)")
    add("--timeout", metavar="SECONDS", type=positive(float), help="for each wait (default: 60)")
    add("--time-scale", metavar="X", type=positive(float), help="Unity's (default: 20)")
    add("--arg", action="append", dest="args", metavar="ARG", help="for the build: --arg=-name")
    add("--log-dir", metavar="DIR", help="keep each launch's log in this folder")
    add("--max-message-bytes", metavar="N", type=int, help="raise the limit on a message")
    add("--max-image-bytes", metavar="N", type=int, help="raise the limit on decoded images")


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:  # argparse shows this name
        if not (value := kind(text)) > 0:
            raise ValueError(text)
        return value

    return positive_number


def player(args: argparse.Namespace) -> Player:
    settings = _launch_options(args) | {"seed": args.seed}
    if args.fake is None:
        return Player(args.build, **settings)
    from unitybridge.testing import FakePlayer, scenes

    return FakePlayer(scenes.make(args.fake), process=True, **settings)


def players(args: argparse.Namespace, count: int) -> list[Player]:
    if count > 1 and (args.editor or args.port is not None):
        raise UsageError("Several players need a build's path, and no --port.")
    return [player(args)] * count


def options(args: argparse.Namespace) -> Options:
    return Options(**limits(args))


def limits(args: argparse.Namespace) -> dict[str, Any]:
    return _given(args, "max_message_bytes", "max_image_bytes")


def title(args: argparse.Namespace) -> str:
    if args.fake is not None:
        return f"the fake scene {args.fake}"
    return "the Editor" if args.editor else str(args.build)


def as_python(args: argparse.Namespace, settings: Mapping[str, Any]) -> tuple[list[str], str]:
    """The imports, and the expression, that give the same source with these further settings."""
    keywords = {**_launch_options(args), **settings}
    imports = ["import unitybridge"]
    if args.fake is not None:
        imports.append("from unitybridge.testing import FakePlayer, scenes")
        return imports, _call("FakePlayer", f"scenes.make({args.fake!r})", keywords)
    if args.build is not None and not keywords:
        return imports, repr(args.build)
    return imports, _call("unitybridge.Player", "" if args.editor else repr(args.build), keywords)


def python_line(front_end: str, source: str, options: Mapping[str, Any]) -> str:
    """The statement that opens this front end, as a command advises it."""
    variable = "pool" if front_end == "AgentPool" else "env"
    return f"{variable} = {_call(f'unitybridge.{front_end}', source, options)}"


def _call(function: str, first: str, keywords: Mapping[str, Any]) -> str:
    return f"{function}({', '.join(filter(None, [first, as_keywords(keywords)]))})"


def _launch_options(args: argparse.Namespace) -> dict[str, Any]:
    given = _given(args, "args", "log_dir", "port", "time_scale", "timeout")
    return given | {name: value for name in ("no_graphics", "seed") if (value := vars(args)[name])}


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: vars(args)[name] for name in names if vars(args)[name] is not None}
