"""PNGs give the pixels that Pillow finds in them, and damage is always named.

They are put in demos, which take any bytes and share their decoder with live players.
"""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from support.demo_files import build, record
from unitybridge import UnityEnv, UsageError, demo, wrap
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


def records_of(pngs, shape, mapping=()):
    sensor = {"name": "Eye", "shape": shape, "dimension_properties": [1, 2, 2]}
    sensor |= {"compression_type": 1, "compressed_channel_mapping": mapping}
    return [record(0, [0.0], observation=sensor | {"compressed_data": png}) for png in pngs]


@pytest.fixture
def read(tmp_path):
    def read(records, **options):
        (tmp_path / "a.demo").write_bytes(build([*records, records[-1]]))
        return demo.read(tmp_path / "a.demo", **options).obs

    return read


def test_random_pixels_under_random_filters_equal_pillows(read):
    for seed in range(100):
        rng = random.Random(seed)
        height, width = rng.randint(1, 20), rng.randint(1, 20)
        png = png_of(rng, height, width, extra=rng.choice([b"", chunk(b"sRGB", b"\0")]))
        assert np.array_equal(read(records_of([png], [3, height, width])), [pillows(png)])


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
def test_each_channel_is_the_mean_of_its_planes(read, mapping, sources):
    rng, count = random.Random(0), -(-(len(mapping) or len(sources)) // 3)
    files = [[png_of(rng, 5, 9) for _ in range(count)] for _ in range(4)]
    planes = np.array([np.concatenate(list(map(pillows, each))) for each in files])
    means = np.stack([planes[:, each].mean(axis=1) for each in sources], axis=1)
    records = records_of(map(b"".join, files), [len(sources), 5, 9], mapping)

    assert read(records).dtype == np.uint8
    assert np.array_equal(read(records), np.rint(means))
    assert np.array_equal(read(records, image_layout="hwc"), np.rint(means).transpose(0, 2, 3, 1))

    agent = Agent(continuous_actions=1)
    agent.eye = ImageSensor((len(sources), 5, 9), mapping=mapping or None)
    agent.eye.image = planes[0]
    with wrap(FakePlayer(agent)) as env:
        env.reset()
        [floats] = env.get_steps(*env.behavior_specs)[0].obs
    assert floats.dtype == np.float32
    np.testing.assert_allclose(floats, means[:1] / 255, rtol=0, atol=2e-7)


@pytest.mark.parametrize("field", ["shape", "compressed_channel_mapping", "compression_type"])
def test_one_record_that_differs_is_not_read_like_its_batch(read, field):
    png = png_of(random.Random(0), 4, 5)
    records = records_of([png] * 3, [3, 4, 5])
    odd = records[1].agent_info.observations[0]
    odd.ClearField(field)

    if field == "compressed_channel_mapping":
        odd.compressed_channel_mapping.extend([2, 1, 0])
        assert np.array_equal(read(records), [pillows(png), pillows(png)[::-1], pillows(png)])
    else:
        with pytest.raises(UsageError, match="record 1,"):
            read(records)


@pytest.mark.parametrize(
    ("mode", "channels"), [("RGB", 3), ("RGBA", 4), ("P", 3), ("L", 1), ("LA", 2), ("1", 3)]
)
def test_a_custom_sensor_may_send_any_kind_of_png(read, mode, channels):
    image = Image.open(io.BytesIO(png_of(random.Random(0), 5, 7))).convert(mode)
    image.save(file := io.BytesIO(), "PNG")
    [found] = read(records_of([file.getvalue()], [channels, 5, 7]))

    pixels = np.atleast_3d(image.convert("RGB") if channels == 3 else image)
    assert np.array_equal(found, pixels.transpose(2, 0, 1))


@pytest.mark.parametrize(
    "extra", [chunk(b"prVt", zlib.compress(bytes(5 * 22))), chunk(b"tEXt", b"Software\0Unity")]
)
def test_only_idat_chunks_are_pixels(read, extra):
    png = png_of(random.Random(0), 5, 7, extra=extra)
    assert np.array_equal(read(records_of([png], [3, 5, 7])), [pillows(png)])


def test_a_batch_keeps_its_order_and_its_first_damaged_png_is_named(read):
    pngs = [png_of(random.Random(seed), 84, 84) for seed in range(16)]
    assert np.array_equal(read(records_of(pngs, [3, 84, 84])), [pillows(each) for each in pngs])

    records = records_of(pngs[:5] + [png[:-20] for png in pngs[5:]], [3, 84, 84])
    for agent, each in enumerate(records):
        each.agent_info.id = agent
    with pytest.raises(UsageError, match=r"Agent 5 of 'Test'.*'Eye'.*cut short"):
        read(records)


def test_every_changed_byte_and_every_cut_is_noticed(read):
    png = png_of(random.Random(0), 4, 5)
    for at in range(len(png)):
        for damaged in (png[:at], png[:at] + bytes([png[at] ^ 0x10]) + png[at + 1 :]):
            with pytest.raises(UsageError, match="sensor 'Eye'"):
                read(records_of([damaged], [3, 4, 5]))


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
def test_damage_behind_good_checksums_is_noticed(read, stream):
    png, whole = png_of(random.Random(0), 6, 6, stream=stream), png_of(random.Random(1), 6, 6)
    with pytest.raises(UsageError, match=r"record 1,.*the PNG is damaged"):
        read(records_of([whole, png, whole], [3, 6, 6]))


def test_sizes_are_checked_before_any_pixel_is_decoded(read):
    png = png_of(random.Random(0), 6, 6, stream=lambda lines: lines)
    with pytest.raises(UsageError, match="the sensor declares 6 by 5"):
        read(records_of([png], [3, 6, 5]))
    with pytest.raises(UsageError, match="over max_image_bytes=200"):
        read(records_of([png] * 2, [3, 6, 6]), max_image_bytes=200)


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
