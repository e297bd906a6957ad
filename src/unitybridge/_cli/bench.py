"""`unitybridge bench BUILD`: which engine settings to use, and how many players."""

from __future__ import annotations

import argparse
import os
import textwrap
import time
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import numpy as np

from unitybridge._cli import check_report, target
from unitybridge._cli import check_timing as timing
from unitybridge._cli.check_experiments import frame_cap
from unitybridge._cli.output import show
from unitybridge._cli.play import Run
from unitybridge._cli.trials import Inconclusive, Trials, changed, first_play
from unitybridge._front.agent_pool import AgentPool
from unitybridge._front.gymnasium.group_env import UnityGroupEnv
from unitybridge._front.gymnasium.vector_env import UnityVectorEnv
from unitybridge._links.player import Player
from unitybridge._values.errors import BridgeError, UsageError
from unitybridge._values.random_actions import random_actions
from unitybridge._values.steps import take

_WORTH_IT: Final = 1.1  # more players must be this much faster
_WARM_UP: Final = 0.2  # as a share of the time that is measured
_NOT_FOR_POOLS: Final = ("behavior", "others", "max_members", "group_reward_weight")
_ROW: Final = "{:>7}  {:>13}  {:>8}  {:>17}"


class Speed(NamedTuple):
    """Agent steps per second, and the share of the time that Python waited for the players."""

    players: int
    rate: float
    waiting: float


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="find the engine settings and the number of players to use",
        description="Try the engine settings that lift a frame cap. Then play a build with random "
        "actions in 1, 2, 4 and more players at once, until more are no faster. Print the steps "
        "per second of each, and the line of Python to use.",
    )
    target.add_arguments(parser, steps=False)
    add = parser.add_argument
    add("--players", metavar="N,N", type=numbers, help="try just these numbers, such as 1,3,6")
    add("--seconds", type=target.positive(float), default=5, help="for each number (default: 5)")
    parser.set_defaults(run=run)


def numbers(text: str) -> list[int]:  # argparse shows this name
    words = text.replace(",", " ").split() or [""]  # an empty list is refused too
    return sorted({int(target.positive(int)(each)) for each in words})


def run(args: argparse.Namespace) -> int:
    if args.editor or args.port is not None:
        raise UsageError("bench launches several players. Pass a build's path, and no --port.")
    trials = _first_play(args)
    front_end, options = _choose(trials.baseline, args)
    show([f"Playing {target.title(args)} through {front_end}, with random actions.", ""])
    settings = _try_settings(trials)
    source = changed(target.player(args), settings)
    show(["", _ROW.format("players", "agent steps/s", "speed-up", "waiting for Unity")])
    speeds: list[Speed] = []
    failed = False
    most = 4 * (os.cpu_count() or 1)
    for count in args.players or [2**power for power in range(most.bit_length())]:
        try:
            speeds.append(speed := _measure(args, [source] * count, front_end, options))
        except BridgeError as error:
            if not speeds:
                raise
            show(f"With {count} players it failed: {error}".split("\n"))
            failed = True
            break
        gain = f"{speed.rate / speeds[0].rate:.2f}"
        show([_ROW.format(count, f"{speed.rate:,.0f}", gain, f"{speed.waiting:.0%}")])
        if not args.players and speeds[1:] and speed.rate < _WORTH_IT * speeds[-2].rate:
            break
    show(_advice(args, speeds, front_end, options, settings))
    return int(failed)


def _first_play(args: argparse.Namespace) -> Trials:
    trials = first_play(target.player(args), target.options(args), steps=1000, seconds=args.seconds)
    played = trials.baseline
    if played.interrupted:
        raise KeyboardInterrupt
    if played.error is not None and not timing.went_silent_at_the_end(played):
        raise played.error
    return trials


