"""The four faults, told apart, and what a caller gets before and after each."""

import pickle
import threading
import warnings

import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.exception import UnityEnvironmentException, UnityTimeOutException

from support import loopback
from support.faulty_builds import (
    BEHAVIOR,
    LEAVING,
    decisions,
    eventually,
    handshake,
    is_gone,
    kill,
    message,
    opening,
    row,
    sooner_than,
)
from support.outside import missing
from support.programs import WINDOWS, write_program
from support.stock import free_port, stock_env
from unitybridge import (
    AgentPool,
    BridgeWarning,
    Player,
    PlayerError,
    StepKind,
    UnityEnv,
    UnityVectorEnv,
    UsageError,
    wrap,
)

LONG = 100  # a timeout that no test waits for
SHORT = 0.1


def open_env(build, front=UnityEnv, **options):
    """Patient while the process starts, which is slow on a busy machine, and impatient after."""
    player = Player(build, timeout=LONG)
    env = front(player, **options)
    env.reset()
    player.timeout = SHORT
    return env, player


def stock_step(env, action):
    env.set_actions(BEHAVIOR, ActionTuple(np.array([[action]], np.float32)))
    env.step()
    return env.get_steps(BEHAVIOR)


def test_a_player_that_never_connects(faulty_build):
    build = faulty_build([("log", "Loading level 1"), ("mark", "up")])
    player = Player(build, timeout=LONG)

    with wrap(player) as env, pytest.raises(PlayerError, match="never connected") as caught:
        assert build.reached("up")
        player.timeout = SHORT
        env.reset()

    assert (caught.value.fault, caught.value.exit_code) == ("never_connected", None)
    assert "no_graphics=True" in str(caught.value) and "| Loading level 1" in str(caught.value)
    assert is_gone(build.pid())


def test_an_editor_that_never_connects():
    with pytest.raises(PlayerError, match="Press Play") as caught:
        UnityEnv(Player(port=free_port(), timeout=SHORT))
    assert caught.value.fault == "never_connected"


def test_a_player_that_connects_and_asks_for_nothing(faulty_build):
    build = faulty_build([*handshake(), ("log", "No requester"), ("mark", "up")])
    player = Player(build, timeout=LONG)
    impatience = threading.Thread(
        target=lambda: build.reached("up") and setattr(player, "timeout", SHORT)
    )
    impatience.start()

    with pytest.raises(PlayerError, match="Decision Requester") as caught:
        AgentPool(player)

    impatience.join()
    assert (caught.value.fault, caught.value.log_tail) == ("no_decision", "No requester")
    assert is_gone(build.pid())


@pytest.mark.parametrize(
    ("ending", "code", "words"),
    [
        ([("exit", 3)], 3, "exited with code 3. It crashed"),
        ([("exit", -0x3FFFFFFB)], 0xC0000005, "(0xC0000005)")
        if WINDOWS
        else ([("exit", -9)], -9, "(SIGKILL)"),
        ([("exit", 0)], 0, "Application.Quit"),
        ([("ignore_goodbye",), LEAVING], None, "the player quit"),
        ([("disconnect",)], None, "disconnected"),
    ],
    ids=["crash", "kill", "quit", "slow_quit", "disconnect"],
)
def test_a_player_that_dies_is_noticed_and_no_terminal_is_made_up(
    faulty_build, ending, code, words
):
    harmless = "Unknown side channel data received. 7f3c1b52-9d64-4e0a-b8a7-5c2e6d41f903"
    build = faulty_build([*opening(0, 1), ("log", harmless), ("log", "Oops \x1b[2J"), *ending])

    with UnityEnv(Player(build, timeout=LONG)) as env:
        env.reset()
        assert env.step([0.5])[0] == 1
        with sooner_than(LONG / 10), pytest.raises(PlayerError) as caught:
            env.step([0.5])
        with pytest.raises(PlayerError, match="relaunch=n"):
            env.reset()
        assert is_gone(build.pid())

    error = pickle.loads(pickle.dumps(caught.value))  # as it would leave a worker
    assert (error.fault, error.log_tail) == ("exited", "Oops \x1b[2J")
    assert error.exit_code == code and words in str(error)
    assert "\x1b" not in str(error)
    assert env.stats.finished == 0


def test_an_exit_before_connecting_shows_the_console(tmp_path):
    code = "import sys; print('libGL.so.1: no such file', file=sys.stderr); sys.exit(127)"
    build = write_program(tmp_path / "Game", code)

    with sooner_than(LONG / 10), pytest.raises(PlayerError, match="had not connected") as caught:
        UnityEnv(Player(build, timeout=LONG), relaunch=3)

    assert (caught.value.exit_code, caught.value.log_tail) == (127, "libGL.so.1: no such file")


def test_rows_that_came_before_a_death_are_delivered_first(faulty_build):
    build = faulty_build([*opening(0), message(row(1, done=True, reward=5)), ("exit", 1)])

    with AgentPool(Player(build, timeout=LONG)) as pool:
        pool.reset()
        pool.send(pool.recv()[BEHAVIOR].episode, [[0.5]])
        steps = pool.recv()[BEHAVIOR]
        with pytest.raises(PlayerError, match="code 1"):
            pool.recv()

    assert (steps.kind.tolist(), steps.reward.tolist()) == ([StepKind.LAST], [5])


