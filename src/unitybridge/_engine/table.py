"""Where each agent stands in its episode.

Unity sends decisions and terminals but never says that an episode began. This table works that
out, so that every episode reads FIRST, MID..., then one LAST or ABORT. Which episodes wait for an
action is no state: that belongs to the current message. A terminal of an IDLE agent changes
nothing: its episode was a phantom.
"""

from __future__ import annotations

from typing import Final

from unitybridge._values.steps import StepKind

IDLE: Final = 0  # The agent has no episode that we know of.
FRESH: Final = 1  # Its episode has begun, and has had no action.
PLAYING: Final = 2  # It has had one.
REPEATING: Final = 3  # Under single_step it has had its one action, which answers any decision.
DISCARDED: Final = 4  # Nobody wants the episode, so zeros play it out.

DECISION: Final = "decision"
PARKED_DECISION: Final = "decision of an agent that the Unity package has not begun yet"
UNWANTED_DECISION: Final = "first decision of an episode that is to be played out"
TERMINAL: Final = "terminal"
ACTION: Final = "action"
ONLY_ACTION: Final = "action under single_step"
ABANDON: Final = "RESET, restart or relaunch"
DISCARD: Final = "reset that plays the episode out"

FIRST, MID, LAST, ABORT = map(int, StepKind)
NOTHING: Final = 4

# fmt: off
TRANSITIONS: Final = {
    # state     event                next        reported
    (IDLE,      DECISION):          (FRESH,     FIRST),
    (IDLE,      PARKED_DECISION):   (IDLE,      NOTHING),
    (IDLE,      UNWANTED_DECISION): (DISCARDED, NOTHING),
    (FRESH,     ACTION):            (PLAYING,   NOTHING),
    (FRESH,     ONLY_ACTION):       (REPEATING, NOTHING),
    (FRESH,     TERMINAL):          (IDLE,      NOTHING),  # a phantom, within one message
    (FRESH,     ABANDON):           (IDLE,      ABORT),
    (FRESH,     DISCARD):           (DISCARDED, ABORT),
    (PLAYING,   DECISION):          (PLAYING,   MID),
    (PLAYING,   TERMINAL):          (IDLE,      LAST),
    (PLAYING,   ABANDON):           (IDLE,      ABORT),
    (PLAYING,   DISCARD):           (DISCARDED, ABORT),
    (REPEATING, DECISION):          (REPEATING, NOTHING),
    (REPEATING, TERMINAL):          (IDLE,      LAST),
    (REPEATING, ABANDON):           (IDLE,      ABORT),
    (REPEATING, DISCARD):           (DISCARDED, ABORT),
    (DISCARDED, DECISION):          (DISCARDED, NOTHING),
    (DISCARDED, TERMINAL):          (IDLE,      NOTHING),
    (DISCARDED, ABANDON):           (IDLE,      NOTHING),
    (DISCARDED, DISCARD):           (DISCARDED, NOTHING),
}
# fmt: on
