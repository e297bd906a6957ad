"""Names what is wrong with a scene, as far as one play shows it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from unitybridge._cli import check_odd_agent as odd_agent
from unitybridge._cli import check_timing as timing
from unitybridge._cli.play import Run

FEWEST_EPISODES: Final = 3  # fewer say nothing about all of a scene's episodes
FEWEST_DECISIONS: Final = 30  # that nothing happened in fewer says nothing
_PHANTOM_SHARE: Final = 0.1
_HUGE: Final = 10_000
_MOST_EXCEPTIONS: Final = 10
_TO_PARK: Final = "derive the agent from the Unity package's EpisodeAgent"


@dataclass(frozen=True)
class Finding:
    """A "problem" makes the command fail, and a "note" does not.

    The advised line gets the `options` for its front end, and the `settings` for its `Player`.
    """

    level: Literal["problem", "note"]
    code: str
    text: str
    options: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)


def findings(run: Run, behaviors: Mapping[str, Any]) -> Iterator[Finding]:
    if run.error is not None:
        yield Finding("problem", "failed", f"The play ended early. {run.error}")
    for name, facts in behaviors.items():
        yield from _about_behavior(name, facts)
        yield from _about_values(run, name, facts)
        yield from _about_odd_agent(run, name)
    for exception, times in run.exceptions.most_common(_MOST_EXCEPTIONS):
        yield Finding(
            "problem",
            "exceptions",
            f"The game threw this {times:,} time{'s' * (times > 1)}, and Unity skipped the rest of "
            f"the call: {exception}",
        )
    if count := run.stats.phantoms:
        many = count >= max(FEWEST_EPISODES, _PHANTOM_SHARE * run.stats.begun)
        yield Finding(
            "problem" if many else "note",
            "phantoms",
            f"{count:,} episode{'s' * (count > 1)} ended before Python could act. Such phantoms "
            "are dropped, and never become transitions. They come from an end condition that is "
            "already true at the start, or an agent that is disabled before its first decision.",
        )


def about_fixed_length(length: int) -> Finding:
    return Finding(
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
    if early["episodes"] >= FEWEST_EPISODES and ends["most_decisions"] == 1:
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
            f"{name} earns a group reward, which the envs add to `reward`. AgentPool and wrap keep "
            "it apart, so a loop on those has to add `group_reward`.",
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


def _about_values(run: Run, name: str, facts: Mapping[str, Any]) -> Iterator[Finding]:
    rows = run.rows_of(name)
    enough = len({row.message for row in rows}) >= FEWEST_DECISIONS
    if enough and not any(
        row.reward or row.group_reward or row.reward_before_start for row in rows
    ):
        yield Finding(
            "note",
            "no_reward",
            f"{name} earned no reward in {facts['rewards']['steps']:,} steps, and neither did its "
            "group. If rewards are only sparse, a learner may need shaping, a curriculum or "
            "demonstrations to find one. Otherwise check that AddReward is reached.",
        )
    for sensor in run.specs[name].observed if rows else ():
        values, which = run.sensors[name][sensor.key], f"The sensor {sensor.key} of {name}"
        largest = max(-float(values.low.min()), float(values.high.max()))
        if enough and (values.low == values.high).all():
            camera = "A camera sees nothing with --no-graphics, or while it is disabled."
            cause = camera if sensor.is_camera else "Check that it is written, and in reach."
            yield Finding("note", "dead_observation", f"{which} never changed. {cause}")
        elif largest >= _HUGE:
            yield Finding(
                "note",
                "dead_observation",
                f"{which} has values as large as {largest:.3g}, which drown out the others in a "
                "network. Scale them to about -1 to 1, or normalize them in Python.",
            )


def _about_odd_agent(run: Run, name: str) -> Iterator[Finding]:
    if odd := odd_agent.find(timing.episodes(run.rows_of(name))):
        yield Finding(
            "note",
            "odd_agent",
            f"In {name}, {odd}. If they are meant to be copies, look for a wrong reference, or for "
            "world positions where local ones are meant.",
        )
