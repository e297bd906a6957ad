"""A reset with no RESET: the open episodes are answered with zeros until they have all ended.

`EndEpisode()` then begins the next ones, just as it does in a loop that never cuts one short.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Final

from unitybridge._engine.table import IDLE
from unitybridge._engine.tracker import Tracker
from unitybridge._protocol.rows import Rows

# These take about as long as a launch. They are counted and not timed, so that a seeded run takes
# the same way on every machine, and so does the replay of a recording.
MOST_MESSAGES: Final = 500


class PlayOut:
    """One player's, from the reset that starts it until that reset has its episodes.

    Attributes:
        discarding: the episodes are still being played out.
        done: an episode has opened after that.
        given_up: neither came in time.
    """

    def __init__(self) -> None:
        self.discarding, self.done, self.given_up = True, False, False
        self._messages = 0

    @property
    def under_way(self) -> bool:
        return not (self.done or self.given_up)

    def before_tracking(self, trackers: Sequence[Tracker], message: Mapping[str, Rows]) -> None:
        """If this message ends the last unwanted episodes, its decisions open the wanted ones."""
        ending = {agent for rows in message.values() for agent in rows.agent[rows.done].tolist()}
        self.discarding = self.discarding and any(
            (agent.state != IDLE or agent.must_end) and tracker.id_of(agent) not in ending
            for tracker in trackers
            for agent in tracker.agents
        )
        for tracker in trackers:
            tracker.starts.discards = self.discarding

    def after_tracking(self, served: Sequence[Tracker]) -> None:
        self._messages += 1
        self.done = any(tracker.waiting for tracker in served)
        self.given_up = not self.done and self._messages >= MOST_MESSAGES
