"""`evaluate` itself: it chooses which episodes count, and says which are inexact."""

from __future__ import annotations

import inspect
import itertools
import numbers
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Final

import gymnasium
import numpy as np

from unitybridge._evaluate.cases import Case, deal, read_cases, restore
from unitybridge._evaluate.loops import Episode, Loop, Sb3Loop, SingleLoop, VectorLoop
from unitybridge._evaluate.pool_loop import PoolLoop
from unitybridge._evaluate.result import Evaluation
from unitybridge._evaluate.target import Target, look_into
from unitybridge._front.agent_pool import AgentPool
from unitybridge._values.errors import UsageError
from unitybridge._values.seeds import fold_seed
from unitybridge._values.steps import Info
from unitybridge._values.warn import warn

Played = tuple[Episode, list[str]]  # with the ways in which it is inexact

_EPISODES: Final = 100
_DISTURBED: Final = "a reset in mid-episode may have disturbed the start"
_SHORTENED: Final = "the RESET for scene_reset played the first action, whose reward is left out"
_REBUILT: Final = (
    "{:,} of them began with the RESET for scene_reset. If an agent was waiting for an action "
    "then, Unity gave it zeros, and that step is in neither its return nor its length. An "
    "EpisodeAgent from the Unity package always starts cleanly."
)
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

    The policy always gets Gymnasium's form of `info`, also from an SB3 env. An aborted episode is
    played again. A first episode that a RESET disturbed, or that missed `set_parameters`, is played
    out and left out, so groups wait for games that begin by themselves.

    Cases that differ in a name that you have given to `set_parameters` do not share a player.
    ML-Agents cannot unset a parameter that had no value, so an unmodified build is launched again
    to restore one.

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
    target = look_into(env)
    _check_policy(policy, 1 if isinstance(env, AgentPool) else 2)
    loop, chosen = _loop(env, policy, target), [] if cases is None else read_cases(cases, target)
    with tqdm(total=len(chosen) or count, unit="episode", leave=False, disable=not progress) as bar:
        if chosen:
            played = _by_case(loop, target, chosen, bar)
        else:
            played = _in_turn(loop, target, count, bar)
    return _sum_up(played, target, chosen)


def _loop(env: Any, policy: Callable[..., Any], target: Target) -> Loop:
    if isinstance(env, AgentPool):
        return PoolLoop(env, policy, [len(share.slots) for share in target.shares])
    if isinstance(env, gymnasium.Env):
        return SingleLoop(env, policy)
    return (VectorLoop if isinstance(env, gymnasium.vector.VectorEnv) else Sb3Loop)(env, policy)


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
    loop: Loop, episodes: Iterator[Episode], target: Target, cases: Mapping[Hashable, Case]
) -> Iterator[Episode]:
    """The episodes that count. A slot's first one is left out if it began badly.

    It began badly if the RESET disturbed it, or if `set_parameters` came too late for it. It still
    counts if it has a seed or options that the next episode would not have.
    """
    seen: set[Hashable] = set()
    wanted = target.shares[0].baseline.values if target.shares else {}
    package = any(share.baseline.package for share in target.shares)
    for episode in episodes:
        first, case = episode.first, cases.get(loop.place(episode))
        own = case and case.options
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
    return not (first.get("clean_start", True) or target.scene_reset)


def _start_faults(first: Info, target: Target) -> list[str]:
    """A RESET's zero action shows only if it earned a reward, which comes with the first step."""
    if _is_disturbed(first, target):
        return [_DISTURBED]
    earned = any(np.any(first.get(f"{kind}_before_start")) for kind in ("reward", "group_reward"))
    return [_SHORTENED] if earned and not first.get("clean_start", True) else []


