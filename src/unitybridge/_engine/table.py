"""Where each agent stands in its episode.

Unity sends decisions and terminals but never says that an episode began. This table works that
out, so that every episode reads FIRST, MID..., then one LAST or ABORT. A missing pair is an error.
"""

from __future__ import annotations

from typing import Final

import numpy as np

from unitybridge._values.steps import StepKind

IDLE: Final = 0  # The agent has no episode that we know of.
FRESH: Final = 1  # Its first decision waits for an action.
DECIDING: Final = 2  # A later decision waits for an action.
RUNNING: Final = 3  # An action is out, and its outcome has not come.
REPEATING: Final = 4  # Under single_step the one action is out, and answers any further decision.
DRAINING: Final = 5  # Under single_step a RESET has spoilt the episode, so zeros play it out.

DECISION: Final = 0
IGNORED_DECISION: Final = 1  # It belongs to no episode, as when the agent is parked.
SPOILT_DECISION: Final = 2  # It is the first after a RESET, under single_step.
TERMINAL: Final = 3
ACTION: Final = 4
ONLY_ACTION: Final = 5  # The action, under single_step.
ABANDON: Final = 6

FIRST, MID, LAST, ABORT = map(int, StepKind)
NOTHING: Final = 4

# fmt: off
TRANSITIONS: Final = {
    # state     event               next       reported
    (IDLE,      DECISION):         (FRESH,     FIRST),
    (IDLE,      IGNORED_DECISION): (IDLE,      NOTHING),
    (IDLE,      SPOILT_DECISION):  (DRAINING,  NOTHING),
    (IDLE,      TERMINAL):         (IDLE,      NOTHING),  # a phantom
    (FRESH,     ACTION):           (RUNNING,   NOTHING),
    (FRESH,     ONLY_ACTION):      (REPEATING, NOTHING),
    (FRESH,     TERMINAL):         (IDLE,      NOTHING),  # a phantom, within one message
    (FRESH,     ABANDON):          (IDLE,      ABORT),
    (DECIDING,  ACTION):           (RUNNING,   NOTHING),
    (DECIDING,  TERMINAL):         (IDLE,      LAST),     # within one message, so the two are one
    (DECIDING,  ABANDON):          (IDLE,      ABORT),
    (RUNNING,   DECISION):         (DECIDING,  MID),
    (RUNNING,   TERMINAL):         (IDLE,      LAST),
    (RUNNING,   ABANDON):          (IDLE,      ABORT),
    (REPEATING, DECISION):         (REPEATING, NOTHING),
    (REPEATING, TERMINAL):         (IDLE,      LAST),
    (REPEATING, ABANDON):          (IDLE,      ABORT),
    (DRAINING,  DECISION):         (DRAINING,  NOTHING),
    (DRAINING,  TERMINAL):         (IDLE,      NOTHING),  # a phantom
    (DRAINING,  ABANDON):          (IDLE,      NOTHING),
}
# fmt: on

# The same table as two arrays by event and state, so that any number of agents move at once.
MISSING: Final = 99
NEXT, REPORTED = np.full((2, ABANDON + 1, DRAINING + 1), MISSING, np.int8)
for (_state, _event), _outcome in TRANSITIONS.items():
    NEXT[_event, _state], REPORTED[_event, _state] = _outcome
