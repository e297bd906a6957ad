"""However Python leaves, no player, port, thread or file stays behind."""

import gc
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading

import psutil
import pytest

from support import loopback
from support.faulty_builds import eventually, is_gone, opening, sooner_than
from support.outside import missing
from support.programs import WINDOWS, needs_fork, write_idler
from support.stock import free_port, stock_env
from unitybridge import AgentPool, Player, PlayerError, UnityEnv, UnityVectorEnv, UsageError, wrap

LONG = 100
DEAF = [("ignore_goodbye",), ("spawn",), *opening(0, 1)]
STOCK = "wrap(UnityEnvironment(build, base_port=port, timeout_wait=100))"


def is_free(port):
    with socket.socket() as probe:
        if not WINDOWS:  # there, this option would take a port that is in use
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def holdings():
    gc.collect()
    me = psutil.Process()
    return (
        threading.active_count(),
        me.num_handles() if WINDOWS else me.num_fds(),
        len(me.children()),
    )


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder that players' logs go to."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


def run_script(build, make, body, first="mlagents_envs.environment"):
    """Starts a user's script, and returns once its env has been reset."""
    if make == STOCK and not loopback.is_isolated():
        missing("the stock server needs a network namespace with only loopback")
    head = f"""
        import gc, multiprocessing, os, signal, sys, threading, time
        import {first}
        from mlagents_envs.environment import UnityEnvironment
        from unitybridge import UnityEnv, wrap
        signal.signal(signal.SIGINT, signal.default_int_handler)
        build, port = sys.argv[1], int(sys.argv[2])
        env = {make}
        env.reset()
        print("ready", flush=True)
    """
    code = textwrap.dedent(head) + textwrap.dedent(body)
    command = [sys.executable, "-W", "ignore", "-c", code, build.path, str(free_port())]
    script = subprocess.Popen(
        command,
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        text=True,
        creationflags=subprocess.CREATE_NO_WINDOW if WINDOWS else 0,  # a console of its own
    )
    assert "ready\n" in iter(script.stdout.readline, ""), script.stderr.read()
    return script


@pytest.mark.parametrize("front", [UnityEnv, UnityVectorEnv, AgentPool, wrap])
def test_close_works_twice_and_before_the_first_reset(faulty_build, front):
    build = faulty_build([("mark", "up"), *opening(0)])
    env = front(Player(build, timeout=LONG))
    assert build.reached("up")

    with sooner_than(LONG / 10):
        env.close()
        env.close()

    assert is_gone(build.pid()) and is_free(build.port())
    with pytest.raises(UsageError, match="closed"):
        env.reset()


def test_closing_a_stock_env_that_was_never_reset_does_not_wait_for_its_timeout(faulty_build):
    build = faulty_build([("ignore_goodbye",), *opening(0)])
    env = wrap(stock_env(build.path, timeout_wait=LONG))

    with sooner_than(LONG / 10):
        env.close()
        env.close()

    assert is_gone(build.pid())


def test_players_that_ignore_the_goodbye_share_one_grace_and_go_with_their_children(faulty_build):
    builds = [faulty_build(DEAF) for _ in range(5)]
    env = UnityVectorEnv(builds)

    with sooner_than(5 * 2 - 1):  # each alone may take 2 s
        env.close()

    for build in builds:
        child = int((build.folder / "grandchild").read_text())
        assert is_gone(build.pid()) and eventually(lambda child=child: is_gone(child))


@pytest.mark.slow
def test_opening_and_closing_50_times_leaks_nothing(faulty_build, scratch):
    build = faulty_build(opening(0))
    UnityEnv(build).close()  # grpcio keeps some things from its first use on
    idle = write_idler(build.folder / "Idle")
    before = holdings()

    for turn in range(50):
        (UnityEnv(build) if turn % 25 == 0 else wrap(idle)).close()

    assert eventually(lambda: all(map(int.__le__, holdings(), before))), (holdings(), before)
    assert not list(scratch.iterdir())


def test_eight_players_start_at_once_with_no_port_given(faulty_build):
    build = faulty_build(opening(0))

    with AgentPool([build] * 8):
        assert len({build.port(launch) for launch in range(8)}) == 8


def test_an_env_that_is_dropped_stops_its_player(faulty_build):
    build = faulty_build(opening(0))

    UnityEnv(build).reset()
    gc.collect()

    assert is_gone(build.pid()) and is_free(build.port())


def test_a_wrapper_that_is_dropped_leaves_the_users_env_for_them_to_close(faulty_build):
    build = faulty_build(opening(0))
    env = stock_env(build.path)

    wrap(env).reset()
    gc.collect()

    assert not is_gone(build.pid())
    env.close()
    assert is_gone(build.pid())


def test_a_failed_launch_frees_the_port_and_stops_the_others(faulty_build, scratch):
    good, bad, port = faulty_build(opening(0)), faulty_build([]).path, free_port()
    bad.write_bytes(b"half a download")
    children = psutil.Process().children()

    with pytest.raises(PlayerError, match="could not be started") as caught:
        AgentPool([good, Player(bad, port=port)])

    assert caught.value.fault == "launch" and is_free(port)
    assert psutil.Process().children() == children and not list(scratch.iterdir())


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(PlayerError, match=f"Port {port} is in use"):
            UnityEnv(Player(port=port))


def test_a_player_outlives_the_thread_that_launched_it(faulty_build):
    build, envs = faulty_build(opening(0, 1)), []
    launcher = threading.Thread(target=lambda: envs.append(UnityEnv(build)))
    launcher.start()
    launcher.join()

    with envs[0] as env:
        env.reset()
        assert env.step([0.5])[0] == 1


