"""PNGs give the pixels that Pillow finds in them, and damage is always named."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from PIL import Image

from unitybridge import UnityEnv
from unitybridge._protocol.decoder import Decoder
from unitybridge._values.options import Options
from unitybridge.testing import Agent, FakePlayer, ImageSensor


def chunk(kind, body=b""):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png_of(rng, height, width, *, extra=b"", stream=zlib.compress):
    """Random bytes under random filters, in chunks of a random size."""
    lines = b"".join(bytes([rng.randrange(5)]) + rng.randbytes(3 * width) for _ in range(height))
    data, size = stream(lines), rng.choice([50, 8192])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    pixels = b"".join(chunk(b"IDAT", data[at : at + size]) for at in range(0, len(data), size))
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + chunk(b"IEND")


def pillows(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB")).transpose(2, 0, 1)


def decode(pngs, height, width, **options):
    return Decoder(Options(**options)).read(message_of(pngs, [3, height, width]))


def message_of(pngs, shape, mapping=()):
    message = UnityMessageProto(header={"status": 200})
    message.unity_output.rl_initialization_output.brain_parameters.add(brain_name="Probe")
    for agent, png in enumerate(pngs):
        record = message.unity_output.rl_output.agentInfos["Probe"].value.add(id=agent)
        record.observations.add(
            name="Eye",
            shape=shape,
            dimension_properties=[1, 2, 2],
            compression_type=1,
            compressed_data=png,
            compressed_channel_mapping=mapping,
        )
    return message.SerializeToString()


def test_random_pixels_under_random_filters_equal_pillows():
    for seed in range(100):
        rng = random.Random(seed)
        height, width = rng.randint(1, 20), rng.randint(1, 20)
        png = png_of(rng, height, width, extra=rng.choice([b"", chunk(b"sRGB", b"\0")]))
        assert np.array_equal(decode([png], height, width).rows["Probe"].obs[0], pillows(png))


@pytest.mark.parametrize(
    ("mapping", "sources"),
    [
        ([], [[0], [1], [2]]),
        ([], [[0, 1, 2]]),
        ([], [[0], [1]]),
        ([], [[plane] for plane in range(7)]),
        ([0, 0, 0], [[0, 1, 2]]),
        ([0, 0, 0, 1, 1, 1], [[0, 1, 2], [3, 4, 5]]),
        ([1, -1, 0], [[2], [0]]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"image_layout": "hwc"}, {"stock_images": True}])
def test_each_channel_is_the_mean_of_its_planes(mapping, sources, options):
    rng, count = random.Random(0), -(-(len(mapping) or len(sources)) // 3)
    files = [[png_of(rng, 5, 9) for _ in range(count)] for _ in range(4)]
    message = message_of(list(map(b"".join, files)), [len(sources), 5, 9], mapping)
    found = Decoder(Options(**options)).read(message).rows["Probe"].obs

    planes = np.array([np.concatenate(list(map(pillows, each))) for each in files])
    means = np.stack([planes[:, each].mean(axis=1) for each in sources], axis=1)
    if "stock_images" in options:
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, means / 255, rtol=0, atol=2e-7)
    else:
        assert found.dtype == np.uint8
        assert np.array_equal(found.transpose(0, 3, 1, 2) if options else found, np.rint(means))


@pytest.mark.parametrize("field", ["shape", "compressed_channel_mapping", "compression_type"])
def test_one_record_that_differs_is_not_read_like_its_batch(field):
    png = png_of(random.Random(0), 4, 5)
    message = UnityMessageProto.FromString(message_of([png] * 3, [3, 4, 5]))
    odd = message.unity_output.rl_output.agentInfos["Probe"].value[1].observations[0]
    odd.ClearField(field)
    if field == "compressed_channel_mapping":
        odd.compressed_channel_mapping.extend([2, 1, 0])

    read = Decoder(Options()).read(message.SerializeToString())

    if field == "compressed_channel_mapping":
        expected = [pillows(png), pillows(png)[::-1], pillows(png)]
        assert np.array_equal(read.rows["Probe"].obs, expected)
    else:
        assert "Agent 1 of 'Probe'" in str(read.error)


@pytest.mark.parametrize(
    ("mode", "channels"), [("RGB", 3), ("RGBA", 4), ("P", 3), ("L", 1), ("LA", 2), ("1", 3)]
)
def test_a_custom_sensor_may_send_any_kind_of_png(mode, channels):
    png = png_of(random.Random(0), 5, 7, extra=chunk(b"tEXt", b"Software\0Unity"))
    image = Image.open(io.BytesIO(png)).convert(mode)
    image.save(file := io.BytesIO(), "PNG")
    read = Decoder(Options()).read(message_of([file.getvalue()], [channels, 5, 7]))

    pixels = np.atleast_3d(image.convert("RGB") if channels == 3 else image)
    assert np.array_equal(read.rows["Probe"].obs[0], pixels.transpose(2, 0, 1))


def test_only_idat_chunks_are_pixels():
    png = png_of(random.Random(0), 5, 7, extra=chunk(b"prVt", zlib.compress(bytes(5 * 22))))
    assert np.array_equal(decode([png], 5, 7).rows["Probe"].obs[0], pillows(png))


def test_a_black_picture_is_not_taken_for_missing_lines():
    png = png_of(random.Random(0), 6, 6, stream=lambda lines: zlib.compress(bytes(len(lines))))
    assert np.array_equal(decode([png], 6, 6).rows["Probe"].obs[0], np.zeros((3, 6, 6)))


def test_a_batch_keeps_its_order():
    pngs = [png_of(random.Random(seed), 84, 84) for seed in range(16)]
    assert np.array_equal(decode(pngs, 84, 84).rows["Probe"].obs, [pillows(each) for each in pngs])


def test_of_several_damaged_pngs_the_first_is_named():
    pngs = [png_of(random.Random(seed), 84, 84) for seed in range(16)]
    pngs[5:] = [png[:-20] for png in pngs[5:]]
    error = str(decode(pngs, 84, 84).error)
    assert "Agent 5 of 'Probe'" in error and "'Eye'" in error and "cut short" in error


def test_every_changed_byte_and_every_cut_is_noticed():
    png = png_of(random.Random(0), 4, 5)
    for at in range(len(png)):
        for damaged in (png[:at], png[:at] + bytes([png[at] ^ 0x10]) + png[at + 1 :]):
            assert "sensor 'Eye'" in str(decode([damaged], 4, 5).error), at


@pytest.mark.parametrize(
    "stream",
    [
        lambda lines: b"",
        lambda lines: lines,
        lambda lines: zlib.compress(lines)[:-30],
        lambda lines: zlib.compress(lines[: len(lines) // 2]),
        lambda lines: zlib.compress(b"\x09" + lines[1:]),
    ],
    ids=["no_pixels", "not_deflated", "stream_cut", "lines_missing", "unknown_filter"],
)
@pytest.mark.parametrize("extra", [b"", chunk(b"tEXt", b"a\0b")], ids=["plain", "other"])
def test_damage_behind_good_checksums_is_noticed(stream, extra):
    png = png_of(random.Random(0), 6, 6, extra=extra, stream=stream)
    whole = png_of(random.Random(1), 6, 6)
    assert "the PNG is damaged" in str(decode([png], 6, 6).error)
    error = str(decode([whole, png, whole], 6, 6).error)
    assert "Agent 1 of" in error and "the PNG is damaged" in error


def test_sizes_are_checked_before_any_pixel_is_decoded():
    png = png_of(random.Random(0), 6, 6, stream=lambda lines: lines)
    assert "the sensor declares 6 by 5" in str(decode([png], 6, 5).error)
    assert "over max_image_bytes=200" in str(decode([png] * 2, 6, 6, max_image_bytes=200).error)


def test_a_stack_of_five_channel_frames_starts_with_whole_blank_ones():
    class Grid(Agent):
        continuous_actions = 1
        frames = 0

        def __init__(self):
            super().__init__()
            self.grid = ImageSensor((5, 4, 6), stack=3, name="Grid")

        def collect_observations(self, sensor):
            self.frames += 1
            channels = np.arange(5, dtype=np.uint8) + 10 * self.frames
            self.grid.image = np.broadcast_to(channels[:, None, None], (5, 4, 6))

    with UnityEnv(FakePlayer(Grid())) as env:
        stacks = [env.reset()[0], env.step([0])[0], env.step([0])[0]]

    frames = [0] * 10 + [*range(10, 15), *range(20, 25), *range(30, 35)]
    assert [each[:, 3, 5].tolist() for each in stacks] == [frames[:15], frames[5:20], frames[10:]]