def _try_settings(trials: Trials) -> dict[str, Any]:
    """Find the engine settings that make a player faster and leave its game as it is."""
    try:
        finding = frame_cap(trials)
    except Inconclusive as reason:
        show([f"Engine settings were not tried. {reason}"])
        return {}
    no_gain = "Lifting vSync and the target frame rate gains little or nothing."
    show(textwrap.wrap(finding.text if finding else no_gain, 100))
    return dict(finding.settings) if finding else {}


def _choose(played: Run, args: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    """Pick the front end and the options that `check --quick` would advise for several players."""
    advice = check_report.build(played, [], args)["advice"]
    front_end, options = advice["front_end"], advice["options"]
    if front_end in ("UnityEnv", "UnityVectorEnv"):
        return "UnityVectorEnv", options
    if front_end == "UnityGroupEnv" and "others" not in options:
        return front_end, options
    return "AgentPool", {key: options[key] for key in options if key not in _NOT_FOR_POOLS}


def _measure(
    args: argparse.Namespace, sources: list[Player], front_end: str, options: dict[str, Any]
) -> Speed:
    count, random = len(sources), np.random.default_rng(args.seed)
    kind, loop = _FRONT_ENDS[front_end]
    # Only the speed is read, so it does no harm if a zero action plays an episode.
    with kind(sources, **options, actions_between_decisions=False) as env:
        steps = loop(env, random)
        for seconds in (_WARM_UP * args.seconds, args.seconds):
            total, start, waited = 0, time.perf_counter(), env.stats.unity_seconds
            while not total or time.perf_counter() < start + seconds:
                total += next(steps)
        elapsed = time.perf_counter() - start
        return Speed(count, total / elapsed, (env.stats.unity_seconds - waited) / elapsed)


def _steps(env: Any, random: np.random.Generator) -> Iterator[int]:
    _, info = env.reset()
    while True:
        mask = info.get("action_mask")
        *_, info = env.step(random_actions(env._spec.actions, env.num_envs, mask, random))
        yield env.num_envs


def _group_steps(env: Any, random: np.random.Generator) -> Iterator[int]:
    obs, info = env.reset()
    while True:
        alive, mask = obs["alive"], info.get("action_mask")
        mask = None if mask is None else mask.reshape(alive.size, -1)
        parts = random_actions(env._spec.actions, alive.size, mask, random)
        obs, *_, info = env.step(
            {key: part.reshape(*alive.shape, part.shape[1]) for key, part in parts.items()}
        )
        yield int(alive.sum())


def _pool_steps(env: Any, random: np.random.Generator) -> Iterator[int]:
    env.reset()
    while True:
        batch = env.recv()
        due = env.due_for_reset
        for behavior, rows in batch.items():
            if len(waiting := np.flatnonzero(rows.waiting & ~np.isin(rows.player, due))):
                spec, mask = env._spec(behavior).actions, take(rows.action_mask, waiting)
                env.send(rows.episode[waiting], random_actions(spec, len(waiting), mask, random))
            yield len(waiting)
        if due:
            env.reset(players=due)


_FRONT_ENDS: Final[dict[str, tuple[Any, Any]]] = {
    "UnityVectorEnv": (UnityVectorEnv, _steps),
    "UnityGroupEnv": (UnityGroupEnv, _group_steps),
    "AgentPool": (AgentPool, _pool_steps),
}


def _advice(
    args: argparse.Namespace,
    speeds: list[Speed],
    front_end: str,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> list[str]:
    fastest = max(each.rate for each in speeds)
    count = next(each.players for each in speeds if each.rate * _WORTH_IT >= fastest)
    if args.fake is not None:  # without child processes, the fake players would take turns
        settings = {**settings, "process": True}
    imports, source = target.as_python(args, settings)
    return [
        "",
        f"Use {count} player{'s' * (count > 1)}: no other number that was tried is 10% faster. "
        "Your learner needs cores too.",
        "",
        *(f"  {line}" for line in imports),
        "  " + target.python_line(front_end, f"[{source}] * {count}", options),
    ]
