"""What comes in on the port: strangers, nonsense, bad values and too much."""

import io
import json
import math
import socket
import struct
import subprocess
import sys
import zlib

import grpc
import psutil
import pytest
from mlagents_envs.base_env import ActionTuple
from PIL import Image

from support.faulty_build_main import EXCHANGE
from support.faulty_builds import (
    BEHAVIOR,
    decisions,
    handshake,
    is_gone,
    message,
    opening,
    row,
    sooner_than,
    vector,
)
from support.stock import stock_env
from unitybridge import AgentPool, Player, PlayerError, SceneError, UnityEnv, wrap

LONG = 100
MB = 2**20


def picture(data, shape=(3, 4, 4)):
    return {
        "name": "Camera",
        "shape": shape,
        "dimension_properties": [1, 2, 2],
        "compression_type": 1,
        "compressed_data": data,
    }


def png(side=4):
    file = io.BytesIO()
    Image.new("RGB", (side, side), "red").save(file, "PNG")
    return file.getvalue()


def png_that_claims(side):
    """A few bytes, with a valid header for a huge image."""
    header = b"IHDR" + struct.pack(">II", side, side) + png()[24:29]
    return png()[:12] + header + struct.pack(">I", zlib.crc32(header)) + png()[33:]


def test_only_loopback_is_listened_on(faulty_build):
    build = faulty_build(opening(0))

    with UnityEnv(build):
        sockets = [each for each in psutil.Process().net_connections("tcp") if each.laddr]
        ours = {each.laddr.ip for each in sockets if each.laddr.port == build.port()}

    assert ours and ours <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_second_client_is_turned_away_and_the_run_is_unharmed(faulty_build):
    build = faulty_build([*opening(0), ("mark", "busy"), ("wait", "go"), *decisions(1, 2)])

    def intrude():
        with grpc.insecure_channel(f"127.0.0.1:{build.port()}") as channel:
            for said in (*opening(99), b"\xff", bytes(2 * MB)):
                with pytest.raises(grpc.RpcError) as refusal:
                    channel.unary_unary(EXCHANGE)(said, timeout=LONG / 10)
                assert refusal.value.code() != grpc.StatusCode.DEADLINE_EXCEEDED
        with socket.create_connection(("127.0.0.1", build.port())) as browser:
            browser.sendall(b"GET / HTTP/1.1\r\n\r\n")

    with AgentPool(Player(build, timeout=LONG), max_message_bytes=MB) as pool:
        pool.reset()
        steps = pool.recv()[BEHAVIOR]
        intrude()  # while the player waits for us
        pool.send(steps.episode, [[0.25]])
        assert build.reached("busy")
        intrude()  # while we wait for the player
        build.release("go")
        seen = pool.recv()[BEHAVIOR].obs.item()
        pool.send(steps.episode, [[0.5]])

        assert (seen, pool.recv()[BEHAVIOR].obs.item()) == (1, 2)
    assert build.actions() == [0.25, 0.5]


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        (row(0), row(math.nan), "on the sensor 'Eye' .* NaN"),
        (row(0), row(0, reward=math.inf), "reward that is infinite"),
        (row(0), row(vector(1, 2)), r"'Eye' .* from \(1,\) to \(2,\)"),
        (row(picture(png())), row(picture(png()[:-20])), "'Camera' .* cut short"),
        (row(picture(png())), row(picture(png_that_claims(10**5))), "'Camera' .* 100000 high"),
    ],
    ids=["nan", "reward", "shape", "broken_png", "png_bomb"],
)
def test_a_bad_value_names_its_agent_and_reset_goes_on(faulty_build, good, bad, words):
    build = faulty_build([*handshake(), message(good), message(bad), message(good), message(good)])

    with UnityEnv(build, quick_reset=True) as env:
        env.reset()
        with pytest.raises(SceneError, match=f"Agent 7 of 'Flaky.team=0' .*{words}"):
            env.step([0.5])
        env.reset()
        assert env.step([0.25])[0] in env.observation_space

    assert build.actions() == [0.5, 0.25]


