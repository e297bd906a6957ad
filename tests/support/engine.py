"""The real Unity players that `csharp/build_player.py` makes, one for each file in `csharp/Scenes`.

Mark a test that uses one `engine`.
"""

import functools
import json
import os
import runpy
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from support import loopback
from support.dotnet import read_events
from support.outside import ROOT, missing
from unitybridge import Player

HEADLESS = ["-batchmode", "-nographics"]
GOODBYE = UnityMessageProto(header={"status": 400}).SerializeToString()


@functools.cache
def _players():
    builder = runpy.run_path(str(ROOT / "csharp" / "build_player.py"))
    try:
        players = builder["build"]()
    except builder["CannotBuild"] as error:
        missing(str(error))
    if not loopback.is_isolated():
        missing("A Unity player calls home, so it needs a network namespace, and Linux gave none.")
    os.environ["XDG_CONFIG_HOME"] = str(players / "preferences")
    return players


def build_path(scene):
    return _players() / f"{scene}.x86_64"


def player(scene, *args, **options):
    """As in `player("Seed", "--period", 5, seed=1)`. The scene's file lists its arguments."""
    return Player(build_path(scene), args=list(map(str, args)), **{"no_graphics": True, **options})


def replay(scene, replies, frames, folder):
    """Play a scene of probes against Python's recorded replies, as `dotnet.replay` does."""
    spec, log = folder / "scene.json", folder / "events.jsonl"
    spec.write_text(json.dumps(scene))
    command = [build_path("Probes"), *HEADLESS, "-logFile", folder / "player.log"]
    command += ["--scene", spec, "--events", log, "--frames", str(frames)]
    sent, answers = [], iter(replies)

    def exchange(message, _context):
        sent.append((log.read_bytes().count(b"\n"), message))  # the game is waiting for us
        return next(answers, GOODBYE)

    methods = {"Exchange": grpc.unary_unary_rpc_method_handler(exchange)}
    service = "communicator_objects.UnityToExternalProto"
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, methods)]
    )
    if replies:
        command += ["--mlagents-port", str(server.add_insecure_port("localhost:0"))]
    server.start()
    try:
        subprocess.run(command, capture_output=True, timeout=120, check=True)
    finally:
        server.stop(0).wait()
    events = read_events(log)
    for place, message in reversed(sent):
        events.insert(place, {"e": "sent", "message": message})
    return events
