"""The Academy's step, in the order of `Academy.EnvironmentStep`."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Final, Protocol

from mlagents_envs.side_channel import SideChannel

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.communicator import Communicator, Exchanges
from unitybridge.testing._unity.side_channels import (
    EnvironmentParameters,
    SideChannelManager,
    StatsRecorder,
    register_engine_channels,
)

STEP: Final = object()
_HOW_TO_STEP: Final = (
    "The step waits for Python, so write `yield self.academy.environment_step()`, "
    "in update, fixed_update or a coroutine."
)


class AcademyHost(Protocol):
    """What the Academy needs of the game that it runs in."""

    def record(self, kind: str, **data: Any) -> None: ...
    def say(self, text: str) -> None: ...
    def configure(self, key: str, value: Any) -> None: ...
    def environment_reset(self) -> None: ...
    def quit(self) -> None: ...


class Stepped(Protocol):
    """An enabled agent, as the Academy's events see it."""

    step_count: int
    wants_decision: bool

    def reset(self, cause: str) -> None: ...
    def send_info(self) -> None: ...
    def fetch_actions(self) -> None: ...
    def act(self) -> None: ...


class Academy:
    """What a script finds at `self.academy`.

    `environment_parameters` has `get_with_default(key, default)` and `register_callback`, which
    fires for a number and never for a sampler. `stats_recorder.add(key, value)` sends a statistic.

    Attributes:
        automatic_stepping_enabled: whether each fixed update runs a step.
        agent_pre_step: functions called with `step_count` at the start of each step.
        step_count: steps since the last environment reset.
        total_step_count: steps in the whole run.
        episode_count: environment resets so far.
        num_areas: what Python asked for in the handshake.
    """

    def __init__(self, engine: AcademyHost) -> None:
        self.automatic_stepping_enabled = True
        self.agent_pre_step: list[Callable[[int], None]] = []
        self.step_count = self.total_step_count = self.episode_count = 0
        self.num_areas = 1
        self._engine = engine
        self._channels = SideChannelManager(engine.say)
        register_engine_channels(self._channels, engine.configure)
        self.environment_parameters = EnvironmentParameters(self._channels, engine.record)
        self.stats_recorder = StatsRecorder(self._channels)
        self._communicator = Communicator(self._channels, engine.record)
        # Replaced, never changed: a C# event calls whoever had subscribed when it was raised.
        self._agents: tuple[Stepped, ...] = ()
        self._agent_ids = itertools.count()
        self._group_ids = itertools.count(1)
        self._had_first_reset = self._stepping = self._step_asked = self._disposed = False

    @property
    def is_communicator_on(self) -> bool:
        """Whether Python is connected."""
        return self._communicator.is_open

    def register_side_channel(self, channel: SideChannel) -> None:
        """Add one of the game's own channels, as an `mlagents_envs` `SideChannel`."""
        self._channels.register(channel)

    def unregister_side_channel(self, channel: SideChannel) -> None:
        """Remove a channel that was registered."""
        self._channels.unregister(channel)

    def environment_step(self) -> object:
        """Step by hand: `yield self.academy.environment_step()`."""
        if self._stepping:
            raise SceneError(
                "environment_step was called inside an Academy step, on which Unity throws. "
                + _HOW_TO_STEP
            )
        self._check_step_was_yielded()
        self._step_asked = True
        return STEP

    def _check_step_was_yielded(self) -> None:
        if self._step_asked:
            raise SceneError("environment_step was called but not yielded. " + _HOW_TO_STEP)

    def _connect(self, package_version: str) -> Exchanges[int | None]:
        """Shake hands, and return the seed."""
        parameters = yield from self._communicator.initialize(package_version)
        if parameters is None:
            return None
        self.num_areas = parameters.num_areas
        self._communicator.on_reset = lambda: self._force_reset("reset_command")
        self._communicator.on_quit = self._engine.quit
        return int(parameters.seed)

    def _force_reset(self, cause: str) -> None:
        self.step_count = 0
        self.episode_count += 1
        self._engine.environment_reset()
        for agent in self._agents:
            agent.reset(cause)
        self._had_first_reset = True

    def _step(self) -> Exchanges[None]:
        self._stepping = True
        if not self._had_first_reset:
            self._force_reset("first_step")
        for handler in tuple(self.agent_pre_step):
            handler(self.step_count)
        self.step_count += 1
        self.total_step_count += 1
        for agent in self._agents:
            agent.step_count += 1
        for agent in self._agents:
            if agent.wants_decision:
                agent.send_info()
        # Only an agent's DecideAction sends, so with none enabled a queued terminal stays queued.
        # A RESET lands here too, and the rest of this step then runs in the new episodes.
        for agent in self._agents:
            if self._communicator.has_rows:
                yield from self._communicator.decide_batch()
            agent.fetch_actions()
        for agent in self._agents:
            agent.act()
        self._stepping = False