def _in_turn(loop: Loop, target: Target, count: int, bar: Any) -> list[Played]:
    """Take one episode from each slot in turn. Taking the first to end would favor short ones."""
    ready: dict[Hashable, list[Episode]] = defaultdict(list)
    slot_of: dict[Hashable, Hashable] = {}
    for episode in _counted(loop, loop.play(None, None), target, {}):
        # An agent that has not decided for a while can lose its slot to one that starts late.
        if episode.agent and (old := slot_of.get(episode.agent, episode.slot)) != episode.slot:
            ready[episode.slot] += [each for each in ready[old] if each.agent == episode.agent]
            ready[old] = [each for each in ready[old] if each.agent != episode.agent]
        slot_of[episode.agent] = episode.slot
        if not episode.last.get("aborted") and len(ready[episode.slot]) < count:
            ready[episode.slot].append(episode)
        sizes = [len(ready[slot]) for slot in loop.slots]
        present = (at for at, slot in enumerate(loop.slots) if not loop.has_left(slot))
        behind = min(present, key=sizes.__getitem__)
        bar.update(min(sum(min(size, -(-count // len(sizes))) for size in sizes), count) - bar.n)
        if sum(min(size, sizes[behind] + (at < behind)) for at, size in enumerate(sizes)) >= count:
            break
    turns = itertools.zip_longest(*(ready[slot] for slot in loop.slots))
    chosen = list(filter(None, itertools.chain.from_iterable(turns)))[:count]
    return [(each, _start_faults(each.first, target)) for each in chosen]


def _by_case(loop: Loop, target: Target, cases: list[Case], bar: Any) -> list[Played]:
    waiting, played = list(cases), dict[int, Played]()
    try:
        while waiting:
            coming = deal(waiting, target, target.count or len(loop.slots))
            spoilt = restore(target, coming)
            running: dict[Hashable, Case] = dict(coming.cases.items())
            for episode in _counted(loop, loop.play(coming.seeds, coming.options), target, running):
                if (case := running.pop(slot := loop.place(episode), None)) is None:
                    continue
                if episode.last.get("aborted"):
                    waiting.insert(0, case)
                else:
                    faults = _faults(case, episode.first, slot in spoilt, target)
                    played[case.number] = episode, faults
                    bar.update()
                if not running:
                    break
    finally:
        restore(target, None)
    return [played[case.number] for case in cases]


def _faults(case: Case, first: Info, spoilt: bool, target: Target) -> list[str]:
    seed = None if case.seed is None or "clean_start" not in first else fold_seed(case.seed)
    reached = first.get("seeded") and first.get("episode_seed", seed) == seed
    faults = {
        "the seed did not reach the game": seed is not None and not reached,
        f"the options {sorted(case.left_out)} need the Unity package": bool(case.left_out),
        "a parameter kept its value from an earlier case": spoilt,
    }
    return [text for text, holds in faults.items() if holds] + _start_faults(first, target)


def _sum_up(played: list[Played], target: Target, cases: list[Case]) -> Evaluation:
    episodes, notes = [episode for episode, _ in played], list(target.notes)
    infos = [episode.first | episode.last for episode in episodes]
    inexact = {at: ", and ".join(faults) for at, (_, faults) in enumerate(played) if faults}
    texts = list(target.notes)
    if any(_DISTURBED in faults for _, faults in played):
        texts.append(
            "Some of the evaluated episodes began with a reset in mid-episode, which may have "
            "disturbed them. In place of a wrapper such as TimeLimit, use the agent's Max Step. Or "
            "add the Unity package's EpisodeAgent, and for a group its EpisodeArena."
        )
    for text in texts:
        if target.shares:
            target.shares[0].pool.warn(text, once=text)
        else:
            warn(text)
    unclean = sum(not each.first.get("clean_start", True) for each in episodes)
    if unclean and target.scene_reset:
        notes.append(_REBUILT.format(unclean))
    baselines = [share.baseline for share in target.shares if share.baseline.package]
    if names := {n for each in baselines for c in cases for n in c.numbers - each.values.keys()}:
        notes.append(_AS_OPTIONS.format(sorted(names)))
    if earned := [info["group_return"] for info in infos if "group_return" in info]:
        notes.append(f"The returns leave out group reward, whose mean was {np.mean(earned):.4g}.")
    returns = np.array([episode.total for episode in episodes])
    lengths = np.array([episode.length for episode in episodes])
    return Evaluation(returns, lengths, infos, inexact, notes)