def test_wrap_names_the_agent_and_sensor_too(faulty_build):
    with wrap(stock_env(faulty_build(opening(0, math.nan)).path)) as env:
        env.reset()
        env.set_actions(BEHAVIOR, env.behavior_specs[BEHAVIOR].action_spec.empty_action(1))
        with pytest.raises(SceneError, match=r"Agent 7 .* 'Eye'"):
            env.step()


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        (handshake("2.0.0"), r"version '2\.0\.0' .* 1\.5\.0"),
        ([*handshake(), b"\x0a\xff"], "malformed message"),
        ([*handshake(), message(row(0), side_data=b"short")], "side-channel data is cut short"),
        ([*handshake(), message(row(0), row(0))], "Agent 7 .* two decisions"),
    ],
    ids=["version", "bytes", "side_channel", "twice"],
)
def test_another_protocol_stops_the_player_and_shows_its_log(faulty_build, plan, words):
    build = faulty_build([("log", "Custom build"), *plan])

    with pytest.raises(PlayerError, match=words) as caught:
        AgentPool(build)

    assert (caught.value.fault, caught.value.log_tail) == ("protocol", "Custom build")
    assert is_gone(build.pid())


def test_a_running_agent_that_decides_twice_in_one_message_is_named(faulty_build):
    both = [row(0, agent=5), row(0)]
    build = faulty_build([*handshake(), message(*both), message(*both, row(1))])

    with AgentPool(build) as pool, pytest.raises(PlayerError, match=r"Agent 7 .* two decisions"):
        pool.reset()
        pool.send(pool.recv()[BEHAVIOR].episode, [0, 0])
        pool.recv()


def test_a_message_of_20_mb_passes(faulty_build):
    ones = {"name": "Eye", "shape": [1], "float_data": {"data": [1]}}
    padding = b"\xfa\x07\x80\x80\x80\x0a" + bytes(20 * MB)  # a field that no reader knows
    build = faulty_build([*handshake(), message(row(ones)) + padding])

    with UnityEnv(build) as env:
        assert env.reset()[0] == 1


def test_the_stock_limit_is_named_under_wrap(faulty_build):
    build = faulty_build([*opening(0), ("flood", 5 * MB, False)])

    with wrap(stock_env(build.path)) as env, pytest.raises(PlayerError, match="over 4 MB"):
        env.reset()
        env.set_actions(BEHAVIOR, ActionTuple(env.get_steps(BEHAVIOR)[0].obs[0]))
        env.step()


REFUSE = """
import json, sys, psutil, unitybridge

def peak():
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset // 2**20
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1024

for build in sys.argv[1:]:
    with unitybridge.UnityEnv(build, max_message_bytes=2**20) as env:
        env.reset()
        before = peak()
        try:
            env.step([0.5])
        except unitybridge.BridgeError as error:
            print(json.dumps([str(error), peak() - before]))
"""


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no /proc to read the peak from")
@pytest.mark.parametrize("kind", ["message", "gzip", "image", "mapping"])
@pytest.mark.slow
def test_oversized_input_is_refused_quickly_and_in_little_memory(faulty_build, kind):
    small, huge = message(row(picture(png()))), (3, 30_000, 30_000)
    late = message(row(picture(png_that_claims(30_000), huge))).replace(b"Flaky", b"Later")
    mapped = {**picture(png(1000), (1, 1000, 1000)), "compressed_channel_mapping": [0] * 9000}
    acts, option = {
        "message": (("flood", 128 * MB, False), "max_message_bytes=1,048,576"),
        "gzip": (("flood", 128 * MB, True), "The player Flaky"),  # ML-Agents never compresses
        "image": (late, "max_image_bytes="),
        "mapping": (message(row(mapped)).replace(b"Flaky", b"Later"), "max_image_bytes="),
    }[kind]
    build = faulty_build([*handshake(), small, acts])

    with sooner_than(45):  # the player's timeout is 60 s
        run = subprocess.run([sys.executable, "-c", REFUSE, build.path], capture_output=True)

    text, megabytes = json.loads(run.stdout or pytest.fail(run.stderr.decode()))
    # grpcio 1.48 takes a message in before it looks at its size. 1.86 goes by the length prefix.
    reads_first = tuple(map(int, grpc.__version__.split(".")[:2])) < (1, 86)
    assert option in text
    assert megabytes < 48 + (128 if reads_first and kind == "message" else 0)
