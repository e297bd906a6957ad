"""What all players of one pool have in common."""

from __future__ import annotations

from dataclasses import dataclass, field

from unitybridge._episodes.episode import Ledger
from unitybridge._links.bell import Bell
from unitybridge._pool.backlog import Backlog
from unitybridge._pool.focus import Focus
from unitybridge._pool.mailbox import Mailbox
from unitybridge._pool.notices import Notices
from unitybridge._values.errors import SceneError
from unitybridge._values.options import Options
from unitybridge._values.specs import BehaviorSpec
from unitybridge._values.steps import Steps


@dataclass
class Shared:
    """`backlog` holds the rows for the caller, and `unserved` those for the focus's `others`."""

    options: Options
    focus: Focus | None
    bell: Bell = field(default_factory=Bell)
    ledger: Ledger = field(default_factory=Ledger)
    backlog: Backlog = field(default_factory=Backlog)
    unserved: list[tuple[str, Steps]] = field(default_factory=list)
    specs: dict[str, BehaviorSpec] = field(default_factory=dict)
    mailboxes: list[Mailbox] = field(default_factory=list)
    notices: Notices = field(default_factory=Notices)

    def shows(self, behavior: str) -> bool:
        return self.focus is None or self.focus.name == behavior

    def learn(self, spec: BehaviorSpec) -> None:
        known = self.specs.setdefault(spec.name, spec)
        if known != spec:
            raise SceneError(
                f"The behavior {spec.name!r} differs between players: {_outline(known)} in one and "
                f"{_outline(spec)} in another. Use one build for all of them."
            )


def _outline(spec: BehaviorSpec) -> str:
    sensors = ", ".join(f"{each.key} {each.shape} {each.dtype}" for each in spec.sensors)
    return f"[{sensors}] with {spec.actions}"
