"""Why the Editor, or a player that someone else starts, may never connect."""

from __future__ import annotations

import os
from pathlib import Path


def explain_absence(host: str | None) -> str:
    """The general causes, and then those that this machine shows signs of."""
    causes = [
        "Press Play while Python waits, and raise `timeout` if the Editor needs longer. Check that "
        "the scene has an agent, and that Project Settings > ML-Agents has Connect Trainer on and "
        "this port."
    ]
    if _sends_localhost_to_a_proxy():
        causes.append(
            "The variable http_proxy is set here. If Unity has it too, it dials even localhost "
            "through that proxy: set no_proxy=localhost, and restart Unity Hub and the Editor."
        )
    if host is None and _is_in_a_container():
        causes.append(
            "Python runs in a container, which an Editor outside it cannot reach: pass "
            "host='0.0.0.0', and publish the port, as with `docker run -p 127.0.0.1:5004:5004`."
        )
    return " ".join(causes)


def _sends_localhost_to_a_proxy() -> bool:
    """Unity's gRPC client reads these two names only, in small letters."""
    exempt = os.environ.get("no_proxy", "").split(",")
    return bool(os.environ.get("http_proxy")) and "localhost" not in exempt


def _is_in_a_container() -> bool:
    marked = any(Path(name).exists() for name in ("/.dockerenv", "/run/.containerenv"))
    return marked or any(name in os.environ for name in ("container", "KUBERNETES_SERVICE_HOST"))
