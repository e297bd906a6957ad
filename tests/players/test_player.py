"""Finding and launching builds, and waiting for the Editor."""

import pickle
import shlex
import shutil
import subprocess

import pytest
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.agents import Countdown
from support.probe import probe_scene
from support.programs import WINDOWS
from support.stock import free_port
from unitybridge import BridgeError, Player, UnityEnv, UsageError
from unitybridge.testing import FakePlayer, RecordingPlayer, scenes


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return FakePlayer(Countdown(steps=1)).build(tmp_path_factory.mktemp("build") / "Game")


def plays(source):
    with UnityEnv(source) as env:
        env.reset()
        return env.step([1])[2]


@pytest.mark.parametrize(
    ("executable", "given"),
    [
        ("Jeu été [1].v2.x86_64", "Jeu été [1].v2.x86_64"),
        ("Jeu été [1].v2.x86_64", "Jeu été [1].v2"),
        ("Game.x86_64", "."),
        ("Game.exe", "Game"),
        ("Game.app/Contents/MacOS/My Product", "Game.app"),
        ("Game.app/Contents/MacOS/Game", "Game"),
    ],
)
def test_a_build_launches_however_it_is_spelled(tmp_path, script, executable, given):
    folder = tmp_path / "my.app R&D; $(x) %PATH% ü"
    (folder / executable).parent.mkdir(parents=True)
    shutil.copy(script, folder / executable)

    assert plays(str(folder / given))


@pytest.mark.parametrize(
    ("executable", "data", "beside"),
    [
        ("Game.v2", "Game.v2_Data", ["UnityPlayer.so"]),
        ("Game.x86_64", "Game_Data", ["Game.sh", "Game_s.debug"]),
        ("Game.exe", "Game_Data", ["UnityCrashHandler64.exe", "unins000.exe"]),
    ],
)
def test_a_folders_build_is_known_by_its_data_folder(tmp_path, script, executable, data, beside):
    shutil.copy(script, tmp_path / executable)
    (tmp_path / data).mkdir()
    for name in beside:
        (tmp_path / name).touch()

    assert plays(tmp_path)


def test_a_folder_with_two_builds_names_both(tmp_path, script):
    for name in ("One", "Two"):
        shutil.copy(script, tmp_path / f"{name}.x86_64")
        (tmp_path / f"{name}_Data").mkdir()

    with pytest.raises(UsageError, match=r"nearby: .*One\.x86_64, .*Two\.x86_64"):
        UnityEnv(tmp_path)


def test_a_missing_build_names_the_path_and_its_neighbours(tmp_path, script):
    shutil.copy(script, tmp_path / "Arm.x86_64")

    with pytest.raises(UsageError, match=r"no Unity build at .*Amr.*nearby: .*Arm\.x86_64.*Editor"):
        UnityEnv(tmp_path / "Amr")


@pytest.mark.skipif(WINDOWS, reason="Windows has no such permission")
def test_a_build_that_lost_its_permission_names_the_command(tmp_path, script):
    shutil.copyfile(script, tmp_path / "My Game.x86_64")

    with pytest.raises(UsageError, match="Run: chmod") as caught:
        UnityEnv(tmp_path / "My Game")

    subprocess.run(shlex.split(str(caught.value).partition("Run: ")[2]), check=True)
    assert plays(tmp_path / "My Game")


@pytest.mark.parametrize("mode", [0o644, 0o755], ids=["unzipped", "executable"])
def test_a_build_for_another_system_is_called_that(tmp_path, mode):
    name, head, system = (
        ("G.x86_64", b"\x7fELF", "Linux") if WINDOWS else ("G.exe", b"MZ", "Windows")
    )
    (tmp_path / name).write_bytes(head + bytes(100))
    (tmp_path / name).chmod(mode)

    with pytest.raises(BridgeError, match=f"It is a build for {system}") as caught:
        UnityEnv(tmp_path / name)

    assert "chmod" not in str(caught.value)


def test_a_recording_is_not_taken_for_a_build(tmp_path):
    with UnityEnv(RecordingPlayer(FakePlayer(scenes.make("arm")), tmp_path / "one.rec")) as env:
        env.reset()

    with pytest.raises(UsageError, match=r"is a recording.*ReplayPlayer"):
        UnityEnv(tmp_path / "one.rec")


def test_a_fake_build_is_found_as_a_real_one_is(tmp_path):
    FakePlayer(Countdown(steps=1)).build(tmp_path / "R&D" / "Game")

    assert plays(tmp_path / "R&D") and plays(tmp_path / "R&D" / "Game")


@pytest.mark.parametrize("port", [None, free_port], ids=["editor", "own_port"])
def test_a_player_that_dials_in_is_served(port):
    port, editor = port and port(), FakePlayer(Countdown(steps=1))

    with editor.dial(port or 5004):
        assert plays(Player(port=port, seed=11))
        assert editor.log.seed == 11


def test_a_pickled_player_keeps_its_side_channels(tmp_path):
    parameters = EnvironmentParametersChannel()
    parameters.set_float_parameter("p", 2)
    build = FakePlayer(probe_scene("l")).build(tmp_path / "Game")

    with UnityEnv(pickle.loads(pickle.dumps(Player(build, side_channels=[parameters])))) as env:
        assert env.reset()[0][4] == 2


def test_a_player_without_a_seed_says_so():
    assert Player().seed is None


@pytest.mark.parametrize(
    "bad",
    [
        {"path": ""},
        {"args": "-batchmode"},
        {"args": ["--mlagents-port", 5100]},
        {"port": 70_000},
        {"timeout": 0},
        {"time_scale": float("nan")},
        {"time_scale": float("inf")},
        {"time_scale": 0.5},
        {"seed": -1},
        {"capture_frame_rate": 0.5},
        {"target_frame_rate": -2},
        {"quality_level": "high"},
        {"width": 84},
        {"command": "xvfb-run -a"},
        {"env": ["DISPLAY=:1"]},
        {"env": {"DISPLAY": None}},
        {"env": {"A=B": "C"}},
        {"log_dir": ""},
        {"log_dir": "logs", "args": ["-logFile", "player.log"]},
        {"host": "127.0.0.1:5004"},
        {"side_channels": EnvironmentParametersChannel()},
        {"side_channels": [EnvironmentParametersChannel(), EnvironmentParametersChannel()]},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_a_bad_setting_is_refused_at_once(bad):
    with pytest.raises(UsageError, match=rf"{next(iter(bad))}.*Pass "):
        Player(**bad)
