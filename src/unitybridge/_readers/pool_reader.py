"""The reader for an `AgentPool`, whose rows it passes on from its own reset onwards."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from unitybridge._readers.reader import Reader
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.steps import Info, StepKind, Steps, take


class PoolReader(Reader):
    options = ("share_policy", "min_rows", "group_reward_weight")

    def __init__(self, pool: Any, *, min_rows: int = 0) -> None:
        super().__init__(pool)
        self.observation_space = pool.observation_space(pool.behaviors[0])
        self.action_space = pool.action_space(pool.behaviors[0])
        self._min_rows = min_rows
        self._open: set[int] = set()
        self._asking: list[Steps] = []  # for each behavior, the rows of which some need an action
        self._due: list[int] = []  # the players that need their `scene_reset`

    @property
    def ready(self) -> bool:
        return bool(self._asking) and not self._due

    def read_on(self) -> None:
        if self._due:
            self.env.reset(players=self._due)
            self._due = []
            return
        batch = self.env.recv(min_rows=self._min_rows)
        self._due = self.env.due_for_reset
        for behavior, steps in batch.items():
            self._add(behavior, steps)

    def play(self, policy: Callable[..., Any]) -> None:
        asking, self._asking = self._asking, []
        for steps in asking:
            self.env.send(steps.episode[steps.waiting], policy(steps))

    def forget(self) -> None:
        super().forget()
        self._open, self._asking, self._due = set(), [], []

    def _reset(self, seed: Any, options: Info | None) -> None:
        self.env.reset(seed=seed, options=options)
        self._asking, self._due = [], []

    def _send(self, actions: Any) -> None:
        if len(self._asking) > 1:  # one behavior must not get its actions if another's are bad
            _require_finite(actions["continuous"] if isinstance(actions, dict) else actions)
        start = 0
        for steps in self._asking:
            episodes = steps.episode[steps.waiting]
            self.env.send(episodes, take(actions, np.arange(start, start + len(episodes))))
            start += len(episodes)
        self._asking = []

    def _add(self, behavior: str, steps: Steps) -> None:
        """Leave out the episodes of someone else, and those that a due reset is to replace."""
        begun = steps.kind == StepKind.FIRST
        if self._due:
            begun &= ~np.isin(steps.player, self._due)
        self._open.update(steps.episode[begun].tolist())
        if not self._open.issuperset(episodes := steps.episode.tolist()):
            steps = steps[np.array([episode in self._open for episode in episodes])]
        self._open.difference_update(steps.episode[steps.kind >= StepKind.LAST].tolist())
        if len(steps):
            self._batch.append((behavior, steps))
        if steps.waiting.any():
            self._asking.append(steps)


def _require_finite(actions: Any) -> None:
    if not (finite := np.isfinite(actions)).all():
        raise UsageError(f"actions holds {actions[~finite][0]}; expected finite numbers.")


def several_behaviors(names: Collection[str]) -> SceneError:
    return SceneError(
        f"A Collector serves one behavior, and this scene has {sorted(names)}. Give it an "
        "AgentPool and share_policy=True, or a UnityVectorEnv with behavior= and others=, or drive "
        "an AgentPool with one Pairing for each behavior."
    )
