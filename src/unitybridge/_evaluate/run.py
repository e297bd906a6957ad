"""Chooses which episodes count."""

from __future__ import annotations

import inspect
import numbers
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Final

import numpy as np

from unitybridge._evaluate.cases import Case, deal, read_cases, restore
from unitybridge._evaluate.loops import Episode, Loop, PoolLoop, loop_for
from unitybridge._evaluate.result import Evaluation
from unitybridge._evaluate.target import Target, look_into
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Info
from unitybridge._values.warn import warn

_EPISODES: Final = 100
_DISTURBED: Final = "a RESET in mid-episode may have disturbed the start"
_AS_OPTIONS: Final = (
    "With the Unity package, each case has {} in Episode.Options. If the game reads them as "
    "environment parameters, give them their usual values with set_parameters() first: only then "
    "are they kept apart, and restored."
)


def evaluate(
    env: Any,
    policy: Callable[..., Any],
    episodes: int | None = None,
    *,
    cases: Iterable[Mapping[str, Any]] | None = None,
    progress: bool = True,
) -> Evaluation:
    """Play whole episodes with a policy. Call `env.reset()` before you use the env again.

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
    target, loop = look_into(env), loop_for(env, policy)
    _check_policy(policy, 1 if isinstance(loop, PoolLoop) else 2)
    chosen = [] if cases is None else read_cases(cases, target)
    played: dict[int, tuple[Episode, list[str]]] = {}
    with tqdm(total=len(chosen) or count, unit="episode", leave=False, disable=not progress) as bar:
        try:
            source = _by_case(loop, target, chosen) if chosen else _in_turn(loop, target, count)
            for number, episode, faults in source:
                played[number] = episode, faults
                bar.update()
        finally:
            if chosen:
                restore(target, None)
    return _sum_up([played[number] for number in sorted(played)], target, chosen)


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


def _counted(
    episodes: Iterator[Episode], target: Target, options: Mapping[Hashable, Info]
) -> Iterator[Episode]:
    """Without a slot's first episode if it began badly, and the next is as good and begins well.

    It began badly if the RESET disturbed it, or if `set_parameters` came too late for it.
    """
    seen: set[Hashable] = set()
    wanted = target.shares[0].baseline.values if target.shares else {}
    package = any(share.baseline.package for share in target.shares)
    for episode in episodes:
        first, own = episode.first, options.get(episode.slot, {})
        had = first.get("parameters", wanted)
        late = not own and any(not _equal(had.get(name), wanted[name]) for name in wanted)
        unique = first.get("seeded") or (own and package and "episode_seed" in first)
        if episode.slot in seen or unique or not (late or _is_disturbed(first, target)):
            yield episode
        seen.add(episode.slot)


def _equal(one: Any, other: Any) -> bool:
    return repr(one) == repr(other)  # a sampler may hold arrays


def _is_disturbed(first: Info, target: Target) -> bool:
    """Under `scene_reset`, the RESET is how episodes are meant to begin."""
    rebuilds = any(share.pool.options.scene_reset for share in target.shares)
    return not (first.get("clean_start", True) or rebuilds)


def _in_turn(loop: Loop, target: Target, count: int) -> Iterator[tuple[int, Episode, list[str]]]:
    """One episode from each slot in turn. The first to finish would be the short ones."""
    ready: dict[Hashable, deque[Episode]] = defaultdict(deque)
    number = turn = 0
    for episode in _counted(loop.play(None, None), target, {}):
        if not episode.last.get("aborted") and len(ready[episode.slot]) < count:
            ready[episode.slot].append(episode)
        while ready[slot := loop.slots[turn]] or loop.has_left(slot):
            turn = (turn + 1) % len(loop.slots)
            if ready[slot]:
                taken = ready[slot].popleft()
                yield number, taken, [_DISTURBED] * _is_disturbed(taken.first, target)
                if (number := number + 1) == count:
                    return


def _by_case(
    loop: Loop, target: Target, cases: list[Case]
) -> Iterator[tuple[int, Episode, list[str]]]:
    waiting = list(cases)
    places = {
        slot: (player, place)
        for player, share in enumerate(target.shares)
        for place, slot in enumerate(share.slots)
    }
    while waiting:
        coming = deal(waiting, target, target.count or len(loop.slots))
        running = {loop.key(slot, *places.get(slot, (0, 0))): slot for slot in coming.cases}
        spoilt = restore(target, coming)
        options = {key: coming.cases[slot].options for key, slot in running.items()}
        for episode in _counted(loop.play(coming.seeds, coming.options), target, options):
            if (slot := running.pop(episode.slot, None)) is None:
                continue
            case = coming.cases[slot]
            if episode.last.get("aborted"):
                waiting.insert(0, case)
            else:
                yield case.number, episode, _faults(case, episode.first, slot in spoilt, target)
            if not running:
                break


def _faults(case: Case, first: Info, spoilt: bool, target: Target) -> list[str]:
    ours = "clean_start" in first
    faults = {
        "the seed did not reach the game": ours
        and case.seed is not None
        and not first.get("seeded"),
        f"the options {sorted(case.left_out)} need the Unity package": bool(case.left_out),
        "a parameter kept its value from an earlier case": spoilt,
        _DISTURBED: _is_disturbed(first, target),
    }
    return [text for text, holds in faults.items() if holds]


def _sum_up(
    played: list[tuple[Episode, list[str]]], target: Target, cases: list[Case]
) -> Evaluation:
    episodes, notes = [episode for episode, _ in played], list(target.notes)
    infos = [episode.first | episode.last for episode in episodes]
    inexact = {at: ", and ".join(faults) for at, (_, faults) in enumerate(played) if faults}
    texts = list(target.notes)
    if any(_DISTURBED in faults for _, faults in played):
        texts.append(
            "Some of the evaluated episodes began with a RESET in mid-episode, which may have "
            "disturbed them. A wrapper such as TimeLimit causes that: use the agent's Max Step "
            "instead, or add the unitybridge Unity package."
        )
    for text in texts:
        target.shares[0].pool.warn(text, once=text) if target.shares else warn(text)
    baselines = [share.baseline for share in target.shares if share.baseline.package]
    if names := {n for each in baselines for c in cases for n in c.numbers - each.values.keys()}:
        notes.append(_AS_OPTIONS.format(sorted(names)))
    if earned := [info["group_return"] for info in infos if "group_return" in info]:
        notes.append(f"The returns leave out group reward, whose mean was {np.mean(earned):.4g}.")
    returns = np.array([episode.total for episode in episodes])
    lengths = np.array([episode.length for episode in episodes])
    return Evaluation(returns, lengths, infos, inexact, notes)
