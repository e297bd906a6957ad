"""Runs the transition table over one behavior of one player, and gathers the reply's actions."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Final

import numpy as np

from unitybridge._episodes.episode import Episode, Ledger, report, report_again
from unitybridge._episodes.roster import Roster
from unitybridge._episodes.table import (
    ABANDON,
    ABORT,
    ACTION,
    DECIDING,
    DECISION,
    DRAINING,
    FIRST,
    FRESH,
    IDLE,
    LAST,
    ONLY_ACTION,
    PARKED_DECISION,
    RUNNING,
    SPOILT_DECISION,
    TERMINAL,
    TRANSITIONS,
    WAITING,
    Event,
)
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.options import Options
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Info, StepKind, Steps

_IDLE_REMEMBERED: Final = 64


class Tracker:
    """Where each of the behavior's agents stands.

    Attributes:
        open: the episodes that have not ended, by agent. Any other agent is IDLE.
        idle: agents between episodes, each with the id of its last one. The oldest are forgotten,
            since some scenes use an id once only.
        unanswered: how many episodes wait for an action.
        parked: agents whose decision in the current message belongs to no episode.
        hooked: false once an agent without the C# package's hooks has begun.
        error: why the current message cannot be played on from, if so.
    """

    def __init__(
        self, spec: BehaviorSpec, player: int, ledger: Ledger, roster: Roster, options: Options
    ) -> None:
        self.spec = spec
        self.open: dict[int, Episode] = {}
        self.idle: dict[int, int | None] = {}
        self.unanswered = 0
        self.parked: list[int] = []
        self.hooked = True
        self.error: SceneError | None = None
        self._player = player
        self._ledger = ledger
        self._roster = roster
        self._options = options
        action = ONLY_ACTION if options.single_step else ACTION
        self._after_action = {
            state: after for (state, event), (after, _) in TRANSITIONS.items() if event is action
        }
        self._most_open = 0
        self._suspects: set[int] = set()
        self._done: list[bool] = []
        self._answers = Actions.zeros(spec.actions, 0)
        self._reported: list[Episode] = []
        self._events: dict[Episode, tuple[StepKind, Info]] = {}

    def read(self, rows: Rows, *, after_reset: bool) -> Steps | None:
        """Advance each agent by its records, in wire order. The rewards in `rows` are changed."""
        if after_reset:  # a scene can make new agents while it handles the RESET
            self._suspects.update(set(rows.agent) - self.open.keys() - self.idle.keys())
        self._done = rows.done
        self._answers = Actions.zeros(self.spec.actions, len(rows.agent))
        self._reported, self._events, self.parked, self.error = [], {}, [], None
        # Nearly every row is this one transition, so it is looked up once and applied in line.
        deciding, _ = TRANSITIONS[RUNNING, DECISION]
        running, find, add = RUNNING, self.open.get, self._reported.append
        for row, (agent, done) in enumerate(zip(rows.agent, rows.done, strict=True)):
            episode = find(agent)
            if episode is not None and episode.state is running and not done:
                episode.state, episode.rows, episode.row = deciding, rows, row
                add(episode)
            elif done:
                self._terminal(episode, rows, row)
            elif episode is None:
                self._first_decision(rows, row)
            else:
                self._unreported_decision(episode, rows, row)
        ended = sum(kind is LAST for kind, _ in self._events.values())
        self.unanswered = len(self._reported) - ended
        self._ledger.stats.begun += len(self._events) - ended
        self._ledger.stats.finished += ended
        return report(self._reported, self._events) if self._reported else None

    def act(self, episodes: Sequence[Episode], actions: Actions) -> None:
        """Each of these must be waiting."""
        after = self._after_action
        for episode in episodes:
            episode.state = after[episode.state]
        if self._options.single_step:
            for at, episode in enumerate(episodes):
                episode.action = actions.take(at)
        self._answers.put(np.array([episode.row for episode in episodes], np.intp), actions)
        self.unanswered -= len(episodes)

    def answers(self) -> Actions | None:
        """One action for each decision of the current message. Those of no episode are zeros."""
        done, self._done, self.parked = self._done, [], []
        ended = done.count(True)
        if ended == len(done):
            return None
        return self._answers.take(~np.frombuffer(bytes(done), bool)) if ended else self._answers

    def abandon(self, agents: Container[int] | None = None) -> Steps | None:
        """Abort these agents' episodes, or all."""
        events: dict[Episode, tuple[StepKind, Info]] = {}
        for episode in list(self.open.values()):
            if agents is None or episode.agent in agents:
                self.unanswered -= episode.state in WAITING
                if self._advance(episode, ABANDON) is ABORT:
                    events[episode] = ABORT, {"aborted": True}
                self._close(episode)
        self._ledger.stats.aborted += len(events)
        return report_again(events) if events else None

    def on_reset(self) -> None:
        """After `abandon`. RESET lands in mid-step, and runs any pending action with zeros."""
        self._suspects = set(self.idle)
        self._done, self.parked, self.error = [], [], None

    def reissue(self) -> tuple[Steps, Steps] | None:
        """Give each unplayed episode a new id, as an ABORT of the old and a FIRST of the new."""
        fresh = [episode for episode in self.open.values() if episode.state is FRESH]
        if not fresh:
            return None
        aborts = report_again({episode: (ABORT, {"aborted": True}) for episode in fresh})
        for episode in fresh:
            del self._ledger.episodes[episode.id]
            episode.id = next(self._ledger.ids)
            self._ledger.episodes[episode.id] = episode
        return aborts, report_again({each: (FIRST, dict(each.first_info)) for each in fresh})

    def _advance(self, episode: Episode, event: Event) -> StepKind | None:
        try:
            episode.state, kind = TRANSITIONS[episode.state, event]
        except KeyError:
            raise PlayerError(
                f"Agent {episode.agent} of {self.spec.name!r} asked for two decisions in one "
                "message, which ML-Agents never does. Check that its package is unmodified."
            ) from None
        return kind

    def _new_episode(self, rows: Rows, row: int) -> Episode:
        name, agent = self.spec.name, rows.agent[row]
        return Episode(next(self._ledger.ids), self._player, name, agent, rows, row)

    def _first_decision(self, rows: Rows, row: int) -> None:
        agent, roster = rows.agent[row], self._roster
        clean = agent not in self._suspects or roster.vouches_for(agent)
        event = DECISION
        if roster.mutes(agent):
            event = PARKED_DECISION
        elif not clean and self._options.single_step and not self._options.scene_reset:
            event = SPOILT_DECISION
        episode = self._new_episode(rows, row)
        kind = self._advance(episode, event)
        if episode.state is IDLE:
            self.parked.append(agent)
            self._rest(agent, self.idle.get(agent))
            return
        self.open[agent] = self._ledger.episodes[episode.id] = episode
        self.idle.pop(agent, None)
        self._suspects.discard(agent)
        self._most_open = max(self._most_open, len(self.open))
        self.hooked &= roster.knows(agent)
        if kind is FIRST:
            info = {"clean_start": clean, "reward_before_start": float(rows.reward[row])}
            if group_reward := float(rows.group_reward[row]):
                info["group_reward_before_start"] = group_reward
            episode.first_info = info | roster.first_info(agent)
            self._report(episode, FIRST, dict(episode.first_info))

    def _unreported_decision(self, episode: Episode, rows: Rows, row: int) -> None:
        self._advance(episode, DECISION)
        episode.rows, episode.row = rows, row
        episode.repeats += 1
        self._carry_reward(episode)
        if episode.action is not None:
            self._answers.put(row, episode.action)
        if episode.repeats > self._options.max_repeats:
            self.error = SceneError(
                f"With single_step=True, agent {episode.agent} of {self.spec.name!r} asked for "
                f"{episode.repeats} more decisions and has not ended its episode. If its episodes "
                "take several actions, leave single_step off; if they are that long, raise "
                f"max_repeats from {self._options.max_repeats}."
            )

    def _terminal(self, known: Episode | None, rows: Rows, row: int) -> None:
        episode = known or self._new_episode(rows, row)
        before = episode.state
        if before in WAITING:  # its decision is in this message, and takes a slot but no action
            self._reported.remove(episode)
            self._events.pop(episode, None)
            if before is DECIDING:
                self._carry_reward(episode)
        kind = self._advance(episode, TERMINAL)
        episode.rows, episode.row = rows, row
        self._suspects.discard(episode.agent)
        self._close(episode)
        if kind is LAST:
            if episode.reward or episode.group_reward:
                rows.reward[row] += episode.reward
                rows.group_reward[row] += episode.group_reward
            info = self._roster.last_info(episode.agent, bool(rows.interrupted[row]))
            if self._options.single_step:
                info["repeats"] = episode.repeats
            self._report(episode, LAST, info)
        elif before in (FRESH, DRAINING) or not self._roster.explains_terminal(episode.agent):
            self._ledger.stats.phantoms += 1

    def _carry_reward(self, episode: Episode) -> None:
        episode.reward += float(episode.rows.reward[episode.row])
        episode.group_reward += float(episode.rows.group_reward[episode.row])

    def _report(self, episode: Episode, kind: StepKind, info: Info) -> None:
        self._reported.append(episode)
        self._events[episode] = kind, info

    def _close(self, episode: Episode) -> None:
        if self.open.pop(episode.agent, None) is None:
            self._rest(episode.agent, self.idle.get(episode.agent))
        else:
            del self._ledger.episodes[episode.id]
            self._rest(episode.agent, episode.id)

    def _rest(self, agent: int, last_episode: int | None) -> None:
        self.idle.pop(agent, None)
        self.idle[agent] = last_episode
        if len(self.idle) > _IDLE_REMEMBERED + 2 * max(self._most_open, len(self.parked)):
            del self.idle[next(iter(self.idle))]
