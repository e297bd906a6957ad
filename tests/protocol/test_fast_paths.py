"""Each fast path gives exactly what the plain decoder gives, or leaves the message to it."""

import dataclasses
import math
import random

import numpy as np
import pytest
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_rl_output_pb2 import UnityRLOutputProto

from support.codec import CountingDecoder, assert_same
from unitybridge import PlayerError, SceneError
from unitybridge._protocol.cursors import Cursors
from unitybridge._protocol.decoder import Decoder
from unitybridge._protocol.rows import decode_rows
from unitybridge._protocol.template import MANY, Template
from unitybridge._protocol.wire import Surprise
from unitybridge._values.options import Options

SHAPES = [(0,), (1,), (3,), (31,), (32,), (3, 2), (3, 2, 4), (1, 4, 4), (4, 4, 3)]
# Bytes that mean something in a record, so that floats and mutations imitate its structure.
TAGS = b"\x00\x01\x0a\x22\x3d\x40\x48\x50\x5a\x6a\x70\x7d\x7f\x80\xff"
OPTIONS = [  # no handshake gives the player's version here, so each says the order of raw images
    Options(raw_order="hwc"),
    Options(stock_images=True, raw_order="chw"),
    Options(image_layout="hwc", raw_order="chw"),
]
READERS = pytest.mark.parametrize("reader", [Template.read_each, Template.read_all])


class Behavior:
    """A random behavior, and records of it as ML-Agents would fill them."""

    def __init__(self, rng, name="Probe?team=0", shapes=None):
        self.rng, self.name = rng, name
        self.branches = rng.choice([[], [], [2], [3, 2, 4], [130]])
        self.masked, self.grouped = rng.choice([0, 0.5, 1]), rng.choice([0, 0.5, 1])
        shapes = shapes or [*rng.choices(SHAPES, k=rng.randrange(3)), rng.choice(SHAPES[1:])]
        rng.shuffle(shapes)
        self.sensors = [
            {
                "shape": shape,
                "name": rng.choice(["", "", "Top", "rays}", "é" * 70]),
                "observation_type": rng.randrange(2),
                "dimension_properties": rng.choice([[], [1, 2, 2][: len(shape)]]),
            }
            for shape in shapes
        ]

    def float(self):
        value = np.frombuffer(bytes(self.rng.choices(TAGS, k=4)), "<f4")[0]
        return float(value) if np.isfinite(value) else 1.0

    def fill(self, records, count):
        rng, floats = self.rng, [self.float() for _ in range(8)]
        for _ in range(count):
            record = records.add(
                id=rng.getrandbits(28) >> rng.randrange(30),
                reward=rng.choice([0, *floats[:2]]),
                done=rng.random() < 0.3,
                max_step_reached=rng.random() < 0.2,
            )
            if rng.random() < self.masked:
                record.action_mask.extend(rng.choices([False, True], k=sum(self.branches)))
            if rng.random() < self.grouped:
                record.group_id = rng.choice([0, 1, 127, 128, 70_000])
                record.group_reward = rng.choice([0, *floats[:2]])
            for sensor in self.sensors:
                data = rng.choices(floats, k=math.prod(sensor["shape"]))
                record.observations.add(**sensor, float_data={"data": data})


def message_of(counts, *, specs=False, side_data=b""):
    message = UnityMessageProto(header={"status": 200})
    output = message.unity_output
    output.rl_output.side_channel = side_data
    for behavior, count in counts.items():
        behavior.fill(output.rl_output.agentInfos[behavior.name].value, count)
        if specs:
            actions = {"num_continuous_actions": 1, "discrete_branch_sizes": behavior.branches}
            brains = output.rl_initialization_output.brain_parameters
            brains.add(brain_name=behavior.name, action_spec=actions)
    return message


def decoders(behaviors, options=OPTIONS[0]):
    """Two that have met these behaviors: one to read as it likes, and one to read plainly."""
    first = message_of(dict.fromkeys(behaviors, 1), specs=True).SerializeToString()
    fast, plain = CountingDecoder(options), Decoder(options)
    fast.read(first)
    plain.read(first)
    fast.plain_reads = 0
    return fast, plain


def random_list(seed):
    rng = random.Random(seed)
    behavior = Behavior(rng)
    spec = decoders([behavior], rng.choice(OPTIONS))[0].specs[behavior.name]
    records = UnityRLOutputProto.ListAgentInfoProto()
    behavior.fill(records.value, rng.choice([1, 2, 5]))
    return rng, spec, records


def mutate(rng, data):
    at = rng.randrange(min(len(data), rng.choice([40, len(data)])))
    at = rng.choice([at, len(data) - 1 - at])
    byte = bytes([rng.choice([rng.choice(TAGS), data[at] ^ 1 << rng.randrange(8)])])
    return rng.choice(
        [
            *[data[:at] + byte + data[at + 1 :]] * 5,
            data[:at] + byte + data[at:],
            data[:at] + data[at + 1 :],
            data[:at],
            data + data[at:],
        ]
    )


def outcome(read, *args):
    try:
        message = read(*args)
    except PlayerError as error:
        return str(error)
    return dataclasses.replace(message, error=str(message.error))


