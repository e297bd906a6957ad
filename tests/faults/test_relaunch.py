"""`relaunch=n`: a crashed or hung player is replaced, and training goes on."""

import numpy as np
import pytest
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.agents import Countdown
from support.faulty_builds import BEHAVIOR, decisions, is_gone, kill, message, opening, row, vector
from support.package_probe import PackageScene, scene_of
from unitybridge import (
    AgentPool,
    BridgeWarning,
    PlayerError,
    SceneError,
    StepKind,
    UnityEnv,
    UnityVectorEnv,
)
from unitybridge.testing import FakePlayer, Scene

pytestmark = pytest.mark.filterwarnings("ignore:Relaunch")


class Frail(Countdown):
    fault = "crash"

    def on_action_received(self, actions):
        if actions.continuous[0] == 37:
            getattr(self.scene, self.fault)()
        super().on_action_received(actions)


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_fault_at_step_37_aborts_one_episode_and_the_settings_are_sent_again(fake_player, fault):
    parameters = EnvironmentParametersChannel()
    scene = Scene(Frail(steps=5, fault=fault))
    player = fake_player(scene, process=True, time_scale=7, side_channels=[parameters])
    env, outcomes = UnityEnv(player, relaunch=1, quick_reset=True), []

    with env, pytest.warns(BridgeWarning, match="Relaunch 1 of 1"):
        obs, _ = env.reset(options={"wind": 2})
        for step in range(50):
            if step in (1, 12):
                parameters.set_float_parameter("level", step)
            player.timeout = 0.3 if (step, fault) == (37, "hang") else 60
            outcomes.append((obs, *env.step([step])))
            player.timeout = 60
            obs = env.reset()[0] if any(outcomes[-1][3:5]) else outcomes[-1][1]

    [(before, after, *flags, _)] = [each for each in outcomes if each[-1].get("aborted")]
    assert (after, flags) == (before, [0.0, False, True])
    first, second = player.logs
    sent = {e.data["key"]: e.data["value"] for e in second.events if e.kind == "parameter"}
    assert (sent, second.time_scale) == ({"wind": 2, "level": 12}, 7)
    played = [a for log in player.logs for e in log.episodes() for [a] in e.actions if a]
    assert played == list(range(1, 50))
    assert first.seed != second.seed and is_gone(first.pid)
    assert env.stats.relaunches == 1


def test_the_other_players_of_a_vector_env_go_on_untouched(faulty_build):
    frail = faulty_build([*opening(0, 1), ("exit", 1)], opening(50, 51))
    sound = faulty_build(opening(100, 101, 102, 103))

    with UnityVectorEnv([frail, sound], relaunch=1) as env:
        env.reset()
        steps = [env.step([[action], [action]]) for action in (1, 2, 3)]

    assert [each[0].ravel().tolist() for each in steps] == [[1, 101], [50, 102], [51, 103]]
    _, reward, terminated, truncated, info = steps[1]
    assert (reward[0], terminated.any(), truncated.tolist()) == (0, False, [True, False])
    assert info["final_obs"][0] == 1 and info["final_info"]["aborted"].tolist() == [True, False]
    assert (frail.actions(0), frail.actions(1), sound.actions()) == ([1, 2], [3], [1, 2, 3])


def test_a_death_between_episodes_aborts_nothing(faulty_build):
    build = faulty_build([*opening(0), message(row(1, done=True)), ("exit", 1)], opening(50))

    with UnityEnv(build, relaunch=1) as env:
        env.reset()
        assert env.step([0.5])[2]
        assert env.reset()[0] == 50

    assert (env.stats.aborted, env.stats.relaunches) == (0, 1)


def test_the_pool_aborts_every_open_episode_and_reuses_no_id(faulty_build):
    pair = message(row(0, agent=1), row(0, agent=2))
    build = faulty_build([*opening(), pair, pair])

    with AgentPool(build, relaunch=1) as pool:
        pool.reset()
        old = pool.recv()[BEHAVIOR].episode
        kill(build.pid())
        pool.send(old, [[0.0], [0.0]])
        steps = pool.recv()[BEHAVIOR]

    assert steps.kind.tolist() == [StepKind.ABORT] * 2 + [StepKind.FIRST] * 2
    assert steps.episode[:2].tolist() == old.tolist() and not set(steps.episode[2:]) & set(old)


def test_a_replacement_that_dies_at_once_uses_up_the_relaunches(faulty_build):
    build = faulty_build([*opening(0), ("exit", 1)], [("exit", 2)])

    with UnityEnv(build, relaunch=2) as env:
        env.reset()
        assert env.step([0.5])[4]["aborted"]
        with pytest.raises(PlayerError, match="relaunch=2 is used up") as caught:
            env.reset()

    assert caught.value.exit_code == 2


def test_a_build_that_has_vanished_is_reported_after_the_abort(faulty_build):
    build = faulty_build([*opening(0), ("exit", 1)])

    with UnityEnv(build, relaunch=1) as env:
        env.reset()
        build.path.rename(build.folder / "older")  # Windows lets no one write to a running program
        build.path.write_text("half a download")
        build.path.chmod(0o755)
        assert env.step([0.5])[4]["aborted"]
        with pytest.raises(PlayerError, match="could not be started"):
            env.reset()


@pytest.mark.parametrize(
    ("said", "words"),
    [(b"\xff\xff", "malformed"), (("flood", 5000, False), "max_message_bytes=4,096")],
    ids=["nonsense", "too_much"],
)
def test_a_player_that_would_say_the_same_again_is_not_relaunched(faulty_build, said, words):
    env = UnityEnv(
        faulty_build([*opening(0), said, *decisions(1)]), relaunch=3, max_message_bytes=4096
    )

    with env, pytest.raises(PlayerError, match=words):
        env.reset()
        env.step([0.5])

    assert env.stats.relaunches == 0


@pytest.mark.parametrize("mode", ["SAME_STEP", "NEXT_STEP"])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_crash_in_any_frame_costs_only_the_episodes_that_were_open(level, mode):
    ends = [2, 3] if level == 2 or mode == "SAME_STEP" else [2]
    agents = [{"end_after_actions": each, "period": 2, "act_between": False} for each in ends]
    for frame in range(2, 16):
        crash = {frame: lambda scene: scene.launch or scene.crash()}
        player = FakePlayer(PackageScene(scene_of(*agents, level=level), timeline=crash))
        lengths, finished, resting = np.zeros(len(ends), int), 0, False

        with UnityVectorEnv(player, relaunch=1, autoreset_mode=mode) as env:
            env.reset()
            for _ in range(16):
                _, reward, terminated, truncated, info = env.step(np.ones((len(ends), 1)))
                played = ~truncated & ~np.array(resting)
                lengths += played
                assert reward.tolist() == (101 * played).tolist()
                assert (lengths == ends).tolist() == terminated.tolist()
                aborted = info.get("final_info", info).get("aborted", np.zeros(len(ends), bool))
                assert aborted.tolist() == truncated.tolist()
                finished += terminated.sum()
                lengths[terminated | truncated] = 0
                resting = (terminated | truncated) & (mode == "NEXT_STEP")

        assert env.stats.relaunches == 1
        assert finished == env.stats.finished


def test_a_build_that_was_rebuilt_with_other_sensors_is_named(faulty_build):
    build = faulty_build([*opening(0), ("exit", 1)], [*opening(), message(row(vector(1, 2)))])

    with UnityEnv(build, relaunch=1) as env:
        env.reset()
        env.step([0.5])
        with pytest.raises(SceneError, match=r"'Eye' was \(1,\) float32 and is \(2,\) float32"):
            env.reset()
