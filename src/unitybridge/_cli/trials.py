"""Launches a game again with the same seed and one thing changed, and compares the plays."""

from __future__ import annotations

import copy
import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from unitybridge._cli.play import PlayedRow, Run, play
from unitybridge._links.player import Player
from unitybridge._values.errors import BridgeError, BridgeWarning
from unitybridge._values.options import Options

_TRIAL_SHARE: Final = 0.3


class Inconclusive(Exception):
    """An experiment cannot tell. Its text says why."""


@dataclass
class Trials:
    """How a game is played, and how that went.

    Attributes:
        baseline: the play that trials are compared with.
        steps, seconds: the most that a trial may take, after its launch.
        repeatable: false once the same seed and actions have given other rows.
    """

    source: Player
    options: Options
    baseline: Run
    steps: int
    seconds: float
    repeatable: bool = True

    def play(
        self,
        *,
        steps: int | None = None,
        other_actions: Iterable[PlayedRow] = (),
        other_seed: int = 1,
        scene_reset: bool = False,
        **settings: Any,
    ) -> Run:
        """Play as the baseline was played, but for what is passed. `settings` are `Player`'s."""
        # A trial stops short of the baseline's failure, unless it tries the cure.
        if self.baseline.error is not None and not scene_reset:
            steps = last_message(self.baseline)
        options = (
            dataclasses.replace(self.options, scene_reset=True) if scene_reset else self.options
        )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BridgeWarning)  # the baseline has given them
                run = play(
                    changed(self.source, {"seed": self.baseline.seed, **settings}),
                    options,
                    steps=steps or self.steps,
                    seconds=self.seconds,
                    keep_rows=True,
                    other_actions=other_actions,
                    other_seed=other_seed,
                    wait_out_silence=False,
                )
            if run.error is not None:
                raise run.error
        except BridgeError as error:
            raise Inconclusive(f"Its play failed: {error}".partition("\n")[0]) from error
        if run.interrupted:
            raise KeyboardInterrupt
        return run

    def first_difference(self, run: Run, behavior: str | None = None) -> int | None:
        """The first message that differs from the baseline's, as far as both plays went."""
        end = self.shared_messages(run)
        ours, theirs = (_outcomes(each, behavior, end) for each in (self.baseline, run))
        return min((message for message, *_ in ours ^ theirs), default=None)

    def shared_messages(self, run: Run) -> int:
        return min(last_message(self.baseline), last_message(run))


def first_play(source: Player, options: Options, *, steps: int, seconds: float) -> Trials:
    """Play the baseline. Each trial gets a share of its seconds."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The game threw", BridgeWarning)  # the run holds them
        baseline = play(source, options, steps=steps, seconds=seconds, keep_rows=True)
    return Trials(source, options, baseline, steps, _TRIAL_SHARE * seconds)


def changed(source: Player, settings: Mapping[str, Any]) -> Player:
    twin = copy.copy(source)
    for name, value in settings.items():
        setattr(twin, name, value)
    return twin


def last_message(run: Run) -> int:
    return run.rows[-1].message if run.rows else 0


def _outcomes(run: Run, behavior: str | None, end: int) -> set[tuple[Any, ...]]:
    """A set, since Unity leaves the order of a group's terminals undefined."""
    return {
        (row.message, row.agent, row.outcome)
        for row in run.rows
        if row.message <= end and behavior in (None, row.behavior)
    }
