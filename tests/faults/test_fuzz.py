"""Damaged copies of real messages. Whatever comes in, only a BridgeError may come out.

For a longer run: UNITYBRIDGE_FUZZ_ROUNDS=200000 pytest tests/faults/test_fuzz.py --timeout 0
"""

import base64
import contextlib
import math
import os
import random
import struct
import zlib

import pytest
from gymnasium.vector.utils import batch_space
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from support import faulty_builds
from support.package_probe import FakeGame, scene_of
from support.probe import load_trace
from support.raw_client import RawClient
from unitybridge import AgentPool, BridgeError, Player, UsageError, wrap
from unitybridge._links.link import Gone, Link
from unitybridge._protocol import channel, side
from unitybridge.testing import ReplayPlayer

ROUNDS = int(os.environ.get("UNITYBRIDGE_FUZZ_ROUNDS", 500))
SCENES = ("h1", "i1", "j", "k1", "k2", "k3", "k4", "l", "v2_k3", "v2_k4")
NUMBERS = (0, 1, 2, 3, 4, 5, -1, 127, 128, 255, 65536, 2**31 - 1, -(2**31))
FLOATS = (0.0, -1.0, math.nan, math.inf, 3e38)
pytestmark = [
    # protobuf 3.20 only warns of a stray end-group tag, and reads the message up to there.
    pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:Unexpected end-group tag"),
    pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning"),
]


class Recital(Player, Link):
    """Says its messages whatever the answers are."""

    rings = False

    def __init__(self, messages):
        super().__init__()
        self._left = iter(messages)
        self.answer(b"")

    def _open(self, bell, max_message_bytes):
        return self

    def answer(self, reply):
        self.message = next(self._left, None)

    def trouble(self):
        return Gone(0)

    def close(self):
        pass


@pytest.fixture(scope="module")
def conversations():
    found = []
    for trace in (load_trace(scene) for scene in SCENES):
        said = [trace["handshake"][f"player_to_python_{n}"] for n in (1, 2)]
        said += [each["player_to_python"] for each in trace["exchanges"][:5]]
        found.append(list(map(base64.b64decode, said)))
    for level in (1, 2):
        game = FakeGame(scene_of({}, {}, level=level, end_after_actions=2, label="goal"))
        with RawClient(game.source) as client:
            for _ in range(3):
                client.say(channel.Begin({0: 1, 1: 2}, {"x": 1.0}))
                client.say()
        found.append(client.messages)
    crowd = [
        faulty_builds.row(agent, agent, reward=agent % 3, done=agent == 99) for agent in range(140)
    ]
    return [
        *found,
        [*faulty_builds.handshake(), *[faulty_builds.message(*crowd)] * 3],
    ]  # for the fast decoder


def damage_bytes(data, dice):
    data = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        at, width = dice.randint(0, len(data)), dice.choice((0, 1, 1, 1, 4, 30))
        number = struct.pack(dice.choice(("<i", ">i")), dice.choice(NUMBERS))
        data[at : at + width] = dice.choice((dice.randbytes(width), number, b"", data[at - 9 : at]))
    return bytes(data)


def damage_png(data, dice):
    """With its checksums put right, so that the damage gets past them."""
    data, at = bytearray(data), 8
    data[dice.choice((dice.randrange(len(data)), dice.randrange(12, 45)))] = dice.randrange(17)
    while (end := at + 8 + int.from_bytes(data[at : at + 4], "big")) + 4 <= len(data):
        data[end : end + 4] = struct.pack(">I", zlib.crc32(data[at + 4 : end]))
        at = end + 4
    return bytes(data)


def damage_side_data(data, dice):
    messages = side.unpack(data)
    at = dice.randrange(len(messages))
    damaged = (messages[at][0], damage_bytes(messages[at][1], dice))
    messages[at : at + 1] = dice.choice(([damaged], [damaged], [], [messages[at]] * 2))
    return side.pack(messages)


