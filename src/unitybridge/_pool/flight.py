"""A front end's `step()`, made safe to try again after a timeout or Ctrl-C."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from unitybridge._pool.interrupts import guard
from unitybridge._values.actions import Actions
from unitybridge._values.errors import UsageError

Outcome = TypeVar("Outcome")


class Flight(Generic[Outcome]):
    """Sends once, however often the step is tried, and keeps the outcome until it is returned."""

    def __init__(self) -> None:
        self._sent: list[Actions] | None = None
        self._outcome: Outcome | None = None

    @property
    def under_way(self) -> bool:
        return self._sent is not None

    def forget(self) -> None:
        self._sent = self._outcome = None

    def step(
        self,
        actions: list[Actions] | None,
        send: Callable[[], None],
        collect: Callable[[], Outcome],
    ) -> Outcome:
        """`collect` must be able to go on from wherever an error left it.

        For a step that is under way, `actions` may be None, which stands for those that were sent.
        """
        with guard:
            if self._sent is None:
                self._sent = actions
                send()
            elif actions is not None and not _same(actions, self._sent):
                raise UsageError(
                    "The previous step() was cut short after its action had gone out, so the next "
                    "outcome belongs to that action. Call step() with the same action to get it, "
                    "or reset(). Nothing was sent."
                )
            if self._outcome is None:
                self._outcome = collect()
        outcome, self._sent, self._outcome = self._outcome, None, None
        return outcome


def _same(one: list[Actions], other: list[Actions]) -> bool:
    return len(one) == len(other) and all(map(Actions.same, one, other))
