"""Messages that ML-Agents itself wrote, sent over real gRPC from a child process."""

import base64
import json

import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from support import script_player
from support.outside import TRACES, data_file
from support.probe import load_trace
from support.stock import stock_env
from unitybridge import PlayerError, UnityEnv, wrap

NEVER = {path.stem: json.loads(path.read_bytes()) for path in TRACES.glob("*__never.json")}
ONE_AGENT = sorted(name for name, trace in NEVER.items() if len(trace["scene"]["agents"]) == 1)


def handshake(trace):
    return [base64.b64decode(trace["handshake"][f"player_to_python_{n}"]) for n in (1, 2)]


def build_of(trace, folder):
    said = [each["player_to_python"] for each in trace["exchanges"] if each["player_to_python"]]
    return script_player.write_build(folder, handshake(trace) + list(map(base64.b64decode, said)))


def recorded_rows(trace):
    """Each row as the stock library decoded it, but for the terminals of phantoms."""
    rows, running = [], False
    for exchange in trace["exchanges"]:
        for name, order in exchange.get("wire_order", {}).items():
            steps = {kind: iter(each) for kind, each in exchange["steps"][name].items()}
            for _, kind in order:
                row = next(steps[kind])
                if running or kind == "decision":
                    rows.append({**row, "first": not running, "last": kind == "terminal"})
                running = kind == "decision"
    return rows


def recorded_actions(trace):
    per_call = (each.get("actions", {}).values() for each in trace["exchanges"])
    return [action for call in per_call for actions in call for action in actions]


def sent_actions(build):
    inputs = [
        UnityMessageProto.FromString(each).unity_input for each in script_player.replies(build)
    ]
    assert [each.rl_input.command for each in inputs[1:]] == [1] + [0] * (len(inputs) - 2)
    return [
        [*action.continuous_actions, *action.discrete_actions]
        for each in inputs
        for actions in each.rl_input.agent_actions.values()
        for action in actions.value
    ]


def true_observation(trace, row):
    """The row as UnityEnv must show it: channel-first, and with raw images unscrambled."""
    [spec] = trace["exchanges"][0]["new_specs"].values() or [
        spec for each in trace["exchanges"] for spec in each.get("new_specs", {}).values()
    ]
    pngs = {each["name"] for each in trace["scene"]["agents"][0]["images"] if each["png"]}
    parts = {}
    for sensor, values in zip(spec["observations"], row["obs"], strict=True):
        array = np.array(values, np.float32).reshape(sensor["shape"])
        png = any(sensor["name"].endswith(name) for name in pngs)
        if sensor["dimension_property"] == [2, 2, 1]:
            array = array.transpose(2, 0, 1)
        elif array.ndim == 3 and not png:
            array = array.reshape(*array.shape[1:], -1).transpose(2, 0, 1)
        parts[sensor["name"]] = np.rint(array * 255).astype(np.uint8) if png else array
    return parts if len(parts) > 1 else array


@pytest.mark.parametrize("name", ONE_AGENT)
def test_unity_env_yields_the_transitions_of_the_trace(tmp_path, name):
    trace = NEVER[name]
    build, actions, sent = build_of(trace, tmp_path), iter(recorded_actions(trace)), []

    with UnityEnv(build) as env:
        for row in recorded_rows(trace):
            if row["first"]:
                obs, info = env.reset()
                assert info["reward_before_start"] == np.float32(row["reward"])
                assert info["clean_start"]
            else:
                action = next(actions)
                sent.append(action["continuous"] + action["discrete"])
                parts = {key: action[key] for key in ("continuous", "discrete")}
                obs, reward, terminated, truncated, info = env.step(parts)
                assert reward == np.float32(row["reward"])
                assert truncated is row.get("interrupted", False)
                assert terminated is (row["last"] and not truncated)
            np.testing.assert_equal(obs, true_observation(trace, row))
            assert obs in env.observation_space
            if row.get("action_mask"):
                assert info["action_mask"].tolist() == [
                    not f for b in row["action_mask"] for f in b
                ]

    assert len(sent) > 1
    assert sent_actions(build) == sent


@pytest.mark.parametrize("name", ONE_AGENT)
def test_wrap_yields_the_rows_of_the_trace(tmp_path, name):
    trace = NEVER[name]
    build, actions, seen = build_of(trace, tmp_path), iter(recorded_actions(trace)), []
    expected = recorded_rows(trace)

    as_stock = {} if name.startswith("v2") else {"raw_order": "chw"}

    with wrap(stock_env(build), **as_stock) as env:
        env.reset()
        [behavior] = env.behavior_specs
        while True:
            decisions, terminals = env.get_steps(behavior)
            seen += [steps[agent] for steps in (terminals, decisions) for agent in steps]
            if len(seen) >= len(expected):
                break
            action = next(actions)
            env.set_actions(
                behavior,
                ActionTuple(np.array([action["continuous"]]), np.array([action["discrete"]])),
            )
            env.step()

    for step, row in zip(seen, expected, strict=True):
        assert (step.agent_id, step.reward) == (row["agent_id"], np.float32(row["reward"]))
        assert getattr(step, "interrupted", None) == row.get("interrupted")
        for ours, theirs in zip(step.obs, row["obs"], strict=True):
            np.testing.assert_array_equal(ours.ravel(), np.array(theirs, np.float32).ravel())
        if row.get("action_mask"):
            assert [branch.tolist() for branch in step.action_mask] == row["action_mask"]
    sent = sent_actions(build)
    assert sent == [a["continuous"] + a["discrete"] for a in recorded_actions(trace)][: len(sent)]


def demo_records(data):
    def record(at):
        size = shift = 0
        while data[at] & 0x80:
            size, shift, at = size | (data[at] & 0x7F) << shift, shift + 7, at + 1
        size |= data[at] << shift
        return data[at + 1 : at + 1 + size], at + 1 + size

    count = DemonstrationMetaProto.FromString(record(0)[0]).number_steps
    brain, at = record(33)
    infos = []
    for _ in range(count):
        pair, at = record(at)
        infos.append(AgentInfoActionPairProto.FromString(pair).agent_info)
    return BrainParametersProto.FromString(brain), infos


def test_unity_env_plays_a_demo_that_has_a_new_id_for_each_episode(tmp_path):
    brain, infos = demo_records(data_file("3dball_truncated.demo").read_bytes())
    messages = [UnityMessageProto(header={"status": 200}) for _ in infos]
    messages[0].unity_output.rl_initialization_output.brain_parameters.append(brain)
    for message, info in zip(messages, infos, strict=True):
        message.unity_output.rl_output.agentInfos[brain.brain_name].value.append(info)
    said = handshake(load_trace("a", "never")) + [each.SerializeToString() for each in messages]
    seen, ends = [], []

    with UnityEnv(script_player.write_build(tmp_path, said)) as env, pytest.raises(PlayerError):
        while True:
            seen.append(env.reset()[0])
            done = False
            while not done:
                obs, reward, terminated, truncated, _ = env.step([0.25, -0.75])
                assert reward == infos[len(seen)].reward
                seen.append(obs)
                done = terminated or truncated
            ends.append((terminated, truncated))

    assert ends == [(False, True)] * 21
    assert np.array(seen).tolist() == [list(each.observations[0].float_data.data) for each in infos]
    assert env.stats.phantoms == 0
