"""AgentPool with several agents and players."""

import runpy
import sys
import threading

import numpy as np
import pytest

from support.outside import ROOT
from support.transcript import Transcript, lengths, play_pool, probes
from unitybridge import AgentPool, StepKind, UnityVectorEnv, UsageError


def gated(gate):
    """A player process that stands still in frame 2 until the file `gate` exists."""

    def wait(_):
        while not gate.exists():
            threading.Event().wait(0.005)

    return probes(fields={"timeline": {2: wait}}, player={"process": True})


def test_a_slow_player_does_not_hold_up_a_fast_one(tmp_path):
    players = [gated(tmp_path / "gate"), probes(player={"process": True})]
    transcript = Transcript()
    with AgentPool(players) as pool:
        pool.reset()
        play_pool(pool, transcript, 50)
        slow, fast = sorted(transcript.episodes, key=lambda told: told.player)
        assert len(slow.rewards) <= 1 and len(fast.rewards) >= 48
        (tmp_path / "gate").touch()
        while len(slow.rewards) < 5:
            play_pool(pool, transcript, 1)
    assert [each.log.resets for each in players] == [1, 1]


def test_the_players_of_a_vector_env_run_at_the_same_time(tmp_path):
    """The first cannot finish its frame before the second has got its action."""
    opener = {"timeline": {2: lambda _: (tmp_path / "gate").touch()}}
    players = [gated(tmp_path / "gate"), probes(fields=opener, player={"process": True})]
    with UnityVectorEnv(players) as env:
        env.reset()
        assert [env.step([[n], [-n]])[1].tolist() for n in (1, 2)] == [[101, 99], [102, 98]]


def run_of_four(level, restart):
    """Each agent's rows over 12 batches, with agent 2 restarted in the fifth."""
    rows = {agent: [] for agent in range(4)}
    with AgentPool(probes(*lengths(3, 5, 9, 7), level=level)) as pool:
        pool.reset()
        for batch in range(12):
            [steps] = pool.recv().values()
            for row, agent in enumerate(steps.agent.tolist()):
                rows[agent].append((steps.kind[row], steps.obs[row].tolist(), steps.reward[row]))
            chosen = steps.waiting & (steps.agent == 2) & (restart and batch == 4)
            if chosen.any():
                pool.restart(steps.episode[chosen])
            rest = steps[steps.waiting & ~chosen]
            pool.send(rest.episode, rest.obs[:, 2] + 1)
        assert pool.stats.resets == 1
    return rows


@pytest.mark.parametrize("level", [1, 2])
def test_restarting_one_of_four_leaves_the_others_as_in_a_control_run(level):
    control, run = run_of_four(level, restart=False), run_of_four(level, restart=True)
    assert [kind for kind, _, _ in run.pop(2)[4:7]] == [
        StepKind.MID,
        StepKind.ABORT,
        StepKind.FIRST,
    ]
    del control[2]
    assert run == control


def test_restarting_one_without_the_package_is_refused():
    with pytest.raises(UsageError, match=r"agent 2 has no EpisodeHooks"):
        run_of_four(0, restart=True)


def test_two_behaviors_with_episodes_of_3_and_10_need_one_reset():
    player, transcript = (
        probes(*lengths(3), {"behavior": "B", "end_after_actions": 10}),
        Transcript(),
    )
    with AgentPool(player) as pool:
        pool.reset()
        play_pool(pool, transcript, 31)
        transcript.check([player])
    assert (transcript.count("terminated"), player.log.resets) == (13, 1)


def test_one_send_serves_several_players_in_any_order():
    players = [probes({}, {}, continuous=2) for _ in range(2)]
    with AgentPool(players) as pool:
        pool.reset()
        [steps] = pool.recv().values()
        steps = steps[[3, 0, 2, 1]]
        pool.send(steps.episode, np.stack([steps.player + 0.25, steps.agent - 0.75], axis=1))
        pool.recv()
        seen = [[each.actions for each in player.log.episodes()] for player in players]
    assert seen == [[[[p + 0.25, a - 0.75]] for a in (0, 1)] for p in (0, 1)]


def test_the_example_learns_to_beat_a_random_opponent(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["agent_pool.py", "--games", "1500"])
    runpy.run_path(str(ROOT / "examples" / "agent_pool.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    first, *_, last = (float(line.split()[-1]) for line in lines if "mean reward" in line)
    assert last > first + 0.2
    assert lines[-1] == "2 RESETs for 2 players"
