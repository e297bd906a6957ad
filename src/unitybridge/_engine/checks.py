"""Warnings and errors about scenes that run, but most likely not as the user thinks."""

from __future__ import annotations

from typing import Final

from unitybridge._engine.context import Context
from unitybridge._values.errors import SceneError
from unitybridge._values.metrics import MOST_KEYS
from unitybridge._values.specs import BehaviorSpec

PHANTOM_STATISTICS: Final = (
    "The game recorded statistics while a phantom ended: an episode that was over before Python "
    "could act in it. A StatsRecorder's values name no agent, so they may count such episodes. "
    "Phantoms follow a RESET, or a zero action before an episode's first decision: derive the "
    "agent from the Unity package's EpisodeAgent. env.stats.phantoms counts them."
)
UNSEEDED: Final = (
    "The seed was not applied: ML-Agents takes one only when it connects, and this player is not "
    "ours to launch again. Set `seed` where you create it, or add the unitybridge Unity package to "
    "the scene."
)
INEXACT_RESET: Final = (
    "reset() had to send ML-Agents' RESET, because playing the episodes out would not do, and this "
    "player is not ours to launch again. RESET runs a zero action and leaves the last episode's "
    "coroutines and rewards behind, so info['clean_start'] may be false. For exact resets, pass a "
    "build's path, or add the unitybridge Unity package, with an EpisodeArena for each group. "
    "quick_reset=True ends this warning."
)
_WHY_MISSED: Final = (
    "because it was disabled and enabled while it was asked to begin. With EpisodeHooks alone, "
    "ML-Agents first runs a zero action. Derive the agent from the Unity package's EpisodeAgent, "
    "and keep it enabled between episodes."
)
MISSED_ORDER: Final = f"An agent began without the seed or options of reset(), {_WHY_MISSED}"
MISSED_OPTIONS: Final = f"An agent could not be given the options of reset(), {_WHY_MISSED}"


def check_metrics(context: Context) -> None:
    """Warn, as the metrics are read, of what may have made them wrong."""
    if context.phantom_statistics:
        context.warn(PHANTOM_STATISTICS, once="phantom statistics")
    if context.metrics.overflowed:
        context.warn(
            f"The game has recorded more than {MOST_KEYS:,} keys since the last metrics(), and "
            "the rest were left out. Call it more often, or keep counters out of the keys.",
            once="many keys",
        )


def warn_of_launches(count: int, seconds: float, context: Context) -> None:
    context.warn(
        f"reset() has launched the player again {count} times, and the last launch took "
        f"{seconds:.1f} s. An unmodified build has no other exact way to take a seed, to leave "
        "episodes that do not end soon and together, or to show OnEnvironmentReset a new value. "
        "The unitybridge Unity package does all that at once. Or seed only the first reset, and "
        "pass quick_reset=True for ML-Agents' own RESET, which disturbs the next episodes.",
        once="launches",
    )


def unsent_action(agent_id: int, spec: BehaviorSpec) -> SceneError:
    return SceneError(
        f"With single_step=True, agent {agent_id} of {spec.name!r} ended an episode between two "
        "decisions. If its Decision Requester has Take Actions Between Decisions on, as it has by "
        "default, a zero action has run in the next episode already, and your action would be paid "
        "for that one. Add the unitybridge Unity package's EpisodeHooks to the agent. Or turn that "
        "checkbox off, and pass actions_between_decisions=False to say so."
    )


def check_seeds(context: Context) -> None:
    if context.ignored_seed is not None:
        context.warn(
            f"The seed {context.ignored_seed} did not reach its agent, so its info['seeded'] is "
            "false. An unmodified build takes only the seed of its first slot, and so does an "
            "arena. Pass one seed, or give each agent the Unity package's EpisodeAgent.",
            once="ignored seeds",
        )


def warn_of_repeats(spec: BehaviorSpec, repeats: int, context: Context) -> None:
    context.warn(
        f"With single_step=True, one action of {spec.name!r} has been repeated for {repeats} "
        "decisions. If its episodes take several actions, leave single_step off. If one action "
        "really lasts that long, pass a max_repeats of your own, which ends this warning.",
        once="repeats",
    )
