"""What the game saw, so that a test can assert on Unity's side and not on Python's account."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, Protocol

from unitybridge._values.errors import UsageError

KINDS: Final = frozenset(
    {
        *("launch", "seed", "engine_config", "parameter", "reset_command", "environment_reset"),
        *("initialize", "begin", "decision", "action", "terminal", "end", "disable"),
        *("print", "disconnect", "quit", "crash", "hang", "exit"),
    }
)
# The last frame runs on after Python has gone, with zeros for actions.
_FAREWELL: Final = "disconnect"


class Named(Protocol):
    name: str


class Event(NamedTuple):
    """One thing that happened in the game. `agent` is an agent's name, or None.

    These are the values of `kind`:

    - About an agent: initialize, begin, decision, action, terminal, end and disable.
    - About an `EpisodeAgent` between episodes: parked_decision, parked_terminal and parked_end.
    - About Python's messages: seed, engine_config, parameter, reset_command and disconnect.
    - About the game: launch (a child's arguments), environment_reset, print, quit, crash, hang and
      exit.
    """

    kind: str
    frame: int
    agent: str | None
    data: dict[str, Any]


@dataclass
class GameEpisode:
    """One episode as the game played it, from `on_episode_begin` on.

    Attributes:
        agent: the agent's name.
        cause: why it began: first_step, reset_command, end, interrupt, max_step or enabled.
            For an `EpisodeAgent` it is the `Episode`'s. It is set_model for the rest of an episode
            that `set_model` cut in two.
        observations: one for each row sent, the terminal included: the sensors' values joined in
            wire order, without images and sensors of more than 1,024 values.
        rewards: one for each row sent.
        actions: what `on_action_received` got, continuous values first.
        ended: end, interrupt, max_step, disabled, set_model or reset. None while it runs.
        reported: whether a terminal was queued for it.
    """

    agent: str
    cause: str
    observations: list[list[float]] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    actions: list[list[float]] = field(default_factory=list)
    ended: str | None = None
    reported: bool = False

    def _add(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "action":
            self.actions.append([*data["continuous"], *data["discrete"]])
        elif kind in ("decision", "terminal"):
            self.observations.append(list(data["observation"]))
            self.rewards.append(data["reward"])
            self.reported = kind == "terminal"
        elif kind == "end":
            self.ended = data["reason"]


class GameLog:
    """The record of one run of a scene.

    It keeps the newest `Scene.log_limit` events. Its counts cover the whole run, up to the moment
    that the connection closed.

    After that the game finishes its frame with zeros for actions, as a real player does. A child
    process's log is current up to its last message, also after a kill.
    """

    def __init__(self, limit: int | None) -> None:
        self._events: deque[tuple[str, int, str | None, dict[str, Any]]] = deque(maxlen=limit)
        self._counts: Counter[str] = Counter()
        self._facts: dict[str, Any] = {}
        self._written = 0
        self._connected = True

    def _add(self, kind: str, frame: int, agent: str | None, data: dict[str, Any]) -> None:
        self._events.append((kind, frame, agent, data))
        self._written += 1
        if self._connected:
            self._counts[kind] += 1
            self._connected = kind != _FAREWELL

    def _refresh(self) -> None:
        """Catch up with a game that runs elsewhere."""

    def _fact(self, name: str) -> Any:
        self._refresh()
        return self._facts.get(name)

    @property
    def events(self) -> list[Event]:
        """The events that are kept, oldest first."""
        self._refresh()
        return [Event(*event) for event in self._events]

    def count(self, kind: str) -> int:
        """How many events of this kind there were, kept or not."""
        self._refresh()
        return self._counts[kind]

    @property
    def begins(self) -> int:
        """Calls of `on_episode_begin`, over all agents."""
        return self.count("begin")

    @property
    def resets(self) -> int:
        """RESET commands from Python, the first included."""
        return self.count("reset_command")

    @property
    def seed(self) -> int | None:
        """The seed in Python's handshake."""
        return self._fact("seed")  # type: ignore[no-any-return]

    @property
    def time_scale(self) -> float:
        """`Time.timeScale` as Python last set it."""
        return self._fact("time_scale") or 1.0

    @property
    def pid(self) -> int | None:
        """The child process, or None for a game in this process."""
        return self._fact("pid")  # type: ignore[no-any-return]

    @property
    def exit_code(self) -> int | None:
        """The code that the game exited with. None if it still runs or was killed."""
        return self._fact("exit_code")  # type: ignore[no-any-return]

    def episodes(self, agent: Named | str | None = None) -> list[GameEpisode]:
        """One agent's episodes, or everyone's, in the order they began.

        An episode whose begin is no longer kept is left out.
        """
        name = agent if agent is None or isinstance(agent, str) else agent.name
        episodes = self._all_episodes()
        names = sorted({episode.agent for episode in episodes})
        if name is not None and names and name not in names:
            raise UsageError(f"The log has no episode of {name!r}. Its agents are {names}.")
        return [episode for episode in episodes if name in (None, episode.agent)]

    def _all_episodes(self) -> list[GameEpisode]:
        events = self.events
        if self._events.maxlen == 0:
            raise UsageError("This scene keeps no events. Give it a log_limit above 0.")
        episodes: list[GameEpisode] = []
        running: dict[str | None, GameEpisode] = {}
        for kind, _, agent, data in events:
            if kind == _FAREWELL:
                break
            episode = running.get(agent)
            if kind == "begin" and agent is not None:
                if episode and not episode.ended:
                    episode.ended = "reset"
                running[agent] = GameEpisode(agent, data["cause"])
                episodes.append(running[agent])
            elif episode and not episode.ended:
                episode._add(kind, data)
                if kind == "end" and data["reason"] == "set_model":
                    running[agent] = GameEpisode(episode.agent, "set_model")
                    episodes.append(running[agent])
        return episodes
