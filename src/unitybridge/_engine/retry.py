"""Lets a step that was cut short, by a timeout or Ctrl-C, be tried again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from unitybridge._engine.interrupts import Guard
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import UsageError

Outcome = TypeVar("Outcome")


class Retry(Generic[Outcome]):
    """A front end's step. It sends once, however often it is tried, and keeps the outcome.

    Attributes:
        sent: the actions of a step that is under way, or None.
    """

    def __init__(self, guard: Guard, check: Callable[[], None]) -> None:
        """`check` raises if no step may be taken now."""
        self.sent: list[CheckedActions] | None = None
        self._outcome: Outcome | None = None
        self._guard, self._check = guard, check

    def forget(self) -> None:
        self.sent = self._outcome = None

    def start(self, actions: list[CheckedActions] | None, send: Callable[[], None]) -> None:
        """Send the actions, unless an earlier try has sent them. The caller holds the guard."""
        self._check()
        if self.sent is None:
            self.sent = actions
            send()
        elif actions is not None and not _same(actions, self.sent):
            raise UsageError(
                "The previous step() was cut short after its action had gone out, so the next "
                "outcome belongs to that action. Call step() with the same action to get it, "
                "or reset(). Nothing was sent."
            )

    def step(
        self,
        actions: list[CheckedActions] | None,
        send: Callable[[], None],
        collect: Callable[[], Outcome],
    ) -> Outcome:
        """Send the actions once, and return the outcome that `collect` gives.

        `collect` must be able to go on from wherever an error left it.

        For a step that is under way, `actions` may be None, which stands for those that were sent.
        """
        with self._guard:
            self.start(actions, send)
            if self._outcome is None:
                self._outcome = collect()
        self._guard.finished_steps += 1
        outcome, self.sent, self._outcome = self._outcome, None, None
        return outcome


def _same(one: list[CheckedActions], other: list[CheckedActions]) -> bool:
    return len(one) == len(other) and all(map(CheckedActions.same, one, other))
