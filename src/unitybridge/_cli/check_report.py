"""The report of `check`, as the dict that `--json` prints."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Final

from unitybridge._cli import check_advice as advice
from unitybridge._cli import check_groups as groups
from unitybridge._cli import check_rhythm as rhythm
from unitybridge._cli import target
from unitybridge._cli.play import Mark, Run
from unitybridge._protocol.channel import Level
from unitybridge._values.errors import BridgeError
from unitybridge._values.specs import BehaviorSpec

VERSION: Final = 1
_MOST_LABELS: Final = 8


def build(run: Run, args: argparse.Namespace) -> dict[str, Any]:
    behaviors = {
        name: _behavior(spec, [mark for mark in run.marks if mark.behavior == name])
        for name, spec in run.specs.items()
    }
    findings = list(advice.findings(run, behaviors))
    imports, source = target.as_python(args)
    *others, best = (_as_python(each, source, args) for each in advice.choose(run, behaviors))
    return {
        "version": VERSION,
        "ok": not any(each.level == "problem" for each in findings),
        "error": run.error and _error(run.error),
        "source": target.title(args),
        "interrupted": run.interrupted,
        "messages": run.stats.messages,
        "ml_agents": run.ml_agents and ".".join(map(str, run.ml_agents)),
        "package": _package(run),
        "behaviors": behaviors,
        "phantoms": run.stats.phantoms,
        "time": _time(run),
        "findings": [each._asdict() for each in findings],
        "advice": {**best, "imports": imports, "alternative": others[0] if others else None},
    }


def failure(error: BridgeError) -> dict[str, Any]:
    return {"version": VERSION, "ok": False, "error": _error(error)}


def _error(error: BridgeError) -> dict[str, Any]:
    details = {name: getattr(error, name, None) for name in ("fault", "exit_code", "log_tail")}
    return {"type": type(error).__name__, "text": str(error), **details}


def _as_python(choice: advice.Choice, source: str, args: argparse.Namespace) -> dict[str, Any]:
    options = choice.options | target.limits(args)
    return {
        **choice._replace(options=options)._asdict(),
        "python": target.python_line(choice.front_end, source, options),
    }


def _behavior(spec: BehaviorSpec, marks: Sequence[Mark]) -> dict[str, Any]:
    played = rhythm.episodes(marks)
    early = [reward for each in played if (reward := early_reward(each.first))]
    return {
        "observations": [
            {"name": each.key, "shape": list(each.shape), "dtype": each.dtype, "image": each.layout}
            for each in spec.observed
        ],
        "actions": {"continuous": spec.actions.continuous, "branches": list(spec.actions.branches)},
        "agents": {"ids": len({m.agent for m in marks}), "at_once": rhythm.most_at_once(marks)},
        "groups": groups.facts(marks),
        "decide": rhythm.pattern(marks) if marks else None,
        "episodes": {**_episodes(played), "ends_without_decision": rhythm.lone_ends(marks)},
        "rewards_before_start": {"episodes": len(early), "mean": fmean(early) if early else None},
    }


def early_reward(first: Mark) -> float:
    keys = ("reward_before_start", "group_reward_before_start")
    return float(sum(first.info.get(key, 0.0) for key in keys))


def _episodes(played: Sequence[rhythm.Played]) -> dict[str, Any]:
    finished = [each for each in played if each.last]
    ends = [each.last for each in played if each.last]
    truncated = sum(end.truncated for end in ends)
    labels = Counter(label for end in ends if (label := end.info.get("end_label")))
    return {
        "begun": len(played),
        "finished": len(finished),
        "terminated": len(finished) - truncated,
        "truncated": truncated,
        "labels": dict(labels.most_common(_MOST_LABELS)),
        "fewest_decisions": min((each.decisions for each in finished), default=None),
        "most_decisions": max((each.decisions for each in finished), default=None),
        "longest_unfinished": max((each.decisions for each in played if not each.last), default=0),
        "mean_return": fmean(each.total_reward for each in finished) if finished else None,
    }


def _package(run: Run) -> dict[str, int] | None:
    if run.levels is None:
        return None
    counts = Counter(run.levels.values())
    return {"episode_hooks": counts[Level.HOOKS], "episode_agents": counts[Level.EPISODE_AGENT]}


def _time(run: Run) -> dict[str, float]:
    bridge = min(run.bridge_seconds, run.pool_seconds)  # processor time ticks coarsely on Windows
    return {
        "start_seconds": run.start_seconds,
        "player_seconds": run.pool_seconds - bridge,
        "bridge_seconds": bridge,
    }