@READERS
def test_a_reader_takes_every_ordinary_list_and_equals_the_plain_decoder(reader):
    for seed in range(400):
        _, spec, records = random_list(seed)
        data = records.SerializeToString()
        rows = reader(Template(spec), b"\x6a\x0a" + data + b"\x70\x01", 2, 2 + len(data))
        assert_same(rows, decode_rows(spec, records.value, 2**20), seed)
        assert rows.reward.flags.writeable and rows.group_reward.flags.writeable


@READERS
def test_a_reader_declines_mutated_bytes_or_equals_the_plain_decoder(reader):
    taken = declined = 0
    for seed in range(150):
        rng, spec, records = random_list(seed)
        template, whole = Template(spec), records.SerializeToString()
        for data in filter(None, (mutate(rng, whole) for _ in range(40))):
            try:
                rows = reader(template, data, 0, len(data))
            except Surprise:
                declined += 1
                continue
            taken += 1
            assert_same(rows, decode_rows(spec, records.FromString(data).value, 2**20), seed)
    assert min(taken, declined) > 1000


def test_whole_messages_take_the_fast_path_and_equal_the_plain_decoder():
    for seed in range(60):
        rng = random.Random(seed)
        behaviors = [Behavior(rng, name) for name in ["z?team=1", "é", "A" * 200][: 1 + seed % 3]]
        fast, plain = decoders(behaviors, rng.choice(OPTIONS))
        counts = {each: rng.choice([0, 1, 3, MANY + 1]) for each in behaviors}
        data = message_of(counts, side_data=rng.choice([b"", TAGS])).SerializeToString()
        assert_same(fast.read(data), plain.read_plainly(data, {}), seed)
        assert fast.plain_reads == 0


@pytest.mark.filterwarnings("ignore:Unexpected end-group tag")  # protobuf 3.20, on such bytes
def test_mutated_messages_give_the_plain_decoders_rows_or_its_error():
    reads = plain_reads = 0
    for seed in range(100):
        rng = random.Random(seed)
        behaviors = [Behavior(rng, name, [(2,)]) for name in "AB"]
        fast, plain = decoders(behaviors)
        counts = {each: rng.randrange(3) for each in behaviors}
        whole = message_of(counts, side_data=rng.choice([b"", b"ab"])).SerializeToString()
        for data in (mutate(rng, whole) for _ in range(50)):
            assert_same(outcome(fast.read, data), outcome(plain.read_plainly, data, {}), seed)
            reads += 1
        plain_reads += fast.plain_reads
    assert 500 < plain_reads < reads - 500


def test_ten_thousand_agents_take_the_fast_path():
    behavior = Behavior(random.Random(1), shapes=[(4,)])
    fast, plain = decoders([behavior])
    data = message_of({behavior: 10_240}).SerializeToString()
    assert_same(fast.read(data), plain.read_plainly(data, {}))
    assert fast.plain_reads == 0


@pytest.mark.parametrize("count", [2, 2 * MANY])
@pytest.mark.parametrize("agent", [-1, -(2**31), 2**28, 2**31 - 1])
def test_ids_beyond_the_fast_paths_are_still_read(count, agent):
    behavior = Behavior(random.Random(0), shapes=[(4,)])
    fast, _ = decoders([behavior])
    message = message_of({behavior: count})
    message.unity_output.rl_output.agentInfos[behavior.name].value[1].id = agent
    assert fast.read(message.SerializeToString()).rows[behavior.name].agent[1] == agent


@pytest.mark.parametrize("count", [2, 2 * MANY])
@pytest.mark.parametrize("value", [math.nan, -math.inf])
@pytest.mark.parametrize("where", ["sensor 'Lidar'", "a reward", "a group reward"])
def test_a_value_that_is_not_finite_is_still_traced_to_its_agent(count, value, where):
    behavior = Behavior(random.Random(0), shapes=[(4,), (4,)])
    behavior.sensors[1]["name"] = "Lidar"
    fast, _ = decoders([behavior])
    message = message_of({behavior: count})
    record = message.unity_output.rl_output.agentInfos[behavior.name].value[count - 1]
    record.id = 4711
    if "sensor" in where:
        record.observations[1].float_data.data[3] = value
    else:
        setattr(record, where[2:].replace(" ", "_"), value)

    error = fast.read(message.SerializeToString()).error

    assert isinstance(error, SceneError)
    assert "Agent 4711 of 'Probe?team=0'" in str(error) and where in str(error)


def test_floats_that_spell_a_record_are_not_taken_for_one():
    behavior = Behavior(random.Random(0), shapes=[(31,)])
    behavior.sensors[0] = {"shape": (31,)}
    fast, plain = decoders([behavior])
    message = message_of({behavior: 2 * MANY})
    record = message.unity_output.rl_output.agentInfos[behavior.name].value[3]
    opening = type(record)(observations=record.observations).SerializeToString()[: -4 * 31]
    record.observations[0].float_data.data[:4] = np.frombuffer(opening.ljust(16), "<f4").tolist()
    data = message.SerializeToString()
    assert data.count(opening) == 2 * MANY + 1

    assert_same(fast.read(data), plain.read_plainly(data, {}))


@pytest.mark.parametrize("overlap", range(1, 9))
def test_fields_that_overlap_are_declined(overlap):
    cursors = Cursors(bytes(8) + b"\x50\x01" + bytes(8))
    cursors.at = np.array([8])
    with pytest.raises(Surprise):
        cursors.varint(0x50, cursors.at - overlap)
