"""Where each agent stands in its episode.

Unity sends decisions and terminals but never says that an episode began. This table works that
out, so that every episode reads FIRST, MID..., then one LAST or ABORT. A missing pair is an error.
"""

from __future__ import annotations

import enum
from typing import Final

from unitybridge._values.steps import StepKind


class State(enum.IntEnum):
    IDLE = 0  # no episode that we know of
    FRESH = 1  # its first decision waits for an action
    DECIDING = 2  # a later decision waits for an action
    RUNNING = 3  # an action is out, and its outcome is not in
    REPEATING = 4  # single_step: the one action is out, and answers any further decision
    DRAINING = 5  # single_step: a RESET spoilt this episode, so zeros play it out


class Event(enum.IntEnum):
    DECISION = 0
    PARKED_DECISION = 1  # from an agent that the C# package has not begun yet
    SPOILT_DECISION = 2  # single_step: the first after a RESET, which may have run a zero action
    TERMINAL = 3
    ACTION = 4
    ONLY_ACTION = 5  # single_step
    ABANDON = 6


IDLE, FRESH, DECIDING, RUNNING, REPEATING, DRAINING = State
DECISION, PARKED_DECISION, SPOILT_DECISION, TERMINAL, ACTION, ONLY_ACTION, ABANDON = Event
FIRST, MID, LAST, ABORT = StepKind

# fmt: off
TRANSITIONS: Final[dict[tuple[int, Event], tuple[State, StepKind | None]]] = {
    # state     event              next       reported
    (IDLE,      DECISION):        (FRESH,     FIRST),
    (IDLE,      PARKED_DECISION): (IDLE,      None),
    (IDLE,      SPOILT_DECISION): (DRAINING,  None),
    (IDLE,      TERMINAL):        (IDLE,      None),   # phantom: it ended before we could act
    (FRESH,     ACTION):          (RUNNING,   None),
    (FRESH,     ONLY_ACTION):     (REPEATING, None),
    (FRESH,     TERMINAL):        (IDLE,      None),   # phantom, within one message
    (FRESH,     ABANDON):         (IDLE,      ABORT),
    (DECIDING,  ACTION):          (RUNNING,   None),
    (DECIDING,  TERMINAL):        (IDLE,      LAST),   # within one message: the two are folded
    (DECIDING,  ABANDON):         (IDLE,      ABORT),
    (RUNNING,   DECISION):        (DECIDING,  MID),
    (RUNNING,   TERMINAL):        (IDLE,      LAST),
    (RUNNING,   ABANDON):         (IDLE,      ABORT),
    (REPEATING, DECISION):        (REPEATING, None),
    (REPEATING, TERMINAL):        (IDLE,      LAST),
    (REPEATING, ABANDON):         (IDLE,      ABORT),
    (DRAINING,  DECISION):        (DRAINING,  None),
    (DRAINING,  TERMINAL):        (IDLE,      None),   # phantom
    (DRAINING,  ABANDON):         (IDLE,      None),
}
# fmt: on

WAITING: Final = frozenset({FRESH, DECIDING})
ACTED_IN: Final = frozenset({DECIDING, RUNNING, REPEATING})


def after(event: Event) -> bytes:
    """Each state's next, as a table for `bytes.translate`. One without this event stays."""
    return bytes(TRANSITIONS.get((state, event), (state,))[0] for state in range(256))
