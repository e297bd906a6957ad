"""Finds what is wrong with a game by playing it again with one thing changed.

To add an experiment, write a function from `Trials` to a finding or None, and list it in
`EXPERIMENTS`. Where it cannot tell, it raises `Inconclusive`.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from statistics import fmean
from typing import Any, Final, NamedTuple

import numpy as np

from unitybridge._cli import check_timing as timing
from unitybridge._cli.check_findings import FEWEST_DECISIONS, Finding
from unitybridge._cli.check_statistics import far_apart
from unitybridge._cli.check_timing import PlayedEpisode
from unitybridge._cli.output import as_keywords
from unitybridge._cli.play import PlayedRow, Run
from unitybridge._cli.trials import Inconclusive, Trials, changed
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import StepKind

_FEWEST_EPISODES: Final = 12
_TIMED_MESSAGES: Final = 12
_SHORTEST_FRAME: Final = 1 / 360  # seconds, on the fastest of common displays
_CAP_FACTOR: Final = 3
_WORTH_IT: Final = 1.2
# Python can reach vSync only through a quality level, and the lowest usually has it off.
_NO_CAP: Final[dict[str, Any]] = {"quality_level": 0, "target_frame_rate": -1}
_PLAY_LONGER: Final = "Raise --steps and --seconds."
_MEASURES: Final = attrgetter("total_reward"), attrgetter("decisions")


def not_repeatable(trials: Trials) -> Finding | None:
    again = trials.play()
    if (message := trials.first_difference(again)) is None:
        return None
    trials.repeatable = False
    return Finding(
        "note",
        "not_repeatable",
        f"The same seed and actions gave another game, from message {message:,} on. So no run can "
        "be repeated, and the experiments that compare plays cannot conclude. Look for a "
        "System.Random with no seed, the real clock, threads, and state that is saved between "
        "launches. ML-Agents seeds only UnityEngine.Random.",
    )


def frame_cap(trials: Trials) -> Finding | None:
    if trials.baseline.error:
        raise Inconclusive("The first play failed, so it has no speed to compare.")
    if not (settings := _settings_that_lift_a_cap(trials)):
        return None
    run, capped = trials.play(**settings), trials.baseline.rate
    if same := trials.first_difference(run) is None:
        trials.source = changed(trials.source, settings)
    if run.rate < _WORTH_IT * capped:
        return None
    text = (
        "The player is held to a frame rate, as vSync holds it to its display's. With "
        f"{as_keywords(settings)} it played {run.rate / capped:.1f} times as fast: "
        f"{run.rate:,.0f} messages a second against {capped:,.0f}."
    )
    if same:
        return Finding("note", "frame_cap", f"{text} The game stayed the same.", settings=settings)
    return Finding(
        "note",
        "frame_cap",
        f"{text} The two plays differed, so that may change the game, and the line below lacks it. "
        "In the project, turn off VSync Count and set no Application.targetFrameRate.",
    )


def _settings_that_lift_a_cap(trials: Trials) -> dict[str, Any]:
    """At time scale 1 a cap delays nearly every message, where a busy machine delays only some."""

    def short_wait(**settings: Any) -> float:
        run = trials.play(steps=_TIMED_MESSAGES, time_scale=1, **settings)
        return float(np.quantile(run.waits[1:] or run.waits, 0.25))

    capped = short_wait()
    if capped < _SHORTEST_FRAME or (lifted := short_wait(**_NO_CAP)) > capped / _CAP_FACTOR:
        return {}
    # A busy spell may have ended between those two plays. A cap is still there afterwards.
    if short_wait() < max(_SHORTEST_FRAME, lifted * _CAP_FACTOR):
        return {}
    alone = ({name: value} for name, value in _NO_CAP.items())
    return next((each for each in alone if short_wait(**each) <= capped / _CAP_FACTOR), _NO_CAP)


def needs_scene_reset(trials: Trials) -> Finding | None:
    _require_repeatable(trials)
    without = trials.baseline
    if not timing.plays_games(without.rows, late_entry=False):
        raise Inconclusive("The episodes did not end together, so there was no place for a RESET.")
    run = trials.play(scene_reset=True)
    if timing.went_silent_at_the_end(without):
        goes_on = len(_finished(run.rows)) > len(_finished(without.rows))
        effects = ["the player goes silent once its episodes have ended"] * goes_on
    else:
        effects = [each for name in without.specs for each in _reset_effects(without, run, name)]
    if not effects:
        return None
    trials.baseline, trials.options = run, dataclasses.replace(trials.options, scene_reset=True)
    return Finding(
        "note",
        "needs_scene_reset",
        f"Without a RESET between episodes, {effects[0]}. The game most likely rebuilds itself in "
        "OnEnvironmentReset. Pass scene_reset=True, or move that code to OnEpisodeBegin.",
        options={"scene_reset": True},
    )


def _reset_effects(without: Run, run: Run, behavior: str) -> Iterator[str]:
    """RESET also disturbs a healthy game, so only what it keeps as at the launch counts."""
    plain, reset = (_finished(each.rows_of(behavior)) for each in (without, run))
    if min(len(plain), len(reset)) < _FEWEST_EPISODES:
        raise Inconclusive(f"Too few episodes of {behavior} ended. {_PLAY_LONGER}")
    first = [each for each in plain if each.first.message == plain[0].first.message]
    plain, reset = plain[len(plain) // 2 :], reset[len(first) :]
    for measure in _MEASURES:
        start = fmean(map(measure, first))
        drifted, kept = list(map(measure, plain)), list(map(measure, reset))
        restored = _within(start, kept) and not _within(start, drifted)
        if (restored or not any(drifted)) and far_apart(drifted, kept, share=0.1, z=3):
            yield f"later episodes of {behavior} have {_means(plain)}, against {_means(reset)}"
    for key, values in without.sensors[behavior].items():
        often_new = run.sensors[behavior][key].other_starts > len(reset) / 3
        if (often_new & (values.low == values.high)).any():
            yield f"{behavior} keeps one level: values of {key} change only with a RESET"


def _within(value: float, values: Sequence[float]) -> bool:
    return bool(values) and min(values) <= value <= max(values)


def actions_ignored(trials: Trials) -> Finding | None:
    _require_repeatable(trials)
    base = trials.baseline
    acting = [name for name, spec in base.specs.items() if spec.actions != ActionSpec(0, ())]
    run = trials.play(other_actions=base.rows)
    differences = {name: trials.first_difference(run, name) for name in acting}
    for name, difference in differences.items():
        if difference is None:
            count = _count_decisions(base.rows_of(name), trials.shared_messages(run))
            return Finding(
                "problem",
                "actions_ignored",
                f"{name} got other actions in {count:,} decisions, and every observation, reward "
                "and end stayed the same, so there is nothing to learn. Check that "
                "OnActionReceived reads the kind of action that Behavior Parameters declares, that "
                "no other script undoes it, and that a sensor or a reward shows its effect.",
            )
    # Where actions show only now and then, a few episodes that ignore them prove nothing.
    soon = trials.shared_messages(run) / 5
    responsive = [name for name, message in differences.items() if message and message <= soon]
    return _ignored_when_late(trials, run, responsive)


def _ignored_when_late(trials: Trials, second: Run, behaviors: Sequence[str]) -> Finding | None:
    """A Decision Requester runs zero actions from an episode's begin until its first decision."""
    late = {name: timing.decided_late(trials.baseline.rows_of(name)) for name in behaviors}
    late = {name: episodes for name, episodes in late.items() if len(episodes) >= _FEWEST_EPISODES}
    if not late:
        return None
    rows = [row for episodes in late.values() for each in episodes for row in each.rows]
    third = trials.play(other_actions=rows, other_seed=2)
    for name, episodes in late.items():
        if trials.first_difference(third, name) is None:
            ignored = total = _count_outcomes(episodes, [third]).total()
        else:
            # A sparse reward would often give two outcomes in three plays. An ignored action
            # gives one, and an action that counts gives three.
            counts = _count_outcomes(episodes, [second, third])
            ignored, total = 0 if counts[2] else counts[1], counts.total()
        if ignored >= max(_FEWEST_EPISODES, total / 4):
            return Finding(
                "problem",
                "actions_ignored",
                f"{name} ignores Python's actions in episodes that begin between two decisions: "
                f"other actions changed nothing in {ignored:,} of {total:,}. Most likely Unity's "
                "default Decision Requester runs a zero action first, which starts the task. Turn "
                "off its Take Actions Between Decisions, or add the Unity package's EpisodeHooks.",
            )
    return None


