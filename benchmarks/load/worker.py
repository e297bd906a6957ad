"""One loop in a process of its own, with its player. It runs a round for each line that it reads.

Every round's last step is checked against the script, and at the end the player's tally.
"""

import contextlib
import dataclasses
import json
import logging
import socket
import subprocess
import sys
import time

import numpy as np

from load.loops import LOOPS
from load.rows import Scene
from load.script import ACTION_CYCLE, Script

CHECKED_STEPS = 50
CHECK_SECONDS = 0.5


@contextlib.contextmanager
def running(kind, script, player_python):
    """The loop, connected. Once it is closed, its player must have seen what it did."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    scene = json.dumps(dataclasses.asdict(script.scene))
    command = [player_python, "-m", "load.player", str(port), scene]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as player:
        try:
            with contextlib.closing(kind(script, port)) as loop:
                yield loop
            check_tally(loop, json.loads(player.communicate(timeout=30)[0]))
        finally:
            player.kill()


def check_tally(loop, tally):
    actions = loop.script.actions[(loop.steps - 1) % ACTION_CYCLE].tolist()
    expected = {
        "replies": loop.steps * loop.replies_per_step,
        "resets": loop.steps * (loop.replies_per_step - 1),
        "actions": dict.fromkeys(loop.script.names, actions),
    }
    np.testing.assert_equal(tally, expected, "the player did not get what the loop sent")


def check_step(loop):
    sent = list(loop.script.frames(loop.steps * loop.replies_per_step).values())
    np.testing.assert_equal(list(loop.seen()), sent, "the loop did not get what the player sent")


def warm_up(loop):
    deadline = time.monotonic() + CHECK_SECONDS
    while loop.steps < CHECKED_STEPS and time.monotonic() < deadline:
        loop.run(0)
        check_step(loop)


def timed_round(loop, seconds):
    steps, wall, cpu = loop.steps, time.perf_counter(), time.process_time()
    loop.run(seconds)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    check_step(loop)
    steps = loop.steps - steps
    return {"rate": steps / wall, "cpu": cpu / steps}


def main():
    name, scene, player_python = sys.argv[1:]
    logging.getLogger("unitybridge").setLevel(logging.ERROR)  # "Press Play in Unity."
    kind, script = LOOPS[name], Script(Scene(**json.loads(scene)))
    with running(kind, script, player_python) as loop:
        warm_up(loop)
        print(json.dumps("ready"), flush=True)
        for line in sys.stdin:
            print(json.dumps(timed_round(loop, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
