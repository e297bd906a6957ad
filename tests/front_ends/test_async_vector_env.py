"""Gymnasium's AsyncVectorEnv over UnityEnv, with real player processes and real gRPC."""

import json
import multiprocessing
import subprocess
import sys

import psutil
import pytest

from support.outside import ROOT
from support.transcript import probes

# A program of its own, since forking the test runner would copy other tests' threads.
PROGRAM = """
import functools, json, sys
import gymnasium
from unitybridge import UnityEnv

make = functools.partial(UnityEnv, sys.argv[1])
env = gymnasium.vector.AsyncVectorEnv([make] * 2, context=sys.argv[2], autoreset_mode="SameStep")
env.reset()
rewards = [env.step([[step], [-step]])[1].tolist() for step in (1.0, 2.0, 3.0, 4.0)]
env.close()
print(json.dumps(rewards))
"""


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.slow
def test_each_worker_plays_a_player_of_its_own(context, tmp_path):
    if context not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {context}")
    player = probes(end_after_actions=2)
    command = [sys.executable, "-c", PROGRAM, str(player.build(tmp_path / "Game")), context]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT / "tests", timeout=120)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[100 + step, 100 - step] for step in (1, 2, 3, 4)]
    # The first launch is the env that AsyncVectorEnv builds in the parent, to read its spaces.
    played = sorted([each.actions for each in log.episodes()] for log in player.logs[1:])
    assert played == [[[[-1], [-2]], [[-3], [-4]], []], [[[1], [2]], [[3], [4]], []]]
    assert [log.resets for log in player.logs] == [1, 1, 1]
    assert not any(psutil.pid_exists(log.pid) for log in player.logs)
