"""Picks the front end that fits a scene, with the options that the findings call for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final, NamedTuple

from unitybridge._cli import check_groups as groups
from unitybridge._cli import check_timing as timing
from unitybridge._cli.check_findings import FEWEST_EPISODES, Finding
from unitybridge._cli.play import Run
from unitybridge._values.steps import StepKind

_WHY: Final = {
    "UnityEnv": "One agent: a Gymnasium env.",
    "UnityVectorEnv": "The agents decide together: a Gymnasium vector env, with a slot for each.",
    "UnityGroupEnv": "The agents play in groups: a Gymnasium vector env, with a slot for each.",
    "UnityParallelEnv": "The agents decide together and share one game: a PettingZoo env.",
    "UnityAECEnv": "The agents take turns in one game: a PettingZoo env.",
}
_WHY_POOL: Final = {
    "changing": "Agents come and go, so no env with fixed slots fits. The pool does.",
    "turns": "The agents decide at different times, so they cannot share a step(). The pool fits.",
}
_WHY_SEVERAL: Final = "The behaviors do not play one game together. The pool serves them all."
_WHY_OPTION: Final = {
    "others": "The other behaviors get zeros. Give each a policy, such as onnx.Policy(path).",
    "max_members": "A group grew, so max_members leaves room for the largest that was seen.",
    "scene_reset": "The game needs a RESET between episodes, which scene_reset sends.",
    "quality_level": "quality_level lifts vSync.",
    "target_frame_rate": "target_frame_rate lifts the game's own frame cap.",
}
_CHECKBOX_OFF: Final = "Make sure that Take Actions Between Decisions is off, as this line says."
_CHECKBOX_UNTESTED: Final = (
    "single_step will refuse this scene until Take Actions Between Decisions is off and you add "
    "actions_between_decisions=False. A full check of a build tests that."
)


class Choice(NamedTuple):
    """`options` are the front end's, and `settings` are `Player`'s."""

    front_end: str
    options: dict[str, Any]
    settings: dict[str, Any]
    why: str


def choose(
    run: Run, behaviors: Mapping[str, Any], findings: Sequence[Finding], ruled_out: Collection[str]
) -> list[Choice]:
    """List the front ends to advise, with the best one last.

    There are two if Python cannot tell whether `single_step` fits. `ruled_out` has the codes that
    an experiment looked for and did not find.
    """
    if (options := groups.arguments(run.rows, run.specs)) is not None:
        front_end, why = "UnityGroupEnv", _WHY["UnityGroupEnv"]
    else:
        front_end, why = _front_end(run, behaviors)
        options = {}
    if timing.went_silent_at_the_end(run):
        options["scene_reset"] = True
    options |= {name: value for each in findings for name, value in each.options.items()}
    settings = {name: value for each in findings for name, value in each.settings.items()}
    reasons = [_WHY_OPTION[name] for name in (*options, *settings) if name in _WHY_OPTION]
    plain = Choice(front_end, options, settings, "\n".join([why, *reasons]))
    length = fixed_length(behaviors)
    # Slots that hold an action must also start their next episodes together.
    in_step = front_end not in ("UnityVectorEnv", "UnityGroupEnv")
    in_step = in_step or timing.plays_games(run.rows, late_entry=False)
    if length is None or front_end == "UnityAECEnv" or not (length == 1 or in_step):
        return [plain]
    single = plain._replace(options={**plain.options, "single_step": True})
    if length == 1:
        return [_with_reason(single, "One action is one episode.")]
    held = "If one action is the whole episode, and a coroutine or a timer ends it:"
    if not run.levels and timing.ends_between_decisions(run.rows):
        # That option turns off the refusal of a wrong result, so it needs evidence.
        if "actions_ignored" in ruled_out:
            single.options["actions_between_decisions"] = False
            held = f"{_CHECKBOX_OFF}\n{held}"
        elif all(each.code != "actions_ignored" for each in findings):
            held = f"{_CHECKBOX_UNTESTED}\n{held}"
    several = f"If each of the {length} decisions is meant to get an action of its own:"
    if length == 2:  # far more often an end that comes a frame late than a task of two steps
        return [plain._replace(why=several), _with_reason(single, held)]
    return [single._replace(why=held), _with_reason(plain, several)]


def _with_reason(choice: Choice, reason: str) -> Choice:
    return choice._replace(why=f"{choice.why}\n{reason}")


def _front_end(run: Run, behaviors: Mapping[str, Any]) -> tuple[str, str]:
    pattern = timing.pattern(run.rows) if run.rows else "one"
    if len(behaviors) == 1 and pattern in ("one", "together"):
        name = "UnityEnv" if pattern == "one" else "UnityVectorEnv"
    elif pattern in ("together", "changing") and _share_games(run):
        name = "UnityParallelEnv"
    elif pattern == "turns" and _takes_turns_in_games(run):
        name = "UnityAECEnv"
    elif len(behaviors) > 1:
        return "AgentPool", _WHY_SEVERAL
    else:
        return "AgentPool", _WHY_POOL.get(pattern, _WHY_POOL["turns"])
    return name, _WHY[name]


def _share_games(run: Run) -> bool:
    """Separate arenas also end together, if all that ends them is a timer of one length."""
    ends = any(row.kind is StepKind.LAST and not row.truncated for row in run.rows)
    return ends and timing.plays_games(run.rows, late_entry=False)


def _takes_turns_in_games(run: Run) -> bool:
    return timing.most_at_once(run.rows) > 1 and timing.plays_games(run.rows, late_entry=True)


def fixed_length(behaviors: Mapping[str, Any]) -> int | None:
    """The decisions in an episode, if the scene itself ends all of them after the same number."""
    ends = [facts["episodes"] for facts in behaviors.values()]
    lengths = {each[key] for each in ends for key in ("fewest_decisions", "most_decisions")}
    sure = all(
        each["terminated"] == each["finished"] >= FEWEST_EPISODES
        and each["longest_unfinished"] <= each["most_decisions"]
        for each in ends
    )
    return lengths.pop() if sure and len(lengths) == 1 else None
