"""The fake against recordings of the real ML-Agents runtime."""

import base64
import io
import json

import numpy as np
import pytest
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from PIL import Image

from support.outside import TRACES
from support.probe import Tally, f32, forum_loop, load_trace, probe_scene, scene_from
from unitybridge._links.bell import Bell
from unitybridge.testing import FakePlayer, FakeUnityEnvironment

PATHS = sorted(TRACES.glob("*.json"))
PNG_START = b"\x89PNG\r\n\x1a\n"
# A trace's name for an event: the fake's name for it, and the details that must agree.
EVENTS = {
    "initialize": ("initialize", []),
    "begin": ("begin", ["cause"]),
    "observe": ("observe", []),
    "action": ("action", ["continuous", "discrete"]),
    "end_call": ("end_call", []),
    "interrupt_call": ("interrupt_call", []),
    "disable": ("disable", []),
    "environment_reset": ("environment_reset", []),
    "timeline": ("timeline", ["op"]),
    "random_init": ("seed", ["seed"]),
    "engine_config": ("engine_config", ["key", "value"]),
    "parameter_callback": ("parameter_callback", ["key", "value"]),
    "echo_received": ("echo_received", ["text"]),
    "application_quit": ("quit", []),
}
DETAILS = dict(EVENTS.values())


def as_float32(value):
    if isinstance(value, list | tuple):
        return [as_float32(item) for item in value]
    return f32(value) if isinstance(value, float) else value


def comparable(kind, frame, agent, data):
    return kind, frame, agent, [as_float32(data[key]) for key in DETAILS[kind]]


def recorded(events):
    return [
        comparable(EVENTS[e["e"]][0], e["frame"], None if "op" in e else e.get("agent"), e)
        for e in events
        if e["e"] in EVENTS
    ]


def played(events):
    def index(name):
        return int(name.split()[1]) if name and name.startswith("Probe ") else None

    return [comparable(k, f, index(name), d) for k, f, name, d in events if k in DETAILS]


def parsed(data):
    """The message without its PNGs, and their pixels."""
    message, pictures = UnityMessageProto.FromString(data), []
    behaviors = message.unity_output.rl_output.agentInfos
    for row in (row for name in sorted(behaviors) for row in behaviors[name].value):
        for observation in row.observations:
            if observation.HasField("compressed_data"):
                files = observation.compressed_data.split(PNG_START)[1:]
                images = [Image.open(io.BytesIO(PNG_START + file)) for file in files]
                pictures.append([np.array(image.convert("RGB")).tolist() for image in images])
                observation.compressed_data = b""
    return message, pictures


class Replay:
    """Plays Python's side of a trace to the fake."""

    def __init__(self, trace):
        version = trace["versions"]["com.unity.ml-agents"]
        player = FakePlayer(scene_from(trace["scene"], package_version=version, log_limit=None))
        self.link = player._open(Bell(), 2**31)
        self.log = player.log
        self.checked = self.differing_bytes = 0

    def send(self, message):
        self.link.answer(base64.b64decode(message))

    def receive(self):
        while self.link.message is None and self.link.trouble() is None:
            self.link.pump(1.0)
        return self.link.message

    def expect(self, message):
        if message is None:
            assert self.receive() is None
            return
        said, wanted = self.receive(), base64.b64decode(message)
        assert parsed(said) == parsed(wanted)
        self.differing_bytes += said != wanted and PNG_START not in wanted

    def new_events(self):
        events = self.log.events
        start, self.checked = self.checked, len(events)
        return played(events[start:])

    def shake_hands(self, handshake):
        self.expect(handshake["player_to_python_1"])
        self.send(handshake["python_to_player"])
        self.expect(handshake["player_to_python_2"])

    def run_to_cut(self, events):
        """For a player that ran on until the recorder stopped it."""
        cut = next((i for i, e in enumerate(events) if e["e"] == "max_frames_reached"), None)
        last = max((event["frame"] for event in events), default=0)
        while self.link.scene.frame < last:
            assert (self.link.message, self.link.trouble()) == (None, None)
            self.link.pump(-1.0)  # one frame
        assert self.new_events() == recorded(events[:cut])
        self.link.pump(-1.0)
        assert self.log.exit_code is None

    def shut_down(self, shutdown):
        if self.link.message is not None and shutdown["python_to_player"]:
            self.send(shutdown["python_to_player"])
        if was_cut(shutdown):
            self.run_to_cut(shutdown["events"])
            return
        self.receive()
        self.link.close()
        assert self.log.exit_code == shutdown["exit_code"]
        assert self.new_events() == recorded(shutdown["events"])


def was_cut(part):
    timed_out = part.get("error", {}).get("type") == "UnityTimeOutException"
    return timed_out or any(event["e"] == "max_frames_reached" for event in part["events"])


def test_there_are_traces():
    assert PATHS, f"{TRACES} holds no .json file"


def replayed(trace):
    replay = Replay(trace)
    replay.shake_hands(trace["handshake"])

    for number, exchange in enumerate(trace["exchanges"]):
        if exchange.get("python_to_player") is None:  # stock Python raised before it sent
            continue
        print("exchange", number)
        replay.send(exchange["python_to_player"])
        if was_cut(exchange):
            replay.run_to_cut(exchange["events"])
            return replay
        replay.expect(exchange["player_to_python"])
        assert replay.new_events() == recorded(exchange["events"])

    replay.shut_down(trace["shutdown"])
    return replay


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_fake_says_and_does_what_ml_agents_did(path):
    assert replayed(json.loads(path.read_text(encoding="utf-8"))).checked


@pytest.mark.parametrize("scene", ["a", "d4", "i1", "j", "k1", "k2", "l", "v2_k2"])
def test_the_fake_serializes_to_the_same_bytes_as_c_sharp(scene):
    assert replayed(load_trace(scene)).differing_bytes == 0


@pytest.mark.parametrize("change", [{"end_delay_frames": 2}, {"end_kind": "interrupt"}])
def test_a_slightly_different_scene_does_not_match(change):
    trace = load_trace("c2")
    trace["scene"]["agents"][0].update(change)
    with pytest.raises(AssertionError):
        replayed(trace)


@pytest.mark.parametrize(
    ("scene", "with_reset", "without"),
    [
        ("a", (8, 25), (8, 9)),
        ("c6", (8, 25), (8, 9)),
        ("b2", (8, 18), (4, 5)),
        ("c1", (0, 16), (0, 3)),
        ("c2", (0, 17), (8, 9)),
        ("c3", (0, 17), (0, 5)),
        ("c4", (6, 22), (4, 6)),
        ("c5", (7, 17), (4, 5)),
        ("b1", (8, 25), (4, 21)),
    ],
)
def test_the_stock_library_goes_as_wrong_on_the_fake_as_on_ml_agents(scene, with_reset, without):
    for reset, expected in ((True, with_reset), (False, without)):
        with FakeUnityEnvironment(probe_scene(scene)) as env:
            assert forum_loop(env, env.log, reset=reset) == Tally(*expected)
