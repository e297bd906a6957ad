"""`unitybridge evaluate BUILD MODEL.onnx`: a model's mean return, with its interval."""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path
from typing import Any, Final

from unitybridge._assets import files
from unitybridge._cli import target
from unitybridge._cli.output import show
from unitybridge._evaluate.cases import read_cases
from unitybridge._evaluate.layout import EnvLayout
from unitybridge._evaluate.result import Evaluation
from unitybridge._evaluate.run import evaluate
from unitybridge._front.agent_pool import AgentPool
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import without_team

VERSION: Final = 1


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "evaluate",
        help="play a model, and give its mean return",
        description="Play whole episodes with an ML-Agents model, and print their mean return with "
        "its 95% interval. Exits with 1 if an episode was not exactly the one asked for.",
    )
    target.add_arguments(parser, steps=False)
    parser.add_argument("model", metavar="MODEL", help="an .onnx file that Unity could run")
    which = parser.add_mutually_exclusive_group().add_argument
    which("--episodes", metavar="N", type=target.positive(int), help="how many (default: 100)")
    which("--cases", metavar="JSON", type=Path, help='a list of {"seed": 1, "options": {...}}')
    add = parser.add_argument
    add("--players", metavar="N", type=target.positive(int), default=1, help="copies to run")
    add("--deterministic", action="store_true", help="as Deterministic Inference in Unity")
    add("--other", metavar="BEHAVIOR=MODEL", action="append", default=[], help="for an opponent")
    add("--single-step", action="store_true", help="one action is one episode")
    add("--no-actions-between-decisions", action="store_true", help="that checkbox is off")
    add("--scene-reset", action="store_true", help="the scene rebuilds in OnEnvironmentReset")
    add("--json", action="store_true", help="print every episode's result as JSON")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from unitybridge.onnx import Policy

    settings = {"deterministic": args.deterministic, "seed": args.seed}
    Policy(args.model, **settings)  # a bad file is named before anyone has to press Play
    others = {name: Policy(path, **settings) for name, path in map(_other, args.other)}
    cases = None if args.cases is None else _load(args.cases)
    options = {"single_step": args.single_step, "scene_reset": args.scene_reset}
    options["actions_between_decisions"] = not args.no_actions_between_decisions
    sources = target.players(args, args.players)
    with AgentPool(sources, others=others, **options, **target.limits(args)) as env:
        if len({*map(without_team, env.behaviors)}) > 1:
            raise UsageError(
                f"The scene has the behaviors {env.behaviors}. Give each of those that "
                f"{args.model} is not for a model of its own, with --other BEHAVIOR=MODEL."
            )
        policy = Policy(args.model, env, behavior=env.behaviors[0], **settings)
        result = evaluate(env, policy, args.episodes, cases=cases)
    if args.json:
        print(_as_json(_report(result)))
    else:
        show(repr(result).split("\n"))
    return int(bool(result.inexact))


def _other(text: str) -> tuple[str, str]:
    """A behavior's name may have `?team=1` in it, and a path may have `=` too."""
    start = text.index("?team=") + len("?team=") if "?team=" in text else 0
    if (at := text.find("=", start)) < 1:
        raise UsageError(f"--other {text} cannot be used. Pass it as Goalie=Goalie.onnx.")
    return text[:at], text[at + 1 :]


def _load(path: Path) -> Any:
    try:
        cases = json.loads(files.as_path(path).read_bytes())
        read_cases(cases, EnvLayout())
    except OSError as error:
        raise UsageError(f"--cases {path} cannot be read: {error.strerror}.") from None
    except UsageError as error:
        raise UsageError(f"--cases {path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--cases {path} is not JSON: {error}.") from None
    return cases


def _report(result: Evaluation) -> dict[str, Any]:
    episodes = [
        {"return": total, "length": length, "inexact": result.inexact.get(at), "info": info}
        for at, (total, length, info) in enumerate(
            zip(result.returns.tolist(), result.lengths.tolist(), result.infos, strict=True)
        )
    ]
    interval = result.interval if math.isfinite(result.interval[0]) else None
    summary = {"mean": result.mean, "interval": interval, "time_scale": result.time_scale}
    return {"version": VERSION, **summary, "notes": result.notes, "episodes": episodes}


def _as_json(report: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, which a game may report, so they become null."""
    finite = json.loads(json.dumps(report), parse_constant=lambda _: None)
    return json.dumps(finite, indent=2)
