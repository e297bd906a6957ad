"""How much does the bridge itself cost? unitybridge against the stock mlagents-envs 1.1.0.

    python benchmarks/overhead.py

The loops of a row take turns. All talk over gRPC to the same load player, which replays prepared
messages: about 2% of the agents end on each step, a third of the rewards are zero, and ids vary in
length. It simulates nothing, so no real scene gains as much. speed.py measures real scenes.

The baseline is stock's bare set_actions, step and get_steps, on Python 3.10.12 with its own pins.
For wrap(env) it is the mlagents-envs of this interpreter. CPU time counts all of a loop's threads
but not the player. What each loop receives and sends is checked against the script.
"""

import dataclasses
import json
import sys

import turns
from load.rows import ROWS


def start(loop, scene, options, source=None):
    python = options.stock_python if loop.startswith("stock") else sys.executable
    arguments = loop, json.dumps(dataclasses.asdict(scene)), options.stock_python
    return turns.Worker(python, "load.worker", *arguments, source=source)


def main():
    options = turns.parse_options(__doc__, list(ROWS))
    if not turns.keep_to_loopback():
        print("No network namespace here: the stock library will listen on every interface.")
    turns.print_heading("steps/s")
    for row in (ROWS[name] for name in options.rows):
        baseline = row.ours if options.against else row.base
        with (
            start(baseline, row.scene, options, options.against) as base,
            start(row.ours, row.scene, options) as ours,
        ):
            turns.print_row(row.label, *turns.take_turns([base, ours], options))


if __name__ == "__main__":
    main()
