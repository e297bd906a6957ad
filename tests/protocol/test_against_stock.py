"""The decoder against what the stock library made of each trace, and replies against protobuf."""

import base64
import json
import random

import numpy as np
import pytest
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from support.codec import CountingDecoder, assert_same
from support.outside import TRACES
from unitybridge import PlayerError
from unitybridge._protocol import replies
from unitybridge._protocol.decoder import Decoder
from unitybridge._values.actions import CheckedActions
from unitybridge._values.options import Options

EVERY_TRACE = pytest.mark.parametrize(
    "path", sorted(TRACES.glob("*.json")), ids=lambda path: path.stem
)


def load(path, *decoders):
    """Greets the decoders, and gives each message that stock could read, with its reading."""
    trace = json.loads(path.read_text())
    for decoder in decoders:
        decoder.read_greeting(base64.b64decode(trace["handshake"]["player_to_python_1"]))
    exchanges = [each for each in trace["exchanges"] if "steps" in each]
    return [(base64.b64decode(each["player_to_python"]), each["steps"]) for each in exchanges]


def stock_decoder(path):
    """Stock reads raw floats in the declared order, even where the player has scrambled them."""
    declared = "hwc" if path.stem.startswith("v2_") else "chw"
    return Decoder(Options(stock_images=True, raw_order=declared))


def by_sensor(spec, rows):
    return rows.obs if isinstance(rows.obs, dict) else {spec.observed[0].key: rows.obs}


def assert_row_is_stocks(spec, rows, row, stock):
    assert (rows.agent[row], rows.group[row]) == (stock["agent_id"], stock["group_id"])
    assert rows.reward[row] == np.float32(stock["reward"])
    assert rows.group_reward[row] == np.float32(stock["group_reward"])
    if rows.done[row]:
        assert rows.interrupted[row] == stock["interrupted"]
    elif spec.actions.branches:
        assert (~rows.allowed[row]).tolist() == np.concatenate(stock["action_mask"]).tolist()
    for sensor, values in zip(spec.sensors, stock["obs"], strict=True):
        assert_same(by_sensor(spec, rows)[sensor.key][row], np.float32(values), sensor.key)


@EVERY_TRACE
def test_the_plain_decoder_equals_the_stock_library(path):
    decoder = stock_decoder(path)
    messages = load(path, decoder)
    assert messages or path.stem.startswith("m3")
    for data, steps in messages:
        batches = decoder.read_plainly(data, {}).rows
        assert batches.keys() == {name for name, each in steps.items() if any(each.values())}
        for name, rows in batches.items():
            order = np.argsort(rows.done, kind="stable")
            assert sum(rows.done) == len(steps[name]["terminal"])
            stock_rows = steps[name]["decision"] + steps[name]["terminal"]
            for row, stock in zip(order, stock_rows, strict=True):
                assert_row_is_stocks(decoder.specs[name], rows, row, stock)


@pytest.mark.parametrize("path", sorted(TRACES.glob("*_images*.json")), ids=lambda path: path.stem)
def test_images_differ_from_stock_by_the_documented_fixes_alone(path):
    ours, stock = Decoder(Options()), stock_decoder(path)
    for data, _ in load(path, ours, stock):
        [(name, rows)], [stock_rows] = ours.read(data).rows.items(), stock.read(data).rows.values()
        for sensor in ours.specs[name].sensors:
            expected = stock_rows.obs[sensor.key]
            if sensor.layout and (sensor.declared_layout == "hwc" or not sensor.compressed):
                channels, height, width = sensor.shape
                expected = expected.reshape(-1, height, width, channels).transpose(0, 3, 1, 2)
            if sensor.compressed:
                expected = np.rint(expected * 255).astype(np.uint8)
            assert_same(rows.obs[sensor.key], expected, sensor.key)


@EVERY_TRACE
def test_what_the_real_runtime_writes_takes_the_fast_path(path):
    fast, plain = CountingDecoder(Options()), Decoder(Options())
    for data, _ in load(path, fast, plain):
        known, before = len(fast.specs), fast.plain_reads
        assert_same(fast.read(data), plain.read_plainly(data, {}))
        pngs = any(each.compressed for spec in fast.specs.values() for each in spec.sensors)
        assert fast.plain_reads - before == (pngs or len(fast.specs) > known)


def test_a_reply_parses_as_the_one_that_protobuf_would_build():
    for seed in range(150):
        rng, draw = random.Random(seed), np.random.default_rng(seed)
        side_data = rng.choice([b"", b"\0", bytes(200)])
        expected = UnityMessageProto(header={"status": 200})
        expected.unity_input.rl_input.side_channel = side_data
        actions = {}
        for name in rng.sample(["A?team=0", "é", "B" * 200], rng.randrange(4)):
            count, most = rng.choice([1, 2, 40]), rng.choice([1, 128, 129, 2**14 + 9, 2**16])
            each = actions[name] = CheckedActions(
                draw.normal(size=(count, rng.choice([0, 1, 31, 32]))).astype(np.float32),
                draw.integers(most, size=(count, rng.choice([0, 1, 3, 64]))).astype(np.int32),
            )
            for continuous, discrete in zip(*(part.tolist() for part in each), strict=True):
                expected.unity_input.rl_input.agent_actions[name].value.add(
                    continuous_actions=continuous,
                    discrete_actions=discrete,
                )
        reply = replies.step(actions, side_data)
        assert UnityMessageProto.FromString(reply) == expected, seed


def test_a_package_that_would_ignore_our_actions_is_refused():
    hello = UnityMessageProto(header={"status": 200})
    hello.unity_output.rl_initialization_output.communication_version = "1.0.0"

    with pytest.raises(PlayerError, match=r"before 1\.7.*2\.0 to 4\.x"):
        Decoder(Options()).read_greeting(hello.SerializeToString())
