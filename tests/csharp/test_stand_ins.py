"""The stand-ins for the engine and for ML-Agents, held to the recordings of the real C#."""

import base64
import json

import pytest
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from support import dotnet
from support.outside import TRACES

# Images, buffers, stock side channels, a crash and 2.0.1's stacks are beside the package's point.
NOT_MODELLED = ("k2", "k3", "k4", "l_", "m2", "v2")
NAMES = sorted(p.stem for p in TRACES.glob("*.json") if not p.name.startswith(NOT_MODELLED))
COMPARED = {
    "initialize": ("agent",),
    "observe": ("agent",),
    "action": ("agent", "continuous", "discrete"),
    "disable": ("agent",),
    "begin": ("agent", "n"),
    "end_call": ("agent",),
    "interrupt_call": ("agent",),
    "environment_reset": (),
    "timeline": ("op",),
}
LEVELS = (0, 1)


def load(name):
    return json.loads((TRACES / f"{name}.json").read_text(encoding="utf-8"))


def recording(trace, level):
    replies = [part["python_to_player"] for part in (trace["handshake"], *trace["exchanges"])]
    scene = {**trace["scene"], "agents": [{**a, "level": level} for a in trace["scene"]["agents"]]}
    return scene, [base64.b64decode(reply) for reply in replies if reply], 1000


@pytest.fixture(scope="module")
def plays(tmp_path_factory):
    cases = [(name, level) for name in NAMES for level in LEVELS]
    recordings = [recording(load(name), level) for name, level in cases]
    return dict(
        zip(cases, dotnet.replay(recordings, tmp_path_factory.mktemp("plays")), strict=True)
    )


def happenings(events):
    return [
        (event["e"], event["frame"], *(event[key] for key in COMPARED[event["e"]]))
        for event in events
        if event["e"] in COMPARED
    ]


@pytest.mark.parametrize("level", LEVELS, ids=["plain", "with_hooks"])
@pytest.mark.parametrize("name", NAMES)
def test_the_stand_ins_say_and_do_what_was_recorded(plays, name, level):
    """With hooks too, which shows that they change nothing for a client that says no HELLO."""
    trace, play = load(name), plays[name, level]
    answered = [exchange for exchange in trace["exchanges"] if exchange.get("player_to_python")]
    recorded = [trace["handshake"][f"player_to_python_{n}"] for n in (1, 2)]
    recorded += [exchange["player_to_python"] for exchange in answered]
    sends = [at for at, event in enumerate(play) if event["e"] == "sent"][: len(recorded)]

    assert [UnityMessageProto.FromString(play[at]["message"]) for at in sends] == [
        UnityMessageProto.FromString(base64.b64decode(message)) for message in recorded
    ]
    assert happenings(play[: sends[-1]]) == happenings(
        event for exchange in answered for event in exchange["events"]
    )
