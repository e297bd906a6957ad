"""`Curriculum` itself: it checks its arguments, and connects the lessons to an env."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from unitybridge._curriculum.lessons import Lessons
from unitybridge._readers.reader import front_ends
from unitybridge._values.errors import UsageError, brief
from unitybridge._values.specs import without_team


class Curriculum:
    """Sets an env's parameters lesson by lesson, by the rules of `mlagents-learn`.

    It sends the first lessons' values at once, so make it before the first `reset`. The measure
    `reward` is the mean of the latest returns, as the game gave them: without group rewards, and
    before any wrapper. Episodes of `evaluate` do not count. `env.metrics()` shows each lesson's
    number, from 0, as `lesson/<parameter>`.

    Args:
        env: any of unitybridge's envs, with or without wrappers, or an `AgentPool`.
        environment_parameters: that block of a trainer's YAML file, as a dict. Each parameter has
            a number, a sampler or a `curriculum`.
    """

    def __init__(self, env: Any, environment_parameters: Mapping[str, Any] | None) -> None:
        self._lessons = _read(environment_parameters)
        self._pools = [each._pool for each in front_ends(env)]
        if not self._pools:
            raise UsageError(
                f"Curriculum got a {type(env).__name__}. Pass one of unitybridge's envs that runs "
                "in this process. For several players, give that env a list of them."
            )
        self._behaviors_can_join = not all(pool.behaviors.label for pool in self._pools)
        if not self._behaviors_can_join:
            self._refuse_unknown_behaviors()
        with self._guard():
            self._send(self._lessons.values())
            for pool in self._pools:
                pool.report_to(self._lessons)

    @staticmethod
    def check(environment_parameters: Mapping[str, Any] | None) -> None:
        """Raise `UsageError` with all that is wrong in this block, before any game has started."""
        _read(environment_parameters)

    def update(self, progress: float | Mapping[str, float] | None = None) -> bool:
        """Begin the lessons that are due. Returns whether `require_reset` asks you to reset now.

        Returns are measured after every message from Unity, however seldom you call this.

        Args:
            progress: the steps so far divided by `max_steps`, or a dict of that for each behavior.
                Only lessons with the measure `progress` need it.
        """
        by_behavior = self._by_behavior(progress)
        if any(pool.stats.finished for pool in self._pools):  # by then, all have had a turn
            self._refuse_unknown_behaviors(*(by_behavior if isinstance(progress, Mapping) else ()))
        with self._guard():
            met = self._lessons.advance(by_behavior)
            values = self._lessons.values()
            self._send({name: values[name] for name, _ in met})
        return any(criteria.require_reset for _, criteria in met)

    def state_dict(self) -> dict[str, Any]:
        """The lessons and the latest returns, as plain values for a checkpoint."""
        return self._lessons.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`, and send its lessons' values. Call it before `reset`."""
        with self._guard():
            self._lessons.restore(state)
            self._send(self._lessons.values())

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        """Hold Ctrl-C back, so that no lesson begins without its values."""
        with contextlib.ExitStack() as stack:
            for pool in self._pools:
                stack.enter_context(pool.guard)
            yield

    def _send(self, values: Mapping[str, Any]) -> None:
        for pool in self._pools if values else ():
            pool.set_parameters(values)

    def _served(self) -> set[str]:
        return {without_team(name) for pool in self._pools for name in pool.behaviors.served}

    def _refuse_unknown_behaviors(self, *joining: str) -> None:
        served = self._served()
        if unknown := {each.behavior for each in self._lessons.criteria} - served - {*joining}:
            later = " If it joins later, name it in update(progress={...})."
            raise UsageError(
                f"The completion_criteria name the behaviors {sorted(unknown)}, but this env "
                f"serves {sorted(served)}, so those lessons would never end. Name one of these."
                f"{later if self._behaviors_can_join else ''}"
            )

    def _by_behavior(self, progress: Any) -> dict[str, float]:
        needed = {each.behavior for each in self._lessons.criteria if each.measure == "progress"}
        if isinstance(progress, Mapping):
            given = {without_team(str(name)): _share(each) for name, each in progress.items()}
        else:
            given = {} if progress is None else dict.fromkeys(needed, _share(progress))
        if missing := (needed & self._served()) - given.keys():
            raise UsageError(
                f"Some lessons end by the progress of {sorted(missing)}, which update() was not "
                "given. Pass progress=step / max_steps, or a dict of that for each behavior."
            )
        return given


def _read(environment_parameters: Any) -> Lessons:
    from unitybridge._curriculum import block  # here, since pydantic is slow to import

    return Lessons(block.read(environment_parameters))


def _share(progress: Any) -> float:
    """A last batch may take it past 1, but a whole number up there is a count of steps."""
    is_count = isinstance(progress, numbers.Integral) and int(progress) > 1
    if is_count or not (isinstance(progress, numbers.Real) and float(progress) >= 0):
        raise UsageError(f"progress={brief(progress)} cannot be used. Pass step / max_steps.")
    return float(progress)
