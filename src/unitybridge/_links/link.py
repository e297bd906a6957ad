"""What the pool needs of a player, wherever it runs.

Unity speaks first and then waits for the answer, so a link holds at most one message. Both ways
carry one serialized `UnityMessageProto`, the handshake included.
"""

from __future__ import annotations

import abc
from dataclasses import dataclass
from typing import Final, TypeAlias

from unitybridge._values.errors import Fault

# Unity's gRPC client keeps the default limit on what it receives, and quits at a longer reply.
MAX_REPLY_BYTES: Final = 4 * 2**20
MAX_SIDE_BYTES: Final = MAX_REPLY_BYTES - 2**16  # the rest of a reply is left for actions


class Link(abc.ABC):
    """One connection to one player.

    Attributes:
        message: what the player said and we have not yet answered. A link that sets this from
            another thread then rings its bell; any other sets it in `answer` or `pump`.
        rings: false if the pool must call `pump` to make a message arrive.
        may_pause: true if silence is no fault, as with the Editor, which people pause.
        was_running: true if someone else started this player, so that our first RESET is not clean.
        resumes: true if the link swallows that RESET, and shows the scene as it stands instead.
        borrowed: true if the user holds the player too, so that a dropped pool leaves it open.
        name: the player, as an error message would name it.
    """

    message: bytes | None = None
    rings: bool = True
    may_pause: bool = False
    was_running: bool = False
    resumes: bool = False
    borrowed: bool = False
    name: str = "The player"

    @abc.abstractmethod
    def answer(self, reply: bytes) -> None:
        """Clear `message` and send its reply, without waiting for the next."""

    def pump(self, seconds: float) -> None:  # noqa: B027
        """Work or wait for the next message, for about this long at most."""

    def take_turn(self, seconds: float) -> None:
        """A brief `pump`, while other links are awaited too."""
        self.pump(seconds)

    @abc.abstractmethod
    def trouble(self) -> Trouble | None:
        """Why no message can come, if that is known. The pool asks only during a silence."""

    def log_tail(self) -> str:
        return ""

    def read_log(self) -> str:
        """What the player has logged since the last call."""
        return ""

    def explain_absence(self) -> str:
        """What to check when the player has never connected."""
        return "If it only starts slowly, raise `timeout`."

    def dismiss(self) -> None:  # noqa: B027
        """Ask the player to quit, ahead of `close`, so that several can leave at the same time."""

    @abc.abstractmethod
    def close(self) -> None:
        """Stop the player, if it is ours, and free everything. Safe to call twice."""

    def kill(self) -> None:
        """Close without waiting for a player that would not hear a goodbye."""
        self.close()


@dataclass(frozen=True)
class Gone:
    """The process has ended or the connection has closed. `hint` is a cause that the link knows."""

    exit_code: int | None = None
    hint: str = ""


@dataclass(frozen=True)
class Stalled:
    """The player is known to stay silent, so the timeout need not run out."""

    detail: str


@dataclass(frozen=True)
class Oversized:
    """The player sent a message over the limit, which grpcio dropped."""


@dataclass(frozen=True)
class Explained:
    """The link cannot go on, and has its own words for why. A new launch would not help."""

    fault: Fault
    text: str


Trouble: TypeAlias = Gone | Stalled | Oversized | Explained
