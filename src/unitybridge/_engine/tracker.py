"""Runs the table over one behavior of one player, and gathers the actions for the reply.

Agents are kept in arrays by index, so that one message moves all of them at once. A record is a
decision or a terminal as Unity sent it, and a row is what we report. There is no I/O or clock here.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, Final

import numpy as np

from unitybridge._engine import table
from unitybridge._engine.context import Context
from unitybridge._engine.identity import Identities
from unitybridge._engine.package import Package
from unitybridge._engine.table import ABORT, FIRST, FRESH, IDLE, LAST, MID, NOTHING
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import Actions
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Array, Info, Steps, join

_NOBODY: Final = -1  # the index of an id that has none. The arrays end in an entry that stays IDLE
_NONE: Final[Array] = np.zeros(0, np.intp)
_WAITS: Final = bytes(kind <= MID for kind in range(256))
_COLUMNS: Final = {
    "_state": np.int8,
    "_episode": np.int64,  # the id of the open episode, or of the last one
    "_message": object,  # the Rows that hold the open episode's latest record
    "_record": np.intp,  # and which record that is
    "_began": np.float64,
    "_ended": np.float64,
    "_return": np.float64,  # this and the next two cover the records after the first
    "_group_return": np.float64,
    "_length": np.int64,
    "_parameters": object,  # what Unity had been sent when the open or the next episode began
}


class Tracker:
    """Where each of the behavior's agents stands.

    Attributes:
        unanswered: how many episodes wait for an action.
        asking: their ids in wire order as bytes, if they are all of the message's decisions.
        parked: the ids whose decision in this message belongs to no episode.
        hooked: false once an agent without the Unity package's hooks has begun.
        parameters: the environment parameters that Unity has been sent.
        repeats: the most decisions that one action has answered, under single_step.
        grouped: whether this message has any group reward.
        error: why this message cannot be played on from, if so.
    """

    _state: Array
    _episode: Array
    _message: Array
    _record: Array
    _began: Array
    _ended: Array
    _return: Array
    _group_return: Array
    _length: Array
    _parameters: Array
    # These are about the current message. The arrays and the notes go by record.
    _rows: Rows | None
    _kinds: Array
    _ids: Array
    _indices: Array
    _notes: dict[int, Info]
    _asking: Array
    _waiting: dict[int, int] | None
    _by_record: Actions | None
    _reply: Actions | None

    def __init__(
        self, spec: BehaviorSpec, player: int, who: Identities, package: Package, context: Context
    ) -> None:
        self.spec, self.player, self.who = spec, player, who
        self.served = spec.name in context.behaviors.served
        self.hooked, self.grouped, self.repeats = True, False, 0
        self.parameters: dict[str, Any] = {}
        self.error: SceneError | None = None
        self._package, self._context, self._has_groups = package, context, False
        self._single_step = self.served and context.options.single_step
        self._suspects: set[int] = set()  # the ids whose next episode a RESET may have disturbed
        self._early: dict[int, tuple[float, float, Any]] = {}  # each one's rewards and parameters
        self._known: tuple[bytes, Array] = b"", _NONE  # the last deciders' ids, and their indices
        vars(self).update({name: np.zeros(0, kind) for name, kind in _COLUMNS.items()})
        self._repeated = Actions.zeros(spec.actions, 0)
        self._grow()
        self._leave_message()

    @property
    def states(self) -> bytes:
        return self._state.tobytes()

    @property
    def waiting(self) -> dict[int, int]:
        """The record of each episode that waits for an action, in wire order."""
        if self._waiting is None:
            records = self._asking
            self._waiting = dict(zip(self._ids[records].tolist(), records.tolist(), strict=True))
        return self._waiting

    def read(
        self, rows: Rows, now: float, early: Collection[int], *, after_reset: bool
    ) -> Steps | None:
        """Move each agent by its records. The result is made of the arrays of `rows`.

        The decisions of the `early` ids get zeros, and their episodes start at their next ones.
        """
        if after_reset:  # a scene can make new agents while it handles the RESET
            self._suspects |= (
                {*rows.agent.tolist()} - self.who.index.keys() - self.who.former.keys()
            )
        count = len(rows.agent)
        self._rows, self.error, self._notes = rows, None, {}
        self._kinds, self._ids = np.empty(count, np.int8), np.empty(count, np.int64)
        self._indices = np.empty(count, np.intp)
        self.grouped = rows.group_reward.tobytes() != bytes(rows.group_reward.nbytes)
        for terminals, records in self._in_turn(rows):
            if early and not terminals:
                records = self._put_off(rows, records, early)
            (self._read_terminals if terminals else self._read_decisions)(rows, records, now)
        steps = self._steps(rows, self._kinds, self._ids, self._indices, self._notes)
        self._asking, self._waiting = steps.waiting.nonzero()[0], None
        self.unanswered = len(self._asking)
        if self.unanswered == rows.done.tobytes().count(0):
            self.asking = self._ids.take(self._asking).tobytes()
        hidden = self._kinds.tobytes().count(NOTHING)
        if hidden:
            steps = steps[self._kinds != NOTHING]
            notes = map(self._notes.__getitem__, sorted(self._notes))
            steps._notes = dict(zip(steps._notes, notes, strict=True))
        if self.grouped and (weight := self._context.options.group_reward_weight):
            steps.reward = steps.reward + weight * steps.group_reward.astype(np.float64)
        return steps if hidden < count else None

    def act(self, episodes: Iterable[int] | None, actions: Actions) -> None:
        """Each of these must be waiting. None stands for those that `asking` names."""
        if episodes is None:
            records, self._reply, self._waiting = self._asking, actions, {}
        else:
            records = np.fromiter(map(self.waiting.pop, episodes), np.intp)
            self._answer(records, actions)
        indices = self._indices.take(records)
        self._advance(indices, table.ONLY_ACTION if self._single_step else table.ACTION)
        if self._single_step:
            self._repeated.put(indices, actions)
        self.unanswered, self.asking = self.unanswered - len(records), b""

    def answers(self) -> Actions | None:
        """One action for each decision of the message. Those of no episode get zeros."""
        reply, rows = self._reply, self._rows
        if reply is None and rows is not None and 0 in rows.done.tobytes():
            reply = self._by_record or Actions.zeros(self.spec.actions, len(rows.agent))
            reply = reply.take(~rows.done)
        self._leave_message()
        return reply

    def waiting_rows(self) -> Steps:
        assert self._rows is not None
        at = np.fromiter(self.waiting.values(), np.intp)
        notes = self._notes
        notes = {row: dict(notes[old]) for row, old in enumerate(at.tolist()) if old in notes}
        rows = self._rows.take(at)
        return self._steps(rows, self._kinds[at], self._ids[at], self._indices[at], notes)

    def newcomers(self, rows: Rows) -> list[int]:
        """The ids that decide for the first time, and not as parked agents."""
        known, flags = self._known[0], rows.done.tobytes()
        if flags.count(0) == len(self._known[1]) and rows.agent.tobytes().endswith(known):
            return []
        unknown = set(rows.agent[~rows.done].tolist()) - self.who.index.keys() - self._early.keys()
        return [a for a in unknown if not (self.who.knows(a) or self._package.ignores(a))]

    def spans(self) -> dict[int, tuple[float, float | None]]:
        """By id, when each agent's latest episode began and, unless it is open, when it ended."""
        times = zip(self.states, self._began.tolist(), self._ended.tolist(), strict=True)
        return {
            agent.id: (began, ended if state == IDLE else None)
            for agent, (state, began, ended) in zip(self.who.agents, times, strict=False)
        }

    def show_parameters(self) -> None:
        """For the FIRST rows that were made before anybody asked for their parameters."""
        for record in self.waiting.values():
            if record in self._notes:
                held = self._parameters[self._indices[record]]
                self._notes[record].setdefault("parameters", dict(held or ()))

    def present(self) -> list[int]:
        """The ids that have an open episode or are parked, by index."""
        agents = zip(self.who.agents, self.states, strict=False)
        parked = set(self.parked)
        return [agent.id for agent, state in agents if state != IDLE or agent.id in parked]

    def agent_of(self, episode: int) -> int | None:
        """The id of the agent whose open or last episode this is."""
        found = ((self._episode == episode) & (self._began > 0)).nonzero()[0]
        return self.who.agents[found[0]].id if len(found) else None

    def abandon(self, agents: Collection[int] | None = None) -> Steps | None:
        """Abort these agents' episodes, or all, and return their ABORT rows."""
        index = self.who.index
        chosen = index.values() if agents is None else {index.get(a, _NOBODY) for a in agents}
        indices = np.fromiter(chosen, np.intp)
        indices = indices[self._state[indices] != IDLE]
        indices = indices[self._episode[indices].argsort()]
        for episode in self._episode[indices].tolist():
            self.waiting.pop(episode, None)
        self.unanswered, self.asking = len(self.waiting), b""
        aborted = indices[self._advance(indices, table.ABANDON)[1] == ABORT]
        self._context.stats.aborted += len(aborted)
        aborts = self._aborts(aborted)
        self._close(indices, self._began.max())
        self.who.end(aborted.tolist())
        return aborts

    def on_reset(self, parameters: dict[str, Any]) -> None:
        """After `abandon`. RESET lands in mid-step, and runs any pending action as zeros."""
        self._suspects, self.error = {*self.who.index, *self.who.former, *self._early}, None
        self._parameters.fill(parameters)
        self._leave_message()

    def reissue(self) -> Steps | None:
        """Give the waiting episodes, all unplayed, new ids. Returns the ABORTs of the old ones."""
        records = np.fromiter(self.waiting.values(), np.intp)
        indices = self._indices[records]
        aborts = self._aborts(indices)
        self._ids[records] = self._episode[indices] = self._new_ids(len(records))
        self._asking, self._waiting, self.asking = records, None, b""
        return aborts

    def _advance(self, indices: Array, event: int | Array) -> tuple[Array, Array]:
        """The only place where a state changes. Returns the states before, and what to report."""
        before = self._state.take(indices)
        after = table.NEXT[event, before]
        if table.MISSING in after.tobytes():
            agent = self.who.agents[indices[after.argmax()]].id
            raise PlayerError(
                f"Agent {agent} of {self.spec.name!r} asked for two decisions in one message, "
                "which ML-Agents never does. Check that its package is unmodified."
            )
        self._state[indices] = after
        return before, table.REPORTED[event, before]

    def _in_turn(self, rows: Rows) -> list[tuple[bool, Array]]:
        """The records in turns of terminals or decisions, with no agent twice in one turn."""
        flags, agents = rows.done.tobytes(), rows.agent
        ends = flags.count(1)
        if 1 not in flags[ends:] and (
            (agents[ends:].tobytes() == self._known[0] or _distinct(agents[ends:]))
            and (ends < 2 or _distinct(agents[:ends]))
        ):
            turns = [(True, np.arange(ends))] if ends else []
            return [*turns, (False, np.arange(ends, len(flags)))] if 0 in flags else turns
        latest: dict[int, int] = {}
        by_turn: dict[int, list[int]] = {}
        for record, agent in enumerate(agents.tolist()):
            turn = latest.get(agent, -1) + 1
            latest[agent] = turn = turn + (turn % 2 == flags[record])  # terminals take even turns
            by_turn.setdefault(turn, []).append(record)
        return [(not turn % 2, np.array(by_turn[turn])) for turn in sorted(by_turn)]

    def _put_off(self, rows: Rows, records: Array, early: Collection[int]) -> Array:
        """Returns the other decisions."""
        chosen = np.isin(rows.agent[records], list(early))
        for record in records[chosen].tolist():
            rewards = rows.reward.item(record), rows.group_reward.item(record)
            self._early[rows.agent.item(record)] = *rewards, self.parameters
            self._kinds[record] = NOTHING
            self._context.stats.early_decisions += 1
        rest: Array = records[~chosen]
        return rest

    def _read_decisions(self, rows: Rows, records: Array, now: float) -> None:
        agents = rows.agent.take(records)
        indices = self._identify(rows, records, agents, now)
        event: int | Array = table.DECISION
        if self._suspects or self._package.members:
            event = np.full(len(records), table.DECISION)
            idle = (self._state.take(indices) == IDLE).nonzero()[0]
            event[idle] = list(map(self._first_event, agents[idle].tolist()))
        before, kinds = self._advance(indices, event)
        self._message[indices], self._record[indices] = rows, records
        self._count(rows, records, indices)
        if IDLE in before.tobytes():
            at = (before == IDLE).nonzero()[0]
            self._open(rows, records.take(at), indices.take(at), kinds.take(at), now)
        if table.REPEATING in before.tobytes():
            at = (before == table.REPEATING).nonzero()[0]
            self._repeat(records.take(at), indices.take(at))
        self._kinds[records], self._indices[records] = kinds, indices
        self._ids[records] = self._episode.take(indices)

    def _identify(self, rows: Rows, records: Array, agents: Array, now: float) -> Array:
        if agents.tobytes() != self._known[0]:
            ids, index, members = agents.tolist(), self.who.index, self._package.members
            if unknown := set(ids) - index.keys():
                newcomers = {
                    agent: (members[agent].name if agent in members else None, group)
                    for agent, group in zip(ids, rows.group[records].tolist(), strict=True)
                    if agent in unknown
                }
                self.who.admit(newcomers, self._vacant(set(ids)), now)
                self._grow()
                self._parameters[[index[agent] for agent in newcomers]] = self.parameters
            self._known = agents.tobytes(), np.fromiter(map(index.__getitem__, ids), np.intp)
        return self._known[1]

    def _vacant(self, present: set[int]) -> dict[int, tuple[float, float]]:
        """The indices whose agents may have left, with the times of their last episodes."""
        agents, members = self.who.agents, self._package.members
        return {
            index: (self._began.item(index), self._ended.item(index))
            for index in (self._state[: len(agents)] == IDLE).nonzero()[0].tolist()
            if agents[index].id not in present and agents[index].id not in members
        }

    def _first_event(self, agent: int) -> int:
        if self._package.ignores(agent):
            return table.IGNORED_DECISION
        drains = self._single_step and not self._context.options.scene_reset
        return table.SPOILT_DECISION if drains and not self._is_clean(agent) else table.DECISION

    def _is_clean(self, agent: int) -> bool:
        return agent not in self._suspects or self._package.began_cleanly(agent)

    def _open(self, rows: Rows, records: Array, indices: Array, kinds: Array, now: float) -> None:
        """For the decisions of agents that had no episode."""
        if NOTHING in kinds.tobytes():
            parked = self._state[indices] == IDLE
            self.parked += rows.agent[records[parked]].tolist()
            records, indices, kinds = records[~parked], indices[~parked], kinds[~parked]
        self._episode[indices], self._began[indices] = self._new_ids(len(indices)), now
        self._return[indices] = self._group_return[indices] = self._length[indices] = 0
        package, suspects, notes = self._package, self._suspects, self._notes
        self.hooked &= not len(records) or bool(package.members or package.left)
        facts = rows.agent.take(records), rows.reward.take(records), rows.group_reward.take(records)
        for record, kind, agent, reward, group_reward in zip(
            records.tolist(), kinds.tolist(), *map(np.ndarray.tolist, facts), strict=True
        ):
            # The rewards that come with a first observation belong to no action.
            info = {"clean_start": True, "reward_before_start": reward}
            if agent in self._early:
                early_reward, early_group_reward, parameters = self._early.pop(agent)
                info |= {"reward_before_start": reward + early_reward, "early_decisions": 1}
                group_reward += early_group_reward
                self._parameters[self.who.index[agent]] = parameters
            if group_reward:
                info["group_reward_before_start"] = group_reward
            if agent in suspects:
                info["clean_start"] = self._is_clean(agent)
                suspects.discard(agent)
            if package.present:
                info |= package.first_info(agent)
                self.hooked &= agent in package.members or agent in package.left
                if agent in package.members and package.members[agent].began:
                    self._parameters[self.who.index[agent]] = package.members[agent].parameters
            if self._context.shows_parameters:
                info["parameters"] = dict(self._parameters[self.who.index[agent]] or ())
            if kind == FIRST:
                notes[record] = info
        rows.reward[records] = rows.group_reward[records] = 0.0
        self._context.stats.begun += kinds.tobytes().count(FIRST)

    def _repeat(self, records: Array, indices: Array) -> None:
        self._answer(records, self._repeated.take(indices))
        index = indices[self._length.take(indices).argmax()]
        repeats, limit = self._length.item(index), self._context.options.max_repeats
        self.repeats = max(self.repeats, repeats)
        if repeats > limit:
            self.error = SceneError(
                f"With single_step=True, agent {self.who.agents[index].id} of {self.spec.name!r} "
                f"asked for {repeats} more decisions and has not ended its episode. If its "
                "episodes take several actions, leave single_step off; if they are that long, "
                f"raise max_repeats from {limit}."
            )

    def _read_terminals(self, rows: Rows, records: Array, now: float) -> None:
        agents, index = rows.agent.take(records).tolist(), self.who.index
        indices = np.array([index.get(agent, _NOBODY) for agent in agents])
        before, kinds = self._advance(indices, table.TERMINAL)
        self._kinds[records], self._indices[records] = kinds, indices
        self._ids[records] = self._episode.take(indices)
        self._count(rows, records, indices)
        self._suspects.difference_update(agents)
        if self.parameters:  # EndEpisode has begun the next episode already
            self._parameters[indices] = self.parameters
        states, stats = before.tobytes(), self._context.stats
        if FRESH in states or table.DECIDING in states:
            at = (before == FRESH) | (before == table.DECIDING)
            self._withdraw(rows, records[at], indices[at])
            stats.begun -= states.count(FRESH)
        if NOTHING in kinds.tobytes():
            for at in (kinds == NOTHING).nonzero()[0].tolist():
                stats.phantoms += states[at] != IDLE or agents[at] not in self._package.between
                if agents[at] not in index:
                    self.who.remember(agents[at])
                    self._early.pop(agents[at], None)
            self._finish(rows, records[kinds == LAST], indices[kinds == LAST], now)
            indices = indices[before != IDLE]
        else:
            self._finish(rows, records, indices, now)
        self._close(indices, now)

    def _withdraw(self, rows: Rows, terminals: Array, indices: Array) -> None:
        """A decision that its terminal follows in one message gets no row, and no action."""
        decisions = self._record[indices]
        self._kinds[decisions] = NOTHING
        self._length[indices] -= 1
        rows.reward[terminals] += rows.reward[decisions]
        rows.group_reward[terminals] += rows.group_reward[decisions]
        for record in decisions.tolist():
            self._notes.pop(record, None)

    def _finish(self, rows: Rows, records: Array, indices: Array, now: float) -> None:
        """For the terminals that are reported."""
        infos: list[Info]
        if self._single_step:
            rows.reward[records] = self._return.take(indices)
            rows.group_reward[records] = self._group_return.take(indices)
            infos = [{"repeats": length - 1} for length in self._length.take(indices).tolist()]
        else:
            infos = [{} for _ in range(len(records))]
        if self._package.present:
            self.who.end(indices.tolist())
            for record, info in zip(records.tolist(), infos, strict=True):
                agent, interrupted = rows.agent.item(record), rows.interrupted.item(record)
                info |= self._package.last_info(agent, interrupted)
        self._notes.update(zip(records.tolist(), infos, strict=True))
        self._context.stats.finished += len(infos)
        if self.served and infos:
            self._sum_up(indices, infos, now)

    def _sum_up(self, indices: Array, infos: list[Info], now: float) -> None:
        """The totals of finished episodes, for `metrics` and `episode_stats`."""
        context, count = self._context, len(infos)
        returns, group = self._return.take(indices), self._group_return.take(indices)
        if weight := context.options.group_reward_weight:
            returns += weight * group
        lengths = [1] * count if self._single_step else self._length.take(indices).tolist()
        total = sum(returns.tolist())
        context.metrics.add("episode/return", total, count)
        context.metrics.add("episode/length", sum(lengths), count)
        if len(context.behaviors.served) > 1:
            context.metrics.add(f"episode/return/{self.spec.name}", total, count)
        if self._has_groups:
            context.metrics.add("episode/group_return", sum(group.tolist()), count)
        if context.options.episode_stats:
            seconds = (now - self._began.take(indices)).round(6).tolist()
            for info, *totals in zip(infos, returns.tolist(), lengths, seconds, strict=True):
                info["episode"] = dict(zip("rlt", totals, strict=True))

    def _count(self, rows: Rows, records: Array, indices: Array) -> None:
        self._length[indices] += 1
        self._return[indices] += rows.reward.take(records)
        if self.grouped:
            self._has_groups = True
            self._group_return[indices] += rows.group_reward.take(records)

    def _close(self, indices: Array, now: float) -> None:
        self._message[indices], self._ended[indices] = None, now

    def _aborts(self, indices: Array) -> Steps | None:
        """Rows that repeat each episode's latest record, whichever message that came in."""
        by_message: dict[Rows, list[int]] = {}
        for index in indices[self._record[indices].argsort(kind="stable")].tolist():
            by_message.setdefault(self._message[index], []).append(index)
        parts = []
        for message, own in by_message.items():
            rows, kinds = message.take(self._record[own]), np.full(len(own), ABORT, np.int8)
            rows.reward[:] = rows.group_reward[:] = 0.0
            notes = {row: {"aborted": True} for row in range(len(own))}
            parts.append(self._steps(rows, kinds, self._episode[own], np.array(own), notes))
        return join(parts) if parts else None

    def _steps(
        self, rows: Rows, kinds: Array, ids: Array, indices: Array, notes: dict[int, Info]
    ) -> Steps:
        players = np.empty(len(ids), np.int32)
        players.fill(self.player)
        return Steps(
            episode=ids.copy(),
            player=players,
            agent=rows.agent.copy(),
            kind=kinds.copy(),
            obs=rows.obs,
            reward=rows.reward,
            group_reward=rows.group_reward,
            group=rows.group,
            truncated=rows.interrupted & rows.done,
            action_mask=rows.allowed,
            waiting=np.frombuffer(bytearray(kinds).translate(_WAITS), bool),
            _notes=notes,
            _index=indices,
        )

    def _new_ids(self, count: int) -> Array:
        self._context.next_episode += count
        return np.arange(self._context.next_episode - count, self._context.next_episode)

    def _answer(self, records: Array, actions: Actions) -> None:
        if self._by_record is None:
            self._by_record = Actions.zeros(self.spec.actions, len(self._ids))
        self._by_record.put(records, actions)

    def _leave_message(self) -> None:
        self.unanswered, self.asking = 0, b""
        self.parked: list[int] = []
        self._rows, self._waiting, self._by_record, self._reply = None, {}, None, None

    def _grow(self) -> None:
        if len(self.who.agents) >= len(self._state):
            more = 2 * len(self.who.agents) + 1 - len(self._state)
            for name, kind in _COLUMNS.items():
                setattr(self, name, np.append(getattr(self, name), np.zeros(more, kind)))
            self._repeated = Actions(*(np.pad(a, [(0, more), (0, 0)]) for a in self._repeated))


def _distinct(agents: Array) -> bool:
    return len(set(agents.tolist())) == len(agents)
