"""What the Unity package's two levels add to an agent's life, after its three trackers."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from unitybridge._protocol import channel
from unitybridge._protocol.channel import BeginCause, EndReason, Level
from unitybridge._values.errors import SceneError
from unitybridge.testing._package.episode import Order
from unitybridge.testing._package.session import Session
from unitybridge.testing._unity.agent_state import AgentLife
from unitybridge.testing._unity.sensors import VectorSensor

if TYPE_CHECKING:
    from unitybridge.testing._package.agents import EpisodeAgent, EpisodeHooks

_SCENE_RESETS: Final = ("first_step", "reset_command")
_EPISODE_EVENTS: Final = ("decision", "terminal", "end")


class TrackedLife(AgentLife):
    """What the levels share: it runs the hooks, and tells Python if Python has said HELLO."""

    level: Level
    agent: EpisodeHooks

    def __init__(self, agent: EpisodeHooks) -> None:
        super().__init__(agent)
        self.session = Session.of(self.engine)
        self.series = self.session.new_series()
        self.present = self._opening = False
        self._stated: tuple[EndReason, str] | None = None
        self._why: tuple[EndReason, bool] | None = None
        self._last_terminal_step = -1
        self.forget_client()

    @property
    def running(self) -> bool:
        return self.present and self.series.current.state == "running"

    def forget_client(self) -> None:
        self.joined = self._python_saw_begin = False
        self.order: Order | None = None

    def announce(self) -> None:
        if self.session.has_client and not self.joined:
            self.joined = True
            self.session.send(channel.Joined(self.id, self.agent.name, self.level))

    def end_phase(self) -> None:
        """Every end comes before any begin, since an end hook may end a whole group."""

    def begin_phase(self) -> None:
        raise NotImplementedError

    def request_phase(self) -> None:
        """Every begin comes before any request, since a begin may end another agent."""

    def stop(self, reason: EndReason, label: str) -> None:
        if self.running:
            self._stated = reason, label
            try:
                self.end("end" if reason is EndReason.ENDED else "interrupt")
            finally:
                self._stated = None

    def end(self, reason: str) -> None:
        reported = not self._done
        self._notify_done(reason)
        out_of_steps = 0 < self.agent.max_step <= self.step_count
        # Without a terminal, C# has no flag to read.
        interrupted = reason != "end" if reported else out_of_steps
        timed = EndReason.MAX_STEP if out_of_steps else EndReason.INTERRUPTED
        self._why = timed if interrupted else EndReason.ENDED, reported
        if reported:
            self._last_terminal_step = self.academy.total_step_count
        self.reset(reason)

    def reset(self, cause: str) -> None:
        if cause in _SCENE_RESETS:
            self._why = EndReason.RESET, False
        super().reset(cause)

    def _reset_data(self) -> None:
        super()._reset_data()
        why, self._why = self._why, None
        if why is None:
            self._arrive()
        elif self.present and self._opening:
            raise SceneError(
                "An episode was ended while it was still beginning. "
                "End it from an action or a later frame."
            )
        elif self.present:
            self._after_reset(*why)

    def _arrive(self) -> None:
        self.present = True
        self._next_cause = BeginCause.FIRST
        self._last_terminal_step = -1
        self.session.lives.append(self)
        self.announce()

    def _after_reset(self, reason: EndReason, reported: bool) -> None:
        raise NotImplementedError

    def disable(self) -> None:
        super().disable()
        was_running, self.present, self._stated = self.running, False, None
        self.session.lives.remove(self)
        if was_running:
            reported = self.academy.total_step_count != self._last_terminal_step
            self._close(EndReason.DISABLED, reported)
        if self.order is not None:
            self._refuse("left before it could begin.")
        if self.joined:
            self.session.send(channel.Left(self.id))
        self.forget_client()

    def _on_tick(self) -> bool:
        in_lockstep = self.joined and self.session.pace.lockstep
        return not in_lockstep or self.academy.step_count % (self.agent.decision_period or 1) == 0

    def _drop_leftovers(self) -> None:
        self.agent.stop_all_coroutines()
        self.agent.set_reward(0.0)
        self.group_reward = 0.0

    def _open(self, order: Order | None, *hooks: Callable[[], None]) -> bool:
        episode = self.series.next(BeginCause.REQUESTED if order else self._next_cause, order)
        self._opening = True
        hooks = (lambda: self.agent.on_episode_beginning(episode), *hooks)
        outcomes = [self._guard(hook, "beginning") for hook in hooks]
        self._opening = False
        return all(outcomes)

    def _report_begin(self) -> None:
        if self.joined and self.running:
            self._python_saw_begin = True
            episode = self.series.current
            facts = episode.index, episode.seed, BeginCause[episode.cause.upper()]
            self.session.send(channel.Began(self.id, self.agent.name, *facts))

    def _close(self, reason: EndReason, reported: bool) -> None:
        episode = self.series.current
        self._next_cause = BeginCause.RESET if reason is EndReason.RESET else BeginCause.AFTER_END
        (reason, label), self._stated = self._stated or (reason, ""), None
        episode.end_reason, episode.end_label = reason.name.lower(), label
        if self._python_saw_begin:
            self._python_saw_begin = False
            self.session.send(channel.Ended(self.id, episode.index, reason, label, reported))
        if not self.academy._disposed:
            self._guard(lambda: self.agent.on_episode_ended(episode), "ending")

    def _guard(self, call: Callable[[], None], doing: str) -> bool:
        """Hand an exception to Python. With no client it is raised, as any in a fake scene is."""
        flags = self._observing, self._beginning
        try:
            call()
        except Exception:
            if not self.joined:
                raise
            self._observing, self._beginning = flags
            self.engine.say(traceback.format_exc())
            self._refuse(f"threw while {doing} an episode. {traceback.format_exc()}")
            return False
        return True

    def _refuse(self, what: str) -> None:
        self.session.send(channel.Refused(self.id, f'Agent "{self.agent.name}" {what}'))


class FollowingLife(TrackedLife):
    """The first level: ML-Agents begins episodes as it always does, and this follows along."""

    level = Level.HOOKS
    _applying: Order | None = None
    _closing = False

    def begin_phase(self) -> None:
        if self.order is None or not self._on_tick():
            return
        self._applying, self.order = self.order, None
        self._drop_leftovers()
        self._guard(self.agent.episode_interrupted, "restarting")
        self._applying = None
        self.agent.request_decision()

    def _arrive(self) -> None:
        super()._arrive()
        if self.academy.total_step_count:
            self._follow_begin()

    def _after_reset(self, reason: EndReason, reported: bool) -> None:
        if self._closing:
            return
        if self.running:
            self._closing = True
            self._close(EndReason.RESTARTED if self._applying else reason, reported)
            self._closing = False
        if self.present:
            self._follow_begin()

    def _follow_begin(self) -> None:
        order, self._applying = self._applying, None
        self._open(order)
        self._report_begin()


class ParkingLife(TrackedLife):
    """The second level: a reset only parks the agent, and episodes begin as a step starts."""

    level = Level.EPISODE_AGENT
    agent: EpisodeAgent

    @property
    def _waits_for_python(self) -> bool:
        return self.joined and not self.session.pace.ahead

    def record(self, kind: str, data: dict[str, Any]) -> None:
        parked = kind in _EPISODE_EVENTS and not self.running
        super().record(f"parked_{kind}" if parked else kind, data)

    def make_requests(self, academy_step: int) -> None:
        """Its requester counts from the episode's start: see `request_phase`."""

    def end_phase(self) -> None:
        if self.order is not None:
            self._guard(lambda: self.stop(EndReason.RESTARTED, ""), "restarting")

    def begin_phase(self) -> None:
        if self.running or (self.order is None and self._waits_for_python) or not self._on_tick():
            return
        if self._has_stepped or self.step_count:
            self.agent.episode_interrupted()
        self._drop_leftovers()
        order, self.order = self.order, None
        self._begin_failed = not self._open(order, self._start)
        if self._begin_failed and self.running:
            self.record("end", {"reason": "interrupt", "reported": False})
            self._close(EndReason.INTERRUPTED, False)
        self._report_begin()

    def request_phase(self) -> None:
        agent, self._has_stepped = self.agent, True
        period = agent.decision_period
        if not self.running:
            if (self._waits_for_python or self._begin_failed) and self._on_tick():
                agent.request_decision()
        elif period and self.step_count % period:
            self.wants_action |= agent.take_actions_between_decisions
        elif period or (self.step_count == 0 and agent.decides_at_start):
            agent.request_decision()

    def act(self) -> None:
        self.wants_action &= self.running and self.order is None
        super().act()

    def _start(self) -> None:
        self.record("begin", {"cause": self.series.current.cause})
        self.agent.on_episode_start(self.series.current)

    def _arrive(self) -> None:
        self._has_stepped = self._begin_failed = False
        super()._arrive()

    def _after_reset(self, reason: EndReason, reported: bool) -> None:
        if self.running:
            if reason is EndReason.RESET:
                self.record("end", {"reason": "reset", "reported": False})
            self._close(reason, reported)
        elif reason is EndReason.RESET and self._next_cause is not BeginCause.FIRST:
            self._next_cause = BeginCause.RESET

    def _begin(self, cause: str) -> None:
        """OnEpisodeBegin is sealed and empty."""

    def _observe(self) -> None:
        if self.running:
            super()._observe()
            return
        for sensor in self._sensors:
            if isinstance(sensor, VectorSensor) and not sensor._values:
                sensor.add_observation([0.0] * sensor.shape[0])

    def _write_mask(self) -> None:
        if self.running:
            super()._write_mask()
