"""Readers for envs that tell of each agent under a key: one Gymnasium env, and PettingZoo's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from gymnasium import Space

from unitybridge._readers.reader import EnvReader, end_kind
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Info, StepKind, concatenate, copy, take


class AgentReport(NamedTuple):
    """What an env has said of one agent."""

    key: Hashable
    obs: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Info


class KeyedReader(EnvReader):
    def __init__(self, env: Any, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = observation_space, action_space
        self._open: dict[Hashable, tuple[int, Any]] = {}  # each episode's id, and what it saw last
        self._waiting: list[Any] = []  # the keys that need an action, in the order of their rows

    @property
    def ready(self) -> bool:
        return bool(self._waiting)

    def forget(self) -> None:
        super().forget()
        self._open, self._waiting = {}, []

    def _slot(self, key: Any) -> int:
        return int(key)

    def _by_key(self, actions: Any) -> dict[Any, Any]:
        return {key: take(actions, row) for row, key in enumerate(self._waiting)}

    def _note(self, reports: Iterable[AgentReport]) -> None:
        """Add their rows. An agent with no open episode begins one, and only these agents wait."""
        rows, waiting = [], []
        for key, obs, reward, terminated, truncated, info in reports:
            ended = terminated or truncated
            if key in self._open:
                episode, kind = self._open.pop(key)[0], end_kind(info) if ended else StepKind.MID
            elif ended:  # it came and went before we could act
                continue
            else:
                episode, kind, reward = self._new_episodes(1).item(), StepKind.FIRST, 0.0
            # A copy, since envs may write their next observation into the same array.
            seen = copy(self.observe(obs, [info.get("action_mask")]))
            if not ended:
                self._open[key] = episode, seen
                waiting.append(key)
            rows.append(
                (self._slot(key), episode, kind, seen, dict(info), float(reward), not terminated)
            )
        self._add_rows(rows)
        self._waiting = sorted(waiting, key=self._slot)

    def _abort_all(self) -> None:
        self._add_rows(
            [
                (self._slot(key), episode, StepKind.ABORT, seen, {}, 0.0, False)
                for key, (episode, seen) in self._open.items()
            ]
        )
        self._open, self._waiting = {}, []

    def _add_rows(self, rows: list[tuple[Any, ...]]) -> None:
        """Each row has the arguments of `_add` for one agent."""
        if rows:
            slots, episodes, kinds, seen, *rest = zip(
                *sorted(rows, key=lambda row: row[0]), strict=True
            )
            self._add(slots, episodes, kinds, concatenate(seen), *rest)


class SingleReader(KeyedReader):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)

    def read_on(self) -> None:
        obs, info = self.env.reset()
        self._show(AgentReport(0, obs, 0.0, False, False, info))

    def play(self, policy: Callable[..., Any]) -> None:
        self._show(AgentReport(0, *self.env.step(policy(self._latest.obs, self._latest.info))))

    def _reset(self, seed: Any, options: Info | None) -> None:
        self._abort_all()
        obs, info = self.env.reset(
            seed=seed[0] if isinstance(seed, list) else seed, options=options
        )
        self._show(AgentReport(0, obs, 0.0, False, False, info))

    def _send(self, actions: Any) -> None:
        self._show(AgentReport(0, *self.env.step(take(actions, 0))))

    def _show(self, report: AgentReport) -> None:
        self._latest = report
        self._note([report])


class _PettingZooReader(KeyedReader):
    def __init__(self, env: Any) -> None:
        names = getattr(env, "possible_agents", None) or getattr(env, "agents", None)
        self._unused_resets: list[Any] = []
        if not names:  # only after a reset does it name an agent whose spaces can be asked for
            self._unused_resets.append(env.reset())
            names = env.agents
        self._first = names[0]
        super().__init__(env, env.observation_space(names[0]), env.action_space(names[0]))
        self._slots: dict[Any, int] = {}
        for name in names:
            self._slot(name)

    def _slot(self, key: Any) -> int:
        if key not in self._slots:
            found = (self.env.observation_space(key), self.env.action_space(key))
            if found != (self.observation_space, self.action_space):
                raise UsageError(
                    f"Agents {self._first!r} and {key!r} have different spaces, so they cannot "
                    "share a batch. Use AgentPool, with one Pairing for each behavior."
                )
            self._slots[key] = len(self._slots)
        return self._slots[key]

    def _reset_env(self, seed: int | None, options: Info | None) -> Any:
        """The reset that found the spaces serves as the first, so that no episode begins twice."""
        self._abort_all()
        unused, self._unused_resets = self._unused_resets, []
        if unused and seed is None and options is None and self._moves() == self._moves_seen:
            return unused[0]
        return self.env.reset(seed=seed, options=options)


class ParallelReader(_PettingZooReader):
    def read_on(self) -> None:
        self._reset(None, None)

    def _reset(self, seed: Any, options: Info | None) -> None:
        obs, infos = self._reset_env(seed, options)
        self._note(
            AgentReport(name, obs[name], 0.0, False, False, infos.get(name, {}))
            for name in self.env.agents
        )

    def _send(self, actions: Any) -> None:
        obs, reward, terminated, truncated, infos = self.env.step(self._by_key(actions))
        self._note(
            AgentReport(
                name, now, reward[name], terminated[name], truncated[name], infos.get(name, {})
            )
            for name, now in obs.items()
        )


class AECReader(_PettingZooReader):
    def read_on(self) -> None:
        if self.env.agents:
            self.env.step(None)  # how an AEC env lets go of an agent that has ended
        else:
            self._reset_env(None, None)
        self._note_turn()

    def _reset(self, seed: Any, options: Info | None) -> None:
        self._reset_env(seed, options)
        self._note_turn()

    def _send(self, actions: Any) -> None:
        self.env.step(take(actions, 0))
        self._note_turn()

    def _note_turn(self) -> None:
        env = self.env
        self._note([AgentReport(env.agent_selection, *env.last())] if env.agents else [])
