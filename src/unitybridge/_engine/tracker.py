"""Runs the table over one behavior of one player, and gathers the actions for the reply.

A record is a decision or a terminal as Unity sent it, and a row is what we report. The decisions of
agents that are PLAYING change no state, so only the other records are visited. There is no I/O or
clock here.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Final

import numpy as np

from unitybridge._engine import table
from unitybridge._engine.agents import NOBODY, Agents
from unitybridge._engine.context import Context
from unitybridge._engine.identity import Identities
from unitybridge._engine.opening import Opening
from unitybridge._engine.package import Package
from unitybridge._engine.starts import Starts
from unitybridge._engine.table import ABORT, FIRST, FRESH, IDLE, LAST, NOTHING, PLAYING, TRANSITIONS
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.metrics import Finished
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, Steps, join, select

_USUAL_KIND: Final = bytes([TRANSITIONS[PLAYING, table.DECISION][1]])
_ONE: Final = np.array(1, np.int64)  # which numpy adds faster than Python's 1
_NOT_PLAYING: Final = re.compile(b"[^%c]" % PLAYING)
_WAITS: Final = bytes(kind <= table.MID for kind in range(256))


class Tracker:
    """Where each of the behavior's agents stands.

    Attributes:
        unanswered: how many episodes wait for an action.
        asking: their ids in wire order as bytes, if they are all of the message's decisions.
        parked: the agents whose decision in this message belongs to no episode.
        parameters: the environment parameters that Unity has been sent.
        repeats: the most decisions that one action has answered, under single_step.
        grouped: whether any group reward has come.
        error: why this message cannot be played on from, if so.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        player: int,
        who: Identities,
        package: Package,
        opening: Opening,
        context: Context,
    ) -> None:
        self.spec, self.player, self.who = spec, player, who
        self._player_bytes = np.int32(player).tobytes()
        self.served = spec.name in context.behaviors.served
        self.grouped, self.repeats = False, 0
        self.parameters: dict[str, Any] = {}
        self.error: SceneError | None = None
        self._package, self._opening, self._context = package, opening, context
        self._single_step = self.served and context.options.single_step
        drains = self._single_step and not context.options.scene_reset
        self.agents = Agents(who, package, opening, spec.actions)
        self.starts = Starts(package, drains=drains)
        # These are about the current message, and go by record.
        self._kinds = bytearray()
        self._ids: Array = np.zeros(0, np.int64)
        self._indices: Array = np.zeros(0, np.int64)
        self._notes: dict[int, Info] = {}
        self._leave_message()

    def _leave_message(self) -> None:
        self.unanswered, self.asking = 0, b""
        self.parked: list[int] = []
        self._rows: Rows | None = None
        self._message: Steps | None = None  # a row for each record
        self._fresh: dict[int, int] = {}  # the index of each FRESH episode, by its record
        self._waiting: dict[int, int] | None = {}
        self._by_record: Actions | None = None
        self._reply: Actions | None = None

    @property
    def waiting(self) -> dict[int, int]:
        """The record of each episode that waits for an action, in wire order."""
        if self._waiting is None:
            pairs = zip(self._ids.tolist(), itertools.count())
            self._waiting = dict(itertools.compress(pairs, self._kinds.translate(_WAITS)))
        return self._waiting

    def read(
        self, rows: Rows, now: float, early: Collection[int], *, after_reset: bool
    ) -> Steps | None:
        """Move each agent by its records. The result is made of the arrays of `rows`.

        The decisions of the `early` ids get zeros, and their episodes start at their next ones.
        """
        if after_reset:  # a scene can make new agents while it handles the RESET
            new = {*rows.agent.tolist()} - self.who.index.keys() - self.who.former.keys()
            self.starts.suspects |= new
        flags = rows.done.tobytes()
        count, decisions = len(flags), flags.count(0)
        self._rows, self.error, self._notes, self._waiting = rows, None, {}, None
        self._kinds = kinds = bytearray(_USUAL_KIND * count)
        self._ids, self._indices = np.empty(count, np.int64), np.empty(count, np.int64)
        self.grouped = self.grouped or rows.group_reward.tobytes() != bytes(4 * count)
        decided: list[Array] = []
        for terminals, at, records in self._turns(rows, flags, early):
            if terminals:
                self._read_terminals(rows, at, records, now, late=bool(decided))
            else:
                decided.append(self._read_decisions(rows, at, records, now))
        if early:  # this comes last, since a phantom makes us forget an early decision
            self.starts.note_early(rows, early, self.parameters)
        hidden = kinds.count(NOTHING)
        self.unanswered = kinds.count(FIRST) + kinds.count(table.MID)
        self._remember(rows, decided)
        self._message = steps = self._steps(rows, kinds, self._ids, self._indices, self._notes)
        if self.unanswered == decisions:
            at = ~rows.done if 1 in flags[count - decisions :] else slice(count - decisions, None)
            self.asking = self._ids[at].tobytes()
        if hidden:
            steps = steps[steps.kind != NOTHING]
            notes = map(self._notes.__getitem__, sorted(self._notes))
            steps._notes = dict(zip(steps._notes, notes, strict=True))
        if self.grouped and self.served and (weight := self._context.options.group_reward_weight):
            steps.reward = steps.reward + weight * steps.group_reward.astype(np.float64)
        return steps if hidden < count else None

    def act(self, episodes: Iterable[int] | None, actions: Actions) -> None:
        """Keep the actions of these waiting episodes. None stands for those in `asking`."""
        if episodes is None:
            started = list(self._fresh.values())
            self._reply, self._waiting, self._fresh, self.unanswered = actions, {}, {}, 0
        else:
            records = list(map(self.waiting.pop, episodes))
            started = [self._fresh.pop(record) for record in records if record in self._fresh]
            self._answer(records, actions)
            self.unanswered -= len(records)
        self.asking, event = b"", table.ONLY_ACTION if self._single_step else table.ACTION
        for index in started:
            self._advance(index, event)
        if self._single_step:  # every episode that waits is FRESH then
            self.agents.action.put(np.array(started), actions)

    def answers(self) -> Actions | None:
        """One action for each decision of the message. Those of no episode get zeros."""
        reply, rows = self._reply, self._rows
        if reply is None and rows is not None and 0 in rows.done.tobytes():
            reply = self._by_record or Actions.zeros(self.spec.actions, len(rows.agent))
            reply = reply.take(~rows.done)
        self._leave_message()
        return reply

    def waiting_rows(self) -> Steps:
        assert self._message is not None
        records, notes = list(self.waiting.values()), self._notes
        notes = {row: dict(notes[old]) for row, old in enumerate(records) if old in notes}
        adjacent = records[-1] - records[0] == len(records) - 1
        at = slice(records[0], records[-1] + 1) if adjacent else np.array(records)
        return select(self._message, at, notes)

    def present(self) -> list[int]:
        """The ids that have an open episode or are parked, by index."""
        return self.agents.playing_or(self.parked)

    def show_parameters(self) -> None:
        """Add `parameters` to the infos of the FIRST rows that were made before anybody set any."""
        for record, index in self._fresh.items():
            self._notes[record].setdefault("parameters", dict(self.agents.each[index].parameters))

    def abandon(self, agents: Collection[int] | None = None) -> Steps | None:
        """Abort these agents' episodes, or all, and return their ABORT rows."""
        known = self.who.index
        chosen = known.values() if agents is None else {known.get(a, NOBODY) for a in agents}
        indices = [index for index in chosen if self.agents.states[index] != IDLE]
        now = max((self.agents.each[index].began for index in indices), default=0.0)
        for index in indices:
            self._fresh.pop(self.waiting.pop(self.agents.episode.item(index), -1), None)
            self.agents.each[index].ended = now
        self.unanswered, self.asking = len(self.waiting), b""
        aborted = [index for index in indices if self._advance(index, table.ABANDON) == ABORT]
        self._context.stats.aborted += len(aborted)
        self.who.end(aborted)
        aborts = self._aborts(aborted)
        self.agents.earlier[indices] = None
        return aborts

    def on_reset(self, parameters: dict[str, Any]) -> None:
        """Note a RESET, after `abandon`. It lands in mid-step and runs pending actions as zeros."""
        self.starts.suspects = {*self.who.index, *self.who.former, *self.starts.early}
        self.error = None
        for agent in self.agents.each:
            agent.parameters = parameters
        self._leave_message()

    def reissue(self) -> Steps | None:
        """Give the unplayed episodes new ids. Returns the ABORTs of the old ones."""
        assert self._rows is not None
        aborts = self._aborts(list(self._fresh.values()))
        self._ids, self._waiting, self.asking = self._ids.copy(), {}, b""
        for record, index in self._fresh.items():
            self._ids[record] = self.agents.episode[index] = self._context.next_episode
            self._waiting[self._context.next_episode] = record
            self._context.next_episode += 1
        self._message = self._steps(self._rows, self._kinds, self._ids, self._indices, self._notes)
        return aborts

    def _advance(self, index: int, event: str) -> int:
        """The only place where a state changes. Returns what to report."""
        states = self.agents.states
        states[index], kind = TRANSITIONS[states[index], event]
        return kind

    def _turns(
        self, rows: Rows, flags: bytes, early: Collection[int]
    ) -> list[tuple[bool, Any, Sequence[int]]]:
        """The records in turns of terminals or decisions, with no agent twice in one turn.

        A turn is a flag that is true for terminals, an index for numpy, and a list of its records.
        """
        agents, ends, count = rows.agent, flags.count(1), len(flags)
        usual, rest = not early and 1 not in flags[ends:], agents[ends:]  # terminals come first
        if usual and (rest.tobytes() in self.agents.deciders or _distinct(rest.tolist())):
            turns = (True, slice(ends), range(ends)), (False, slice(ends, None), range(ends, count))
            return [turn for turn in turns if turn[2]]
        latest: dict[int, int] = {}
        by_turn: dict[int, list[int]] = {}
        for record, agent in enumerate(agents.tolist()):
            turn = latest.get(agent, -1) + 1  # terminals take the even ones
            if turn and turn % 2 == 0 and not flags[record]:
                raise PlayerError(
                    f"Agent {agent} of {self.spec.name!r} asked for two decisions in one message, "
                    "which ML-Agents never does. Check that its package is unmodified."
                )
            latest[agent] = turn = turn + (turn % 2 == flags[record])
            if agent in early and not flags[record]:
                self._kinds[record] = NOTHING
                self._context.stats.early_decisions += 1
            else:
                by_turn.setdefault(turn, []).append(record)
        return [(not turn % 2, np.array(own), own) for turn, own in sorted(by_turn.items())]

    def _read_decisions(self, rows: Rows, at: Any, records: Sequence[int], now: float) -> Array:
        agents, given = self.agents, rows.agent[at]
        ids, indices, array, own = agents.deciders.get(given.tobytes()) or agents.identify(
            given, rows.group[at], now, self.parameters
        )
        idle, repeating = [], []
        for found in _NOT_PLAYING.finditer(agents.state_array[own].tobytes()):
            record, index = records[place := found.start()], indices[place]
            if agents.states[index] == IDLE:
                idle.append((record, ids[place], index))
            else:
                self._kinds[record] = self._advance(index, table.DECISION)
                if agents.states[index] == table.REPEATING:
                    repeating.append(record)
        if idle:
            self._open(rows, idle, now)
        self._ids[at], self._indices[at] = agents.episode[own], array
        agents.length[own] += _ONE
        agents.returns[own] += rows.reward[at]
        if self.grouped:
            agents.group_returns[own] += rows.group_reward[at]
        if repeating:
            self._repeat(repeating)
        return array

    def _open(self, rows: Rows, decisions: list[tuple[int, int, int]], now: float) -> None:
        """Open an episode for each of these decisions, given as its record, id and index."""
        agents = self.agents
        package, context, reward = self._package, self._context, rows.reward
        plain = not (package.present or self.starts.suspects or self.starts.early or self.grouped)
        plain &= not context.shows_parameters
        episode, begun = context.next_episode, len(self._fresh)
        for record, agent, index in decisions:
            event = table.DECISION if plain else self.starts.event(agent)
            self._kinds[record] = kind = self._advance(index, event)
            if event is table.PARKED_DECISION:
                self.parked.append(agent)
                continue
            # The reward that comes with a first observation belongs to no action.
            info = {"clean_start": True, "reward_before_start": reward.item(record)}
            agents.length[index], agents.returns[index], reward[record] = -1, 0.0, 0.0
            agents.each[index].began, agents.episode[index], episode = now, episode, episode + 1
            if not plain:
                own, group_reward = agents.each[index], rows.group_reward.item(record)
                agents.group_returns[index] = rows.group_reward[record] = 0.0
                self.starts.describe(agent, own, group_reward, info)
                if context.shows_parameters:
                    info["parameters"] = dict(own.parameters)
            if kind == FIRST:
                self._notes[record], self._fresh[record] = info, index
        context.next_episode = episode
        context.stats.begun += len(self._fresh) - begun
        self.starts.hooked &= not plain

    def _repeat(self, records: list[int]) -> None:
        agents = self.agents
        indices = self._indices.take(records)
        self._answer(records, agents.action.take(indices))
        index = indices[agents.length.take(indices).argmax()]
        repeats, limit = agents.length.item(index), self._context.options.max_repeats
        self.repeats = max(self.repeats, repeats)
        if repeats > limit:
            self.error = SceneError(
                f"With single_step=True, agent {self.who.agents[index].id} of {self.spec.name!r} "
                f"asked for {repeats} more decisions and has not ended its episode. If its "
                "episodes take several actions, leave single_step off; if they are that long, "
                f"raise max_repeats from {limit}."
            )

    def _read_terminals(
        self, rows: Rows, at: Any, records: Sequence[int], now: float, *, late: bool
    ) -> None:
        """End the episodes. With `late`, the agents may have decided earlier in this message."""
        agents, known, finished = rows.agent[at].tolist(), self.who.index, []
        self.starts.suspects.difference_update(agents)
        restarted = self._package.restarted() if self._package.present and not late else ()
        for record, agent in zip(records, agents, strict=True):
            index = known.get(agent, NOBODY)
            own, was_open = self.agents.each[index], self.agents.states[index] != IDLE
            own.parameters = self.parameters  # EndEpisode has begun the next episode already
            if was_open:
                own.ended, self.agents.earlier[index] = now, None
                if late:
                    self._withdraw(rows, record, index)
            event = table.ABANDON if was_open and agent in restarted else table.TERMINAL
            self._kinds[record] = kind = self._advance(index, event)
            if kind == LAST:
                finished.append((record, index))
                continue
            if kind == ABORT:  # its arena was restarted for another member, and took no action
                self._ids[record], self._indices[record] = self.agents.episode.item(index), index
                rows.reward[record] = rows.group_reward[record] = rows.interrupted[record] = 0
                self._notes[record] = {"aborted": True}
                self._context.stats.aborted += 1
                continue
            self._context.stats.phantoms += was_open or agent not in self._package.between
            if index == NOBODY:
                self.who.remember(agent)
                self._opening.keep(agent, self.parameters)
                self.starts.early.pop(agent, None)
        if finished:
            self._finish(rows, finished, now)

    def _withdraw(self, rows: Rows, terminal: int, index: int) -> None:
        """A decision that its terminal follows in one message gets no row, and no action."""
        agents = self.agents
        own = (rows.agent[:terminal] == rows.agent[terminal]) & ~rows.done[:terminal]
        decision = own.tobytes().rfind(1)
        if decision >= 0 and self._kinds[decision] != NOTHING:
            self._context.stats.begun -= agents.states[index] == FRESH
            self._kinds[decision] = NOTHING
            self._notes.pop(decision, None)
            self._fresh.pop(decision, None)
            agents.length[index] -= 1
            agents.returns[index] -= rows.reward.item(decision)
            agents.group_returns[index] -= rows.group_reward.item(decision)
            rows.reward[terminal] += rows.reward[decision]
            rows.group_reward[terminal] += rows.group_reward[decision]

    def _finish(self, rows: Rows, finished: list[tuple[int, int]], now: float) -> None:
        """Make the LAST rows, each from its record and index, and add them to the metrics."""
        agents = self.agents
        context, package = self._context, self._package
        weight, timed = context.options.group_reward_weight or 0, context.options.episode_stats
        counted, group = self.served and not context.options.by_group, 0.0
        totals = context.metrics.finished[self.spec.name] if counted else Finished()
        for record, index in finished:
            self._ids[record], self._indices[record] = agents.episode.item(index), index
            info: Info = {}
            self._notes[record] = info
            own = agents.returns.item(index) + rows.reward.item(record)
            length = agents.length.item(index) + 1
            if self.grouped:
                group = agents.group_returns.item(index) + rows.group_reward.item(record)
                totals.grouped += 1
                totals.group_returns += group
            if package.present:
                info |= package.last_info(rows.agent.item(record), rows.interrupted.item(record))
                self.who.end([index])
            if self._single_step:
                info["repeats"], length = length - 1, 1
                if info["repeats"]:
                    rows.reward[record], rows.group_reward[record] = own, group
            if timed:
                seconds = round(now - agents.each[index].began, 6)
                info["episode"] = {"r": own + weight * group, "l": length, "t": seconds}
            totals.returns += own + weight * group
            totals.lengths += length
        totals.count += len(finished)
        context.stats.finished += len(finished)

    def _remember(self, rows: Rows, decided: list[Array]) -> None:
        """An ABORT repeats its episode's latest record, which may be in an earlier message."""
        agents = self.agents
        if agents.newest and len(agents.states) - agents.states.count(IDLE) > self.unanswered:
            message, indices = agents.newest
            agents.earlier[indices[agents.state_array.take(indices) != IDLE]] = message
        agents.newest = None
        if decided:
            agents.newest = rows, decided[0] if len(decided) == 1 else np.concatenate(decided)

    def _aborts(self, indices: list[int]) -> Steps | None:
        parts = []
        for rows, at in self.agents.latest_records(indices):
            rows.reward[:] = rows.group_reward[:] = 0.0
            kinds = bytearray([ABORT] * len(at))
            notes = {row: {"aborted": True} for row in range(len(at))}
            parts.append(self._steps(rows, kinds, self.agents.episode[at], at, notes))
        return join(parts) if parts else None

    def _steps(
        self, rows: Rows, kinds: bytearray, ids: Array, indices: Array, notes: dict[int, Info]
    ) -> Steps:
        return Steps(
            ids,
            np.frombuffer(self._player_bytes * len(kinds), np.int32),
            rows.agent,
            np.frombuffer(kinds, np.int8),
            rows.obs,
            rows.reward,
            rows.group_reward,
            rows.group,
            rows.interrupted & rows.done,
            rows.allowed,
            np.frombuffer(kinds.translate(_WAITS), bool),
            notes,
            indices,
        )

    def _answer(self, records: list[int], actions: Actions) -> None:
        if self._by_record is None:
            self._by_record = Actions.zeros(self.spec.actions, len(self._ids))
        self._by_record.put(records, actions)


def _distinct(agents: list[int]) -> bool:
    return len(set(agents)) == len(agents)
