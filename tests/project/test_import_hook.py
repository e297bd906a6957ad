"""`mlagents_envs` imports on today's libraries, even as a script's first import."""

import os
import subprocess
import sys

import google.protobuf

FIRST_IMPORT = """
from mlagents_envs.environment import UnityEnvironment
import pickle, sys
from mlagents_envs.base_env import ActionSpec, BehaviorSpec, TerminalSteps
from mlagents_envs.communicator_objects.header_pb2 import HeaderProto

assert pickle.loads(pickle.dumps(HeaderProto(status=200))).status == 200
assert TerminalSteps.empty(BehaviorSpec([], ActionSpec(1, ()))).interrupted.dtype == bool
assert UnityEnvironment._check_communication_compatibility("1.4.0", "1.5.0", "")
assert not UnityEnvironment._check_communication_compatibility("2.0.0", "1.5.0", "")
assert "unitybridge" not in sys.modules
"""


def run(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_the_stock_library_works_as_the_first_import():
    result = run(FIRST_IMPORT)

    assert result.returncode == 0, result.stderr


def test_the_switch_leaves_the_stock_library_as_it_is():
    fails_by_itself = int(google.protobuf.__version__.split(".")[0]) >= 4

    assert bool(run(FIRST_IMPORT, UNITYBRIDGE_NO_COMPAT="1").returncode) == fails_by_itself


def test_the_hook_touches_only_modules_that_would_fail():
    script = """
from mlagents_envs import exception
from mlagents_envs.communicator_objects import header_pb2
print(*(type(each.__loader__).__name__ for each in (exception, header_pb2)))
"""
    mended = int(google.protobuf.__version__.split(".")[0]) >= 4

    expected = ["SourceFileLoader", "Loader" if mended else "SourceFileLoader"]
    assert run(script).stdout.split() == expected


def test_the_hook_loads_nothing_at_start_up():
    loaded = run("import sys; print(*sys.modules)").stdout.split()

    assert "_unitybridge_compat" in loaded
    assert not {"numpy", "google.protobuf", "unitybridge", "mlagents_envs"} & set(loaded)
