"""All players of one env: the one wait loop, behind the one interface that front ends use."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from unitybridge._engine import checks, lifetime, resets
from unitybridge._engine.baseline import Baseline
from unitybridge._engine.behaviors import Behaviors
from unitybridge._engine.connection import Pacing
from unitybridge._engine.context import Context
from unitybridge._engine.interrupts import Guard
from unitybridge._engine.listening import listen
from unitybridge._engine.plan import Command, Unplayed
from unitybridge._engine.reset_options import ResetOptions
from unitybridge._engine.reset_seeds import share_seeds
from unitybridge._engine.resets import Reset
from unitybridge._engine.scene_facts import SceneFacts, describe
from unitybridge._engine.source_channels import SourceChannels, as_outgoing
from unitybridge._engine.sources import Source, as_players, choose_seeds
from unitybridge._engine.supervisor import Supervisor
from unitybridge._engine.tracker import Tracker
from unitybridge._values.actions import CheckedActions, check_actions
from unitybridge._values.errors import UsageError
from unitybridge._values.metrics import Metrics, Watcher
from unitybridge._values.options import Options
from unitybridge._values.stats import Stats
from unitybridge._values.steps import Array, Steps, handed_out


class Pool:
    """Launches its players at once. Callers hold `guard` around each of their own calls.

    The arrays that it hands out are still needed for a later ABORT, so users get copies.

    Attributes:
        moves: counts each `send`, `drop`, `reset` and `restart`, so that a loop on an env can tell
            whether anyone else has used it.
    """

    def __init__(
        self, sources: Source | list[Source], options: Options, behaviors: Behaviors | None = None
    ) -> None:
        players = as_players(sources, options)
        for source in players:
            options = source._settle(options)
        self._context = context = Context(options, behaviors or Behaviors(), len(players))
        self.options, self.behaviors = options, context.behaviors
        self.guard, self.warn = Guard(), context.warn
        self.exceptions = context.exceptions
        self.seeds = choose_seeds(players)
        self._players: list[Supervisor] = []
        self._owner = os.getpid()
        # It runs when the pool is collected, and at exit.
        self._finalizer = weakref.finalize(
            self, lifetime.stop, self._players, self._owner, borrowed=False
        )
        self._closing = False
        self.moves = 0
        self._metrics = context.metrics  # during an evaluation the context has others
        self._evaluated: set[int] = set()  # the players that have not been reset since one
        self._waited = self._in_others = 0.0  # seconds
        self._draws = itertools.count()  # so that each `set_parameters` gives samplers new seeds
        try:
            with self.guard:
                for index, (source, seed) in enumerate(zip(players, self.seeds, strict=True)):
                    channels = SourceChannels(source.side_channels, context)
                    self._players.append(Supervisor(index, source, seed, channels, context))
        except BaseException:
            self.close()
            raise
        if channels_of := [each.channels for each in self._players if each.channels.channels]:
            # A message that is too large is refused before anything else is sent. The function
            # holds no reference to the pool, which must be collected as soon as it is dropped.
            self.guard.on_entry = lambda: list(map(SourceChannels.collect, channels_of))
        lifetime.guard_against_forks(self.guard, self._players)

    def __reduce__(self) -> NoReturn:
        raise UsageError(
            "An open env cannot be pickled or copied, since its players belong to this process. "
            "Pass a function that opens one, as in SubprocVecEnv([lambda: UnityEnv(path)]). A "
            "Player can be pickled."
        )

    @property
    def stats(self) -> Stats:
        stats, waited, others = self._context.stats, self._waited, self._in_others
        stats.unity_seconds, stats.user_seconds = waited, self.guard.outside + others
        stats.bridge_seconds = max(self.guard.inside - waited - others, 0.0)
        return stats

    def connect(self) -> list[SceneFacts]:
        """Wait until each player has shown a served agent that decides."""
        self._wait(self._unconnected)
        for tracker in self._others_asking():
            self.behaviors.policy(tracker.spec.name)  # a missing one is named at once
        if not any(each.history.resets for each in self._players):  # a launch is no step's time
            self._waited = 0.0
            self.guard.restart_clock()
        return [describe(each.connection) for each in self._players]

    def peek(
        self,
        players: Collection[int] | None = None,
        *,
        min_rows: int = 0,
        timeout: float = math.inf,
        aborts_suffice: bool = True,
    ) -> dict[str, Steps]:
        """Wait for the next rows. They stay the next until `drop`, so a caller may refuse them.

        Only `players` are moved on, but any player's rows are delivered. The wait goes on until
        `min_rows` of them need an action, or no more can come. With no players, or after `timeout`
        seconds, this gives what has arrived, which may be nothing.
        """
        backlog, chosen = self._context.backlog, self._chosen(players)
        _refuse_unfinished_reset(chosen)
        deadline = time.perf_counter() + timeout

        def pending() -> list[Supervisor]:
            if not backlog:
                return chosen
            if any(player.failed for player in chosen):
                return []  # the rows that came before a failure are delivered first
            if not aborts_suffice and not backlog.has_news():
                return chosen
            if min_rows and backlog.waiting() < min_rows:
                return [player for player in chosen if not player.connection.due_for_reset]
            return []

        try:
            in_time = self._wait(pending, deadline)
        except BaseException:
            for player in self._players:  # the caller may never have seen its reset's episodes
                player.history.retry = not player.history.sends
            raise
        if backlog or not chosen or not in_time:
            return backlog.peek() if backlog else {}
        waiting = [each for tracker in self._asking() for each in tracker.waiting]
        raise UsageError(
            f"No rows can come, because the episodes {sorted(waiting)[:20]} still wait for "
            "actions, and Unity needs all of a player's at once. Call send() for them before "
            "recv()."
        )

    def drop(self) -> None:
        """Let go of the rows that `peek` gave."""
        self.moves += 1
        # This is a statement and not a call, because Python raises a pending Ctrl-C after a call.
        del self._context.backlog[0]

    def waiting(self) -> dict[str, Steps]:
        """Drop rows until an episode of the one player needs an action. Returns all that do."""
        while self._context.backlog or not (trackers := self._asking()):
            self.peek()
            self.drop()
        trackers.sort(key=lambda each: each.spec.name)
        return {each.spec.name: each.waiting_rows() for each in trackers}

    def send(self, episodes: Array | Sequence[int], actions: Any) -> None:
        """Answer waiting episodes of one behavior. A player that has all its answers is let go."""
        self._check_open()
        rows = _rows_by_episode(episodes)
        answered = {
            tracker: own
            for tracker in self._asking()
            if (own := list(tracker.waiting.keys() & rows.keys()))
        }
        if sum(map(len, answered.values())) < len(rows):
            _refuse_unfinished_reset(self._players)
            stale = sorted(set(rows).difference(*answered.values()))
            raise UsageError(
                f"The episodes {stale[:20]} do not wait for an action: they have ended, have one "
                "already, or never existed. Send to steps.episode[steps.waiting], once for each "
                "recv(). Nothing was sent."
            )
        specs = {tracker.spec.name: tracker.spec for tracker in answered}
        if len(specs) > 1:
            raise UsageError(
                f"These episodes belong to {sorted(specs)}. Call send() once for each "
                "behavior. Nothing was sent."
            )
        if specs and not isinstance(actions, CheckedActions):
            [spec] = specs.values()
            actions = check_actions(spec.actions, actions, len(rows))
        self.moves += 1
        for tracker, own in answered.items():
            if len(answered) == 1:
                tracker.act(list(rows), actions)
            else:
                tracker.act(own, actions.take(np.array([rows[episode] for episode in own])))
            self._players[tracker.player].note_action()
        for tracker in answered:
            self._players[tracker.player].let_go()

    def reset(
        self,
        seed: int | Sequence[int | None] | None = None,
        options: Mapping[str, Any] | None = None,
        *,
        players: Collection[int] | None = None,
        unplayed: Unplayed = Unplayed.RESAMPLE,
        reissue: bool = False,
        slots: Sequence[Sequence[tuple[str, int]]] = (),
    ) -> None:
        """Give these players, or all, unplayed episodes. A list of seeds has one for each slot.

        An adopted episode's FIRST row is not delivered a second time, unless with `reissue`.
        Where slots are groups, `slots` has for each player the behavior and index of one
        member of each.
        """
        self._check_open()
        known = list(range(len(self._players)))
        if players is not None and not (isinstance(players, Collection) and {*players} <= {*known}):
            raise UsageError(f"players={players!r:.80} cannot be used. Pass a list of {known}.")
        chosen = self._chosen(None if players is None else sorted({*players}))
        slots = slots or [()] * len(known)
        counts = [len(slots[each.index]) or each.population or 1 for each in self._players]
        seeds = share_seeds(seed, counts)
        everyones = [
            Reset(player, seeds[at], slots[at], ResetOptions(options, at), unplayed, self._context)
            for at, player in enumerate(self._players)
        ]
        unfinished = wanted = [everyones[player.index] for player in chosen]
        while unfinished:
            self._plan_and_carry_out(unfinished, reissue=reissue)
            unfinished = [each for each in unfinished if each.plan.command is Command.PLAY_OUT]
        checks.check_seeds(self._context)
        for each in wanted:
            each.warn()

    def due_for_reset(self) -> list[int]:
        """Under `scene_reset`, the players whose episodes have all ended. Reset those next."""
        return [each.index for each in self._players if each.connection.due_for_reset]

    def restart(self, episodes: Array, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """Abort these episodes, and begin their agents anew. It needs the Unity package."""
        self._check_open()
        self.moves += 1
        resets.restart(self._players, list(_rows_by_episode(episodes)), seed, options)

    def pace(self, player: int, **pace: Any) -> None:
        """Set how the player's agents begin their next episodes. See `Pacing`."""
        self._players[player].connection.set_pace(Pacing(**pace))

    def release(self) -> None:
        """Let the agents that the pace holds back begin."""
        for player in self._players:
            player.release()

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        """Send these parameters with each player's next reply, and to every later launch."""
        self._check_open()
        draw = next(self._draws)
        messages = [as_outgoing(values, draw, each.index) for each in self._players]
        self._context.shows_parameters = True
        for player, own in zip(self._players, messages, strict=True):
            player.channels.set(own)
            for tracker in player.connection.served:
                tracker.show_parameters()

    def baselines(self) -> list[Baseline]:
        """Each player's parameters as they are now, to be put back later."""
        self._check_open()
        self._wait(self._unconnected)
        return [Baseline(each, self._context) for each in self._players]

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Keep this block's episodes out of `metrics`, and refuse a step after it until a reset.

        The metrics go on only then, since a step of the block may still be on its way.
        """
        self._context.metrics, self._evaluated = Metrics(), set()
        try:
            yield
        finally:
            self._evaluated = {player.index for player in self._players}

    def refuse_after_evaluation(self) -> None:
        if self._evaluated:
            raise UsageError(
                "evaluate() has played this env, so the episodes that you last saw are over. Call "
                "reset() first. Nothing was sent."
            )

    def report_to(self, watcher: Watcher) -> None:
        self._metrics.watchers.append(watcher)

    def metrics(self) -> dict[str, float]:
        checks.check_metrics(self._context)
        return self._metrics.take(by_behavior=len(self.behaviors.served) > 1)

    def close(self) -> None:
        """Stop the players. From a signal handler or another thread, it ends any call first."""
        self._closing = True
        if os.getpid() != self._owner:
            return
        self._context.bell.ring()
        with self.guard.lock:
            self.guard.on_entry = None
            with self.guard:
                self.guard.afterwards = self._close_now

    def _plan_and_carry_out(self, wanted: list[Reset], *, reissue: bool) -> None:
        self._wait(lambda: [each.player for each in wanted if not each.player.can_reset])
        for each in wanted:  # any refusal comes before anything is sent to any player
            each.make_plan()
        self.moves += 1
        if self._evaluated:
            self._evaluated -= {each.player.index for each in wanted}
            if not self._evaluated:
                self._context.metrics = self._metrics
        for each in wanted:
            each.carry_out()
            self.guard.if_cut_off.append(each.player.history.will_retry)
            if reissue and each.plan.command is Command.ADOPT:
                each.player.connection.reissue()

    def _close_now(self) -> None:
        if self._finalizer.detach():
            lifetime.stop(self._players, self._owner, borrowed=True)

    def _check_open(self) -> None:
        if self._closing:
            raise UsageError("This env or pool is closed. Create a new one.")

    def _chosen(self, players: Collection[int] | None) -> list[Supervisor]:
        return self._players if players is None else [self._players[each] for each in players]

    def _unconnected(self) -> list[Supervisor]:
        return [player for player in self._players if not player.connection.first_agents]

    def _asking(self) -> list[Tracker]:
        """The served trackers that have an episode which waits for an action."""
        return [each for p in self._players for each in p.connection.served if each.waiting]

    def _others_asking(self) -> list[Tracker]:
        """The same for the behaviors that are not served."""
        return [
            tracker
            for player in self._players
            for _, tracker in sorted(player.connection.trackers.items())
            if tracker.waiting and not tracker.served
        ]

    def _wait(self, pending: Callable[[], list[Supervisor]], deadline: float = math.inf) -> bool:
        """Move the pending players on until none is left, or all need the caller.

        Returns False if the deadline came first. Even then they have been moved on once.
        """
        self._check_open()
        started, has_listened = time.perf_counter(), False
        while players := pending():
            self.guard.checkpoint()
            self._check_open()
            if has_listened and time.perf_counter() >= deadline:
                return False
            for player in players:
                player.wanted_since = max(player.wanted_since, started)
                if player.failed:
                    player.raise_failure()
            self._serve_others()
            for player in players:
                if player.connection.can_reply():
                    player.reply()
            if all(player.connection.holding for player in players):
                break
            self._listen(deadline)
            has_listened = True
        return True

    def _listen(self, deadline: float) -> None:
        """Wait a moment for messages from any player, and read those that have come."""
        expecting = [player for player in self._players if player.expecting]
        start = time.perf_counter()
        listen([each.connection.link for each in expecting], self._context.bell, deadline - start)
        now = time.perf_counter()
        self._waited += now - start
        if not self._closing:
            for player in expecting:
                player.attend(now)

    def _serve_others(self) -> None:
        """Answer the behaviors that are not served, with the user's functions for them."""
        if len(self.behaviors.served) == len(self.behaviors.specs):
            return
        for tracker in self._others_asking():
            name, steps = tracker.spec.name, handed_out(tracker.waiting_rows())
            start = time.perf_counter()
            actions = self.behaviors.policy(name)(steps)
            self._in_others += time.perf_counter() - start
            try:
                checked = check_actions(tracker.spec.actions, actions, len(tracker.waiting))
            except UsageError as error:
                raise UsageError(f"The function in others for {name!r}: {error}") from None
            self._players[tracker.player].connection.played = True
            tracker.act(list(tracker.waiting), checked)


def _refuse_unfinished_reset(players: list[Supervisor]) -> None:
    if any(player.connection.play_out for player in players):
        raise UsageError(
            "The last reset() was cut short after it had given up the open episodes. Call it "
            "again. Nothing was sent."
        )


def _rows_by_episode(episodes: Array | Sequence[int]) -> dict[int, int]:
    ids = np.asarray(episodes, np.int64).tolist()
    rows = {episode: row for row, episode in enumerate(ids)}
    if len(rows) < len(ids):
        raise UsageError(f"An episode is named twice in {ids[:20]}. Name each once.")
    return rows
