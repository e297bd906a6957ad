"""`AgentPool.recv(min_rows=, timeout=)`, and resets of some players."""

import numpy as np
import pytest

from support.agents import Countdown, Vanishing
from unitybridge import AgentPool, StepKind, UsageError
from unitybridge.testing import FakePlayer, Scene


def answer(pool, batch):
    for steps in batch.values():
        pool.send(steps.episode[steps.waiting], np.ones((steps.waiting.sum(), 1)))


def waiting(batch):
    return sum(int(steps.waiting.sum()) for steps in batch.values())


def uneven_players():
    return [FakePlayer(Countdown(decision_period=period)) for period in (1, 30, 70)]


@pytest.mark.parametrize(("min_rows", "fewest"), [(0, 1), (2, 2), (3, 3), (1000, 3)])
def test_recv_waits_for_that_many_rows_or_for_all_that_can_come(min_rows, fewest):
    with AgentPool(uneven_players()) as pool:
        pool.reset()
        counts = []
        for _ in range(20):
            batch = pool.recv(min_rows=min_rows)
            assert all(len(set(steps.episode)) == len(steps) for steps in batch.values())
            counts.append(waiting(batch))
            answer(pool, batch)

    assert min(filter(None, counts) if not min_rows else counts) == fewest


def test_a_timeout_returns_what_has_come_and_loses_nothing():
    stalled = Scene(Countdown(steps=50), timeline={2: lambda game: game.hang()})
    with AgentPool([FakePlayer(stalled, process=True), FakePlayer(Countdown(steps=50))]) as pool:
        pool.reset()
        seen = []
        for _ in range(6):
            batch = pool.recv(min_rows=2, timeout=0.2)
            seen += [steps.obs[steps.player == 1].item() for steps in batch.values()]
            if len(seen) < 6:
                answer(pool, batch)

        assert seen == [50, 49, 48, 47, 46, 45] and waiting(batch) == 1
        assert pool.recv(timeout=0) == {}


def test_under_scene_reset_a_player_whose_episodes_have_ended_is_not_stepped_on():
    with AgentPool([FakePlayer(Vanishing()) for _ in range(2)], scene_reset=True) as pool:
        pool.reset()
        for _ in range(12):
            batch = pool.recv(min_rows=2)
            answer(pool, batch)
            [steps] = batch.values()
            pool.reset(players=steps.player[steps.kind == StepKind.LAST].tolist())

        assert pool.stats.finished >= 8


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("recv", {"min_rows": -1}),
        ("recv", {"min_rows": "3"}),
        ("recv", {"timeout": float("nan")}),
        ("reset", {"players": [1]}),
        ("reset", {"players": 0}),
    ],
)
def test_a_bad_argument_is_named(call, arguments):
    with AgentPool(FakePlayer(Countdown())) as pool:
        pool.reset()
        with pytest.raises(UsageError, match=next(iter(arguments))):
            getattr(pool, call)(**arguments)

        assert waiting(pool.recv()) == 1
