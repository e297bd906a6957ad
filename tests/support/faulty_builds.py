"""Builds that misbehave on cue, as real processes over real gRPC.

A plan is a list of messages (bytes) and of calls to `faulty_build_main.Process`, such as
`("exit", 3)`. At its end the player hangs.
"""

import base64
import contextlib
import json
import subprocess
import time
from pathlib import Path

import psutil
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from support.programs import write_launcher

BEHAVIOR = "Flaky?team=0"
OK = {"status": 200}
LEAVING = UnityMessageProto(header={"status": 400}).SerializeToString()


def handshake(version="1.5.0"):
    hello = {
        "communication_version": version,
        "package_version": "3.0.0",
        "capabilities": {"hybridActions": True},
    }
    greeting = UnityMessageProto(header=OK, unity_output={"rl_initialization_output": hello})
    return [greeting.SerializeToString(), UnityMessageProto(header=OK).SerializeToString()]


def vector(*values):
    return {"name": "Eye", "shape": [len(values)], "float_data": {"data": values}}


def row(observation, agent=7, **fields):
    sensor = observation if isinstance(observation, dict) else vector(observation)
    return {"id": agent, "observations": [sensor], **fields}


def message(*rows, side_data=b""):
    said = UnityMessageProto(header=OK)
    said.unity_output.rl_initialization_output.brain_parameters.add(
        brain_name=BEHAVIOR, action_spec={"num_continuous_actions": 1}
    )
    said.unity_output.rl_output.side_channel = side_data
    for each in rows:
        said.unity_output.rl_output.agentInfos[BEHAVIOR].value.add(**each)
    return said.SerializeToString()


def decisions(*observations):
    return [message(row(each)) for each in observations]


def opening(*observations):
    return [*handshake(), *decisions(*observations)]


class FaultyBuild:
    """A build. Its n-th launch follows the n-th plan, or the last."""

    def __init__(self, folder, *plans):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        acts = [
            [("say", base64.b64encode(a).decode()) if isinstance(a, bytes) else a for a in plan]
            for plan in plans
        ]
        (folder / "plans.json").write_text(json.dumps(acts))
        program = Path(__file__).with_name("faulty_build_main.py")
        self.path = write_launcher(folder / "Flaky", program, folder)

    def __fspath__(self):
        return str(self.path)

    def _journal(self, launch):
        return (self.folder / f"launch{launch}").read_text().split()

    def pid(self, launch=0):
        return int(self._journal(launch)[0])

    def port(self, launch=0):
        return int(self._journal(launch)[1])

    def inputs(self, launch=0):
        """What Python said, the handshake first."""
        replies = map(base64.b64decode, self._journal(launch)[2:])
        return [UnityMessageProto.FromString(each).unity_input for each in replies]

    def actions(self, launch=0):
        answers = (each.rl_input.agent_actions[BEHAVIOR].value for each in self.inputs(launch))
        return [action.continuous_actions[0] for each in answers for action in each]

    def release(self, name):
        (self.folder / name).touch()

    def reached(self, name):
        return eventually((self.folder / name).exists)

    @contextlib.contextmanager
    def as_editor(self, port):
        """Nobody launched it, so only its connection tells of it."""
        with subprocess.Popen([self.path, "--mlagents-port", str(port), "--editor"]) as editor:
            try:
                yield editor
            finally:
                editor.kill()


def eventually(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.005)
    return holds()


def kill(pid):
    psutil.Process(pid).kill()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def sooner_than(seconds):
    """For bounds far below the timeout in force, to show that it was not what ended a wait."""
    start = time.monotonic()
    yield
    assert time.monotonic() - start < seconds
