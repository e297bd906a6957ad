"""Says what happened to a player, its likely cause and the cure."""

from __future__ import annotations

import signal
from typing import Final

from unitybridge._engine.connection import Connection, Phase
from unitybridge._links.link import Explained, Gone, Link, Oversized, Stalled, Trouble
from unitybridge._values.errors import BridgeError, Fault, PlayerError, SceneError
from unitybridge._values.options import Options

_LOG_MARK: Final = "\nThe end of its log:\n"
_NO_DECISION: Final = (
    "Most often no agent has a Decision Requester or calls RequestDecision(). Also check that "
    "Behavior Type is Default, that an agent is active, and that something steps the Academy."
)
_SILENCE: Final = (
    "Unity speaks only when an agent decides or ends. The game may hang, every agent may be "
    "disabled, or none asks for another decision."
)


def from_trouble(
    connection: Connection, trouble: Trouble, timeout: float, options: Options
) -> PlayerError:
    if isinstance(trouble, Explained):
        return PlayerError(trouble.text, fault=trouble.fault)
    if isinstance(trouble, Stalled):
        return from_silence(connection, timeout, trouble.detail)
    if isinstance(trouble, Oversized):
        return _error(
            connection.link,
            "protocol",
            f"sent a message that did not arrive, most likely because it is over max_message_bytes="
            f"{options.max_message_bytes:,}. Raise that option, or send fewer or smaller "
            "observations.",
        )
    return _exited(connection, trouble)


def from_silence(connection: Connection, timeout: float, detail: str = "") -> PlayerError:
    waited = f"({detail})" if detail else f"within {timeout:g} s"
    if connection.phase is Phase.GREETING:
        cure = connection.link.explain_absence() + _display_advice(connection)
        return _error(connection.link, "never_connected", f"never connected {waited}. {cure}")
    if not connection.trackers:
        text = f"connected, but no agent asked for a decision {waited}. {_NO_DECISION}"
        return _error(connection.link, "no_decision", text)
    text = f"has gone silent: no message {waited}. {_SILENCE}{_reset_advice(connection)}"
    text += "" if detail else " A build pauses out of focus unless Run In Background is on."
    text += "" if detail else f" If it is only slow, raise {_timeout_option(connection)}."
    return _error(connection.link, "silent", text)


def pause_warning(connection: Connection, timeout: float) -> str:
    causes = _SILENCE + _reset_advice(connection) if connection.trackers else _NO_DECISION
    return (
        f"{connection.link.name} has been silent for {timeout:g} s. Still waiting; Ctrl-C stops "
        "that. The Editor may be paused, at a breakpoint, or out of focus with Run In Background "
        f"off. {causes}"
    )


def from_other_behaviors(connection: Connection, wanted: str | None, timeout: float) -> SceneError:
    whom = "any agent" if wanted is None else repr(wanted)
    changes = "" if wanted is None else " If an agent changes its behavior or team, use AgentPool."
    if wanted is None and not connection.served:
        changes = " All are in `others`, where a name without ?team= takes every team."
    return SceneError(
        f"{connection.link.name} kept talking for {timeout:g} s, but with no step of {whom}. "
        f"The behaviors that have spoken are {sorted(connection.trackers)}.{changes}"
        f"{_reset_advice(connection)} If the wait is just long, raise "
        f"{_timeout_option(connection)}."
    )


def _timeout_option(connection: Connection) -> str:
    return "its `timeout_wait`" if connection.link.borrowed else "`timeout` on its Player"


def _reset_advice(connection: Connection) -> str:
    advice = " If the agents return only on a reset, pass scene_reset=True."
    return "" if connection.options.scene_reset else advice


def _display_advice(connection: Connection) -> str:
    needs_one = connection.source._renders and not connection.link.may_pause
    return " On a machine without a display, pass no_graphics=True to Player." if needs_one else ""


def add_cure(error: PlayerError, replaceable: bool, relaunches: int, has_played: bool) -> None:
    """What the caller can do now, for a fault that no relaunch will mend."""
    if not has_played:
        return
    cure = "Open a new env." if error.fault == "exited" else "The same call again waits on."
    if relaunches:
        cure += f" relaunch={relaunches} is used up; raise it to allow more."
    elif replaceable:
        cure += " With relaunch=n, the env goes on with a new player, or at the next Play."
    text, mark, log = str(error).partition(_LOG_MARK)
    error.args = (f"{text} {cure}{mark}{log}",)


def with_log(error: BridgeError, link: Link) -> BridgeError:
    """Add the end of the player's log to an error of the codec, which knows nothing of it."""
    if isinstance(error, PlayerError) and (tail := link.log_tail()):
        error.log_tail, error.args = tail, (f"{error}{_quoted(tail)}",)
    return error


def _exited(connection: Connection, gone: Gone) -> PlayerError:
    code = gone.exit_code
    if code is None:
        what, why = "disconnected", "Play mode was stopped, or the player quit or crashed."
    elif code == 0:
        what, why = "exited with code 0", "Its window was closed, or it called Application.Quit."
    else:
        what = f"exited with code {code}{_meaning(code)}"
        why = "It crashed, or was killed, perhaps for lack of memory."
        if not connection.source._renders:
            why += " Without graphics, a camera sensor can crash a player."
    if connection.phase is Phase.GREETING:
        why = "It had not connected yet: check that the build is whole."
        why += _display_advice(connection)
    return _error(connection.link, "exited", f"{what}. {why} {gone.hint}".rstrip(), code)


def _meaning(code: int) -> str:
    if code > 255:  # Windows' crashes are documented in hexadecimal
        return f" (0x{code:08X})"
    return next((f" ({each.name})" for each in signal.Signals if each == -code), "")


def _error(link: Link, fault: Fault, text: str, exit_code: int | None = None) -> PlayerError:
    tail = link.log_tail()
    message = f"{link.name} {text}{_quoted(tail)}"
    return PlayerError(message, fault=fault, exit_code=exit_code, log_tail=tail)


def _quoted(tail: str) -> str:
    # Escaped, so that nothing in a log can drive the user's terminal.
    raw = tail.expandtabs(4).splitlines()
    lines = [line if line.isprintable() else repr(line)[1:-1] for line in raw]
    return _LOG_MARK + "\n".join(f"  | {line}" for line in lines) if tail else ""
