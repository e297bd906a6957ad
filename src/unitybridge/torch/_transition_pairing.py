"""Pairs each action with the observations before and after it in the same episode."""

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
from unitybridge.torch._table import Columns, EpisodeTable, concatenate, select
from unitybridge.torch._transitions import Transitions, each_array

Policy: TypeAlias = Callable[[Any, Any], Any]

# numpy compares plain integers faster than an enum's members.
_FIRST, _MID, _LAST = int(StepKind.FIRST), int(StepKind.MID), int(StepKind.LAST)
_EPISODES = plain("episodes", np.int64)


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
        self._open = EpisodeTable()  # each episode's latest observation, and its action
        self._acted: set[int] = set()
        self._unclean: set[int] = set()
        self._without_next_action = EpisodeTable()
        self._ready: list[Columns] = []

    def __len__(self) -> int:
        return len(self._open.rows)

    def act(self, episodes: Any, actions: Any) -> None:
        """Note the actions that were sent to these waiting episodes."""
        ids = _EPISODES.rows(episodes)[0].tolist()
        batches = self._action.rows(actions)
        require_rows("actions", len(batches[0]), len(ids), "one for each episode")
        for episode in ids:
            held(self._open.rows, episode, self)
        if not self._acted.isdisjoint(ids) or len(set(ids)) < len(ids):
            raise UsageError(f"One of the episodes {ids} has its action already.")
        self._act(ids, {"action": self._action.build(batches)})

    def observe(self, steps: Steps) -> Transitions:
        """The transitions that these rows complete, in the rows' order, as CPU tensors."""
        self._note(steps)
        finished, self._ready = self._finished(), []
        return finished

    def _act(self, episodes: list[int], chosen: Columns) -> None:
        """Every column of `chosen` travels with the action into its transition."""
        self._open.write(episodes, chosen)
        self._acted.update(episodes)
        if self._policy is not None:
            rows = np.flatnonzero([each in self._without_next_action.rows for each in episodes])
            if len(rows):
                batch = self._release([episodes[row] for row in rows])
                self._ready.append(batch | select({"next_action": chosen["action"]}, rows))

    def _take(self) -> list[Columns]:
        """Hand over the new transitions. Their column `step` counts within each episode."""
        ready, self._ready = self._ready, []
        return ready

    def _finished(self) -> Transitions:
        batches = [{name: batch[name] for name in self._fields} for batch in self._ready]
        columns = batches[0] if len(batches) == 1 else concatenate([self._no_rows(), *batches])
        return Transitions(**each_array(torch.from_numpy, columns))

    def _forget(self) -> None:
        """End every open episode as an ABORT row would."""
        self._open, self._acted, self._unclean = EpisodeTable(), set(), set()
        self._choose_last_actions(list(self._without_next_action.rows))

    def _no_rows(self) -> Columns:
        return {
            name: field.build(np.empty((0, *part.shape), part.dtype) for part in field.each)
            for name, field in self._fields.items()
        }

    def _note(self, steps: Steps) -> None:
        seen = {"obs": self._obs.build(self._obs.rows(require_steps(steps).obs))}
        if self._action.choices:
            seen["action_mask"] = self._masks(steps)
        moved = ((steps.kind == _MID) | (steps.kind == _LAST)).nonzero()[0]
        if len(moved):
            self._advance(steps, seen, moved)
        if len(first := (steps.kind == _FIRST).nonzero()[0]):
            self._begin(steps, seen, first)
        if ended := steps.episode[steps.kind >= _LAST].tolist():
            self._open.remove(ended)
            self._acted.difference_update(ended)
            self._unclean.difference_update(ended)
            self._choose_last_actions(ended)

    def _begin(self, steps: Steps, seen: Columns, rows: Array) -> None:
        episodes = steps.episode[rows].tolist()
        self._open.add(episodes)
        self._open.write(episodes, select(seen, rows) | {"step": np.zeros(len(rows), np.int64)})
        if self._clean_only:
            infos = zip(episodes, steps.info[rows], strict=True)
            self._unclean.update(each for each, info in infos if not info.get("clean_start", True))

    def _advance(self, steps: Steps, seen: Columns, rows: Array) -> None:
        ids = steps.episode[rows].astype(np.int64, copy=False)
        episodes = ids.tolist()
        self._require_actions(episodes)
        batch, now = self._open.read(episodes), select(seen, rows)
        self._open.write(episodes, now | {"step": batch["step"] + 1})
        self._acted.difference_update(episodes)

        last = steps.kind[rows] == _LAST
        cut = last & steps.truncated[rows].astype(bool, copy=False)
        batch |= {f"next_{name}": column for name, column in now.items()}
        batch |= {"terminated": last ^ cut, "truncated": cut, "episode": ids}
        batch["reward"] = steps.reward[rows].astype(np.float32, copy=False)
        if self._unclean:
            batch = select(batch, np.isin(ids, list(self._unclean), invert=True))
        if self._policy is None:
            self._ready.append(batch)
        else:
            self._without_next_action.add(episodes := batch["episode"].tolist())
            self._without_next_action.write(episodes, batch)

    def _require_actions(self, episodes: list[int]) -> None:
        if not self._acted.issuperset(episodes):
            episode = next(each for each in episodes if each not in self._acted)
            held(self._open.rows, episode, self)
            raise UsageError(
                f"Episode {episode} has moved on, but its action is unknown here. "
                "Call act(episodes, actions) with everything that you send."
            )

    def _release(self, episodes: list[int]) -> Columns:
        batch = self._without_next_action.read(episodes)
        self._without_next_action.remove(episodes)
        return batch

    def _choose_last_actions(self, ended: list[int]) -> None:
        episodes = [each for each in ended if each in self._without_next_action.rows]
        if not episodes or self._policy is None:
            return
        batch = self._release(episodes)
        shown = each_array(torch.tensor, (batch["next_obs"], batch.get("next_action_mask")))
        parts = self._action.rows(self._policy(*shown))
        require_rows("sarsa_policy's result", len(parts[0]), len(episodes), "like its input")
        self._ready.append(batch | {"next_action": self._action.build(map(np.copy, parts))})

    def _masks(self, steps: Steps) -> Array:
        if steps.action_mask is None:
            return np.ones((len(steps), self._action.choices), bool)
        (masks,) = self._fields["action_mask"].rows(steps.action_mask)
        # Some envs allow nothing at the end, and a maximum over nothing makes a target NaN.
        dead_end = (steps.kind == _LAST) & ~masks.any(axis=1)
        return np.where(dead_end[:, None], True, masks)
