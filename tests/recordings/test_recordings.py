"""Recording a run, and replaying it."""

import contextlib
import pickle
import subprocess
import sys

import numpy as np
import pytest

from support.agents import Countdown, Dice
from support.package_probe import FakeGame, traced_scene
from unitybridge import (
    BridgeError,
    BridgeWarning,
    PlayerError,
    UnityEnv,
    UnityVectorEnv,
    UsageError,
)
from unitybridge.testing import Agent, FakePlayer, RecordingPlayer, ReplayPlayer, Scene


def play(source, seeds=(None,), steps=7, push=0.5, **options):
    """Everything that an env hands out."""
    seen = []
    with UnityEnv(source, **options) as env:
        for seed in seeds:
            seen.append(env.reset(seed=seed))
            for _ in range(steps):
                seen.append(env.step([push]))
                if any(seen[-1][2:4]):
                    seen.append(env.reset())
    return seen


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "run.rec"


def test_a_build_replays_as_it_ran_as_often_as_wanted(tape, fake_build):
    live = play(RecordingPlayer(fake_build(Dice()), tape))
    replay = ReplayPlayer(tape)

    for source in (replay, replay, pickle.loads(pickle.dumps(replay))):
        np.testing.assert_equal(play(source), live)
    assert not replay.cut_short


def test_each_seed_gets_the_launch_that_was_recorded_for_it(tape):
    live = play(RecordingPlayer(FakePlayer(Dice(), seed=9), tape), seeds=(1, 2, 1))

    np.testing.assert_equal(play(ReplayPlayer(tape), seeds=(1, 2, 1)), live)
    assert live[0][0] != live[len(live) // 3][0]
    with pytest.raises(
        PlayerError, match=r"handshake: expected one of the seeds \[1, 2, 9\], got 3"
    ):
        play(ReplayPlayer(tape), seeds=(3,))
    assert play(ReplayPlayer(tape, compare=["actions"]), seeds=(3,))


def test_several_players_share_one_recording(tape):
    def run(source):
        with UnityVectorEnv([source] * 3) as env:
            return [env.reset()[0], *(env.step([[0.1], [0.2], [0.3]])[0] for _ in range(8))]

    live = run(RecordingPlayer(FakePlayer(Dice()), tape))

    np.testing.assert_equal(run(ReplayPlayer(tape)), live)
    assert len(np.unique(live[0])) == 3


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_fault_and_its_relaunch_are_replayed(tape, fault):
    scene = Scene(Dice(), timeline={3: lambda s: s.launch or getattr(s, fault)()})
    with pytest.warns(BridgeWarning, match="Relaunch 1"):
        live = play(RecordingPlayer(FakePlayer(scene), tape), relaunch=1)
    with pytest.warns(BridgeWarning, match="Relaunch 1"):
        replayed = play(ReplayPlayer(tape), relaunch=1)

    np.testing.assert_equal(replayed, live)
    assert sum(each[-1].get("aborted", False) for each in live) == 1


def test_the_end_of_a_recording_is_not_relaunched(tape):
    play(RecordingPlayer(FakePlayer(Dice()), tape), steps=3)

    with pytest.raises(PlayerError, match="ends after 4 exchanges") as caught:
        play(ReplayPlayer(tape), steps=4, relaunch=5)
    assert caught.value.fault == "exited"


def test_the_packages_seeds_are_compared_unless_left_out(tape):
    source = FakeGame(traced_scene("a3", level=2, shows_episode=True)).source
    live = play(RecordingPlayer(source, tape), seeds=(4,))

    np.testing.assert_equal(play(ReplayPlayer(tape), seeds=(4,)), live)
    # The episodes are the recorded ones, so they are not those of the seed 5.
    unseeded = [(live[0][0], live[0][1] | {"seeded": False}), *live[1:]]
    np.testing.assert_equal(play(ReplayPlayer(tape, compare=()), seeds=(5,)), unseeded)
    with pytest.raises(PlayerError, match=r"exchange 1: expected .*4.* for the Unity package"):
        play(ReplayPlayer(tape), seeds=(5,))


def test_a_recording_opens_as_far_as_it_goes_wherever_it_is_cut(tape):
    live = play(RecordingPlayer(FakePlayer(Dice(steps=99)), tape), steps=4)
    whole, reached = tape.read_bytes(), []

    for size in range(0, len(whole), 7):
        tape.write_bytes(whole[:size])
        seen = []
        try:
            replay = ReplayPlayer(tape)
            assert replay.cut_short
            with UnityEnv(replay) as env:
                seen.append(env.reset())
                while True:
                    seen.append(env.step([0.5]))
        except BridgeError as error:
            assert "cut short" in str(error) or not seen
        np.testing.assert_equal(seen, live[: len(seen)])
        reached.append(len(seen))

    assert reached == sorted(reached) and set(reached) == {0, 1, 2, 3, 4, 5}


def test_a_recording_is_whole_up_to_its_latest_step_without_close(tape):
    with UnityEnv(RecordingPlayer(FakePlayer(Dice(steps=99)), tape)) as env:
        live = [env.reset(), env.step([0.5])]

        np.testing.assert_equal(play(ReplayPlayer(tape), steps=1), live)


def test_a_damaged_byte_is_never_replayed(tape):
    live = play(RecordingPlayer(FakePlayer(Dice()), tape))
    data = bytearray(tape.read_bytes())
    data[data.index(live[3][0].tobytes())] ^= 1
    tape.write_bytes(data)

    with pytest.raises(PlayerError, match="damaged, and ends after 3 exchanges"):
        play(ReplayPlayer(tape))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"unitybridge recording 2 x\n", "format version 2"),
        (pickle.dumps({}), "is no recording"),
        (b'{"format": 1}', "is no recording"),
        (b'{"a":' * 100_000, "is no recording"),
        (b"", "is no recording"),
    ],
    ids=["later", "pickle", "json", "deep", "empty"],
)
def test_other_files_are_refused(tape, data, words):
    tape.write_bytes(data)
    with pytest.raises(UsageError, match=words):
        ReplayPlayer(tape)


