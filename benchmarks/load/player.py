"""The load player: a gRPC client that replays prepared messages, and simulates nothing.

When it is sent away it prints how many replies it had, and the actions in the last.
"""

import io
import json
import sys

import grpc
import numpy as np
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from PIL import Image

from load.rows import Scene
from load.script import BRANCHES, CONTINUOUS, GROUP_REWARD, Script

METHOD = "/communicator_objects.UnityToExternalProto/Exchange"
OK = {"status": 200}
OK_BYTES = UnityMessageProto(header=OK).SerializeToString()
PNG = 1
# The longest that a reply can run before its first behavior's name. A RESET names none.
NAME_WITHIN = 32


def greeting():
    message = UnityMessageProto(header=OK)
    hello = message.unity_output.rl_initialization_output
    hello.communication_version, hello.package_version = "1.5.0", "3.0.0"
    for field in hello.capabilities.DESCRIPTOR.fields:
        setattr(hello.capabilities, field.name, True)
    return message.SerializeToString()


def serialize(script, replies):
    """As the C# does: EndEpisode queues its terminal at once, and the decisions follow."""
    message = UnityMessageProto(header=OK)
    for name, frame in script.frames(replies).items():
        records = message.unity_output.rl_output.agentInfos[name].value
        ids = script.ids_after(name, replies)
        for row in np.flatnonzero(frame.ended):
            add_record(records, frame, row, id=ids[row], reward=frame.reward[row], done=True)
        for row, reward in enumerate(np.where(frame.ended, 0, frame.reward)):
            add_record(records, frame, row, id=ids[row], reward=reward)
        if script.scene.members:
            rows = [*np.flatnonzero(frame.ended), *range(len(ids))]
            for record, row in zip(records, rows, strict=True):
                record.group_id, record.group_reward = 1 + row // script.scene.members, GROUP_REWARD
        if not replies:
            discrete = {"num_discrete_actions": len(BRANCHES), "discrete_branch_sizes": BRANCHES}
            actions = discrete if script.scene.masks else {"num_continuous_actions": CONTINUOUS}
            brains = message.unity_output.rl_initialization_output.brain_parameters
            brains.add(brain_name=name, is_training=True, action_spec=actions)
    return message.SerializeToString()


def add_record(records, frame, row, **fields):
    record = records.add(**fields)
    if frame.forbidden is not None:
        record.action_mask.extend(frame.forbidden[row].tolist())
    for index, batch in enumerate(frame.obs):
        values = batch[row]
        observation = record.observations.add(name=f"Sensor{index}", shape=values.shape)
        if values.ndim == 3:
            png = io.BytesIO()
            Image.fromarray(values.transpose(1, 2, 0)).save(png, "PNG")
            observation.compression_type, observation.compressed_data = PNG, png.getvalue()
            observation.dimension_properties.extend([1, 2, 2])
        else:
            observation.float_data.data.extend(values.tolist())
            observation.dimension_properties.append(1)


def play(exchange, script):
    first, *cycle = (serialize(script, replies) for replies in range(script.length + 1))
    exchange(greeting(), wait_for_ready=True, timeout=120)
    exchange(OK_BYTES)
    message, last, replies, resets = first, b"", 0, 0
    try:
        while (reply := exchange(message)).startswith(OK_BYTES):
            if b"Load" in reply[:NAME_WITHIN]:
                last = reply
            else:
                resets += 1
            message = cycle[replies % len(cycle)]
            replies += 1
    except grpc.RpcError:
        pass  # the stock server's goodbye races with its shutdown
    answers = UnityMessageProto.FromString(last).unity_input.rl_input.agent_actions
    actions = {
        name: [[*each.continuous_actions, *each.discrete_actions] for each in answer.value]
        for name, answer in answers.items()
    }
    return {"replies": replies, "resets": resets, "actions": actions}


def main():
    port, scene = sys.argv[1], Scene(**json.loads(sys.argv[2]))
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 100)]
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        print(json.dumps(play(channel.unary_unary(METHOD), Script(scene))))


if __name__ == "__main__":
    main()
