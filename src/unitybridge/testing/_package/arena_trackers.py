"""An arena's games and its members, after `ArenaTracker.cs` and `MemberTracker.cs`."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from typing import Protocol

from unitybridge._protocol import channel
from unitybridge._protocol.channel import BeginCause, EndReason
from unitybridge._values.errors import SceneError
from unitybridge.testing._package.episode import BeginOrder, Episode
from unitybridge.testing._package.session import Session
from unitybridge.testing._package.trackers import Hooks, ParkingHooks, ParkingTracker
from unitybridge.testing._unity.agent import Agent
from unitybridge.testing._unity.world import Script, World


class ArenaScript(Script, Hooks, Protocol):
    max_step: int

    def _enabled_members(self) -> list[MemberTracker]: ...


class ArenaTracker:
    """A game begins as an Academy step starts, before its members do.

    It ends when it is told to, at its max step, or once no member has a running episode.

    Attributes:
        name: None until its first Academy step.
        order: Python's request for a new game, which waits for the next step.
        last_member_reason: a game that runs out of members ends for the same reason as the last.
        member_begins: how many episodes its members have begun in this game.
        members: those that are enabled, in the order they were.
        had_members: whether any has been enabled during this game.
    """

    def __init__(self, script: ArenaScript, world: World) -> None:
        self.session = Session.of(world)
        self.series = self.session.new_series()
        self.name: str | None = None
        self.order: BeginOrder | None = None
        self.last_member_reason = EndReason.ENDED
        self.member_begins = self.step_count = 0
        self.members: list[MemberTracker] = []
        self.destroyed = self.begin_failed = self.had_members = False
        self._beginning = self._stopping = False
        self.next_cause = BeginCause.FIRST
        self._script = script
        self._world = world
        self.session.arenas.append(self)

    @property
    def game(self) -> Episode:
        return self.series.current

    @property
    def running(self) -> bool:
        return self.game.state == "running"

    @property
    def gone(self) -> bool:
        return self.destroyed and not self.running

    def store(self, begin: channel.Begin) -> None:
        """A bare order for a parked member asks for no new game."""
        joined = {member.id: member for member in self.members if member.joined}
        asking = [
            (joined[agent], seed)
            for agent, seed in (begin.seeds.items() if joined else ())
            if agent in joined and (joined[agent].running or seed >= 0 or begin.options)
        ]
        # An order for a latecomer alone does not replace the one that is waiting.
        if asking and (self.order is None or any(member.order for member, _ in asking)):
            first = next((seed for _, seed in asking if seed >= 0), channel.NO_SEED)
            self.order = BeginOrder(first, begin.options)

    def refresh(self) -> None:
        self.name = self.name or self._script.name

    def end_phase(self) -> None:
        if not self.running:
            return
        self.step_count += self.member_begins > 0
        if not self._script.active:
            self.stop(EndReason.DISABLED, "")
        elif self.member_begins and not any(member.running for member in self.members):
            self.stop(self.last_member_reason, "")
        elif self.had_members and not self.members:  # they all left before they could begin
            self.stop(EndReason.DISABLED, "")
        elif self.order is not None:
            self.stop(EndReason.RESTARTED, "")
        elif 0 < self._script.max_step <= self.step_count:
            self.stop(EndReason.MAX_STEP, "")

    def begin_phase(self) -> None:
        if self.running or self.name is None or not self._script.active or not self._is_due():
            return
        asked = self.order is not None or any(member.order for member in self.members)
        self.series.next(BeginCause.REQUESTED if asked else self.next_cause, self.order)
        self.order, self.step_count, self.member_begins = None, 0, 0
        self._beginning = True
        self._world.coroutines.stop(self._script)
        self.begin_failed = not self._guard(self._script.on_episode_beginning, "beginning")
        self.had_members = bool(self.members)
        for member, agent_id in [(each, each.id) for each in self._script._enabled_members()]:
            if (member, agent_id) not in self.session.stepping:
                self.session.stepping.append((member, agent_id))
            if self.begin_failed:
                member.order = None
            elif member.present and member.id == agent_id:
                member.invited_to = self.game
                member.begin_phase()
        self._beginning = False
        if self.begin_failed:
            self.stop(EndReason.INTERRUPTED, "")

    def stop(self, reason: EndReason, label: str) -> None:
        """End the running game, if there is one: first its members' episodes, and then its own."""
        if self._beginning:
            raise SceneError(
                "A game was ended while it was still beginning. "
                "End it from an action or a later frame."
            )
        if not self.running or self._stopping:  # a member's end hook may well end the game
            return
        self._stopping = True
        for member in tuple(self.members):
            member.guard(functools.partial(member.stop, reason, label), "ending")
        self._stopping = False
        game = self.game
        game.end_reason, game.end_label = reason.name.lower(), label
        self.next_cause = BeginCause.RESET if reason is EndReason.RESET else BeginCause.AFTER_END
        if not self._world.academy._disposed:
            self._guard(self._script.on_episode_ended, "ending")
        game._closed = True
        if self.session.has_client and (label or game._results):
            self.session.send(channel.GameEnded(self.name or "", game.index, label, game._results))

    def add_unclaimed(self, group: int, reward: float) -> None:
        """Keep a group reward that no member could take. Between games it belongs to none."""
        if self.game.index >= 0 and not self.game._closed:
            name = f"unclaimed_group_reward/{group}"
            self.game.report(name, self.game._results.get(name, 0.0) + reward)

    def _is_due(self) -> bool:
        """An arena with no member sends no row and so cannot hear Python. It does not wait."""
        waits = self.order is None and any(member.awaits_order for member in self.members)
        return not waits and all(member.on_tick() for member in self.members)

    def _guard(self, hook: Callable[[Episode], None], doing: str) -> bool:
        """Hand an exception to Python. With no client it is raised, as any in a fake scene is."""
        try:
            hook(self.game)
        except Exception:
            if not self.session.has_client:
                raise
            self._world.say(traceback.format_exc())
            text = f'Arena "{self.name}" threw while {doing} a game. {traceback.format_exc()}'
            for agent in [each.id for each in self.members if each.joined] or [channel.NO_AGENT]:
                self.session.send(channel.Refused(agent, text))
            return False
        return True


