"""Runs the table over one behavior of one player, and gathers the actions for the reply.

A record is a decision or a terminal as Unity sent it, and a row is what we report. There is no I/O
or clock here.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from unitybridge._engine import checks, table
from unitybridge._engine.context import Context
from unitybridge._engine.exchange import Exchange, abort_rows
from unitybridge._engine.identity import Identities, Traits
from unitybridge._engine.package import Package
from unitybridge._engine.source_channels import SourceChannels
from unitybridge._engine.starts import Starts
from unitybridge._engine.table import ABORT, FIRST, FRESH, IDLE, LAST, NOTHING, PLAYING, REPEATING
from unitybridge._engine.tracked_agent import TrackedAgent
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import CheckedActions
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Info, Steps


class Tracker:
    """Where each of the behavior's agents stands.

    Attributes:
        agents: by index.
        repeats: the most decisions that one action has answered, under single_step.
        grouped: whether any group reward has come.

    These are about the latest message:
        waiting: by episode, the agents that still wait for an action, in wire order.
        parked: the ids whose decision belongs to no episode.
        finished, phantoms: how many episodes it ended with a LAST row, and how many as phantoms.
        error: why it cannot be played on from, if so.
    """

    _exchange: Exchange

    def __init__(
        self,
        spec: BehaviorSpec,
        player: int,
        who: Identities,
        package: Package,
        channels: SourceChannels,
        context: Context,
    ) -> None:
        self.spec, self.player, self.who = spec, player, who
        self.served = spec.name in context.behaviors.served
        self.agents: list[TrackedAgent] = []
        self.repeats, self.grouped = 0, False
        self.waiting: dict[int, TrackedAgent] = {}
        self.parked: list[int] = []
        self.finished = self.phantoms = 0
        self.error: SceneError | None = None
        self._package, self._channels, self._context = package, channels, context
        self._single_step = self.served and context.options.single_step
        self._needs_reply = False
        plays_out = self._single_step and not context.options.scene_reset
        self.starts = Starts(package, plays_out=plays_out)
        self._track_new_indices()

    def read(
        self, message: Rows, now: float, early: Collection[int], *, after_reset: bool
    ) -> Steps | None:
        """Move each agent by its records, and return the rows that they give.

        The decisions of the `early` ids get zeros, and their episodes start at their next ones.
        """
        ids = message.agent.tolist()
        self._exchange = Exchange(message, self.player, self.spec.actions)
        self._needs_reply, self.error, self.finished, self.phantoms = True, None, 0, 0
        self.grouped = self.grouped or any(message.group_reward.tolist())
        if after_reset:  # a scene can make new agents while it handles the RESET
            self.starts.disturbed |= set(ids) - self.who.index.keys() - self.who.former.keys()

        # Terminals come first, since they free the indices that new ids may take.
        terminals, decisions, late_terminals = self._split(ids, message.done.tolist())
        for record in terminals:
            self._end(ids[record], record, now)
        for agent_id in decisions.keys() & early:
            self.starts.note_early(agent_id, message, decisions.pop(agent_id))
            self._context.stats.early_decisions += 1
        self._admit(decisions, now)
        self._refuse_unsent_actions(decisions, now)
        self._decide(decisions, now)
        for record in late_terminals:
            self._withdraw_decision(ids[record], record)
            self._end(ids[record], record, now)

        self._context.stats.finished += self.finished
        reported = self._exchange.reported()
        return self._steps(reported) if reported else None

    def act(self, episodes: Sequence[int], actions: CheckedActions) -> None:
        """Keep one action for each of these waiting episodes."""
        agents = [self.waiting.pop(episode) for episode in episodes]
        self._exchange.actions.put(np.array([agent.record for agent in agents]), actions)
        for row, agent in enumerate(agents):
            if self._single_step:
                agent.advance(table.ONLY_ACTION)
                agent.action = actions.take(row)
            elif agent.state == FRESH:
                agent.advance(table.ACTION)

    def reply(self) -> CheckedActions | None:
        """The actions for the player's latest message, if that had decisions of this behavior."""
        if self._needs_reply and self.starts.discards:
            self._exchange.answer_with_defaults()
        actions = self._exchange.reply() if self._needs_reply else None
        self._needs_reply, self.parked = False, []
        return actions

    def waiting_rows(self) -> Steps:
        return self._steps([agent.record for agent in self.waiting.values()])

    def fresh(self) -> list[TrackedAgent]:
        """The agents whose episode has had no action. They all wait for one."""
        return [agent for agent in self.waiting.values() if agent.state == FRESH]

    def has_acted(self) -> bool:
        """Whether an open episode has had an action."""
        return any(agent.state in (PLAYING, REPEATING) for agent in self.agents)

    def present(self) -> list[int]:
        """The ids that have an open episode or are parked, by index."""
        parked = set(self.parked)
        return [self.id_of(a) for a in self.agents if a.state != IDLE or self.id_of(a) in parked]

    def id_of(self, agent: TrackedAgent) -> int:
        return self.who.agents[agent.index].id

    def show_parameters(self) -> None:
        """Add `parameters` to the infos of the FIRST rows that were made before anybody set any."""
        for agent in self.fresh():
            if agent.first_parameters is not None:
                agent.first_info.setdefault("parameters", dict(agent.first_parameters))

    def abandon(self, ids: Collection[int] | None = None) -> Steps | None:
        """Abort the episodes of these ids, or of all, and return their ABORT rows."""
        playing = [agent for agent in self.agents if agent.state != IDLE]
        chosen = [agent for agent in playing if ids is None or self.id_of(agent) in ids]
        aborted = [agent for agent in chosen if agent.advance(table.ABANDON) == ABORT]
        aborts = abort_rows(aborted, self.player, self.spec.actions)
        latest_begin = max((agent.began for agent in chosen), default=0.0)
        for agent in chosen:
            self.waiting.pop(agent.episode, None)
            agent.close(latest_begin)
        self.who.end([agent.index for agent in aborted])
        self._context.stats.aborted += len(aborted)
        return aborts

    def discard(self, *, all_must_end: bool) -> Steps | None:
        """Have the open episodes played out, and return their ABORT rows."""
        playing = [agent for agent in self.agents if agent.state != IDLE]
        aborted = [agent for agent in playing if agent.advance(table.DISCARD) == ABORT]
        self._context.stats.aborted += len(aborted)
        self.waiting, self.starts.discards = {}, True
        for agent in self.agents:
            agent.must_end = all_must_end
        return abort_rows(aborted, self.player, self.spec.actions)

    def on_reset(self, *, mid_game: bool) -> None:
        """Note a RESET, after `abandon`. It lands in mid-step and runs pending actions as zeros."""
        self.starts.disturbed = {*self.who.index, *self.who.former, *self.starts.early}
        self._needs_reply, self.parked, self.error = False, [], None
        self.starts.mid_game, self.starts.discards = mid_game, False
        for agent in self.agents:
            agent.parameters, agent.has_repeated = self._channels.parameters, False

    def reissue(self) -> Steps | None:
        """Give the episodes, which are all unplayed, new ids. Returns the old ones' ABORTs."""
        fresh = self.fresh()
        aborts = abort_rows(fresh, self.player, self.spec.actions)
        for agent in fresh:
            agent.episode = self._context.new_episode()
            self._exchange.report(agent.record, FIRST, agent)
        self.waiting = {agent.episode: agent for agent in fresh}
        return aborts

    def _split(
        self, ids: list[int], done: list[bool]
    ) -> tuple[list[int], dict[int, int], list[int]]:
        """The records that are terminals, the decisions by id, and the terminals that are late.

        A terminal is late if its own agent's decision comes before it in the message.
        """
        terminals: list[int] = []
        decisions: dict[int, int] = {}
        late_terminals: list[int] = []
        for record, agent_id in enumerate(ids):
            if done[record]:
                (late_terminals if agent_id in decisions else terminals).append(record)
            elif agent_id in decisions:
                raise PlayerError(
                    f"Agent {agent_id} of {self.spec.name!r} asked for two decisions in one "
                    "message, which ML-Agents never does. Check that its package is unmodified."
                )
            else:
                decisions[agent_id] = record
        return terminals, decisions, late_terminals

    def _admit(self, decisions: dict[int, int], now: float) -> None:
        """Give an index to each deciding id that has none."""
        who, hooked, groups = self.who, self._package.hooked, self._exchange.message.group
        newcomers = {
            agent_id: Traits(self._package.name_of(agent_id), groups.item(record))
            for agent_id, record in decisions.items()
            if agent_id not in who.index
        }
        if not newcomers:
            return
        # These agents may have left. The package would have said so of one that has it.
        idle = {self.id_of(agent): agent for agent in self.agents if agent.state == IDLE}
        away = {key: idle[key] for key in idle if key not in decisions and key not in hooked}
        who.admit(newcomers, {a.index: (a.began, a.ended) for a in away.values()}, now)
        self._track_new_indices()
        for agent_id in newcomers:
            self.agents[who.index[agent_id]].has_new_id = True

    def _track_new_indices(self) -> None:
        for index in range(len(self.agents), len(self.who.agents)):
            self.agents.append(TrackedAgent(index, self._channels.parameters_at_reset))

    def _refuse_unsent_actions(self, decisions: dict[int, int], now: float) -> None:
        """Take out the first decision of a one-action episode that zeros may have played already.

        A Decision Requester acts between decisions by default, with zeros before the first one.
        The wire's only sign of that is an episode with more decisions, whose terminal came alone.
        """
        if not (self._single_step and self._context.options.actions_between_decisions):
            return
        for agent_id in decisions.keys() - self._package.hooked.keys():
            agent = self.agents[self.who.index[agent_id]]
            came_alone = agent.state == IDLE and agent.has_repeated and agent.ended < now
            if came_alone and not self.starts.discards:
                del decisions[agent_id]
                self.error = checks.unsent_action(agent_id, self.spec)

    def _decide(self, decisions: dict[int, int], now: float) -> None:
        exchange, message, index_of = self._exchange, self._exchange.message, self.who.index
        rewards, group_rewards = message.reward.tolist(), message.group_reward.tolist()
        for agent_id, record in decisions.items():
            agent = self.agents[index_of[agent_id]]
            agent.message, agent.record = message, record
            if agent.state == IDLE:
                kind = self._begin(agent, agent_id, now)
            else:
                kind = agent.advance(table.DECISION)
                agent.length += 1
                agent.reward += rewards[record]
                agent.group_reward += group_rewards[record]
            if kind != NOTHING:
                exchange.report(record, kind, agent)
                self.waiting[agent.episode] = agent
            elif agent.state == REPEATING:
                self._repeat(agent)

    def _begin(self, agent: TrackedAgent, agent_id: int, now: float) -> int:
        """Take the decision of an agent that has no open episode. Returns what to report."""
        context, message, record = self._context, self._exchange.message, agent.record
        event = self.starts.event(agent_id)
        kind = agent.advance(event)
        if event == table.PARKED_DECISION:
            self.parked.append(agent_id)
            return kind
        agent.open(context.new_episode(), now)
        agent.first_info = self.starts.describe(agent_id, agent, message)
        agent.first_parameters = self._first_parameters(agent, agent_id)
        if context.shows_parameters and agent.first_parameters is not None:
            agent.first_info["parameters"] = dict(agent.first_parameters)
        # The reward that comes with a first observation belongs to no action.
        message.reward[record] = message.group_reward[record] = 0.0
        if kind == FIRST:
            self._exchange.infos[record] = agent.first_info
            context.stats.begun += 1
        return kind

    def _first_parameters(self, agent: TrackedAgent, agent_id: int) -> Mapping[str, Any] | None:
        """Only the package says when an episode began. Without it, they must not have changed."""
        if (hooked := self._package.hooked.get(agent_id)) and hooked.parameters is not None:
            agent.parameters = hooked.parameters
            return hooked.parameters
        earliest = self._channels.parameters_at_reset if agent.has_new_id else agent.parameters
        return earliest if earliest is self._channels.parameters else None

    def _repeat(self, agent: TrackedAgent) -> None:
        assert agent.action is not None
        self._exchange.actions.put(agent.record, agent.action)
        self.repeats = max(self.repeats, agent.length)
        limit = self._context.options.max_repeats
        if agent.length > limit and self.error is None:
            self.error = SceneError(
                f"With single_step=True, agent {self.id_of(agent)} of {self.spec.name!r} asked for "
                f"{agent.length} more decisions and has not ended its episode. If its episodes "
                "take several actions, leave single_step off; if they are that long, raise "
                f"max_repeats from {limit}."
            )

    def _withdraw_decision(self, agent_id: int, terminal: int) -> None:
        """A decision that its terminal follows gets no row, and the terminal gets its reward."""
        if agent_id not in self.who.index:
            return
        agent, message = self.agents[self.who.index[agent_id]], self._exchange.message
        if self.waiting.pop(agent.episode, None) is None:
            return
        self._exchange.take_back(agent.record)
        if agent.state == FRESH:
            self._context.stats.begun -= 1
        agent.length -= 1
        agent.reward -= message.reward.item(agent.record)
        agent.group_reward -= message.group_reward.item(agent.record)
        message.reward[terminal] += message.reward[agent.record]
        message.group_reward[terminal] += message.group_reward[agent.record]

    def _end(self, agent_id: int, record: int, now: float) -> None:
        self.starts.disturbed.discard(agent_id)
        agent = self.agents[self.who.index[agent_id]] if agent_id in self.who.index else None
        if agent is None:
            self.who.remember(agent_id)
            self.starts.early.pop(agent_id, None)
        else:
            agent.parameters = self._channels.parameters  # EndEpisode has begun the next episode
            agent.has_new_id = agent.must_end = False
        if agent is None or agent.state == IDLE:
            if agent_id not in self._package.between:
                self.phantoms += 1
            return

        exchange, message = self._exchange, self._exchange.message
        decided_here = agent.message is message
        restarted = self._package.restarted(agent_id) and not decided_here
        kind = agent.advance(table.ABANDON if restarted else table.TERMINAL)
        agent.close(now)
        agent.has_repeated = self._single_step and agent.length > 0
        if kind == NOTHING:
            self.phantoms += 1
            return
        exchange.report(record, kind, agent)
        if kind == LAST:
            exchange.infos[record] = self._finish(agent, record)
        else:  # its arena was restarted for another member, and took no action
            exchange.infos[record] = {"aborted": True}
            message.reward[record] = message.group_reward[record] = 0.0
            message.interrupted[record] = False
            self._context.stats.aborted += 1

    def _finish(self, agent: TrackedAgent, record: int) -> Info:
        """Count an episode that has had its terminal, and return the info of its LAST row."""
        options, message = self._context.options, self._exchange.message
        reward = agent.reward + message.reward.item(record)
        group_reward = agent.group_reward + message.group_reward.item(record)
        total = reward + options.group_reward_weight * group_reward
        length = 1 if self._single_step else agent.length + 1
        info: Info = {}
        if self._package.present:
            info |= self._package.last_info(self.id_of(agent), message.interrupted.item(record))
            self.who.end([agent.index])
        if self._single_step:  # the one action has earned all the episode's reward
            info["repeats"] = agent.length
            message.reward[record], message.group_reward[record] = reward, group_reward
        if options.episode_stats:
            info["episode"] = {"r": total, "l": length, "t": round(agent.ended - agent.began, 6)}
        if self.served and not options.by_group:
            totals = self._context.metrics.finished[self.spec.name]
            totals.add(total, length, group_reward if self.grouped else None)
        for watcher in self._context.metrics.watchers if self.served else ():
            watcher.on_episode(self.spec.name, reward)
        self.finished += 1
        self.starts.mid_game = False
        return info

    def _steps(self, records: list[int]) -> Steps:
        steps = self._exchange.steps(records)
        if self.served and self.grouped and (weight := self._context.options.group_reward_weight):
            steps.reward = steps.reward + weight * steps.group_reward.astype(np.float64)
        return steps