def new_value(field, old, dice):
    if field.type == field.TYPE_BYTES:
        deeper = damage_png if old.startswith(b"\x89PNG") else damage_side_data
        return (deeper if old and dice.random() < 0.7 else damage_bytes)(old, dice)
    if field.type == field.TYPE_ENUM:
        return dice.choice([each.number for each in field.enum_type.values])
    choices = {
        field.TYPE_STRING: ("", "x" * 300, "1.", "9" * 99, "Probe?team=0"),
        field.TYPE_FLOAT: FLOATS,
        field.TYPE_BOOL: (False, True),
    }
    return dice.choice(choices.get(field.type, NUMBERS))


def fields_of(message):
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is None:
            yield from [(message, field)] * (10 if field.type == field.TYPE_BYTES and value else 1)
        elif hasattr(value, "values"):
            yield from (each for key in sorted(value) for each in fields_of(value[key]))
        elif hasattr(value, "add"):
            yield message, field
            yield from (each for part in value for each in fields_of(part))
        elif message.HasField(field.name):
            yield from fields_of(value)


def damage_field(data, dice):
    whole = UnityMessageProto.FromString(data)
    message, field = dice.choice(list(fields_of(whole)))
    old = getattr(message, field.name)
    if not hasattr(old, "append"):
        setattr(message, field.name, new_value(field, old, dice))
    elif old and dice.random() < 0.4:
        del old[dice.choice((slice(None), dice.randrange(len(old))))]
    elif field.message_type is not None:
        old.add().CopyFrom(dice.choice(old)) if old else old.add()
    elif old and dice.random() < 0.6:
        old[dice.randrange(len(old))] = new_value(field, None, dice)
    else:
        old.append(new_value(field, None, dice))
    return whole.SerializeToString()


def play_pool(source, **options):
    with AgentPool(source, max_image_bytes=2**24, **options) as pool:
        pool.reset()
        while True:
            for name, steps in pool.recv().items():
                space = pool.action_space(name)
                if count := int(steps.waiting.sum()):
                    pool.send(steps.episode[steps.waiting], batch_space(space, count).sample())
                pool.observation_space(name)


def play_wrapped(source):
    with wrap(source, max_image_bytes=2**24) as env:
        while True:
            env.step()


@pytest.mark.parametrize("damage", [damage_bytes, damage_field])
def test_a_damaged_message_raises_only_our_errors(conversations, damage):
    endings = set()
    for seed in range(ROUNDS):
        dice = random.Random(seed)
        messages = list(dice.choice(conversations))
        at = dice.choice((0, 2, 2, dice.randrange(len(messages))))
        messages[at] = damage(messages[at], dice)
        try:
            if seed % 3:
                play_pool(Recital(messages), single_step=seed % 3 == 2)
            else:
                play_wrapped(Recital(messages))
        except BridgeError as error:
            assert not isinstance(error, UsageError), f"seed {seed} blames the caller"
            endings.add(getattr(error, "fault", "scene"))
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error

    assert endings == {"exited", "protocol", "scene"}


def test_a_damaged_channel_message_is_read_or_refused():
    options = {"a": 1, "b": 0.5, "c": "text", "d": [1.0], "e": True}
    sound = [channel.Begin({1: 2}, options), channel.Ended(1, 2, 0, "goal", True)]
    dice, refused = random.Random(0), 0
    for _ in range(10 * ROUNDS):
        data = side.pack([(channel.CHANNEL_ID, channel.encode(dice.choice(sound)))])
        try:
            for _, body in side.unpack(dice.choice((damage_bytes, damage_side_data))(data, dice)):
                channel.decode(body)
        except BridgeError:
            refused += 1

    assert 0 < refused < 10 * ROUNDS


def test_a_damaged_trace_raises_only_our_errors():
    trace, opened = load_trace("l"), 0
    for seed in range(ROUNDS // 2):
        dice = random.Random(seed)
        calls = [dict(each) for each in trace["exchanges"][:4]]
        call, key = dice.choice(calls), dice.choice(("python_to_player", "player_to_python"))
        damaged = base64.b64encode(damage_bytes(base64.b64decode(call[key]), dice)).decode()
        call[key] = dice.choice((damaged, damaged, damaged, None, 5, "?"))
        with contextlib.suppress(BridgeError):
            replay = ReplayPlayer({**trace, "exchanges": calls}, compare=())
            opened += 1
            play_pool(replay)

    assert opened
