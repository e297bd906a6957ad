"""Rows that a user gets are copies, so writing over them changes nothing later."""

import dataclasses

import numpy as np

from support.agents import Countdown
from unitybridge import AgentPool, StepKind, UnityEnv
from unitybridge.testing import FakePlayer, Scene


def write_over(steps):
    for field in dataclasses.fields(steps):
        if field.name != "info_by_row" and (column := getattr(steps, field.name)) is not None:
            column[:] = 7


def test_an_episode_that_a_reset_adopts_is_delivered_as_it_began():
    with AgentPool(FakePlayer(Countdown(steps=1))) as pool:
        pool.reset()
        [first] = pool.recv().values()
        pool.send(first.episode, [[0.5]])
        write_over(*pool.recv().values())
        pool.reset()
        [again] = pool.recv().values()

    assert again.kind.tolist() == [StepKind.ABORT, StepKind.FIRST]
    assert again.reward.tolist() == again.group_reward.tolist() == [0, 0]
    assert again.obs.tolist() == [[1], [1]]
    assert again.agent.tolist() == again.player.tolist() == [0, 0]


def test_a_function_in_others_may_write_over_its_rows():
    def opponent(steps):
        seen.append(steps.obs.item())
        write_over(steps)
        return np.ones((1, 1))

    seen, rival = [], Countdown(behavior_name="Rival")
    player = FakePlayer(Scene(Countdown(behavior_name="Hero"), rival))
    with UnityEnv(player, behavior="Hero", others={"Rival": opponent}) as env:
        env.reset()
        env.step([0.5])
        env.step([0.5])
        env.reset()

    assert seen == [3, 2]
    assert rival.calls[:5] == ["begin", ("act", 1), ("act", 1), ("act", 0), "begin"]
