"""Python's end of the wire with no pool, for saying to a player what the pool never would."""

from dataclasses import dataclass

from mlagents_envs.communicator_objects.command_pb2 import RESET
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from unitybridge._links.bell import Bell
from unitybridge._protocol import channel, side

HELLO = channel.Hello(channel.MAJOR, channel.MINOR, seed=7)


@dataclass
class Heard:
    """One message: its rows by behavior, and what came on the episode channel."""

    rows: dict
    notes: list

    @classmethod
    def parse(cls, message):
        output = UnityMessageProto.FromString(message).unity_output.rl_output
        bodies = [
            body for key, body in side.unpack(output.side_channel) if key == channel.CHANNEL_ID
        ]
        rows = {name: list(infos.value) for name, infos in output.agentInfos.items()}
        return cls(rows, list(map(channel.decode, bodies)))

    def of(self, kind):
        return [note for note in self.notes if isinstance(note, kind)]


class RawClient:
    """Shakes hands and sends the first RESET with `greeting`. Agents take one float."""

    def __init__(self, source, greeting=(HELLO,)):
        self._bell = Bell()
        self._link = source._open(self._bell, 2**24)
        self.heard = Heard({}, [])
        self.messages, self.replies = [], []
        try:
            self._listen()
            handshake = UnityMessageProto(header={"status": 200})
            terms = handshake.unity_input.rl_initialization_input
            terms.communication_version = "1.5.0"
            terms.capabilities.baseRLCapabilities = terms.capabilities.hybridActions = True
            terms.capabilities.multiAgentGroups = True
            self._answer(handshake)
            self.say(*greeting, reset=True)
        except BaseException:
            self._link.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._link.close()

    def say(self, *notes, action=0.0, reset=False):
        """Answer with these channel messages or raw bytes, and return what is heard next."""
        reply = UnityMessageProto(header={"status": 200})
        command = reply.unity_input.rl_input
        bodies = [note if isinstance(note, bytes) else channel.encode(note) for note in notes]
        command.side_channel = side.pack((channel.CHANNEL_ID, body) for body in bodies)
        if reset:
            command.command = RESET
        for name, rows in () if reset else self.heard.rows.items():
            for _ in (row for row in rows if not row.done):
                command.agent_actions[name].value.add(continuous_actions=[action])
        self._answer(reply)
        return self.heard

    def _answer(self, reply):
        self.replies.append(reply.SerializeToString())
        self._link.answer(self.replies[-1])
        self._listen()

    def _listen(self):
        link = self._link
        while link.message is None:
            assert link.trouble() is None, (link.trouble(), link.log_tail())
            if link.rings:
                self._bell.wait(1)
                self._bell.clear()
            else:
                link.pump(1.0)
        self.messages.append(link.message)
        self.heard = Heard.parse(link.message)
