"""Reads and builds .demo files with the stock protobuf classes alone."""

from google.protobuf.internal.decoder import _DecodeVarint32
from google.protobuf.internal.encoder import _VarintBytes
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto


def parse(data):
    """The header, the brain, the records, and the offset at which each record ends."""

    def message(kind, at):
        size, at = _DecodeVarint32(data, at)
        return kind.FromString(data[at : at + size]), at + size

    header, _ = message(DemonstrationMetaProto, 0)
    brain, at = message(BrainParametersProto, 33)
    records, ends = [], []
    for _ in range(header.number_steps):
        pair, at = message(AgentInfoActionPairProto, at)
        records.append(pair)
        ends.append(at)
    return header, brain, records, ends


def record(value, action=(), *, observation=None, **info):
    """One record, whose observation is the single number `value`."""
    observation = observation or {"shape": [1], "float_data": {"data": [value]}}
    whole = bool(action) and isinstance(action[0], int)
    return AgentInfoActionPairProto(
        agent_info={"observations": [observation], **info},
        action_info={"discrete_actions" if whole else "continuous_actions": action},
    )


def build(records, *, continuous=1, branches=(), closed=True, name="Test", **header):
    """A file as DemonstrationWriter leaves it."""
    counts = {"number_steps": len(records), "number_episodes": 1} if closed else {}
    meta = DemonstrationMetaProto(
        **{"api_version": 1, "demonstration_name": "t", **counts, **header}
    )
    actions = {"num_continuous_actions": continuous, "discrete_branch_sizes": branches}
    brain = BrainParametersProto(brain_name=name, action_spec=actions)
    first, *rest = (
        _VarintBytes(each.ByteSize()) + each.SerializeToString() for each in (meta, brain, *records)
    )
    return b"".join([first.ljust(33, b"\0"), *rest, meta.SerializeToString() * closed])