class MemberTracker(ParkingTracker):
    """An EpisodeAgent in an arena. It begins only while a game runs, with that game's seed.

    Attributes:
        invited_to: a game that it was there for the start of, and so begins in without an order.
    """

    def __init__(self, agent: Agent, hooks: ParkingHooks, arena: ArenaTracker) -> None:
        super().__init__(agent, hooks)
        self.arena = arena
        self.invited_to: Episode | None = None

    @property
    def arena_name(self) -> str | None:
        return self.arena.name

    def end_phase(self) -> None:
        """The arena restarts its members."""

    def disable(self) -> None:
        super().disable()
        self.arena.members.remove(self)

    def _arrive(self) -> None:
        self.invited_to = None
        self.arena.members.append(self)
        self.arena.had_members = True
        super()._arrive()

    def _may_begin(self) -> bool:
        return self.arena.running and (self.invited_to is self.arena.game or super()._may_begin())

    def _has_failed(self) -> bool:
        return super()._has_failed() or self.arena.begin_failed

    def _next_episode(self, order: BeginOrder | None) -> Episode:
        arena = self.arena
        own = arena.game.cause if self.invited_to is arena.game else self._next_cause.name.lower()
        self.invited_to = None
        arena.member_begins += 1
        return self.series.next_in(
            arena.game, "requested" if order else own, arena.member_begins - 1
        )

    def _after_reset(self, reason: EndReason, reported: bool) -> None:
        super()._after_reset(reason, reported)
        if reason is EndReason.RESET and self.arena.next_cause is not BeginCause.FIRST:
            self.arena.next_cause = BeginCause.RESET

    def _close(self, reason: EndReason, reported: bool) -> None:
        self.arena.last_member_reason = reason
        super()._close(reason, reported)

    def _answer_order_on_leaving(self) -> None:
        """The arena carries it out. After a refusal Python would ask the agent's successor."""
        self.session.send(channel.Began(self.id, self.agent.name, -1, 0, BeginCause.REQUESTED))
        self.session.send(
            channel.Ended(self.id, -1, EndReason.DISABLED, "", False, self.arena_name or "")
        )
