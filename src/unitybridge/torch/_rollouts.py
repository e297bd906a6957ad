"""Runs a policy on a `Collector` until it has a rollout, also while the learner updates."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
import torch

from unitybridge._values.errors import UsageError
from unitybridge._values.tensors import without_tensors
from unitybridge.torch._collector import NO_VERSION, Collector
from unitybridge.torch._parts import describe, whole_number
from unitybridge.torch._rollout import Rollout
from unitybridge.torch._table import Columns, concatenate, select
from unitybridge.torch._transitions import each_array

Actor: TypeAlias = Callable[[Any, Any, Any], tuple[Any, torch.Tensor, Any]]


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
        self._batches, self._rows, self._version = [], 0, self._version + 1
        by_episode = np.argsort(columns["episode"], kind="stable")
        return Rollout(**each_array(torch.from_numpy, select(columns, by_episode)))

    @contextlib.contextmanager
    def in_background(self) -> Iterator[None]:
        """Begin the next rollout in a thread, so that the players go on while the block learns.

        A copy of the policy as it is now chooses the actions, so those rows are one version old
        when `collect` returns them. The thread stops when the block ends or the rollout is full,
        and its error is raised at the block's end. Leave the env alone inside the block.
        """
        if not isinstance(getattr(self._policy, "__self__", self._policy), torch.nn.Module):
            raise UsageError(
                f"policy is {describe(self._policy)}, whose weights cannot be copied, so they "
                "would change while it acts. Pass a torch.nn.Module, or a method of one."
            )
        if self._version == NO_VERSION:
            raise UsageError("There is no rollout to learn from yet. Call collect() first.")
        policy, stop = copy.deepcopy(self._policy), threading.Event()
        with self._collector._kept_from_this_thread(), ThreadPoolExecutor(1) as thread:
            try:
                filling = thread.submit(self._fill, policy, self._version, stop.is_set)
                yield
            finally:
                stop.set()
        filling.result()

    def _fill(self, policy: Actor, version: int, stopped: Callable[[], bool]) -> None:
        with torch.no_grad():
            while self._rows < self._size and not stopped():
                self._step(policy, version)

    def _step(self, policy: Actor, version: int) -> None:
        collector = self._collector
        state, rows = collector.state, int(np.count_nonzero(collector.steps.waiting))
        actions, log_prob, next_state = _checked(
            policy(collector.obs, collector.action_mask, state), rows
        )
        notes = {"log_prob": without_tensors(log_prob), "version": np.full(rows, version)}
        if state is not None:
            collector._keep(next_state)  # this also checks its shape
            notes |= each_array(without_tensors, {"state": state, "next_state": next_state})
        collector._step(actions, next_state, notes)
        for batch in collector._pairing._take():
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
