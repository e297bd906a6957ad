"""How fast does a real scene step? unitybridge against the stock mlagents-envs 1.1.0.

    python run.py engine --collect-only   # once, to build the players
    python benchmarks/speed.py

The loops of a row take turns, each with a real Unity player of its own, at time scale 20 and a
capture frame rate of 60. Balls has balls on tilting boards under PhysX, at decision period 5, and
no Unity package. The lowest quality level turns its vSync off. Arm is the package's sample, in
which a decision is a whole episode.

The baseline is stock's bare set_actions, step and get_steps, on Python 3.10.12 with its own pins.
CPU time counts all of a loop's threads but not the player.
"""

import json
import sys
from typing import NamedTuple

import turns


class Row(NamedTuple):
    label: str
    loop: str = "vector"
    scene: str = "Balls"
    copies: int = 1
    quality_level: int | None = 0


ROWS = {
    "1": Row("1 ball"),
    "12": Row("12 balls", copies=12),
    "256": Row("256 balls", copies=256),
    "1024": Row("1,024 balls", copies=1024),
    "wrap": Row("12 balls, `wrap(Player())`", loop="wrap", copies=12),
    "vsync": Row("12 balls, with the project's vSync", copies=12, quality_level=None),
    "arm": Row("The Arm, with the project's vSync", "episodes", "Arm", quality_level=None),
}


def start(loop, row, players, options, source=None):
    python = options.stock_python if loop == "stock" else sys.executable
    game = {"build": str(players / f"{row.scene}.x86_64"), "args": ["--copies", str(row.copies)]}
    game["quality_level"] = row.quality_level
    return turns.Worker(python, "speed_worker", loop, json.dumps(game), source=source)


def main():
    options = turns.parse_options(__doc__, list(ROWS))
    players = turns.real_players()
    turns.print_heading("decisions/s")
    for row in (ROWS[name] for name in options.rows):
        baseline = row.loop if options.against else "stock"
        with (
            start(baseline, row, players, options, options.against) as base,
            start(row.loop, row, players, options) as ours,
        ):
            turns.print_row(row.label, *turns.take_turns([base, ours], options))


if __name__ == "__main__":
    main()
