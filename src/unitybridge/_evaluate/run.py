"""`evaluate` itself: it checks its arguments, has the episodes played, and sums them up."""

from __future__ import annotations

import contextlib
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

import numpy as np

from unitybridge._evaluate.cases import read_cases
from unitybridge._evaluate.layout import EnvLayout, layout_of
from unitybridge._evaluate.normalizers import frozen_normalizers
from unitybridge._evaluate.result import Evaluation
from unitybridge._evaluate.selection import Played, Selection
from unitybridge._front.agent_pool import AgentPool
from unitybridge._readers import reader_type
from unitybridge._readers.reader import front_ends
from unitybridge._values.errors import UsageError

_EPISODES: Final = 100
_REBUILT: Final = (
    "{:,} of them began with the RESET for scene_reset. If an agent was waiting for an action "
    "then, Unity gave it zeros, and that step is in neither its return nor its length. An "
    "EpisodeAgent from the Unity package always starts cleanly."
)


def evaluate(
    env: Any,
    policy: Callable[..., Any],
    episodes: int | None = None,
    *,
    cases: Iterable[Mapping[str, Any]] | None = None,
    progress: bool = True,
) -> Evaluation:
    """Play whole episodes with a policy. Afterwards the env needs a `reset()` before its next step.

    The policy always gets Gymnasium's form of `info`, also from an SB3 env. An aborted episode is
    played again. In the Editor or under `quick_reset`, a first episode that a RESET disturbed, or
    that missed `set_parameters`, is left out. On a pool, as on a `UnityGroupEnv`, a group is scored
    by its games. Nothing of this shows in `env.metrics()`.

    Options that are numbers are also environment parameters, so cases that differ in one do not
    share a player. ML-Agents cannot unset a parameter that had no value, so the player is launched
    again to restore one.

    Args:
        env: a `UnityEnv`, `UnityVectorEnv`, `UnityGroupEnv` or `sb3.UnityVecEnv`, with or without
            wrappers, or an `AgentPool`.
        policy: called as `policy(obs, info)`, or for a pool as `policy(steps)`, like `onnx.Policy`.
        episodes: how many, shared equally among the slots. It is 100 without `cases`.
        cases: for each episode, a dict with its `seed` and `options`. The environment parameters
            that they change are restored afterwards.
        progress: whether to show a progress bar.
    """
    from tqdm.auto import tqdm

    if episodes is not None and cases is not None:
        raise UsageError("evaluate() got both episodes and cases. Each case is one episode.")
    count = _EPISODES if episodes is None else episodes
    if not isinstance(count, numbers.Integral) or isinstance(count, bool) or count < 1:
        raise UsageError(f"episodes={count!r:.80} cannot be used. Pass 1 or more, or use cases=.")
    layout, kind = layout_of(env), reader_type(env)
    assert kind is not None
    _check_policy(policy, 1 if isinstance(env, AgentPool) else 2)
    chosen = [] if cases is None else read_cases(cases, layout)
    bar = tqdm(total=len(chosen) or count, unit="episode", leave=False, disable=not progress)
    with bar, frozen_normalizers(env) as notes, contextlib.ExitStack() as stack:
        for each in front_ends(env):
            stack.enter_context(each._evaluating())
        selection = Selection(kind(env), policy, layout, bar)
        played = selection.by_case(chosen) if chosen else selection.in_turn(count)
    return _sum_up(played, layout, notes)


def _check_policy(policy: Any, arguments: int) -> None:
    try:
        inspect.signature(policy).bind(*range(arguments))
    except ValueError:  # a compiled function may not show its signature
        pass
    except TypeError:
        form = "policy(obs, info)" if arguments == 2 else "policy(steps)"
        raise UsageError(
            f"policy={policy!r:.80} cannot be called as {form}. Pass a function that returns the "
            "actions, such as `lambda obs, info: model.predict(obs)[0]`, or an onnx.Policy."
        ) from None


def _sum_up(played: list[Played], layout: EnvLayout, notes: list[str]) -> Evaluation:
    scores = [score for score, _ in played]
    unclean = sum(not each.first.get("clean_start", True) for each in scores)
    if unclean and layout.scene_reset:
        notes.append(_REBUILT.format(unclean))
    return Evaluation(
        returns=np.array([each.total for each in scores]),
        lengths=np.array([each.length for each in scores]),
        infos=[each.first | each.last for each in scores],
        inexact={at: ", and ".join(faults) for at, (_, faults) in enumerate(played) if faults},
        notes=notes,
        time_scale=layout.time_scale,
    )
