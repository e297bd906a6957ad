"""A day in the Editor: Play, Stop, and a notebook's cell that runs again."""

import contextlib
import warnings

import pytest

from support.agents import Countdown
from support.stock import free_port
from unitybridge import AgentPool, BridgeWarning, Player, PlayerError, UnityEnv, UsageError
from unitybridge.testing import FakePlayer


@pytest.fixture
def port():
    return free_port()


def test_a_cell_that_runs_again_closes_the_older_env(port):
    editor = FakePlayer(Countdown(steps=5))

    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        stack.enter_context(editor.dial(port))
        older = stack.enter_context(UnityEnv(Player(port=port)))
        older.reset()
        warned = []
        warnings.simplefilter("always", BridgeWarning)
        warnings.showwarning = lambda text, *_: (
            warned.append(str(text)),
            stack.enter_context(editor.dial(port)),
        )
        newer = stack.enter_context(UnityEnv(Player(port=port)))
        newer.reset()

        with pytest.raises(PlayerError, match="a newer one took its port"):
            older.step([0.25])
        older.close()
        newer.step([0.5])

        assert len(warned) == 1 and "older env" in warned[0]
        assert [log.count("action") for log in editor.logs] == [0, 1]


def test_an_env_that_lists_the_editor_twice_is_refused(port):
    with pytest.raises(UsageError, match="List the Editor once"):
        AgentPool([Player(port=port)] * 2)
