"""The report of `check`, as the dict that `--json` prints."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any, Final

import numpy as np

from unitybridge._cli import check_advice as advice
from unitybridge._cli import check_findings, target
from unitybridge._cli import check_groups as groups
from unitybridge._cli import check_timing as timing
from unitybridge._cli.check_experiments import ExperimentResult
from unitybridge._cli.play import Run, SensorValues
from unitybridge._protocol.channel import Level
from unitybridge._values.errors import BridgeError
from unitybridge._values.specs import SensorSpec
from unitybridge._values.steps import StepKind

VERSION: Final = 1
_MOST_LABELS: Final = 8


def build(
    run: Run, experiments: Sequence[ExperimentResult], args: argparse.Namespace
) -> dict[str, Any]:
    behaviors = {name: _behavior(run, name) for name in run.specs}
    findings = list(check_findings.findings(run, behaviors))
    findings += [each.finding for each in experiments if each.finding]
    ruled_out = [each.code for each in experiments if each.result == "not_found"]
    *others, best = advice.choose(run, behaviors, findings, ruled_out)
    if others and (length := advice.fixed_length(behaviors)):
        findings.append(check_findings.about_fixed_length(length))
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
        "exceptions": None if args.editor else _exceptions(run),
        "time": _time(run),
        "experiments": {
            each.code: {"tried": each.tried, "result": each.result, "reason": each.reason}
            for each in experiments
        },
        "findings": [{"level": f.level, "code": f.code, "text": f.text} for f in findings],
        "advice": {
            **_as_python(best, args),
            "imports": target.as_python(args, {})[0],
            "alternative": _as_python(others[0], args) if others else None,
        },
    }


def failure(error: BridgeError) -> dict[str, Any]:
    return {"version": VERSION, "ok": False, "error": _error(error)}


def _error(error: BridgeError) -> dict[str, Any]:
    details = {name: getattr(error, name, None) for name in ("fault", "exit_code", "log_tail")}
    return {"type": type(error).__name__, "text": str(error), **details}


def _exceptions(run: Run) -> list[dict[str, Any]]:
    return [{**asdict(each), "count": count} for each, count in run.exceptions.most_common()]


def _as_python(choice: advice.Choice, args: argparse.Namespace) -> dict[str, Any]:
    options = choice.options | target.limits(args)
    _, source = target.as_python(args, choice.settings)
    return {
        **choice._replace(options=options)._asdict(),
        "python": target.python_line(choice.front_end, source, options),
    }


def _behavior(run: Run, name: str) -> dict[str, Any]:
    spec, rows = run.specs[name], run.rows_of(name)
    played = timing.episodes(rows)
    early = [reward for each in played if (reward := each.first.reward_before_start)]
    return {
        "observations": [_sensor(each, run.sensors[name].get(each.key)) for each in spec.observed],
        "actions": {"continuous": spec.actions.continuous, "branches": list(spec.actions.branches)},
        "agents": {"ids": len({row.agent for row in rows}), "at_once": timing.most_at_once(rows)},
        "groups": groups.facts(rows),
        "decide": timing.pattern(rows) if rows else None,
        "episodes": {**_episodes(played), "ends_without_decision": timing.lone_ends(rows)},
        "rewards": _rewards([row.reward for row in rows if row.kind is not StepKind.FIRST]),
        "rewards_before_start": {"episodes": len(early), "mean": fmean(early) if early else None},
    }


def _sensor(sensor: SensorSpec, values: SensorValues | None) -> dict[str, Any]:
    return {
        "name": sensor.key,
        "shape": list(sensor.shape),
        "dtype": sensor.dtype,
        "image": sensor.layout,
        "min": float(values.low.min()) if values else None,
        "max": float(values.high.max()) if values else None,
    }


def _rewards(rewards: Sequence[float]) -> dict[str, Any]:
    return {
        "steps": len(rewards),
        "nonzero": sum(map(bool, rewards)),
        "min": min(rewards, default=None),
        "max": max(rewards, default=None),
        "mean": fmean(rewards) if rewards else None,
        "std": float(np.std(rewards)) if rewards else None,
    }


def _episodes(played: Sequence[timing.PlayedEpisode]) -> dict[str, Any]:
    finished = [each for each in played if each.last]
    ends = [each.last for each in played if each.last]
    returns = [each.total_reward for each in finished]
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
        "mean_return": fmean(returns) if finished else None,
        "std_return": float(np.std(returns)) if finished else None,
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
