"""A day in the Editor: Play, Stop, and a notebook's cell that runs again."""

import contextlib
import re
import warnings

import pytest

from support.agents import Countdown
from support.faulty_builds import LEAVING, opening
from support.stock import free_port
from unitybridge import (
    AgentPool,
    BridgeWarning,
    Player,
    PlayerError,
    SceneError,
    UnityEnv,
    UnityVectorEnv,
    UsageError,
)
from unitybridge.testing import FakePlayer, FakeUnityEnvironment, Scene


@pytest.fixture
def port():
    return free_port()


@contextlib.contextmanager
def pressing_play_at_a_warning(words, play, stack):
    """As a user does while Python waits. Gives the texts of all warnings."""
    warned = []

    def hear(text, *_):
        warned.append(str(text))
        if words in str(text):
            stack.enter_context(play)

    with warnings.catch_warnings():
        warnings.simplefilter("always", BridgeWarning)
        warnings.showwarning = hear
        yield warned


def test_a_cell_that_runs_again_closes_the_older_env(port):
    editor = FakePlayer(Countdown(steps=5))

    with contextlib.ExitStack() as stack:
        stack.enter_context(editor.dial(port))
        older = stack.enter_context(UnityEnv(Player(port=port)))
        older.reset()
        with pressing_play_at_a_warning("older env", editor.dial(port), stack) as warned:
            newer = stack.enter_context(UnityEnv(Player(port=port)))
        newer.reset()

        with pytest.raises(PlayerError, match="a newer one took its port"):
            older.step([0.25])
        older.close()
        newer.step([0.5])

        assert len(warned) == 1
        assert [log.count("action") for log in editor.logs] == [0, 1]


def test_an_env_that_lists_the_editor_twice_is_refused(port):
    with pytest.raises(UsageError, match="List the Editor once"):
        AgentPool([Player(port=port)] * 2)


@pytest.mark.parametrize("front", [UnityEnv, UnityVectorEnv])
def test_after_stop_and_play_the_same_env_goes_on_with_its_settings(port, front):
    editor = FakePlayer(Countdown(steps=5))

    with contextlib.ExitStack() as stack:
        with editor.dial(port):
            env = stack.enter_context(front(Player(port=port, time_scale=7), relaunch=1))
            env.reset(options={"wind": 2})
            env.step([[0.25]])
        with pressing_play_at_a_warning("Relaunch 1 of 1", editor.dial(port), stack):
            *_, truncated, info = env.step([[0.5]])
        assert truncated and info.get("final_info", info)["aborted"]
        if front is UnityEnv:
            env.reset()
        env.step([[0.75]])

        log = editor.logs[1]
        assert [each.actions for each in log.episodes()] == [[[0.75]]]
        sent = {e.data["key"]: e.data["value"] for e in log.events if e.kind == "parameter"}
        assert (sent, log.time_scale, env.stats.relaunches) == ({"wind": 2}, 7, 1)


def test_an_editor_that_says_goodbye_is_awaited_past_the_timeout(port, faulty_build):
    editor = faulty_build([*opening(0), ("ignore_goodbye",), LEAVING], opening(50))
    player = Player(port=port)

    with contextlib.ExitStack() as stack:
        stack.enter_context(editor.as_editor(port))  # it stays open after Stop, as the Editor does
        env = stack.enter_context(UnityEnv(player, relaunch=1))
        env.reset()
        with pressing_play_at_a_warning("has not come back", editor.as_editor(port), stack):
            assert env.step([0.5])[4]["aborted"]
            player.timeout = 0.1
            assert env.reset()[0] == 50


@pytest.mark.filterwarnings("ignore:Relaunch")
def test_a_scene_that_changed_between_stop_and_play_is_named(port):
    before, after = (FakePlayer(Countdown(steps=5, continuous_actions=size)) for size in (1, 2))

    with contextlib.ExitStack() as stack:
        with before.dial(port):
            env = stack.enter_context(UnityEnv(Player(port=port), relaunch=1))
            env.reset()
        env.step([0.5])
        changed = "has changed.*actions were .*continuous=1.* and are .*continuous=2"
        with after.dial(port), pytest.raises(SceneError, match=changed):
            env.reset()


def test_other_agents_after_stop_and_play_are_named(port):
    before = FakePlayer(Countdown(steps=5))
    after = FakePlayer(Scene(*(Countdown(steps=5, behavior_name="New") for _ in range(2))))
    changed = r"began with {'Countdown\?team=0': 1}.*now begins with {'New\?team=0': 2}"

    with contextlib.ExitStack() as stack:
        with before.dial(port):
            pool = stack.enter_context(AgentPool(Player(port=port), relaunch=1))
            pool.reset()
            [steps] = pool.recv().values()
        pool.send(steps.episode, [[0.5]])
        with pressing_play_at_a_warning("Relaunch", after.dial(port), stack) as warned:
            assert len(pool.recv()["New?team=0"]) == 2

    assert re.search(changed, warned[-1])


def test_a_live_stock_env_cannot_be_relaunched():
    unity = FakeUnityEnvironment(Countdown(steps=1))

    with unity, pytest.raises(UsageError, match="UnityEnvironment"):
        UnityEnv(unity, relaunch=1)


def absence(port, **options):
    with pytest.raises(PlayerError, match=r"Press Play.*raise `timeout`") as caught:
        UnityEnv(Player(port=port, timeout=0.01, **options))
    return str(caught.value)


def test_a_proxy_is_named_until_its_cure_is_followed(port, monkeypatch):
    for name in ("http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert "proxy" not in absence(port)

    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port}")  # nothing dials it
    assert "set no_proxy=localhost" in absence(port)

    monkeypatch.setenv("no_proxy", "localhost")
    assert "proxy" not in absence(port)


def test_a_container_is_named_until_a_host_is_given(port, monkeypatch):
    monkeypatch.setenv("container", "podman")

    assert "host='0.0.0.0'" in absence(port)
    assert "container" not in absence(port, host="127.0.0.1")
