"""The user's side channels, for one source over all its launches."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from typing import Any

from unitybridge._engine.context import Context
from unitybridge._protocol import side
from unitybridge._protocol.side import SideMessage


class SideChannels:
    """`peers` are those of the pool's other sources. All that share a channel get its messages.

    Attributes:
        channels: the user's, by id.
        queued: what the next reply takes along.
    """

    def __init__(self, channels: Iterable[Any], peers: list[SideChannels], context: Context):
        self.channels: dict[uuid.UUID, Any] = {each.channel_id: each for each in channels}
        self.queued: list[SideMessage] = []
        self._peers = peers
        self._context = context
        self._settings: dict[SideMessage, SideMessage] = {}
        self._opening: list[SideMessage] | None = None
        peers.append(self)

    def collect(self) -> bool:
        """Empty the users' queues into ours, and return whether anything is to be sent."""
        for channel_id, channel in self.channels.items():
            if channel.message_queue:
                bodies, channel.message_queue = channel.message_queue, []
                for peer in self._peers:
                    if peer.channels.get(channel_id) is channel:
                        peer.queued += [(channel_id, bytes(body)) for body in bodies]
        return bool(self.queued)

    def take(self) -> list[SideMessage]:
        self.collect()
        messages, self.queued = self.queued, []
        for message in messages:
            if key := side.setting_key(message):
                self._settings[key] = message
        return messages

    def take_for_launch(self) -> list[SideMessage]:
        """What a new process needs: the latest of each stock setting, and the queue.

        A custom channel's messages cannot be told from one-off commands, so only those that
        were queued before the first launch are sent again.
        """
        earlier = [*(self._opening or ()), *self._settings.values()]
        queued = self.take()
        if self._opening is None:
            self._opening = [message for message in queued if not side.setting_key(message)]
        return earlier + queued

    def deliver(self, messages: Iterable[SideMessage]) -> None:
        from mlagents_envs.side_channel import IncomingMessage

        for channel_id, body in messages:
            if channel_id in self.channels:
                self.channels[channel_id].on_message_received(IncomingMessage(body))
            elif channel_id != side.STATS:
                self._context.warn(
                    f"The player sends on the side channel {channel_id}, which nothing here reads. "
                    "To read it, add a SideChannel with that id to `side_channels`.",
                    once="unknown side channel",
                )
