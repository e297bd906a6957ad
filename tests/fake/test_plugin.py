"""The pytest plugin, as another project would meet it."""

import json
import os
import subprocess
import sys

USERS_TESTS = """
import json, pathlib, sys

AT_START = list(sys.modules)
KEPT = []


def test_leaves_a_child_running(fake_player, fake_build):
    from unitybridge import UnityEnv
    from unitybridge.testing import Agent, scenes

    player = fake_player(scenes.make("arm"), process=True)
    KEPT.append(UnityEnv(player))
    assert fake_build(Agent()).exists()
    KEPT.append(player.log.pid)


def test_that_it_has_stopped():
    import psutil

    pathlib.Path("seen.json").write_text(json.dumps([AT_START, psutil.pid_exists(KEPT[1])]))
"""


def test_the_plugin_loads_nothing_heavy_and_stops_what_a_test_left_running(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "unitybridge"]  # by its entry point
    alone = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(command, cwd=tmp_path, env=alone, check=True)

    modules, still_runs = json.loads((tmp_path / "seen.json").read_text())
    assert "_unitybridge_pytest" in modules
    assert not {"unitybridge", "numpy", "grpc", "gymnasium", "mlagents_envs"} & set(modules)
    assert not still_runs