def test_wrap_delivers_the_terminal_and_then_raises_as_the_stock_class_would(faulty_build):
    build = faulty_build([*opening(0), message(row(1, done=True, reward=5)), ("exit", 1)])

    with wrap(stock_env(build.path, timeout_wait=LONG)) as env:
        env.reset()
        with sooner_than(LONG / 10):
            _, terminals = stock_step(env, 0.5)
        with pytest.raises(UnityEnvironmentException, match="code 1"):
            env.step()

    assert terminals.reward.tolist() == [5]


def test_the_dead_one_of_several_players_is_named(faulty_build):
    builds = [faulty_build(opening(0, 1, 2)), faulty_build([*opening(0), ("exit", 2)])]

    with UnityVectorEnv(builds) as env, pytest.raises(PlayerError, match=r"^sources\[1\]: The"):
        env.reset()
        env.step([[0.0], [0.0]])


@pytest.mark.parametrize("front", [UnityEnv, UnityVectorEnv])
def test_a_step_that_timed_out_can_be_tried_again(faulty_build, front):
    build = faulty_build([("log", "Stuck"), *opening(0), ("wait", "go"), *decisions(1, 2, 3)])
    env, player = open_env(build, front)

    with env:
        for _ in range(2):
            with pytest.raises(PlayerError, match="gone silent") as caught:
                env.step([[0.25]])
        with pytest.raises(UsageError, match="same action"):
            env.step([[0.75]])
        player.timeout = LONG
        build.release("go")
        seen = [env.step([[action]])[0].item() for action in (0.25, 0.5)]

    assert (caught.value.fault, caught.value.log_tail) == ("silent", "Stuck")
    assert (seen, build.actions()) == ([1, 2], [0.25, 0.5])


def test_a_reset_that_timed_out_sends_one_command(faulty_build):
    build = faulty_build([*opening(0, 1), ("wait", "go"), *decisions(10, 11)])
    player = Player(build, timeout=LONG)

    with UnityEnv(player, quick_reset=True) as env:
        env.reset()
        env.step([0.5])
        player.timeout = SHORT
        with pytest.raises(PlayerError, match="gone silent"):
            env.reset()
        player.timeout = LONG
        build.release("go")
        obs, _ = env.reset()

    assert obs == 10
    assert [each.rl_input.command for each in build.inputs()[1:]] == [1, 0, 1]


def test_a_wrapped_step_that_timed_out_gets_no_stale_reply(faulty_build):
    build = faulty_build([*opening(0), ("wait", "go"), *decisions(1, 2, 3)])
    stock = stock_env(build.path, timeout_wait=LONG)
    stock._timeout_wait = 1  # the constructor's `timeout_wait`, once the slow start is over

    with wrap(stock) as env:
        env.reset()
        with pytest.raises(UnityTimeOutException):
            stock_step(env, 0.25)
        build.release("go")
        seen = [stock_step(env, action)[0].obs[0].item() for action in (0.25, 0.5)]

    assert (seen, build.actions()) == ([1, 2], [0.25, 0.5])


def test_the_editor_may_pause_past_the_timeout_and_its_stop_is_noticed(faulty_build):
    build, port = faulty_build([*opening(0), ("wait", "go"), *decisions(1)]), free_port()
    player, warned = Player(port=port, timeout=LONG), []

    def resume(text, *_):
        warned.append(str(text))
        threading.Timer(5 * SHORT, build.release, ["go"]).start()

    with build.as_editor(port) as editor, UnityEnv(player) as env, warnings.catch_warnings():
        warnings.simplefilter("always", BridgeWarning)
        warnings.showwarning = resume
        env.reset()
        player.timeout = SHORT
        assert env.step([0.5])[0] == 1
        editor.kill()
        with sooner_than(LONG / 10), pytest.raises(PlayerError, match="Play mode") as caught:
            env.step([0.5])

    assert len(warned) == 1 and "paused" in warned[0]
    assert (caught.value.fault, caught.value.exit_code) == ("exited", None)


def test_an_editor_that_stops_during_the_handshake_is_noticed(faulty_build):
    build, port = faulty_build([handshake()[0], ("exit", 0)]), free_port()

    with build.as_editor(port), sooner_than(LONG / 5), pytest.raises(PlayerError) as caught:
        UnityEnv(Player(port=port, timeout=LONG))

    assert caught.value.fault == "exited"


def test_the_stop_of_an_editor_under_wrap_is_noticed(faulty_build):
    if not loopback.is_isolated():
        missing("the stock server needs a network namespace with only loopback")
    build, port = faulty_build(opening(0, 1)), free_port()

    with build.as_editor(port) as editor, wrap(UnityEnvironment(base_port=port)) as env:
        env.reset()
        stock_step(env, 0.5)
        editor.kill()
        with sooner_than(LONG / 10), pytest.raises(UnityEnvironmentException, match="Play mode"):
            stock_step(env, 0.5)


def test_a_wrapped_env_that_its_owner_closed_says_so(faulty_build):
    stock = stock_env(faulty_build(opening(0, 1)).path)

    with wrap(stock) as env, pytest.raises(PlayerError, match="was closed"):
        env.reset()
        stock.close()
        stock_step(env, 0.5)


def test_a_player_that_died_while_python_was_busy_is_noticed_at_the_next_step(faulty_build):
    build = faulty_build(opening(0, 1))

    with UnityEnv(Player(build, timeout=LONG)) as env:
        env.reset()
        kill(build.pid())
        assert eventually(lambda: is_gone(build.pid()))
        with (
            sooner_than(LONG / 10),
            pytest.raises(PlayerError, match="code 15" if WINDOWS else "SIGKILL"),
        ):
            env.step([0.5])
