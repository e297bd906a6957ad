"""Unity's end of the protocol, after `RpcCommunicator`. It builds messages and does no I/O.

Whatever waits for Python is a generator: it yields a message and is sent the reply, or None if
the connection broke. So one game serves a socket and a caller in the same thread alike.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeAlias, TypeVar

from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.capabilities_pb2 import UnityRLCapabilitiesProto
from mlagents_envs.communicator_objects.command_pb2 import QUIT, RESET
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_rl_output_pb2 import UnityRLOutputProto

from unitybridge._values.errors import PlayerError, SceneError
from unitybridge.testing._unity.side_channels import SideChannelManager

_T = TypeVar("_T")
Exchanges: TypeAlias = Generator[bytes | None, bytes | None, _T]

_OK: Final = 200
_GOODBYE: Final = 400


def status_message(status: int) -> bytes:
    return bytes(UnityMessageProto(header={"status": status}).SerializeToString())


_HEADER: Final = status_message(_OK)
GOODBYE: Final = status_message(_GOODBYE)


def nested(number: int, body: bytes) -> bytes:
    """A length-delimited protobuf field."""
    size = len(body)
    if size <= 0x7F:
        return b"%c%c%b" % (number << 3 | 2, size, body)
    head = bytearray([number << 3 | 2])
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head) + body


class Actions(NamedTuple):
    """What `on_action_received` gets: C#'s ActionBuffers.

    `continuous` and `discrete` are tuples.
    """

    continuous: tuple[float, ...]
    discrete: tuple[int, ...]


@dataclass
class Behavior:
    """The agents that share a name, a team and a spec."""

    name: str
    continuous: int
    branches: tuple[int, ...]
    shapes: list[tuple[int, ...]] | None = None
    announced: bool = False
    output: Any = None
    deciding: list[int] = field(default_factory=list)
    last_actions: dict[int, Actions | None] = field(default_factory=dict)

    def add_row(self, **fields: Any) -> Any:
        if self.output is None:
            self.output = UnityRLOutputProto()
        if fields["done"]:
            self.last_actions.pop(fields["id"], None)
        else:
            self.deciding.append(fields["id"])
            self.last_actions[fields["id"]] = None
        return self.output.agentInfos[self.name].value.add(**fields)

    def take_rows(self) -> bytes:
        output, self.output = self.output, None
        if output is None:  # a behavior with nothing to say still has its entry
            output = UnityRLOutputProto()
            output.agentInfos.get_or_create(self.name)
        return bytes(output.SerializeToString())

    def announce(self) -> bytes:
        self.announced = True
        spec = {
            "num_continuous_actions": self.continuous,
            "num_discrete_actions": len(self.branches),
            "discrete_branch_sizes": self.branches,
        }
        proto = BrainParametersProto(brain_name=self.name, is_training=True, action_spec=spec)
        return nested(5, proto.SerializeToString())

    def store(self, protos: Sequence[Any]) -> None:
        if 0 < len(protos) < len(self.deciding):
            raise _bad_reply(f"{len(protos)} actions for {len(self.deciding)} agents", self.name)
        for agent_id, proto in zip(self.deciding, protos, strict=False):
            continuous, discrete = (
                tuple(proto.continuous_actions[:]),
                tuple(proto.discrete_actions[:]),
            )
            sizes = len(continuous), len(discrete)
            if sizes[0] not in (0, self.continuous) or sizes[1] not in (0, len(self.branches)):
                raise _bad_reply(f"{sizes[0]} continuous and {sizes[1]} discrete values", self.name)
            if agent_id in self.last_actions:
                self.last_actions[agent_id] = Actions(
                    continuous or (0.0,) * self.continuous, discrete or (0,) * len(self.branches)
                )


def _bad_reply(what: str, behavior: str) -> PlayerError:
    return PlayerError(
        f"Python sent {what} to {behavior!r}, on which Unity would throw. "
        "Send one action of the behavior's size for each deciding agent."
    )


class Communicator:
    """Collects rows, trades them for Python's reply, and carries that out."""

    def __init__(self, channels: SideChannelManager, record: Callable[..., None]) -> None:
        self.channels = channels
        self.record = record
        self.on_reset: Callable[[], None] = lambda: None
        self.on_quit: Callable[[], None] = lambda: None
        self.behaviors: dict[str, Behavior] = {}
        self.has_rows = False
        self.is_open = False

    def initialize(self, package_version: str) -> Exchanges[Any]:
        """Shake hands, and return Python's parameters, or None if it has gone."""
        hello = UnityMessageProto(header={"status": _OK})
        output = hello.unity_output.rl_initialization_output
        output.name, output.communication_version = "AcademySingleton", "1.5.0"
        output.package_version = package_version
        for capability in UnityRLCapabilitiesProto.DESCRIPTOR.fields:
            setattr(output.capabilities, capability.name, True)
        self.is_open = True
        parameters = yield from self._exchange(hello.SerializeToString())
        first = yield from self._exchange(_HEADER)
        if first is None:
            return None
        self._obey(first.rl_input)  # nothing listens yet, which is why the first RESET is clean
        return parameters.rl_initialization_input

    def subscribe(self, name: str, continuous: int, branches: tuple[int, ...]) -> Behavior:
        behavior = self.behaviors.setdefault(name, Behavior(name, continuous, branches))
        if (behavior.continuous, behavior.branches) != (continuous, branches):
            raise SceneError(
                f"Two agents of {name!r} differ in their actions: {behavior.continuous} continuous "
                f"and branches {behavior.branches}, against {continuous} and {branches}. "
                "Give them the same actions, or each its own behavior_name."
            )
        return behavior

    def decide_batch(self) -> Exchanges[None]:
        self.has_rows = False
        reply = yield from self._exchange(self._message())
        if reply is not None and reply.HasField("rl_input"):
            self._obey(reply.rl_input)
            for name, actions in reply.rl_input.agent_actions.items():
                if name not in self.behaviors:
                    raise _bad_reply("actions, though the scene has no such behavior,", name)
                self.behaviors[name].store(actions.value)
        self._forget_requests()

    def dispose(self) -> Exchanges[None]:
        if self.is_open:
            self._disconnect()
            yield GOODBYE

    def _message(self) -> bytes:
        # Joined from parts because C# writes a map in the order of insertion, and Python does not.
        behaviors = self.behaviors.values()
        specs = b"".join(b.announce() for b in behaviors if b.output and not b.announced)
        rows = b"".join(b.take_rows() for b in behaviors)
        side = self.channels.take_outgoing()
        output = nested(1, rows + nested(3, side) if side else rows)
        return _HEADER + nested(2, output + nested(2, specs) if specs else output)

    def _exchange(self, message: bytes) -> Exchanges[Any]:
        if not self.is_open:
            return None
        data = yield message
        reply = UnityMessageProto.FromString(data or GOODBYE)
        if reply.header.status == _OK:
            return reply.unity_input
        self._disconnect()
        self.on_quit()
        return None

    def _obey(self, rl_input: Any) -> None:
        self.channels.receive(rl_input.side_channel)
        if rl_input.command == RESET:
            self.record("reset_command")
            self._forget_requests()
            self.on_reset()
        elif rl_input.command == QUIT:
            self._disconnect()
            self.on_quit()

    def _forget_requests(self) -> None:
        for behavior in self.behaviors.values():
            behavior.deciding.clear()

    def _disconnect(self) -> None:
        self.is_open = False
        self.record("disconnect")
