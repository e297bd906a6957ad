"""The short way through the transition table, for agents that keep deciding together."""

from __future__ import annotations

import array
import functools
from typing import Final

import numpy as np

from unitybridge._episodes.columns import Columns
from unitybridge._episodes.episode import Episode, Ledger
from unitybridge._episodes.report import first_info, report_round
from unitybridge._episodes.roster import Roster
from unitybridge._episodes.table import DECISION, RUNNING, TERMINAL, TRANSITIONS
from unitybridge._protocol.rows import Rows
from unitybridge._values.steps import Array, Info, Steps

_CONTINUED: Final = bytes.maketrans(bytes([RUNNING]), bytes(TRANSITIONS[RUNNING, DECISION][:1]))
_RENEWED: Final = int(TRANSITIONS[TRANSITIONS[RUNNING, TERMINAL][0], DECISION][0])


class Crew:
    """All of a behavior's open episodes, in the order in which one message asked for their actions.

    The next message is a round if it has the terminals of some of them, and then a decision from
    each of their agents in that order again. A round costs only what its terminals do.

    Attributes:
        ids: the episodes' ids, in that order.
    """

    def __init__(
        self, agents: Array, places: Array, columns: Columns, ledger: Ledger, roster: Roster
    ) -> None:
        self.ids = array.array("q", columns.episode.take(places).tobytes())
        self._agents = agents.tobytes()
        self._places = places
        self._columns = columns
        self._ledger = ledger
        self._roster = roster

    def ended_by(self, rows: Rows) -> list[int] | None:
        """The agents whose terminals open this round. None if it is no round."""
        size = len(self.ids)
        ends = len(rows.agent) - size
        if (
            not rows.agent.tobytes().endswith(self._agents)
            or rows.done.tobytes() != b"\x01" * ends + bytes(size)
            or self._columns.state.count(RUNNING) != size
        ):
            return None
        ended: list[int] = rows.agent[:ends].tolist()
        if ends and len(self._index.keys() & ended) < ends:
            return None
        return None if self._roster.members and any(map(self._roster.mutes, ended)) else ended

    def play(
        self, rows: Rows, player: int, ended: list[int], open_now: dict[int, Episode]
    ) -> Steps:
        """Each ended episode's agent begins its next, which takes over the object."""
        columns, ledger, ids = self._columns, self._ledger, self.ids
        columns.state[:] = columns.state.translate(_CONTINUED)
        columns.point_to_last(self._places, rows)
        roster = self._roster if self._roster.knows_any() else None
        lasts, ends = ids[:0], len(ended)
        notes: dict[int, Info] = {}
        firsts = {}
        for row, agent in enumerate(ended):
            episode = open_now.pop(agent)
            lasts.append(episode.id)
            notes[row] = roster.last_info(agent, rows.interrupted.item(row)) if roster else {}
            firsts[ends + self._index[agent]] = ledger.episodes.pop(episode.id)
        for row in sorted(firsts):
            episode = firsts[row]
            episode.first_info = info = first_info(rows, row, True)
            if roster:
                info |= roster.first_info(episode.agent)
            notes[row] = info.copy()
            episode.id = columns.episode[episode.place] = ids[row - ends] = next(ledger.ids)
            open_now[episode.agent] = ledger.episodes[episode.id] = episode
            columns.state[episode.place] = _RENEWED
        ledger.stats.begun += ends
        ledger.stats.finished += ends
        return report_round(rows, player, np.frombuffer(lasts + ids, np.int64), notes)

    @functools.cached_property
    def _index(self) -> dict[int, int]:
        agents = np.frombuffer(self._agents, np.int32).tolist()
        return {agent: index for index, agent in enumerate(agents)}
