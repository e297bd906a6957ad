"""One loop in a process of its own, with its players. It runs a round for each line that it reads.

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
import tracemalloc

import numpy as np

from load.loops import LOOPS
from load.rows import Scene
from load.script import ACTION_CYCLE, Script

CHECKED_STEPS = 50
CHECK_SECONDS = 0.5


@contextlib.contextmanager
def running(kind, script, player_python):
    """The loop, connected. Once it is closed, its players must have seen what it did."""
    with contextlib.ExitStack() as stack:
        ports = free_ports(kind.players)
        scene = json.dumps(dataclasses.asdict(script.scene))
        players = []
        for port in ports:
            command = [player_python, "-m", "load.player", str(port), scene]
            players.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(players[-1].kill)
        with contextlib.closing(kind(script, ports)) as loop:
            yield loop
        for player in players:
            check_tally(loop, json.loads(player.communicate(timeout=30)[0]))


def free_ports(count):
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def check_tally(loop, tally):
    actions = loop.script.actions[(loop.steps - 1) % ACTION_CYCLE].tolist()
    expected = {
        "replies": loop.steps * loop.replies_per_step,
        "resets": loop.steps * (loop.replies_per_step - 1),
        "actions": dict.fromkeys(loop.script.names, actions),
    }
    np.testing.assert_equal(tally, expected, "the player did not get what the loop sent")


def check_step(loop):
    if (seen := loop.seen()) is not None:
        frames = loop.script.frames(loop.steps * loop.replies_per_step)
        expected = list(frames.values()) * loop.players
        np.testing.assert_equal(list(seen), expected, "the loop did not get what the player sent")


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
    steps = (loop.steps - steps) * loop.players
    return {"rate": steps / wall, "cpu": cpu / steps}


def peak_bytes(kind, script, player_python):
    """The most that Python and numpy hold for a second env, whose imports are paid for."""
    tracemalloc.start()
    with running(kind, script, player_python) as loop:
        tracemalloc.reset_peak()  # the server frees one large block as it opens
        for _ in range(2 * script.length):
            loop.run(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def main():
    name, scene, player_python = sys.argv[1:]
    logging.getLogger("unitybridge").setLevel(logging.ERROR)  # "Press Play in Unity."
    kind, script = LOOPS[name], Script(Scene(**json.loads(scene)))
    with running(kind, script, player_python) as loop:
        warm_up(loop)
        print(json.dumps("ready"), flush=True)
        for line in sys.stdin:
            order = json.loads(line)
            if order == "memory":
                result = peak_bytes(kind, script, player_python)
            else:
                result = timed_round(loop, order)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
