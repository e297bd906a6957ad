"""When each parameter's lesson is over, by the rules of `mlagents-learn`. It does no I/O.

Those are in its `CompletionCriteriaSettings.need_increment` and
`TrainerController.reset_env_if_ready`, which it runs after every message from a player.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Final

from unitybridge._values.errors import UsageError
from unitybridge._values.specs import without_team

if TYPE_CHECKING:
    from unitybridge._curriculum.block import Criteria, Lesson

_FORMAT: Final = 1


class Lessons:
    """The env reports to this as it plays, so no result depends on how often the user asks.

    Attributes:
        criteria: all that can end a lesson.
        numbers: each parameter's lesson, from 0.
    """

    def __init__(self, courses: Mapping[str, list[Lesson]]) -> None:
        self._courses = courses
        self.criteria = [
            lesson.completion_criteria
            for lessons in courses.values()
            for lesson in lessons[:-1]
            if lesson.completion_criteria
        ]
        self.numbers = dict.fromkeys(courses, 0)
        self._smoothed = dict.fromkeys(courses, 0.0)
        self._passed: list[str] = []  # the parameters whose next lesson waits for `advance`
        # A behavior keeps as many returns as any of its lessons needs, even a last one.
        lengths: dict[str, int] = {}
        for lessons in courses.values():
            for criteria in filter(None, (lesson.completion_criteria for lesson in lessons)):
                longest = lengths.get(criteria.behavior, 1)
                lengths[criteria.behavior] = max(longest, criteria.min_lesson_length)
        self._returns = {name: deque[float](maxlen=length) for name, length in lengths.items()}

    def values(self) -> dict[str, Any]:
        return {name: self._courses[name][number].value for name, number in self.numbers.items()}

    def metrics(self) -> dict[str, float]:
        taught = (name for name, lessons in self._courses.items() if len(lessons) > 1)
        return {f"lesson/{name}": float(self.numbers[name]) for name in taught}

    def on_episode(self, behavior: str, own_return: float) -> None:
        if (returns := self._returns.get(without_team(behavior))) is not None:
            returns.append(own_return)

    def on_message(self) -> None:
        if self._passed:  # the trainer would be in the next lesson by now, and have no returns
            return
        for name, criteria in self._long_enough("reward").items():
            if returns := self._returns[criteria.behavior]:
                measure = sum(returns) / len(returns)
                if criteria.signal_smoothing:
                    measure = self._smoothed[name] = 0.25 * self._smoothed[name] + 0.75 * measure
                if measure > criteria.threshold:
                    self._passed.append(name)

    def advance(self, progress: Mapping[str, float]) -> list[tuple[str, Criteria]]:
        """Begin the lessons that are due. Returns each parameter with the criteria that it met."""
        met: list[tuple[str, Criteria]] = []
        while passed := [*self._passed, *self._passed_by(progress)]:
            met += [(name, self._open()[name]) for name in passed]
            for name in passed:
                self.numbers[name] += 1
            for returns in self._returns.values():  # of every behavior, as in the trainer
                returns.clear()
            self._passed = []
        return met

    def state(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "lessons": dict(self.numbers),
            "smoothed": dict(self._smoothed),
            "passed": list(self._passed),
            "returns": {name: list(returns) for name, returns in self._returns.items()},
        }

    def restore(self, state: Any) -> None:
        """A parameter that is new since then starts at its first lesson, as in the trainer."""
        if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
            raise UsageError(
                f"This is not a curriculum's state in format {_FORMAT}. Pass what state_dict() "
                "returned, and upgrade unitybridge if a later release wrote it."
            )
        try:
            numbers = {name: int(state["lessons"].get(name, 0)) for name in self._courses}
            smoothed = {name: float(state["smoothed"].get(name, 0)) for name in self._courses}
            passed = list(state["passed"])
            returns = {
                name: deque(map(float, state["returns"].get(name, ())), own.maxlen)
                for name, own in self._returns.items()
            }
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise UsageError(
                f"The curriculum's state is damaged ({error!r:.200}). Pass what state_dict() "
                "returned, unchanged."
            ) from None
        for name, number in numbers.items():
            if not 0 <= number < len(self._courses[name]):
                raise UsageError(
                    f"The state has {name!r} in lesson {number}, but its lessons now go from 0 to "
                    f"{len(self._courses[name]) - 1}. Put the lessons back, or start a new run."
                )
        self.numbers, self._smoothed, self._returns = numbers, smoothed, returns
        self._passed = [name for name in self._long_enough("reward") if name in passed]

    def _open(self) -> dict[str, Criteria]:
        """What ends each parameter's lesson, unless that is its last."""
        return {
            name: criteria
            for name, number in self.numbers.items()
            if number + 1 < len(self._courses[name])
            and (criteria := self._courses[name][number].completion_criteria)
        }

    def _long_enough(self, measure: str) -> dict[str, Criteria]:
        return {
            name: criteria
            for name, criteria in self._open().items()
            if criteria.measure == measure
            and len(self._returns[criteria.behavior]) >= criteria.min_lesson_length
        }

    def _passed_by(self, progress: Mapping[str, float]) -> list[str]:
        return [
            name
            for name, criteria in self._long_enough("progress").items()
            if progress.get(criteria.behavior, 0.0) > criteria.threshold
        ]
