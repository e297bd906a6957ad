"""From rows and actions to transitions, paired by episode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from gymnasium import Space

from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array, StepKind, Steps
from unitybridge.torch._memory import held, require_steps
from unitybridge.torch._parts import Parts, plain, require_rows
from unitybridge.torch._transitions import Transitions

Policy: TypeAlias = Callable[[Any, Any], Any]
Record: TypeAlias = dict[str, list[Any]]  # one transition: for each field, its parts' values


class Pairing:
    """Turns one behavior's rows from an `AgentPool` into transitions.

    Give `observe` every batch that `recv` returns and `act` every action that you `send`.
    An ABORT row makes no transition. `len()` counts the episodes held.

    Args:
        observation_space, action_space: one agent's spaces.
        sarsa_policy: turns on `next_action`, which is the action really taken next, so a
            transition comes one batch later. Where an episode takes no further action, this
            function of a batch's `(obs, action_mask)` chooses the one to bootstrap from.
        clean_only: leave out the episodes whose `info["clean_start"]` is false.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        sarsa_policy: Policy | None = None,
        clean_only: bool = False,
    ) -> None:
        self._obs = Parts(observation_space, "steps.obs")
        self._action = Parts(action_space, "actions")
        self._fields = {
            "obs": self._obs,
            "action": self._action,
            "reward": plain("reward", np.float32),
            "next_obs": self._obs,
            "terminated": plain("terminated", bool),
            "truncated": plain("truncated", bool),
            "episode": plain("episode", np.int64),
        }
        if self._action.choices:
            mask = plain("steps.action_mask", bool, (self._action.choices,))
            self._fields |= {"action_mask": mask, "next_action_mask": mask}
        if sarsa_policy is not None:
            self._fields["next_action"] = self._action
        self._policy, self._clean_only = sarsa_policy, clean_only
        self._open: dict[int, Record] = {}  # each episode's transition in the making
        self._unclean: set[int] = set()
        self._awaiting: dict[int, Record] = {}  # whole but for the next action
        self._ready: list[Record] = []

    def __len__(self) -> int:
        return len(self._open)

    def act(self, episodes: Any, actions: Any) -> None:
        """Note the actions that were sent to these waiting episodes."""
        (ids,) = plain("episodes", np.int64).rows(episodes)
        batches = [batch.copy() for batch in self._action.rows(actions)]
        require_rows("actions", len(batches[0]), len(ids), "one for each episode")
        records = [held(self._open, episode, self) for episode in ids.tolist()]
        if any("action" in record for record in records) or len(set(ids.tolist())) < len(ids):
            raise UsageError(f"One of the episodes {ids.tolist()} has its action already.")
        for row, (episode, record) in enumerate(zip(ids.tolist(), records, strict=True)):
            record["action"] = [batch[row] for batch in batches]
            if episode in self._awaiting:
                self._ready.append(self._awaiting.pop(episode) | {"next_action": record["action"]})

    def observe(self, steps: Steps) -> Transitions:
        """The transitions that these rows complete, in the rows' order, as CPU tensors."""
        self._note(steps)
        return self._finished()

    def _finished(self) -> Transitions:
        ready, self._ready = self._ready, []
        return Transitions(**{name: self._column(name, ready) for name in self._fields})

    def _note(self, steps: Steps) -> None:
        obs = [batch.copy() for batch in self._obs.rows(require_steps(steps).obs)]
        masks, rewards, cuts = self._masks(steps), steps.reward.tolist(), steps.truncated.tolist()
        rows = list(enumerate(zip(steps.episode.tolist(), steps.kind.tolist(), strict=True)))
        for _, (episode, kind) in rows:
            if kind in (StepKind.MID, StepKind.LAST):
                self._require_action(episode)
        for row, (episode, kind) in rows:
            now = {"obs": [batch[row] for batch in obs], "action_mask": [masks[row]]}
            if kind == StepKind.FIRST:
                if self._clean_only and not steps.info[row].get("clean_start", True):
                    self._unclean.add(episode)
            elif kind != StepKind.ABORT and episode not in self._unclean:
                self._complete(episode, now, rewards[row], kind == StepKind.LAST, cuts[row])
            if kind < StepKind.LAST:
                self._open[episode] = now
            else:
                self._open.pop(episode, None)
                self._unclean.discard(episode)
        self._choose_last_actions(steps.episode[steps.kind >= StepKind.LAST].tolist())

    def _require_action(self, episode: int) -> None:
        if "action" not in held(self._open, episode, self):
            raise UsageError(
                f"Episode {episode} has moved on, but its action is unknown here. "
                "Call act(episodes, actions) with everything that you send."
            )

    def _complete(self, episode: int, now: Record, reward: float, last: bool, cut: bool) -> None:
        record = self._open[episode] | {
            "reward": [reward],
            "next_obs": now["obs"],
            "next_action_mask": now["action_mask"],
            "terminated": [last and not cut],
            "truncated": [last and cut],
            "episode": [episode],
        }
        if self._policy is None:
            self._ready.append(record)
        else:
            self._awaiting[episode] = record

    def _choose_last_actions(self, ended: list[int]) -> None:
        records = [self._awaiting.pop(episode) for episode in ended if episode in self._awaiting]
        if not records or self._policy is None:
            return
        mask = self._column("next_action_mask", records) if self._action.choices else None
        batches = self._action.rows(self._policy(self._column("next_obs", records), mask))
        require_rows("sarsa_policy's result", len(batches[0]), len(records), "like its input")
        for row, record in enumerate(records):
            self._ready.append(record | {"next_action": [batch[row].copy() for batch in batches]})

    def _masks(self, steps: Steps) -> Array:
        if steps.action_mask is None or not self._action.choices:
            return np.ones((len(steps), self._action.choices), bool)
        (masks,) = self._fields["action_mask"].rows(steps.action_mask)
        # Some envs allow nothing at the end, and a maximum over nothing makes a target NaN.
        dead_end = (steps.kind == StepKind.LAST) & ~masks.any(axis=1)
        return np.where(dead_end[:, None], True, masks)

    def _column(self, name: str, records: list[Record]) -> Any:
        field = self._fields[name]
        arrays = (
            np.array([record[name][i] for record in records], part.dtype).reshape(
                len(records), *part.shape
            )
            for i, part in enumerate(field.each)
        )
        return field.build(map(torch.from_numpy, arrays))