def _count_outcomes(episodes: Sequence[PlayedEpisode], runs: Sequence[Run]) -> Counter[int]:
    """How many episodes went one way in all plays, how many in two ways, and so on."""
    plays = [
        {(e.first.message, e.first.agent): tuple(row.outcome for row in e.rows) for e in each}
        for each in (episodes, *(_finished(run.rows) for run in runs))
    ]
    shared = [start for start in plays[0] if all(start in each for each in plays)]
    return Counter(len({each[start] for each in plays}) for start in shared)


def time_scale(trials: Trials) -> Finding | None:
    _require_repeatable(trials)
    if (scale := trials.source.time_scale or 1) == 1:
        return None
    run = trials.play(time_scale=1)
    if trials.first_difference(run) is None:
        _count_decisions(run.rows, trials.shared_messages(run))
        return None
    for name in trials.baseline.specs:
        # Over the same messages, since a short play finishes only the short episodes.
        fast, slow = (
            [row for row in each.rows_of(name) if row.message <= trials.shared_messages(run)]
            for each in (trials.baseline, run)
        )
        if difference := _scale_effect(fast, slow):
            return Finding(
                "note",
                "time_scale",
                f"Time scale {scale:g} gives {name} another game than 1 does: {difference}. A "
                "policy that is trained fast may then fail in the game. Move what counts frames, "
                "or runs in Update or a coroutine, to FixedUpdate, or train at a lower time_scale.",
            )
    if len(_finished(run.rows)) < _FEWEST_EPISODES:
        raise Inconclusive(f"The plays differ, but too few episodes ended. {_PLAY_LONGER}")
    return None


