"""What the Unity package's two levels add to an agent, after `Tracker.cs` and its subclasses."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable
from typing import Any, Final, Protocol

from unitybridge._protocol import channel
from unitybridge._protocol.channel import BeginCause, EndReason, Level
from unitybridge._values.errors import SceneError
from unitybridge.testing._package.episode import BeginOrder, Episode
from unitybridge.testing._package.session import Session
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.agent_state import AgentState
from unitybridge.testing._unity.sensors import VectorSensor

_SCENE_RESETS: Final = ("first_step", "reset_command")
_EPISODE_EVENTS: Final = ("decision", "terminal", "end")


class Hooks(Protocol):
    def on_episode_beginning(self, episode: Episode) -> None: ...
    def on_episode_ended(self, episode: Episode) -> None: ...


class ParkingHooks(Hooks, Protocol):
    decides_at_start: bool

    def on_episode_start(self, episode: Episode) -> None: ...


class AgentTracker(AgentState):
    """What the levels share: it runs the hooks, and tells Python if Python has said HELLO."""

    level: Level
    agent: Agent

    def __init__(self, agent: Agent, hooks: Hooks) -> None:
        """Both are the same object."""
        super().__init__(agent)
        self.hooks = hooks
        self.session = Session.of(self.engine)
        self.series = self.session.new_series()
        self.present = self._opening = self._awaits_decision = False
        self._stated: tuple[EndReason, str] | None = None
        self._why: tuple[EndReason, bool] | None = None
        self._ending: tuple[Episode, bool] | None = None
        self._last_terminal_step = -1
        self.forget_client()

    @property
    def running(self) -> bool:
        return self.present and self.series.current.state == "running"

    @property
    def arena_name(self) -> str | None:
        """Empty outside an arena, and None until its arena has a name."""
        return ""

    def forget_client(self) -> None:
        self.joined = self._python_saw_begin = False
        self.order: BeginOrder | None = None

    def announce(self) -> None:
        if self.session.has_client and not self.joined and self.arena_name is not None:
            self.joined = True
            self.session.send(channel.Joined(self.id, self.agent.name, self.level, self.arena_name))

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
        self._awaits_decision = True
        why, self._why = self._why, None
        if why is None:
            self._arrive()
        elif self.present and self._opening:
            raise SceneError(
                "An episode was ended while it was still beginning. "
                "End it from an action or a later frame."
            )
        elif self.present:
            with self.group._allowing_changes() if self.group else contextlib.nullcontext():
                self._after_reset(*why)

    def send_info(self) -> None:
        self.wants_action |= self._awaits_decision  # it may have been dropped in the last step
        self._awaits_decision = False
        super().send_info()

    def act(self) -> None:
        """No action runs between a begin and its first decision."""
        self.wants_action &= not self._awaits_decision
        super().act()

    def _arrive(self) -> None:
        self.present = True
        self._next_cause = BeginCause.FIRST
        self._last_terminal_step = -1
        self.session.trackers.append(self)
        self.announce()

    def _after_reset(self, reason: EndReason, reported: bool) -> None:
        raise NotImplementedError

    def disable(self) -> None:
        super().disable()
        was_running, self.present, self._stated = self.running, False, None
        self.session.trackers.remove(self)
        if was_running:
            reported = self.academy.total_step_count != self._last_terminal_step
            self._close(EndReason.DISABLED, reported)
        self._report_end()
        if self.order is not None:
            self._answer_order_on_leaving()
        if self.joined:
            self.session.send(channel.Left(self.id))
        self.forget_client()

    def _answer_order_on_leaving(self) -> None:
        self._refuse(self.id, "left before it could begin.")

    def on_tick(self) -> bool:
        in_lockstep = self.joined and self.session.pace.lockstep
        return not in_lockstep or self.academy.step_count % (self.agent.decision_period or 1) == 0

    def _drop_leftovers(self) -> None:
        self.agent.stop_all_coroutines()
        self.agent.set_reward(0.0)
        self.group_reward = 0.0

    def _next_episode(self, order: BeginOrder | None) -> Episode:
        return self.series.next(BeginCause.REQUESTED if order else self._next_cause, order)

    def _open(self, order: BeginOrder | None, *hooks: Callable[[], None]) -> bool:
        episode = self._next_episode(order)
        self._opening = True
        hooks = (lambda: self.hooks.on_episode_beginning(episode), *hooks)
        outcomes = [self.guard(hook, "beginning") for hook in hooks]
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
        self._ending = episode, reported
        if not self.academy._disposed:
            self.guard(lambda: self.hooks.on_episode_ended(episode), "ending")
        self._report_end()

    def _report_end(self) -> None:
        """It runs after the end hook, which may report results, but before any LEFT message."""
        if self._ending is None:
            return
        (episode, reported), self._ending = self._ending, None
        episode._closed = True
        if self._python_saw_begin:
            self._python_saw_begin = False
            end = EndReason[str(episode.end_reason).upper()], episode.end_label, reported
            self.session.send(
                channel.Ended(self.id, episode.index, *end, self.arena_name or "", episode._results)
            )

    def guard(self, call: Callable[[], None], doing: str) -> bool:
        """Hand an exception to Python. With no client it is raised, as any in a fake scene is."""
        flags, joined, agent_id = (self._observing, self._beginning), self.joined, self.id
        try:
            call()
        except Exception:
            if not joined:
                raise
            self._observing, self._beginning = flags
            self.engine.say(traceback.format_exc())
            # The call may have disabled the agent, and Python ignores a refusal from one that left.
            who = agent_id if self.joined and self.id == agent_id else channel.NO_AGENT
            self._refuse(who, f"threw while {doing} an episode. {traceback.format_exc()}")
            return False
        return True

    def _refuse(self, agent_id: int, what: str) -> None:
        self.session.send(channel.Refused(agent_id, f'Agent "{self.agent.name}" {what}'))


class FollowingTracker(AgentTracker):
    """The first level: ML-Agents begins episodes as it always does, and this follows along."""

    level = Level.HOOKS
    _applying: BeginOrder | None = None
    _closing = False

    def begin_phase(self) -> None:
        if self.order is None or not self.on_tick():
            return
        self._applying, self.order = self.order, None
        self._drop_leftovers()
        self.guard(self.agent.episode_interrupted, "restarting")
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


class ParkingTracker(AgentTracker):
    """The second level: a reset only parks the agent, and episodes begin as a step starts."""

    level = Level.EPISODE_AGENT
    hooks: ParkingHooks

    @property
    def awaits_order(self) -> bool:
        return self.order is None and self._waits_for_python

    def _may_begin(self) -> bool:
        return not self.awaits_order

    def _has_failed(self) -> bool:
        return self._begin_failed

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
            self.guard(lambda: self.stop(EndReason.RESTARTED, ""), "restarting")

    def begin_phase(self) -> None:
        if self.running or not self._may_begin() or not self.on_tick():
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
            if (self._waits_for_python or self._has_failed()) and self.on_tick():
                agent.request_decision()
        elif period and self.step_count % period:
            self.wants_action |= agent.take_actions_between_decisions
        elif period or (self.step_count == 0 and self.hooks.decides_at_start):
            agent.request_decision()

    def act(self) -> None:
        self.wants_action &= self.running and self.order is None
        super().act()

    def _start(self) -> None:
        self.record("begin", {"cause": self.series.current.cause})
        self.hooks.on_episode_start(self.series.current)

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
