"""AgentPool with several agents and players."""

import threading

import numpy as np
import pytest

from support.examples import run_example
from support.probe import probe_scene
from support.transcript import Transcript, lengths, play_pool, probes
from unitybridge import AgentPool, StepKind, UnityVectorEnv, UsageError
from unitybridge.testing import FakePlayer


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


def test_the_example_learns_to_beat_a_random_opponent(capsys):
    run_example("agent_pool.py --games 1500")
    lines = capsys.readouterr().out.splitlines()
    first, *_, last = (float(line.split()[-1]) for line in lines if "mean reward" in line)
    assert last > first + 0.2
    assert lines[-1] == "2 RESETs for 2 players"


def every_array(steps):
    return [value for value in vars(steps).values() if isinstance(value, np.ndarray)]


def test_writing_into_delivered_rows_does_not_change_their_abort():
    player = FakePlayer(probe_scene("k1"))
    with AgentPool(player) as pool:
        pool.reset()
        [first] = pool.recv().values()
        kept = first[:]
        for array in every_array(first):
            array[...] = 1
        pool.reset()
        [again] = pool.recv().values()

    abort = again[again.kind == StepKind.ABORT]
    for field in ("episode", "agent", "obs", "action_mask", "group"):
        np.testing.assert_equal(getattr(abort, field), getattr(kept, field))


@pytest.mark.parametrize("agents", [5, 150])
def test_answering_all_at_once_equals_answering_in_any_order_and_pieces(agents):
    def run(pieces):
        players = [probes(*lengths(*(1 + n % 4 for n in range(agents)))) for _ in range(2)]
        with AgentPool(players) as pool:
            pool.reset()
            for _ in range(6):
                [steps] = pool.recv().values()
                waiting = steps[steps.waiting]
                for part in pieces(len(waiting)):
                    ids = waiting.episode[part]
                    pool.send(ids, 1000 * waiting.player[part] + waiting.agent[part] + ids / 4096)
        return [[each.actions for each in player.log.episodes()] for player in players]

    shuffled = np.random.default_rng(0).permutation
    whole = run(lambda count: [slice(None)])

    assert whole == run(lambda count: np.array_split(shuffled(count), 3))
    assert [int(actions[0][0]) for actions in whole[1][:agents]] == [*range(1000, 1000 + agents)]


def test_a_players_whole_batch_cannot_be_answered_twice_in_one_call():
    with AgentPool(probes(*lengths(3, 3))) as pool:
        pool.reset()
        [steps] = pool.recv().values()
        with pytest.raises(UsageError, match="named twice"):
            pool.send(np.tile(steps.episode, 2), [1, 2, 3, 4])
        pool.send(steps.episode, [1, 2])
        assert [each.reward.tolist() for each in pool.recv().values()] == [[101, 102]]


def test_fakes_in_this_process_give_the_same_batches_however_long_their_frames_take():
    def batches(frame_seconds):
        slow = {
            "timeline": dict.fromkeys(range(1, 60), lambda _: threading.Event().wait(frame_seconds))
        }
        players = [probes(period=5, fields=slow), probes(period=2)]
        with AgentPool(players) as pool:
            pool.reset()
            for _ in range(10):
                [steps] = pool.recv().values()
                yield steps.player.tolist()
                pool.send(steps.episode[steps.waiting], np.ones(steps.waiting.sum()))

    assert list(batches(0.002)) == list(batches(0)) == [[0, 1]] * 10