def _scale_effect(fast: Sequence[PlayedRow], slow: Sequence[PlayedRow]) -> str | None:
    """Plays may differ only in their random draws, which leaves the means alike."""
    episodes = _finished(fast), _finished(slow)
    means = " against ".join(map(_means, episodes))
    repeats = timing.repeated_observations(fast), timing.repeated_observations(slow)
    if far_apart(*repeats, share=0.1, z=3):
        shares = " against ".join(f"{fmean(each):.0%}" for each in repeats)
        return f"{means}, and {shares} of decisions see the same as the one before"
    samples = ([list(map(measure, each)) for each in episodes] for measure in _MEASURES)
    return means if any(far_apart(*pair, share=0.1, z=3) for pair in samples) else None


def _means(episodes: Sequence[PlayedEpisode]) -> str:
    if not episodes:
        return "no finished episode"
    mean_return, length = (fmean(map(each, episodes)) for each in _MEASURES)
    return f"a mean return of {mean_return:.4g} in {length:.3g} decisions"


def _finished(rows: Sequence[PlayedRow]) -> list[PlayedEpisode]:
    return [each for each in timing.episodes(rows) if each.last]


def _count_decisions(rows: Sequence[PlayedRow], end: int) -> int:
    """Before this message. That nothing changed in only a few proves nothing."""
    decisions = [row for row in rows if row.kind is not StepKind.LAST and row.message < end]
    if len({row.message for row in decisions}) < FEWEST_DECISIONS:
        raise Inconclusive(f"There were too few decisions. {_PLAY_LONGER}")
    return len(decisions)


def _require_repeatable(trials: Trials) -> None:
    if not trials.repeatable:
        raise Inconclusive("The game is not repeatable.")


# The later ones play with the settings and options that the earlier ones have found.
EXPERIMENTS: Final[dict[Callable[[Trials], Finding | None], str]] = {
    not_repeatable: "the same seed and actions",
    frame_cap: "no frame cap",
    needs_scene_reset: "a RESET between episodes",
    actions_ignored: "other actions",
    time_scale: "time scale 1",
}


class ExperimentResult(NamedTuple):
    """`result` is "found", "not_found", "inconclusive" or "skipped". The last two have a reason."""

    code: str
    tried: str
    result: str
    reason: str | None = None
    finding: Finding | None = None


def run_all(trials: Trials, progress: Callable[[str], None]) -> Iterator[ExperimentResult]:
    for number, (experiment, tried) in enumerate(EXPERIMENTS.items(), 1):
        progress(f"Experiment {number} of {len(EXPERIMENTS)}: {tried}.")
        try:
            finding = experiment(trials)
        except Inconclusive as reason:
            yield ExperimentResult(experiment.__name__, tried, "inconclusive", str(reason))
        else:
            result = "found" if finding else "not_found"
            yield ExperimentResult(experiment.__name__, tried, result, finding=finding)


def skipped(reason: str) -> list[ExperimentResult]:
    return [
        ExperimentResult(each.__name__, tried, "skipped", reason)
        for each, tried in EXPERIMENTS.items()
    ]
