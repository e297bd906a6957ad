"""One behavior's share of one message: the rows that it gives, and the actions that answer it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from unitybridge._engine.table import ABORT, MID, NOTHING
from unitybridge._engine.tracked_agent import TrackedAgent
from unitybridge._protocol.rows import Rows
from unitybridge._values.actions import CheckedActions, by_branch
from unitybridge._values.specs import ActionSpec
from unitybridge._values.steps import Info, Steps, join


class Exchange:
    """Each list and array has an entry for each of the message's records.

    A record gives no row until it is reported, and a decision gets zeros until it is given more.
    """

    def __init__(self, message: Rows, player: int, actions: ActionSpec) -> None:
        count = len(message.agent)
        self.message, self._player, self._spec = message, player, actions
        self.kinds = [NOTHING] * count
        self.infos: dict[int, Info] = {}
        self.actions = CheckedActions.zeros(actions, count)
        self._episodes = [-1] * count
        self._indices = [-1] * count

    def report(self, record: int, kind: int, agent: TrackedAgent) -> None:
        self.kinds[record] = kind
        self._episodes[record] = agent.episode
        self._indices[record] = agent.index

    def take_back(self, record: int) -> None:
        self.kinds[record] = NOTHING
        self.infos.pop(record, None)

    def reported(self) -> list[int]:
        return [record for record, kind in enumerate(self.kinds) if kind != NOTHING]

    def steps(self, records: list[int]) -> Steps:
        """The rows of these records, which are in wire order. They share the message's arrays."""
        message, infos = self.message, self.infos
        kinds = np.array(self.kinds, np.int8)
        episodes, indices = np.array(self._episodes, np.int64), np.array(self._indices, np.int64)
        if len(records) < len(kinds):
            message = message.take(np.array(records))
            kinds, episodes, indices = kinds[records], episodes[records], indices[records]
            infos = {row: infos[record] for row, record in enumerate(records) if record in infos}
        return Steps(
            episode=episodes,
            player=np.array([self._player] * len(records), np.int32),
            agent=message.agent,
            kind=kinds,
            obs=message.obs,
            reward=message.reward,
            group_reward=message.group_reward,
            group=message.group,
            truncated=message.interrupted & message.done,
            action_mask=message.allowed,
            waiting=kinds <= MID,
            info_by_row=dict(infos),
            index=indices,
        )

    def answer_with_defaults(self) -> None:
        """Give every decision zeros, but the first allowed choice where a mask forbids that."""
        self.actions = CheckedActions.zeros(self._spec, len(self.kinds))
        if self.message.allowed is not None:
            for branch, allowed in enumerate(by_branch(self.message.allowed, self._spec.branches)):
                self.actions.discrete[:, branch] = allowed.argmax(1)

    def reply(self) -> CheckedActions | None:
        """One action for each decision, or None if there is no decision."""
        decisions = [record for record, done in enumerate(self.message.done.tolist()) if not done]
        if len(decisions) == len(self.kinds):
            return self.actions
        return self.actions.take(decisions) if decisions else None


def abort_rows(agents: Iterable[TrackedAgent], player: int, actions: ActionSpec) -> Steps | None:
    """An ABORT repeats its episode's latest decision, which may be in an earlier message."""
    by_message: defaultdict[Rows, list[TrackedAgent]] = defaultdict(list)
    for agent in sorted(agents, key=lambda agent: (agent.record, agent.episode)):
        assert agent.message is not None
        by_message[agent.message].append(agent)
    parts = []
    for message, own in by_message.items():
        exchange = Exchange(message, player, actions)
        for agent in own:
            exchange.report(agent.record, ABORT, agent)
            exchange.infos[agent.record] = {"aborted": True}
        steps = exchange.steps(exchange.reported())
        steps.reward, steps.group_reward = np.zeros((2, len(steps)), np.float32)
        parts.append(steps)
    return join(parts) if parts else None
