"""`relaunch=n`: a crashed or hung player is replaced, and training goes on."""

import os
import signal

import pytest
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.agents import Countdown
from support.stunts import BEHAVIOR, decisions, is_gone, message, opening, row
from unitybridge import (
    AgentPool,
    BridgeWarning,
    Player,
    PlayerError,
    StepKind,
    UnityEnv,
    UnityVectorEnv,
)
from unitybridge.testing import Scene

pytestmark = pytest.mark.filterwarnings("ignore:Relaunch")


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_fault_at_step_37_aborts_one_episode_and_the_settings_are_sent_again(fake_player, fault):
    parameters = EnvironmentParametersChannel()
    scene = Scene(Countdown(steps=5), timeline={37: lambda s: s.launch or getattr(s, fault)()})
    player = fake_player(scene, process=True, time_scale=7, side_channels=[parameters])
    outcomes = []

    with UnityEnv(player, relaunch=1) as env, pytest.warns(BridgeWarning, match="Relaunch 1 of 1"):
        obs, _ = env.reset(options={"wind": 2})
        for step in range(50):
            parameters.set_float_parameter("level", min(step, 10)) if step <= 10 else None
            player.timeout = 0.3 if player.log.count("action") == 37 else 60
            outcomes.append((obs, *env.step([step])))
            player.timeout = 60
            obs = env.reset()[0] if any(outcomes[-1][3:5]) else outcomes[-1][1]

    [(before, after, *flags, _)] = [each for each in outcomes if each[-1].get("aborted")]
    assert (after, flags) == (before, [0.0, False, True])
    first, second = player.logs
    sent = {e.data["key"]: e.data["value"] for e in second.events if e.kind == "parameter"}
    assert (sent, second.time_scale) == ({"wind": 2, "level": 10}, 7)
    played = [a for log in player.logs for e in log.episodes() for [a] in e.actions if a]
    assert played == list(range(1, 50))
    assert first.seed != second.seed and is_gone(first.pid)
    assert env.stats.relaunches == 1


def test_the_other_players_of_a_vector_env_go_on_untouched(stunt):
    frail = stunt([*opening(0, 1), ("exit", 1)], opening(50, 51))
    sound = stunt(opening(100, 101, 102, 103))

    with UnityVectorEnv([frail, sound], relaunch=1) as env:
        env.reset()
        steps = [env.step([[action], [action]]) for action in (1, 2, 3)]

    assert [each[0].ravel().tolist() for each in steps] == [[1, 101], [50, 102], [51, 103]]
    _, reward, terminated, truncated, info = steps[1]
    assert (reward[0], terminated.any(), truncated.tolist()) == (0, False, [True, False])
    assert info["final_obs"][0] == 1 and info["final_info"]["aborted"].tolist() == [True, False]
    assert (frail.actions(0), frail.actions(1), sound.actions()) == ([1, 2], [3], [1, 2, 3])


def test_a_death_between_episodes_aborts_nothing(stunt):
    build = stunt([*opening(0), message(row(1, done=True)), ("exit", 1)], opening(50))

    with UnityEnv(build, relaunch=1) as env:
        env.reset()
        assert env.step([0.5])[2]
        assert env.reset()[0] == 50

    assert (env.stats.aborted, env.stats.relaunches) == (0, 1)


def test_the_pool_aborts_every_open_episode_and_reuses_no_id(stunt):
    pair = message(row(0, agent=1), row(0, agent=2))
    build = stunt([*opening(), pair, pair])

    with AgentPool(build, relaunch=1) as pool:
        pool.reset()
        old = pool.recv()[BEHAVIOR].episode
        os.kill(build.pid(), signal.SIGKILL)
        pool.send(old, [[0.0], [0.0]])
        steps = pool.recv()[BEHAVIOR]

    assert steps.kind.tolist() == [StepKind.ABORT] * 2 + [StepKind.FIRST] * 2
    assert steps.episode[:2].tolist() == old.tolist() and not set(steps.episode[2:]) & set(old)


def test_a_replacement_that_dies_at_once_uses_up_the_relaunches(stunt):
    build = stunt([*opening(0), ("exit", 1)], [("exit", 2)])

    with UnityEnv(build, relaunch=2) as env:
        env.reset()
        assert env.step([0.5])[4]["aborted"]
        with pytest.raises(PlayerError, match="2 relaunches are used up") as caught:
            env.reset()

    assert caught.value.exit_code == 2


def test_a_build_that_has_vanished_is_reported_after_the_abort(stunt):
    build = stunt([*opening(0), ("exit", 1)])

    with UnityEnv(build, relaunch=1) as env:
        env.reset()
        build.path.write_text("half a download")
        assert env.step([0.5])[4]["aborted"]
        with pytest.raises(PlayerError, match="could not be started"):
            env.reset()


def test_a_player_that_talks_nonsense_is_not_relaunched(stunt):
    build = stunt([*opening(0), b"\xff\xff", *decisions(1)])

    with UnityEnv(Player(build), relaunch=3) as env, pytest.raises(PlayerError, match="malformed"):
        env.reset()
        env.step([0.5])

    assert env.stats.relaunches == 0
