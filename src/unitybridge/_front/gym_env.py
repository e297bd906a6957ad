"""`UnityEnv`: one agent as a Gymnasium env."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any, Final, TypeAlias

import gymnasium

from unitybridge._pool import spaces
from unitybridge._pool.core import PoolCore
from unitybridge._pool.flight import Flight
from unitybridge._pool.focus import Focus, Policy
from unitybridge._pool.infos import row_info
from unitybridge._pool.interrupts import guard
from unitybridge._pool.sources import Source
from unitybridge._values.actions import check_actions
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.options import Options
from unitybridge._values.seeds import check_seed
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Info, StepKind, Steps, take

Outcome: TypeAlias = tuple[Any, float, bool, bool, Info]
_FORMER_IDS_REMEMBERED: Final = 16


class UnityEnv(gymnasium.Env[Any, Any]):
    """A scene with one agent. `reset()` after an end takes the episode that Unity has begun.

    Args:
        source: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`.
        behavior: which behavior to serve, if there are several. `?team=` may be left out.
        others: for each other behavior, a function from its waiting `Steps` to their actions.
        flatten_branches: offer the discrete branches as one `Discrete` of all combinations.
        render_mode: None. Unity draws its own window.
        **options: those of `AgentPool`, such as `single_step`.
    """

    def __init__(
        self,
        source: Source,
        *,
        behavior: str | None = None,
        others: Mapping[str, Policy] | None = None,
        flatten_branches: bool = False,
        render_mode: None = None,
        **options: Any,
    ) -> None:
        if isinstance(source, list | tuple):
            raise UsageError("UnityEnv takes one source. For several, use UnityVectorEnv.")
        if render_mode is not None:
            raise UsageError(
                f"render_mode={render_mode!r} is not offered. Leave it out: a build draws its own "
                "window, unless its Player has no_graphics=True."
            )
        focus = Focus(behavior, others)
        self.flatten_branches = flatten_branches
        self._core = PoolCore(source, Options.from_keywords(options), focus)
        self._seat = self._core.seats[0]
        self._flight: Flight[Outcome] = Flight()
        self._episode: int | None = None
        self._next: tuple[Steps, int] | None = None  # a FIRST row that no reset has returned yet
        self._started = False
        self._agents: deque[tuple[int, int]] = deque(maxlen=_FORMER_IDS_REMEMBERED)
        with self._core.closing_on_error():
            self._core.connect()
            assert focus.name is not None
            self._spec = self._core.specs[focus.name]
            self.observation_space = spaces.observation_space(self._spec)
            self.action_space = spaces.action_space(self._spec.actions, flattened=flatten_branches)
            self._refuse_several(self._seat.talk.crew)

    @property
    def behavior(self) -> str:
        """The full name of the behavior that this env serves."""
        return self._spec.name

    @property
    def stats(self) -> Stats:
        return dataclasses.replace(self._core.stats)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Return an episode that has not been acted in. Unity begins one only if it has none."""
        super().reset(seed=None if seed is None else check_seed(seed))
        with guard:
            seeded = self._core.reset(seed, options)[0]
            self._flight.forget()
            self._episode = None
            while self._next is None or self._core.shared.backlog:
                self._receive()
            steps, row = self._next
            self._episode, self._started = int(steps.episode[row]), True
            info = self._info(steps, row)
            if seed is not None:
                info["seeded"] = seeded
            return take(steps.obs, row), info

    def step(self, action: Any) -> Outcome:
        """Send the action and return its outcome. After a timeout or Ctrl-C, call it again."""
        if self._episode is None and not self._flight.under_way:
            when = "after the episode ended" if self._started else "before any episode began"
            raise UsageError(f"step() was called {when}. Call reset() first.")
        actions = check_actions(self._spec.actions, action, None, flattened=self.flatten_branches)
        core = self._core

        def send() -> None:
            assert self._episode is not None
            self._next = None
            core.send(core.waiting([self._episode]), actions)

        return self._flight.step([actions], send, self._outcome)

    def close(self) -> None:
        """Stop the player. Safe to call twice."""
        self._core.close()

    def _outcome(self) -> Outcome:
        while (found := self._receive()) is None:
            pass
        steps, row = found
        kind, truncated = int(steps.kind[row]), bool(steps.truncated[row])
        if kind != StepKind.MID:
            self._episode = None
        return (
            take(steps.obs, row),
            float(steps.reward[row]),
            kind == StepKind.LAST and not truncated,
            truncated or kind == StepKind.ABORT,
            self._info(steps, row),
        )

    def _receive(self) -> tuple[Steps, int] | None:
        """Take in one batch, and return the current episode's row if that is in it."""
        steps = self._core.peek()[self.behavior]
        for tracker in self._seat.talk.shown:
            self._refuse_several(tracker.open)
        self._core.shared.backlog.drop()
        found = None
        rows = zip(steps.episode.tolist(), steps.kind.tolist(), strict=True)
        for row, (episode, kind) in enumerate(rows):
            if episode == self._episode:
                found = steps, row
            elif kind == StepKind.FIRST:
                self._meet(int(steps.agent[row]))
                self._next = steps, row
            elif self._next is not None and episode == self._next[0].episode[self._next[1]]:
                self._next = None
        return found

    def _info(self, steps: Steps, row: int) -> Info:
        return row_info(steps, row, self._spec.actions, flattened=self.flatten_branches)

    def _meet(self, agent: int) -> None:
        """An agent may come back under a new id. An old id that comes back is a second agent."""
        key = self._seat.launches, agent
        if key not in self._agents:
            self._agents.append(key)
        elif key != self._agents[-1]:
            self._refuse_several([agent, self._agents[-1][1]])

    def _refuse_several(self, agents: Collection[int]) -> None:
        if len(agents) > 1:
            raise SceneError(
                f"The behavior {self.behavior!r} has {len(agents)} agents (ids "
                f"{sorted(agents)[:20]}), and UnityEnv serves one. Use UnityVectorEnv if they "
                "decide together, or AgentPool, which fits any scene."
            )
