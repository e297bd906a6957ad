"""A source that says what a recorded player said, for as long as Python answers as it did."""

from __future__ import annotations

import dataclasses
import numbers
import os
from collections import Counter, deque
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Final

from unitybridge._links.bell import Bell
from unitybridge._links.link import Explained, Link, Oversized, Trouble
from unitybridge._links.player import Player
from unitybridge._protocol import replies
from unitybridge._values.errors import UsageError
from unitybridge._values.options import Options
from unitybridge.testing._recordings import departures, recording
from unitybridge.testing._recordings.recording import Launch

_COMPARABLE: Final = ("actions", "seed", "side_channels")


class ReplayPlayer(Player):
    """A source that replays a recording, with no Unity and no process.

    Steps and RESETs must come as they were recorded. Where a run departs from the recording, a
    `PlayerError` says where, with the fault "protocol". Past the end its fault is "exited".

    `compare` can name these:

    - "actions": each agent's action. Discrete values must be equal.
    - "seed": the seed of each launch, and of each episode under the Unity package.
    - "side_channels": environment parameters, reset options and your own channels' messages. The
      time scale is never compared.

    A recording from before resets were exact is replayed with `quick_reset=True`, as it was made.
    A recorded crash or hang is replayed as one. The whole file is held in memory.

    Args:
        trace: a file that `RecordingPlayer` or `unitybridge record` wrote, or one of the project's
            JSON traces, by its path or loaded.
        compare: what else must be as recorded. Without "actions" any policy can be run, though
            the observations and rewards are still those that the recorded actions earned.
        tolerance: how far a continuous action may lie from the recorded one.
        options: `Player`'s, such as `side_channels`. The seed and the engine settings default to
            the recorded ones.

    Attributes:
        cut_short: whether the file ends, or is damaged, before the recorded run does.
    """

    _sped_up_frame_rate = None  # the recording has settled that

    def __init__(
        self,
        trace: str | os.PathLike[str] | Mapping[str, Any],
        *,
        compare: Collection[str] = _COMPARABLE,
        tolerance: float = 1e-5,
        **options: Any,
    ) -> None:
        if not isinstance(compare, Collection) or any(each not in _COMPARABLE for each in compare):
            raise UsageError(
                f"ReplayPlayer got compare={compare!r}. Pass a list of any of {_COMPARABLE}."
            )
        if not isinstance(tolerance, numbers.Real) or not float(tolerance) >= 0:
            raise UsageError(f"ReplayPlayer got tolerance={tolerance!r}. Pass 0 or more.")
        name, launches = _load(trace)
        self._name: str = name
        self._recorded: list[Launch] = [each for each in launches if each.messages and each.replies]
        if not self._recorded:
            raise UsageError(f"{self._name} ends before the player's handshake. Record it again.")
        self._seeds: list[int] = [departures.seed_of(each.replies[0]) for each in self._recorded]
        first = self._recorded[0]
        self._drawn_seeds: deque[int] = deque(
            s for s, each in zip(self._seeds, self._recorded, strict=True) if each.picked_seed
        )
        seed = None if self._drawn_seeds else first.seed
        super().__init__(None, **{"seed": seed, **first.settings, **options})
        self.compare: tuple[str, ...] = tuple(compare)
        self.tolerance: float = float(tolerance)
        self.cut_short = not all(each.ended for each in launches)
        self._uses: Counter[int | None] = Counter()

    def __repr__(self) -> str:
        return f"ReplayPlayer({self._name!r}, seed={self.seed})"

    @property
    def _launches(self) -> bool:
        return self._recorded[0].ours

    def _subscribes(self) -> bool | None:
        return self._recorded[0].subscribes

    def _settle(self, options: Options) -> Options:
        if self._recorded[0].exact_resets:
            return options
        return dataclasses.replace(options, quick_reset=True, actions_between_decisions=False)

    def _first_seed(self) -> int:
        """Envs that drew their seeds get them again, in the order in which they were opened."""
        if self.seed is not None or not self._drawn_seeds:
            return super()._first_seed()
        self._drawn_seeds.rotate(-1)
        return self._drawn_seeds[-1]

    def _open(self, bell: Bell, max_message_bytes: int) -> Link:
        return _ReplayLink(self, max_message_bytes)

    def _pick(self, seed: int) -> Launch | None:
        """Launches that share a seed take turns, so that a whole run can be replayed again."""
        fitting = [
            each for each, its in zip(self._recorded, self._seeds, strict=True) if its == seed
        ]
        key: int | None = seed
        if not fitting:
            if "seed" in self.compare:
                return None
            key, fitting = None, [max(self._recorded, key=lambda each: len(each.messages))]
        self._uses[key] += 1
        return fitting[(self._uses[key] - 1) % len(fitting)]


class _ReplayLink(Link):
    rings = False
    name = "The replayed player"

    def __init__(self, player: ReplayPlayer, max_message_bytes: int) -> None:
        self._player = player
        self._max_message_bytes = max_message_bytes
        self._launch = player._recorded[0]  # for its greeting, until the seed says which
        self._at = 0
        self._trouble: Trouble | None = None
        self.message = self._launch.messages[0]

    def answer(self, reply: bytes) -> None:
        self.message = None
        self._trouble = self._greet(reply) if self._at == 0 else self._check(reply)
        if self._trouble is not None:
            return
        self._at += 1
        if self._at >= len(self._launch.messages):
            self._trouble = self._launch.trouble or self._end()
        elif len(self._launch.messages[self._at]) > self._max_message_bytes:
            self._trouble = Oversized()
        else:
            self.message = self._launch.messages[self._at]

    def trouble(self) -> Trouble | None:
        return self._trouble

    def log_tail(self) -> str:
        return self._launch.log_tail if self._trouble is self._launch.trouble else ""

    def close(self) -> None:
        self.message = None

    def _greet(self, reply: bytes) -> Trouble | None:
        seed = departures.seed_of(reply)
        if launch := self._player._pick(seed):
            self._launch = launch
            return None
        return self._departure(
            "in the handshake",
            f"expected one of the seeds {sorted(set(self._player._seeds))}, got {seed}. To replay "
            'it under any seed, leave "seed" out of `compare`',
        )

    def _check(self, reply: bytes) -> Trouble | None:
        launch, at, player = self._launch, self._at, self._player
        if reply == replies.GOODBYE or at >= len(launch.replies):
            return None
        found = departures.find(
            launch.messages[at], launch.replies[at], reply, player.compare, player.tolerance
        )
        return self._departure(f"at exchange {at - 1}", found) if found else None

    def _departure(self, where: str, what: str) -> Trouble:
        return Explained(
            "protocol",
            f"The run departs from {self._player._name} {where}: {what}, or record anew.",
        )

    def _end(self) -> Trouble:
        how = "ends" if self._launch.ended else "was cut short or damaged, and ends"
        count = max(0, len(self._launch.messages) - 2)
        return Explained(
            "exited",
            f"{self._player._name} {how} after {count} exchanges, and the run asks for more. "
            "Take fewer steps, or record a longer one.",
        )


def _load(trace: object) -> tuple[str, list[Launch]]:
    if isinstance(trace, Mapping):
        return "the trace", recording.from_trace(trace)
    if not isinstance(trace, str | os.PathLike):
        raise UsageError(f"ReplayPlayer got a {type(trace).__name__}. Pass a recording's path.")
    return os.fspath(trace), recording.load(Path(trace).expanduser())
