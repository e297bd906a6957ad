"""Runs a policy on a `Collector` until it has a rollout, also while the learner updates."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias

import numpy as np
import torch

from unitybridge._values.errors import UsageError
from unitybridge._values.tensors import without_tensors
from unitybridge.torch._collector import NO_VERSION, Collector, join_thread
from unitybridge.torch._parts import describe, whole_number
from unitybridge.torch._rollout import Rollout
from unitybridge.torch._snapshot import snapshot
from unitybridge.torch._table import Columns, concatenate, select
from unitybridge.torch._transitions import each_array

Actor: TypeAlias = Callable[[Any, Any, Any], tuple[Any, torch.Tensor, Any]]

_LEAVE_SECONDS: Final = 0.5  # how long an error in the block waits for the thread's step


class Rollouts:
    """Collects rollouts for an on-policy learner, from agents that need not move in step.

    Args:
        collector: one that has been reset.
        policy: called without gradients as `policy(obs, action_mask, state)`, with the
            collector's values. It returns `(actions, log_prob, next_state)`, and `next_state` is
            None unless the collector keeps a state.
        size: the fewest transitions in a rollout. The step that fills it may add some more.
    """

    def __init__(self, collector: Collector, policy: Actor, size: int) -> None:
        if not isinstance(collector, Collector):
            raise UsageError(f"collector is {describe(collector)}; expected Collector(env).")
        if not callable(policy):
            raise UsageError(f"policy is {describe(policy)}; expected a function or a module.")
        self._collector, self._policy, self._size = collector, policy, whole_number("size", size)
        self._version = NO_VERSION
        self._batches: list[Columns] = []
        self._rows = 0

    def collect(self) -> Rollout:
        """Return the next rollout as CPU tensors. Each call begins a new version of the policy.

        An action whose outcome has not arrived yet goes into a later rollout. If the env raises,
        what has been collected is kept for the next call.
        """
        self._collector._require_free()
        self._fill(self._policy, self._version + 1, lambda: False)
        columns = concatenate(self._batches)
        by_episode = np.argsort(columns["episode"], kind="stable")
        rollout = Rollout(**each_array(torch.from_numpy, select(columns, by_episode)))
        self._batches, self._rows, self._version = [], 0, self._version + 1
        return rollout

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Begin the next rollout in a thread, so that the players go on while the block learns.

        A copy of the policy as it is now chooses the actions, so those rows are one version old
        when `collect` returns them. The thread stops when the block ends or the rollout is full,
        and its error is raised at the block's end. Leave the env alone inside the block.

        The copy shares the policy's random generators. An error or Ctrl-C in the block does not
        wait for a silent player; the collector's next call does.
        """
        if not isinstance(getattr(self._policy, "__self__", self._policy), torch.nn.Module):
            raise UsageError(
                f"policy is {describe(self._policy)}, whose weights cannot be copied, so they "
                "would change while it acts. Pass a torch.nn.Module, or a method of one."
            )
        if self._version == NO_VERSION:
            raise UsageError("There is no rollout to learn from yet. Call collect() first.")
        collector, policy, stop = self._collector, snapshot(self._policy), threading.Event()
        collector._require_free()
        errors: list[BaseException] = []

        def fill() -> None:
            try:
                self._fill(policy, self._version, stop.is_set)
            except BaseException as error:
                errors.append(error)

        thread = collector._thread = threading.Thread(target=fill, daemon=True)
        try:
            collector._in_background = True
            thread.start()
            yield
            stop.set()
            join_thread(thread)
        except BaseException:
            stop.set()
            thread.join(_LEAVE_SECONDS)
            raise
        finally:
            collector._in_background = False
        if errors:
            raise errors[0]

    def _fill(self, policy: Actor, version: int, stopped: Callable[[], bool]) -> None:
        collector = self._collector
        with torch.no_grad():
            while self._rows < self._size and not stopped():
                # A step that was cut short has its actions already.
                choice = (
                    (None, None, {}) if collector._reader.under_way else self._ask(policy, version)
                )
                with collector._reader.guard:
                    collector._unreturned = False
                    collector._step(*choice)
                    self._take_transitions()

    def _ask(self, policy: Actor, version: int) -> tuple[Any, Any, Columns]:
        """The policy's actions and next state, and what a rollout keeps beside them."""
        collector = self._collector
        state, rows = collector.state, int(np.count_nonzero(collector.steps.waiting))
        actions, log_prob, next_state = _checked(
            policy(collector.obs, collector.action_mask, state), rows
        )
        notes = {"log_prob": without_tensors(log_prob), "version": np.full(rows, version)}
        if state is not None:
            collector._keep(next_state)  # this also checks its shape
            notes |= each_array(without_tensors, {"state": state, "next_state": next_state})
        return actions, next_state, notes

    def _take_transitions(self) -> None:
        for batch in self._collector._pairing._take():
            if "log_prob" in batch:
                ours = batch["version"] != NO_VERSION
                self._batches.append(batch if ours.all() else select(batch, ours))
                self._rows += int(np.count_nonzero(ours))


def _checked(result: Any, rows: int) -> tuple[Any, torch.Tensor, Any]:
    if not isinstance(result, tuple) or len(result) != 3:
        raise UsageError(
            f"The policy returned {describe(result)}; expected (actions, log_prob, next_state), "
            "with None for a state that it does not keep."
        )
    if not torch.is_tensor(result[1]) or result[1].shape[:1] != (rows,):
        raise UsageError(
            f"The policy's log_prob is {describe(result[1])}; expected a tensor with {rows} rows, "
            "one for each row of obs."
        )
    return result
