"""Picks the front end that fits a scene, and names what is wrong with the scene."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

from unitybridge._cli import check_groups as groups
from unitybridge._cli import check_rhythm as rhythm
from unitybridge._cli.play import Run
from unitybridge._values.steps import StepKind

_FEWEST_EPISODES: Final = 3  # fewer say nothing about all of a scene's episodes
_PHANTOM_SHARE: Final = 0.1
_TO_PARK: Final = "derive the agent from the Unity package's EpisodeAgent"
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
_STAND_IN: Final = "The other behaviors get zeros. Give each a policy, such as onnx.Policy(path)."


class Choice(NamedTuple):
    front_end: str
    options: dict[str, Any]
    why: str


class Finding(NamedTuple):
    """A "problem" makes the command fail, and a "note" does not."""

    level: str
    code: str
    text: str


def choose(run: Run, behaviors: Mapping[str, Any]) -> list[Choice]:
    """List the front ends to advise, with the best one last.

    There are two if Python cannot tell whether `single_step` fits.
    """
    if (options := groups.arguments(run.marks, run.specs)) is not None:
        front_end, why = "UnityGroupEnv", _WHY["UnityGroupEnv"]
        why += f"\n{_STAND_IN}" if "others" in options else ""
    else:
        front_end, why = _front_end(run, behaviors)
        paid = front_end != "AgentPool" and any(mark.group_reward for mark in run.marks)
        options = {"group_reward_weight": 1} if paid else {}
    if _went_quiet_at_the_end(run):
        options["scene_reset"] = True
    plain = Choice(front_end, options, why)
    length = _fixed_length(behaviors)
    # Slots that hold an action must also start their next episodes together.
    in_step = front_end not in ("UnityVectorEnv", "UnityGroupEnv")
    in_step = in_step or rhythm.plays_games(run.marks, late_entry=False)
    if length is None or front_end == "UnityAECEnv" or not (length == 1 or in_step):
        return [plain]
    single = plain._replace(options={**plain.options, "single_step": True})
    if length == 1:
        return [single._replace(why=f"{why} One action is one episode.")]
    held = "If one action is the whole episode, and a coroutine or a timer ends it:"
    several = f"If each of the {length} decisions is meant to get an action of its own:"
    if length == 2:  # far more often an end that comes a frame late than a task of two steps
        return [plain._replace(why=several), single._replace(why=f"{why}\n{held}")]
    return [single._replace(why=held), plain._replace(why=f"{why}\n{several}")]


def findings(run: Run, behaviors: Mapping[str, Any]) -> Iterator[Finding]:
    if run.error is not None:
        yield Finding("problem", "failed", f"The play ended early. {run.error}")
    for name, facts in behaviors.items():
        yield from _about_behavior(name, facts)
    if count := run.stats.phantoms:
        many = count >= max(_FEWEST_EPISODES, _PHANTOM_SHARE * run.stats.begun)
        yield Finding(
            "problem" if many else "note",
            "phantoms",
            f"{count:,} episode{'s' * (count > 1)} ended before Python could act. Such phantoms "
            "are dropped, and never become transitions. They come from an end condition that is "
            "already true at the start, or an agent that is disabled before its first decision.",
        )
    if len(choose(run, behaviors)) > 1:
        length = _fixed_length(behaviors)
        yield Finding(
            "note",
            "fixed_length",
            f"Every episode ends after exactly {length} decisions. A one-action episode that a "
            "coroutine ends looks the same, since the Decision Requester goes on asking meanwhile. "
            "Python cannot tell that from a longer task. If it is one action, pass "
            "single_step=True: step() then holds the action and waits for the terminal.",
        )


def _about_behavior(name: str, facts: Mapping[str, Any]) -> Iterator[Finding]:
    early, ends = facts["rewards_before_start"], facts["episodes"]
    how_often = f"{early['episodes']:,} of the {ends['begun']:,} episodes of {name}"
    if early["episodes"] >= _FEWEST_EPISODES and ends["most_decisions"] == 1:
        yield Finding(
            "problem",
            "unseen_episodes",
            f"{how_often} bring a reward before their first action. As an episode here is one "
            "action, whole episodes most likely play themselves out with zero actions between two "
            "decisions, unseen by Python. Their reward goes into no step, but OnEpisodeBegin runs "
            "for each, and Python cannot stop that. Turn off Take Actions Between Decisions on "
            f"the Decision Requester, or {_TO_PARK}.",
        )
    elif early["episodes"]:
        yield Finding(
            "note",
            "reward_before_start",
            f"{how_often} bring a reward before their first action. It goes into "
            'info["reward_before_start"] and into no step. Usually the new episode ran zero '
            "actions until its first decision. To stop that, turn off Take Actions Between "
            f"Decisions, or {_TO_PARK}.",
        )
    if facts["groups"] and facts["groups"]["pay_reward"]:
        yield Finding(
            "note",
            "group_reward",
            f"{name} earns a group reward, which is no part of its agents' own, so a loop that "
            "reads only `reward` misses it. UnityGroupEnv adds it, and so do the other envs with "
            "group_reward_weight=1. AgentPool and wrap keep it apart, as group_reward.",
        )
    if ends["begun"] and not ends["finished"]:
        yield Finding(
            "note",
            "no_end",
            f"No episode of {name} ended. If they are long, raise --steps and --seconds. If random "
            "actions never reach an end, give the agent a Max Step.",
        )
    if not facts["observations"]:
        yield Finding(
            "problem", "blind", f"{name} observes nothing. Set its Space Size, or add a sensor."
        )


def _front_end(run: Run, behaviors: Mapping[str, Any]) -> tuple[str, str]:
    pattern = rhythm.pattern(run.marks) if run.marks else "one"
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
    ends = any(mark.kind is StepKind.LAST and not mark.truncated for mark in run.marks)
    return ends and rhythm.plays_games(run.marks, late_entry=False)


def _takes_turns_in_games(run: Run) -> bool:
    return rhythm.most_at_once(run.marks) > 1 and rhythm.plays_games(run.marks, late_entry=True)


def _fixed_length(behaviors: Mapping[str, Any]) -> int | None:
    """The decisions in an episode, if the scene itself ends all of them after the same number."""
    ends = [facts["episodes"] for facts in behaviors.values()]
    lengths = {each[key] for each in ends for key in ("fewest_decisions", "most_decisions")}
    sure = all(
        each["terminated"] == each["finished"] >= _FEWEST_EPISODES
        and each["longest_unfinished"] <= each["most_decisions"]
        for each in ends
    )
    return lengths.pop() if sure and len(lengths) == 1 else None


def _went_quiet_at_the_end(run: Run) -> bool:
    silent = getattr(run.error, "fault", None) == "silent"
    return silent and run.stats.begun == run.stats.finished > 0