@pytest.mark.parametrize("make", ["UnityEnv(build)", STOCK], ids=["ours", "stock"])
@pytest.mark.parametrize("how", ["forgets", "ctrl_c", "killed"])
@pytest.mark.slow
def test_python_exits_and_takes_its_player_along(faulty_build, scratch, make, how):
    if WINDOWS and (make, how) == (STOCK, "ctrl_c"):
        pytest.skip("on Windows the stock library lets Ctrl-C reach its player")
    # Each of these would stay for good if only its connection closed.
    build = faulty_build(
        [("ignore_goodbye",), *opening(0), ("mark", "hung")] if how != "forgets" else opening(0)
    )
    step = "env.step()" if make == STOCK else "env.step([0.5])"

    body = "" if how == "forgets" else step
    if WINDOWS and how == "ctrl_c":  # only a console's own processes can press it there
        press = "lambda: (input(), os.kill(0, signal.CTRL_C_EVENT))"
        body = f"threading.Thread(target={press}, daemon=True).start(); {step}"

    with run_script(build, make, body) as script:
        if how != "forgets":
            assert build.reached("hung")
        if how == "killed":
            script.kill()
        elif how == "ctrl_c" and not WINDOWS:
            script.send_signal(signal.SIGINT)
        _, complaints = script.communicate("\n", timeout=LONG / 4)

    codes = {"ctrl_c": 0xC000013A, "killed": 1} if WINDOWS else {"ctrl_c": -2, "killed": -9}
    assert script.returncode == codes.get(how, 0)
    assert complaints.count("Traceback") == (how == "ctrl_c"), complaints
    assert eventually(lambda: is_gone(build.pid()))
    # On Windows nothing of ours outlives a killed Python, to remove the temporary log.
    assert (WINDOWS and how == "killed") or eventually(lambda: not list(scratch.iterdir()))
    assert is_free(build.port())


@pytest.mark.parametrize("make", ["UnityEnv(build)", STOCK], ids=["ours", "stock"])
@needs_fork
@pytest.mark.slow
def test_a_forked_worker_neither_stops_the_player_nor_keeps_it_alive(faulty_build, make):
    build = faulty_build([("ignore_goodbye",), *opening(0, 1)])
    body = f"""
        fork = multiprocessing.get_context("fork")
        brief, lasting = fork.Process(target=int), fork.Process(target=time.sleep, args=[100])
        brief.start(), brief.join(), lasting.start()
        {"env.step()" if make == STOCK else "env.step([0.5])"}
        print(lasting.pid, flush=True)
        time.sleep(100)
    """

    with run_script(build, make, body) as script:
        worker = int(script.stdout.readline() or pytest.fail(script.stderr.read()))
        try:
            script.kill()
            assert eventually(lambda: is_gone(build.pid())) and not is_gone(worker)
        finally:
            os.kill(worker, signal.SIGKILL)


@pytest.mark.parametrize(
    ("make", "first"),
    [("UnityEnv(build)", "grpc"), (STOCK, "unitybridge"), (STOCK, "mlagents_envs.environment")],
    ids=["ours", "stock", "stock_imported_first"],
)
@needs_fork
@pytest.mark.slow
def test_workers_that_are_forked_beside_an_open_env_do_not_crash(
    faulty_build, make, first, monkeypatch
):
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)
    body = """
        codes = set()
        for _ in range(20):
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[0.03])
            worker.start(), worker.join(), codes.add(worker.exitcode)
        print(codes)
    """

    with run_script(faulty_build(opening(0)), make, body, first) as script:
        assert script.stdout.read() == "{0}\n"


@needs_fork
def test_a_worker_that_was_forked_beside_an_open_env_is_told_to_spawn(faulty_build):
    body = """
        worker = multiprocessing.get_context("fork").Process(target=UnityEnv, args=[build])
        worker.start(), worker.join()
        print(env.step([0.5])[0])
    """

    with run_script(faulty_build(opening(0, 1)), "UnityEnv(build)", body) as script:
        assert script.stdout.read() == "[1.]\n"
        assert "start them with 'spawn'" in script.stderr.read()


@pytest.mark.parametrize("make", ["UnityEnv(build)", STOCK], ids=["ours", "stock"])
@pytest.mark.parametrize("deed", ["pass", "env.close()", "del env; gc.collect()"])
@needs_fork
@pytest.mark.slow
def test_a_forked_child_that_exits_in_good_order_leaves_the_player_alone(faulty_build, make, deed):
    build = faulty_build(opening(0, 1, 2))
    body = f"""
        if not (child := os.fork()):
            signal.alarm(20)
            {deed}
            sys.exit()
        print(os.waitpid(child, 0)[1])
        for _ in range(2):
            {"env.step()" if make == STOCK else "env.step([0.5])"}
        print("played on")
    """

    with run_script(build, make, body) as script:
        assert script.communicate(timeout=LONG / 2) == ("0\nplayed on\n", "")


def test_what_a_player_started_goes_too_after_the_player_itself_has_left(faulty_build, scratch):
    build = faulty_build([("spawn",), *opening(0), ("exit", 0)])

    with UnityEnv(build) as env, pytest.raises(PlayerError, match="code 0"):
        env.reset()
        env.step([0.5])

    assert eventually(lambda: is_gone(int((build.folder / "grandchild").read_text())))
    assert not list(scratch.iterdir())


def test_no_grpc_variable_is_left_for_the_programs_that_the_user_starts(faulty_build, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GRPC_")]:
        monkeypatch.delenv(name)
    body = "print([name for name in os.environ if name.startswith('GRPC_')])"

    with run_script(faulty_build(opening(0)), "UnityEnv(build)", body) as script:
        assert script.stdout.read() == "[]\n"
