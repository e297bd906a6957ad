"""ReplayPlayer over the recordings of the real ML-Agents runtime."""

import json

import numpy as np
import pytest
from gymnasium.vector.utils import batch_space

from support.outside import TRACES
from support.probe import load_trace
from unitybridge import AgentPool, PlayerError, StepKind, UnityEnv, UsageError, wrap
from unitybridge.testing import ReplayPlayer

# In g4 the stock library answers decisions whose agent has ended. The pool gives those zeros.
NEVER = [path for path in sorted(TRACES.glob("*__never.json")) if not path.name.startswith("g4")]


def recorded_actions(trace):
    actions = {}
    for exchange in trace["exchanges"]:
        for action in (each for rows in exchange.get("actions", {}).values() for each in rows):
            actions.setdefault(action["agent_id"], []).append(action)
    return actions


@pytest.mark.parametrize("path", NEVER, ids=lambda path: path.stem)
def test_the_recorded_actions_play_a_trace_to_its_end(path):
    trace = json.loads(path.read_bytes())
    actions = recorded_actions(trace)
    said = [each for each in trace["exchanges"] if "steps" in each]

    with AgentPool(ReplayPlayer(path)) as pool, pytest.raises(PlayerError) as caught:
        pool.reset()
        while True:
            for name, steps in pool.recv().items():
                for row in np.flatnonzero(steps.waiting):
                    if left := actions.get(int(steps.agent[row])):
                        action = left.pop(0)
                        parts = {key: [action[key]] for key in ("continuous", "discrete")}
                    else:  # the recording's last decisions were never answered
                        parts = batch_space(pool.action_space(name), 1).sample()
                    pool.send([steps.episode[row]], parts)

    assert caught.value.fault == "exited", caught.value
    assert pool.stats.messages == len(said)
    assert not any(actions.values())


def test_another_action_is_named_with_its_exchange_and_agent():
    with UnityEnv(ReplayPlayer(load_trace("a3", "never"))) as env:
        env.reset()
        env.step([1.0])
        with pytest.raises(PlayerError) as caught:
            env.step([2.5])

    assert caught.value.fault == "protocol"
    assert "exchange 2: agent 0 of 'Probe?team=0': expected the action [2], got [2.5]" in str(
        caught.value
    )


def test_without_actions_to_compare_any_policy_sees_the_recorded_outcomes():
    with UnityEnv(ReplayPlayer(load_trace("c2", "never"), compare=())) as env:
        rewards = [(env.reset(), env.step([0.0]))[1][1] for _ in range(3)]

    assert rewards == [1101, 1102, 1103]


@pytest.mark.parametrize(("tolerance", "passes"), [(1e-5, False), (0.01, True)])
def test_continuous_actions_may_differ_by_the_tolerance(tolerance, passes):
    with UnityEnv(ReplayPlayer(load_trace("a", "never"), tolerance=tolerance)) as env:
        env.reset()
        try:
            reward = env.step([1.001])[1]
        except PlayerError:
            reward = None

    assert (reward is not None) == passes


def test_a_reset_that_was_not_recorded_is_a_departure_whatever_is_compared():
    with UnityEnv(ReplayPlayer(load_trace("a3", "never"), compare=())) as env:
        env.reset()
        env.step([1.0])
        with pytest.raises(PlayerError, match="exchange 2: expected a step, got a RESET"):
            env.reset()


def test_recorded_resets_are_followed():
    with AgentPool(ReplayPlayer(load_trace("a3", "reset_on_terminal")), scene_reset=True) as pool:
        pool.reset()
        for action in (1.0, 2.0, 3.0):
            pool.send(pool.recv()["Probe?team=0"].episode, [[action]])
        assert StepKind.LAST in pool.recv()["Probe?team=0"].kind
        pool.reset()

        assert StepKind.FIRST in pool.recv()["Probe?team=0"].kind
        assert pool.stats.resets == 2


def test_a_missing_parameter_is_named():
    env = wrap(ReplayPlayer(load_trace("l"), compare=["side_channels"]))
    with env, pytest.raises(PlayerError, match=r"exchange 0: expected the parameter 'p' = "):
        env.reset()


@pytest.mark.parametrize(("scene", "code"), [("m1", 0), ("m2", 3)])
def test_a_recorded_exit_is_replayed_with_its_code(scene, code):
    env = UnityEnv(ReplayPlayer(load_trace(scene), compare=()))
    with env, pytest.raises(PlayerError) as caught:
        while True:
            env.reset()
            while not any(env.step([0.0])[2:4]):
                pass

    assert (caught.value.fault, caught.value.exit_code) == ("exited", code)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format": 2}, "format version 2"), ({"handshake": []}, "is no recording")],
)
def test_a_trace_that_cannot_be_read_is_refused(change, words):
    with pytest.raises(UsageError, match=words):
        ReplayPlayer({**load_trace("a", "never"), **change})


@pytest.mark.parametrize("options", [{"compare": "actions"}, {"compare": False}, {"tolerance": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match="ReplayPlayer got"):
        ReplayPlayer(load_trace("a", "never"), **options)
