"""Runs the transition table over one behavior of one player, and gathers the reply's actions."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Final

import numpy as np

from unitybridge._episodes.columns import Columns
from unitybridge._episodes.crew import Crew
from unitybridge._episodes.episode import Episode, Ledger
from unitybridge._episodes.report import Events, first_info, report, report_again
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
    after,
)
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.options import Options
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, StepKind, Steps

_IDLE_REMEMBERED: Final = 64
# Nearly every record is this one transition, so it is applied to all of them at once.
_USUAL_FROM, _USUAL_TO = int(RUNNING), int(TRANSITIONS[RUNNING, DECISION][0])


class Tracker:
    """Where each of the behavior's agents stands.

    Attributes:
        open: the episodes that have not ended, by agent. Any other agent is IDLE.
        idle: agents between episodes, each with the id of its last one. The oldest are forgotten,
            since some scenes use an id once only.
        decisions: how many of the current message's records ask for an action.
        unanswered: how many episodes wait for an action.
        asking: their ids in wire order, as the bytes of an array, while they are all of the
            current message's decisions. Otherwise empty.
        parked: agents whose decision in the current message belongs to no episode.
        hooked: false once an agent without the C# package's hooks has begun.
        error: why the current message cannot be played on from, if so.
    """

    def __init__(
        self, spec: BehaviorSpec, player: int, ledger: Ledger, roster: Roster, options: Options
    ) -> None:
        self.spec = spec
        self.player = player
        self.open: dict[int, Episode] = {}
        self.idle: dict[int, int | None] = {}
        self.decisions = 0
        self.unanswered = 0
        self.asking = b""
        self.parked: list[int] = []
        self.hooked = True
        self.error: SceneError | None = None
        self._ledger = ledger
        self._roster = roster
        self._options = options
        self._after_action = after(ONLY_ACTION if options.single_step else ACTION)
        self._columns = Columns()
        self._crew: Crew | None = None
        self._most_agents = 0
        self._suspects: set[int] = set()
        # About the current message alone:
        self._rows: Rows | None = None
        self._events: Events = {}
        self._by_record: Actions | None = None
        self._reply: Actions | None = None

    @property
    def states(self) -> set[int]:
        return set(self._columns.state)

    def waits(self, episode: Episode) -> bool:
        return self._columns.state[episode.place] in WAITING

    def read(self, rows: Rows, *, after_reset: bool) -> Steps | None:
        """Advance each agent by its records, in wire order. The result is made of `rows`."""
        if after_reset:  # a scene can make new agents while it handles the RESET
            self._suspects.update({*rows.agent.tolist()} - self.open.keys() - self.idle.keys())
        self._rows, self.parked, self.error = rows, [], None
        if self._crew and (ended := self._crew.ended_by(rows)) is not None:
            return self._read_round(rows, self._crew, ended)
        self._crew, self._events = None, {}
        self._forget_idle()
        places = self._columns.places(rows.agent)
        ends = rows.done.nonzero()[0]
        self.decisions = len(places) - len(ends)
        usual, others = self._read_usual(rows, places, ends)
        for row in others:
            if rows.done.item(row):
                self._terminal(rows, row)
            elif episode := self.open.get(rows.agent.item(row)):
                self._unreported_decision(episode, rows, row)
            else:
                self._first_decision(rows, row)
        return self._report(rows, places, usual)

    def act(self, episodes: Sequence[Episode] | None, actions: Actions) -> None:
        """Each of these must be waiting. None stands for those that `asking` names."""
        columns = self._columns
        if episodes is None:
            columns.state[:] = columns.state.translate(self._after_action)
            self._reply, self.unanswered, self.asking = actions, 0, b""
            return
        for at, episode in enumerate(episodes):
            columns.state[episode.place] = self._after_action[columns.state[episode.place]]
            if self._options.single_step:
                episode.action = actions.take(at)
        records = [columns.row.item(episode.place) for episode in episodes]
        if len(records) == self.decisions and records == sorted(records):
            self._reply = actions
        else:
            self._answer(records, actions)
        self.unanswered -= len(episodes)
        self.asking = b""

    def answers(self) -> Actions | None:
        """One action for each decision of the current message. Those of no episode are zeros."""
        reply, rows = self._reply, self._rows
        if reply is None and rows is not None and self.decisions:
            reply = self._by_record or Actions.zeros(self.spec.actions, len(rows.agent))
            if self.decisions < len(rows.agent):
                reply = reply.take(~rows.done)
        self._leave_message()
        return reply

    def abandon(self, agents: Container[int] | None = None) -> Steps | None:
        """Abort these agents' episodes, or all."""
        gone = [each for each in self.open.values() if agents is None or each.agent in agents]
        self.unanswered -= sum(map(self.waits, gone))
        self.asking = b""
        infos = {
            each: {"aborted": True} for each in gone if self._advance(each.agent, ABANDON) is ABORT
        }
        aborts = report_again(self._columns, ABORT, infos) if infos else None
        for episode in gone:
            self._close(episode)
        self._ledger.stats.aborted += len(infos)
        return aborts

    def on_reset(self) -> None:
        """After `abandon`. RESET lands in mid-step, and runs any pending action with zeros."""
        self._suspects = set(self.idle)
        self.error = None
        self._leave_message()

    def reissue(self) -> tuple[Steps, Steps] | None:
        """Give each unplayed episode a new id, as an ABORT of the old and a FIRST of the new."""
        columns, ledger = self._columns, self._ledger
        fresh = [each for each in self.open.values() if columns.state[each.place] == FRESH]
        if not fresh:
            return None
        aborts = report_again(columns, ABORT, {each: {"aborted": True} for each in fresh})
        for episode in fresh:
            del ledger.episodes[episode.id]
            episode.id = columns.episode[episode.place] = next(ledger.ids)
            ledger.episodes[episode.id] = episode
        self.asking, self._crew = b"", None
        return aborts, report_again(columns, FIRST, {each: dict(each.first_info) for each in fresh})

    def _read_round(self, rows: Rows, crew: Crew, ended: list[int]) -> Steps:
        self.hooked = self.hooked and all(map(self._roster.knows, ended))
        steps = crew.play(rows, self.player, ended, self.open)
        self.decisions = self.unanswered = len(crew.ids)
        self.asking = crew.ids.tobytes()
        return steps

    def _read_usual(self, rows: Rows, places: Array, ends: Array) -> tuple[Array, Sequence[int]]:
        """Move the running agents whose one record is a decision. Returns a mask, and the rest."""
        columns = self._columns
        if _USUAL_FROM not in columns.state:
            return np.zeros(len(places), bool), range(len(places))
        running = columns.states == _USUAL_FROM
        if len(ends):
            running[places[ends]] = False
        usual = running[places]
        at = usual.nonzero()[0]
        moved = places if len(at) == len(places) else places[at]
        columns.states[moved], columns.row[moved], columns.message[moved] = _USUAL_TO, at, rows
        if columns.state.count(_USUAL_TO) < len(at):
            raise self._twice(rows.agent.item(at[columns.row[moved] != at][0]))
        return usual, [] if moved is places else (~usual).nonzero()[0].tolist()

    def _report(self, rows: Rows, places: Array, usual: Array) -> Steps | None:
        columns, stats, events = self._columns, self._ledger.stats, self._events
        begun = columns.state.count(FRESH)
        self.unanswered = begun + columns.state.count(DECIDING)
        stats.begun += begun
        stats.finished += len(events) - begun
        count = self.unanswered + len(events) - begun
        if count == 0:
            return None
        if count < len(places):
            reported = usual.copy()
            reported[list(events)] = True
            at = reported.nonzero()[0]
            events = dict(zip(at.searchsorted(list(events)).tolist(), events.values(), strict=True))
            rows, places = rows.take(at), places[at]
        steps = report(rows, self.player, columns, places, events)
        if self.unanswered == self.decisions and not self._options.single_step:
            waiting = slice(None) if count == self.unanswered else steps.waiting
            self.asking = steps.episode[waiting].tobytes()
            if 0 < self.decisions == len(self.open):
                agents, places = rows.agent[waiting], places[waiting]
                self._crew = Crew(agents, places, columns, self._ledger, self._roster)
        return steps

    def _advance(self, agent: int, event: Event) -> StepKind | None:
        place, state = self._columns[agent], self._columns.state
        try:
            state[place], kind = TRANSITIONS[state[place], event]
        except KeyError:
            raise self._twice(agent) from None
        return kind

    def _twice(self, agent: int) -> PlayerError:
        return PlayerError(
            f"Agent {agent} of {self.spec.name!r} asked for two decisions in one message, which "
            "ML-Agents never does. Check that its package is unmodified."
        )

    def _first_decision(self, rows: Rows, row: int) -> None:
        agent, roster, columns = rows.agent.item(row), self._roster, self._columns
        place, event = columns[agent], DECISION
        clean = agent not in self._suspects or roster.vouches_for(agent)
        if roster.mutes(agent):
            event = PARKED_DECISION
        elif not clean and self._options.single_step and not self._options.scene_reset:
            event = SPOILT_DECISION
        kind = self._advance(agent, event)
        if columns.state[place] == IDLE:
            self.parked.append(agent)
            self._rest(agent, self.idle.get(agent))
            return
        info = first_info(rows, row, clean) | roster.first_info(agent)
        self.hooked = self.hooked and roster.knows(agent)
        episode = Episode(next(self._ledger.ids), self.player, self.spec.name, agent, place, info)
        self.open[agent] = self._ledger.episodes[episode.id] = episode
        columns.episode[place], columns.message[place], columns.row[place] = episode.id, rows, row
        self.idle.pop(agent, None)
        self._suspects.discard(agent)
        if kind is FIRST:
            self._events[row] = FIRST, episode.id, info.copy()

    def _unreported_decision(self, episode: Episode, rows: Rows, row: int) -> None:
        """One of single_step's repeats, or one that this message also has the terminal of."""
        columns = self._columns
        self._advance(episode.agent, DECISION)
        columns.message[episode.place], columns.row[episode.place] = rows, row
        episode.reward += rows.reward.item(row)
        episode.group_reward += rows.group_reward.item(row)
        episode.repeats += 1
        if episode.action is not None:
            self._answer(row, episode.action)
        if episode.repeats > self._options.max_repeats and self._options.single_step:
            self.error = SceneError(
                f"With single_step=True, agent {episode.agent} of {self.spec.name!r} asked for "
                f"{episode.repeats} more decisions and has not ended its episode. If its episodes "
                "take several actions, leave single_step off; if they are that long, raise "
                f"max_repeats from {self._options.max_repeats}."
            )

    def _terminal(self, rows: Rows, row: int) -> None:
        agent, columns = rows.agent.item(row), self._columns
        episode, place = self.open.get(agent), columns[agent]
        before = columns.state[place]
        if before == FRESH:  # its decision is in this message, and takes a slot but no action
            del self._events[columns.row.item(place)]
        kind = self._advance(agent, TERMINAL)
        self._suspects.discard(agent)
        if episode is None:
            self._rest(agent, self.idle.get(agent))
        else:
            self._close(episode)
        if episode is not None and kind is LAST:
            if episode.reward or episode.group_reward:
                rows.reward[row] += episode.reward
                rows.group_reward[row] += episode.group_reward
            info = self._roster.last_info(agent, rows.interrupted.item(row))
            if self._options.single_step:
                info["repeats"] = episode.repeats
            self._events[row] = LAST, episode.id, info
        elif before in (FRESH, DRAINING) or not self._roster.explains_terminal(agent):
            self._ledger.stats.phantoms += 1

    def _answer(self, records: int | list[int], actions: Actions) -> None:
        assert self._rows is not None
        if self._by_record is None:
            self._by_record = Actions.zeros(self.spec.actions, len(self._rows.agent))
        self._by_record.put(records, actions)

    def _leave_message(self) -> None:
        self._most_agents = max(self._most_agents, len(self.open), len(self.parked))
        self._rows = self._by_record = self._reply = None
        self.parked = []

    def _close(self, episode: Episode) -> None:
        del self.open[episode.agent], self._ledger.episodes[episode.id]
        self._columns.message[episode.place] = None
        self.idle[episode.agent] = episode.id

    def _rest(self, agent: int, last_episode: int | None) -> None:
        self.idle.pop(agent, None)
        self.idle[agent] = last_episode

    def _forget_idle(self) -> None:
        while len(self.idle) > _IDLE_REMEMBERED + 2 * self._most_agents:
            agent = next(iter(self.idle))
            del self.idle[agent]
            self._columns.forget(agent)
