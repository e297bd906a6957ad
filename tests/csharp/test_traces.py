"""The stand-ins and the real engine, held to the recordings of ML-Agents' C#."""

import base64
import json

import pytest
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from support import dotnet, engine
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
    scene["subscribes"] = True
    return scene, [base64.b64decode(reply) for reply in replies if reply], 1000


@pytest.fixture(scope="module")
def plays(tmp_path_factory):
    cases = [(name, level) for name in NAMES for level in LEVELS]
    recordings = [recording(load(name), level) for name, level in cases]
    return dict(
        zip(cases, dotnet.replay(recordings, tmp_path_factory.mktemp("plays")), strict=True)
    )


@pytest.fixture
def play(request, name, level, on_engine, tmp_path):
    if on_engine:
        return engine.replay(*recording(load(name), level), tmp_path)
    return request.getfixturevalue("plays")[name, level]


def happenings(events):
    return [
        (event["e"], event["frame"], *(event[key] for key in COMPARED[event["e"]]))
        for event in events
        if event["e"] in COMPARED
    ]


def first_undecided_action(happened):
    """The place of the first action between a begin and its first decision, or None."""
    undecided = set()
    for place, (kind, _frame, *details) in enumerate(happened):
        if kind == "begin":
            undecided.add(details[0])
        elif kind == "observe":
            undecided.discard(details[0])
        elif kind == "action" and details[0] in undecided:
            return place
    return None


def without_version(message):
    """The traces are of ML-Agents 3.0.0, and the engine has 4.0.0."""
    parsed = UnityMessageProto.FromString(message)
    if parsed.unity_output.rl_initialization_output.package_version:
        parsed.unity_output.rl_initialization_output.package_version = "any"
    return parsed


@pytest.mark.parametrize("level", LEVELS, ids=["plain", "with_hooks"])
@pytest.mark.parametrize("name", NAMES)
def test_the_player_says_and_does_what_was_recorded(play, name, level):
    """For a client that says no HELLO, hooks only hold back the actions that nobody decided on."""
    trace = load(name)
    answered = [exchange for exchange in trace["exchanges"] if exchange.get("player_to_python")]
    recorded = [trace["handshake"][f"player_to_python_{n}"] for n in (1, 2)]
    recorded += [exchange["player_to_python"] for exchange in answered]
    happened = happenings(event for exchange in answered for event in exchange["events"])
    sends = [at for at, event in enumerate(play) if event["e"] == "sent"][: len(recorded)]

    if level and (parting := first_undecided_action(happened)) is not None:
        assert happenings(play)[:parting] == happened[:parting]
        assert first_undecided_action(happenings(play)) is None
        return
    assert [without_version(play[at]["message"]) for at in sends] == [
        without_version(base64.b64decode(message)) for message in recorded
    ]
    assert happenings(play[: sends[-1]]) == happened
