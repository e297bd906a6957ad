"""`UnityEnv`: one agent as a Gymnasium env."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import gymnasium

from unitybridge._engine import Behaviors, Policy, Source
from unitybridge._front import camera, refusals, spaces
from unitybridge._front.base import FrontEnd
from unitybridge._values.actions import check_actions
from unitybridge._values.errors import SceneError, UsageError
from unitybridge._values.infos import row_info
from unitybridge._values.options import Options
from unitybridge._values.seeds import check_seed
from unitybridge._values.steps import Array, Info, StepKind, Steps, take

Outcome: TypeAlias = tuple[Any, float, bool, bool, Info]


class UnityEnv(FrontEnd, gymnasium.Env[Any, Any]):
    """A scene with one agent. `reset()` after an end takes the episode that Unity has begun.

    `gymnasium.make("unitybridge/Unity-v0", source=...)` makes one too.

    Args:
        source: a build's path, a `Player`, a `testing.FakePlayer` or a live `UnityEnvironment`.
        behavior: which behavior to serve, if there are several. `?team=` may be left out.
        others: for each other behavior, a function from its waiting `Steps` to their actions.
        flatten_branches: offer the discrete branches as one `Discrete` of all combinations.
        render_mode: "rgb_array" lets `render()` give the agent's camera.
        **options: those of `AgentPool`, such as `single_step`, and `group_reward_weight`: how much
            of the group's reward is added to the agent's own. It is 1 by default.
    """

    metadata = camera.METADATA

    def __init__(
        self,
        source: Source,
        *,
        behavior: str | None = None,
        others: Mapping[str, Policy] | None = None,
        flatten_branches: bool = False,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        if isinstance(source, list | tuple):
            raise UsageError("UnityEnv takes one source. For several, use UnityVectorEnv.")
        self.render_mode = camera.check_mode(render_mode)
        behaviors = Behaviors(others, behavior, single=True)
        self.flatten_branches = flatten_branches
        self._episode: int | None = None
        self._shown: tuple[Steps, int] | None = None  # the row that was returned last
        with self._open_pool(source, Options.from_keywords(options), behaviors) as pool:
            [(name, agents)] = pool.connect()[0].agents.items()
            self._spec = behaviors.specs[name]
            self.observation_space = spaces.observation_space(self._spec)
            self.action_space = spaces.action_space(self._spec.actions, flattened=flatten_branches)
            self.metadata = camera.metadata(render_mode, [self._spec])
            self._refuse_several(agents)
            self._agent = agents[0]

    @property
    def behavior(self) -> str:
        """The full name of the behavior that this env serves."""
        return self._spec.name

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Info]:
        """Return an episode that has not been acted in. Unity begins one only if it has none."""
        super().reset(seed=None if seed is None else check_seed(seed))
        with self._pool.guard:
            self._pool.reset(seed, options)
            self._retry.forget()
            self._episode = None
            [steps] = self._pool.waiting().values()
            self._check_alone(steps, 0)
            self._refuse_several(steps.agent.tolist())
            self._episode, self._shown = steps.episode.item(0), (steps, 0)
            return take(steps.obs, 0), self._info(steps, 0)

    def step(self, action: Any) -> Outcome:
        """Send the action and return its outcome. After a timeout or Ctrl-C, call it again."""
        if self._episode is None and self._retry.sent is None:
            raise refusals.needs_reset("step", ended=bool(self._shown))
        actions = check_actions(self._spec.actions, action, None, flattened=self.flatten_branches)
        episodes: Any = [self._episode]
        outcome: Outcome = self._retry.step(
            [actions], lambda: self._pool.send(episodes, actions), self._outcome
        )
        return outcome

    def render(self) -> Array | None:  # type: ignore[override]
        """The camera's picture in the newest observation, as height x width x 3 bytes."""
        if self.render_mode is None:
            return None
        obs = self._shown and take(self._shown[0].obs, self._shown[1])
        return camera.frames(self._spec, obs)

    def _outcome(self) -> Outcome:
        episodes: list[int] = []
        while self._episode not in episodes:
            steps = self._pool.peek()[self._spec.name]
            episodes = steps.episode.tolist()
            for row in steps.info_by_row:
                if steps.waiting.item(row):
                    self._check_alone(steps, row)
            self._pool.drop()
        row = episodes.index(self._episode)
        self._shown = steps, row
        kind, truncated = steps.kind.item(row), steps.truncated.item(row)
        if kind != StepKind.MID:
            self._episode = None
        return (
            take(steps.obs, row),
            steps.reward.item(row),
            kind == StepKind.LAST and not truncated,
            truncated or kind == StepKind.ABORT,
            self._info(steps, row),
        )

    def _info(self, steps: Steps, row: int) -> Info:
        return row_info(steps, row, self._spec.actions, flattened=self.flatten_branches)

    def _check_alone(self, steps: Steps, row: int) -> None:
        """An agent may come back under a new id. An old id that comes back is a second agent."""
        agent = steps.agent.item(row)
        if agent != self._agent:
            if steps.index.item(row) or agent in self._pool.connect()[0].returned:
                self._refuse_several([agent, self._agent])
            self._agent = agent

    def _refuse_several(self, agents: Collection[int]) -> None:
        if len(agents) > 1:
            raise SceneError(
                f"The behavior {self.behavior!r} has {len(agents)} agents (ids "
                f"{sorted(agents)[:20]}), and UnityEnv serves one. Use UnityVectorEnv if they "
                "decide together, or AgentPool, which fits any scene."
            )
