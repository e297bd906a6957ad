"""A batch of transitions for an on-policy learner, and its advantages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from unitybridge._values.errors import UsageError
from unitybridge.torch._parts import describe
from unitybridge.torch._transitions import Transitions


@dataclass(frozen=True, eq=False, kw_only=True)
class Rollout(Transitions):
    """Transitions that are ordered by episode, and by step within each.

    An episode may have begun in an earlier rollout, and may go on in a later one.

    Attributes:
        step: how many actions the episode had taken before this one.
        log_prob: what the policy gave for the action when it chose it.
        version: which policy chose it: 0 as it was at the first `collect`, 1 at the second, ...
        state: the recurrent state that the policy was given.
        next_state: the one that it returned.
    """

    step: Any
    log_prob: Any
    version: Any
    state: Any = None
    next_state: Any = None

    def advantages(
        self,
        values: torch.Tensor,
        next_values: torch.Tensor,
        *,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
    ) -> torch.Tensor:
        """Each row's generalized advantage estimate. Add `values` to get the critic's targets.

        A sum runs to the last of an episode's consecutive rows. It bootstraps there from
        `next_values`, unless the episode terminated. So an episode that was truncated, was
        aborted or goes on in the next rollout keeps its future, and none borrows from another.

        Args:
            values, next_values: the critic's estimates for `obs` and for `next_obs`.

        Returns:
            One number for each row, with the dtype and device of `values` and no gradient.
        """
        for name, factor in (("gamma", gamma), ("gae_lambda", gae_lambda)):
            if not 0 <= factor <= 1:
                raise UsageError(f"{name} is {factor}; expected a number from 0 to 1.")
        now, then = self._estimates("values", values), self._estimates("next_values", next_values)
        reward, terminated, episode, step = (
            column.cpu().numpy()
            for column in (self.reward, self.terminated, self.episode, self.step)
        )
        sums = (reward + gamma * np.where(terminated, 0.0, then) - now).tolist()
        goes_on = (episode[1:] == episode[:-1]) & (step[1:] == step[:-1] + 1)
        for row in goes_on.nonzero()[0][::-1].tolist():
            sums[row] += gamma * gae_lambda * sums[row + 1]
        return torch.tensor(sums, dtype=values.dtype, device=values.device)

    def _estimates(self, name: str, values: Any) -> Any:
        are_floats = torch.is_tensor(values) and values.is_floating_point()
        if not are_floats or values.shape != (len(self),):
            raise UsageError(
                f"{name} is {describe(values)}; expected a tensor of floats of shape "
                f"({len(self)},), one for each row. A critic's output may need squeeze(1)."
            )
        return values.detach().cpu().double().numpy()