def test_recording_replaces_only_a_recording_and_only_once_the_player_is_there(tape, tmp_path):
    play(RecordingPlayer(FakePlayer(Countdown()), tape))
    first = tape.read_bytes()
    with pytest.raises(UsageError, match="no Unity build"):
        play(RecordingPlayer(tmp_path / "Missing", tape))
    assert tape.read_bytes() == first

    live = play(RecordingPlayer(FakePlayer(Dice()), tape))
    np.testing.assert_equal(play(ReplayPlayer(tape)), live)

    tape.write_text("my notes")
    with pytest.raises(UsageError, match="exists and is no recording"):
        RecordingPlayer(FakePlayer(Dice()), tape)
    assert tape.read_text() == "my notes"


def test_converted_line_endings_are_named(tape):
    play(RecordingPlayer(FakePlayer(Countdown()), tape))
    tape.write_bytes(tape.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(UsageError, match=r"line endings.*\.gitattributes"):
        ReplayPlayer(tape)


def test_a_bare_scene_is_sent_to_a_fake_player(tape):
    with pytest.raises(UsageError, match=r"FakePlayer\(scene\)"):
        RecordingPlayer(Countdown(), tape)


class Echo(Agent):
    observation_size = continuous_actions = 1
    last = 0

    def collect_observations(self, sensor):
        sensor.add_observation(self.last)

    def on_action_received(self, actions):
        self.last = actions.continuous[0]


@pytest.mark.parametrize("room", [0, 10, 60, 100])
def test_a_step_that_found_the_disk_full_can_be_tried_again(tape, room):
    resource = pytest.importorskip("resource", reason="Windows cannot limit the size of files")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    with UnityEnv(RecordingPlayer(FakePlayer(Echo()), tape)) as env:
        env.reset()
        resource.setrlimit(resource.RLIMIT_FSIZE, (tape.stat().st_size + room, limits[1]))
        try:
            with pytest.raises(UsageError, match="Make room there and call again"):
                env.step([1])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        live = [env.step([action])[0].item() for action in (1, 2, 3)]

    replay = ReplayPlayer(tape)
    with UnityEnv(replay) as env:
        env.reset()
        assert [env.step([action])[0].item() for action in (1, 2, 3)] == live == [1, 2, 3]
    assert not replay.cut_short


def test_worker_processes_share_one_recording(tape):
    code = """if True:
        import pickle, sys, unitybridge
        source = pickle.load(sys.stdin.buffer)
        source.seed = int(sys.argv[1])
        print(flush=True), sys.stdin.buffer.read()
        with unitybridge.UnityEnv(source) as env:
            env.reset()
            for action in range(300):
                env.step([action])
    """
    source = pickle.dumps(RecordingPlayer(FakePlayer(Echo()), tape))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    workers = [subprocess.Popen([sys.executable, "-c", code, seed], **pipes) for seed in "12"]
    for worker in workers:
        worker.stdin.write(source)
        worker.stdout.readline()
    for worker in workers:  # now they start together
        worker.stdin.close()
    for worker in workers:
        with worker:
            assert worker.wait() == 0

    for seed in (1, 2):
        replay = ReplayPlayer(tape, seed=seed)
        with UnityEnv(replay) as env:
            env.reset()
            assert [env.step([action])[0].item() for action in range(300)] == list(range(300))
        assert not replay.cut_short


def test_engine_settings_are_replayed_without_being_named_again(tape):
    live = play(RecordingPlayer(FakePlayer(Dice(), capture_frame_rate=60), tape))

    np.testing.assert_equal(play(ReplayPlayer(tape)), live)


@pytest.mark.parametrize("others", [(1, 0), (0, 1)], ids=["when_recording", "when_replaying"])
def test_a_replay_does_not_depend_on_which_other_envs_are_open(tape, others):
    def beside(count, source):
        with contextlib.ExitStack() as envs:
            for _ in range(count):
                envs.enter_context(UnityEnv(FakePlayer(Dice())))
            with UnityVectorEnv([source] * 2) as env:
                return env.reset()[0].tolist()

    live = beside(others[0], RecordingPlayer(FakePlayer(Dice()), tape))

    assert beside(others[1], ReplayPlayer(tape)) == live
