"""Unity's end of the side channels, written with the stock `SideChannel` class."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any, Final

import numpy as np
from mlagents_envs.side_channel import IncomingMessage, OutgoingMessage, SideChannel
from mlagents_envs.side_channel.stats_side_channel import StatsAggregationMethod

from unitybridge._values.errors import SceneError

_ENGINE: Final = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
_ANALYTICS: Final = uuid.UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356")
_PARAMETERS: Final = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
_STATS: Final = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
_UNIFORM, _GAUSSIAN = 0, 1
_SETTINGS: Final = (
    "resolution",
    "quality_level",
    "time_scale",
    "target_frame_rate",
    "capture_frame_rate",
)


class SideChannelManager:
    """C#'s SideChannelManager. A message for an unknown channel waits for one exchange."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._channels: dict[uuid.UUID, Any] = {}
        self._unclaimed: list[tuple[uuid.UUID, bytes]] = []

    def register(self, channel: SideChannel) -> None:
        if not isinstance(channel, SideChannel):
            raise SceneError(
                f"{channel!r} is no side channel. Subclass mlagents_envs' SideChannel."
            )
        if channel.channel_id in self._channels:
            raise SceneError(
                f"A side channel with the id {channel.channel_id} is already registered. Register "
                "it once, in awake, or give it an id of its own."
            )
        self._channels[channel.channel_id] = channel
        waiting, self._unclaimed = self._unclaimed, []
        for message in waiting:
            self._deliver(*message)

    def unregister(self, channel: SideChannel) -> None:
        self._channels.pop(channel.channel_id, None)

    def receive(self, data: bytes) -> None:
        while self._unclaimed:
            self._say(f"Unknown side channel data received, for {self._unclaimed.pop(0)[0]}.")
        at = 0
        while at < len(data):
            end = at + 20 + int.from_bytes(data[at + 16 : at + 20], "little")
            self._deliver(uuid.UUID(bytes_le=data[at : at + 16]), data[at + 20 : end])
            at = end

    def _deliver(self, channel_id: uuid.UUID, body: bytes) -> None:
        if channel_id not in self._channels:
            self._unclaimed.append((channel_id, body))
            return
        try:
            self._channels[channel_id].on_message_received(IncomingMessage(body))
        except Exception as error:  # SideChannel.ProcessMessage only logs them
            self._say(f"Error processing a side channel message, which is skipped: {error!r}")

    def take_outgoing(self) -> bytes:
        parts = []
        for channel_id, channel in self._channels.items():
            if channel.message_queue:
                for body in channel.message_queue:
                    parts += [channel_id.bytes_le, len(body).to_bytes(4, "little"), body]
                channel.message_queue.clear()
        return b"".join(parts)


class _Inbound(SideChannel):  # type: ignore[misc]
    def __init__(self, channel_id: uuid.UUID, read: Callable[[Any], None]) -> None:
        super().__init__(channel_id)
        self._read = read

    def on_message_received(self, msg: IncomingMessage) -> None:
        self._read(msg)


def register_engine_channels(
    channels: SideChannelManager, configure: Callable[[str, Any], None]
) -> None:
    def read(message: IncomingMessage) -> None:
        key = _SETTINGS[message.read_int32()]
        if key == "resolution":
            configure(key, [message.read_int32(), message.read_int32()])
        elif key == "time_scale":
            configure(key, max(message.read_float32(), 1.0))
        else:
            configure(key, message.read_int32())

    channels.register(_Inbound(_ENGINE, read))
    channels.register(_Inbound(_ANALYTICS, lambda _: None))


class EnvironmentParameters:
    """The floats that Python sets. A sampler's draws are not those of .NET's generator."""

    def __init__(self, channels: SideChannelManager, record: Callable[..., None]) -> None:
        self._record = record
        self._values: dict[str, Callable[[], float]] = {}
        self._callbacks: dict[str, Callable[[float], None]] = {}
        channels.register(_Inbound(_PARAMETERS, self._read))

    def get_with_default(self, key: str, default: float) -> float:
        """The value, or a new draw each time if Python has set a sampler."""
        return self._values[key]() if key in self._values else default

    def register_callback(self, key: str, callback: Callable[[float], None]) -> None:
        """Replace the key's callback. It runs as a number arrives, and never for a sampler."""
        self._callbacks[key] = callback

    def keys(self) -> list[str]:
        return list(self._values)

    def _read(self, message: IncomingMessage) -> None:
        key = message.read_string()
        if message.read_int32() != 0:
            self._values[key] = _sampler(message)
            return
        value = message.read_float32()
        self._values[key] = lambda: value
        self._record("parameter", key=key, value=value)
        if key in self._callbacks:
            self._callbacks[key](value)


def _sampler(message: IncomingMessage) -> Callable[[], float]:
    """It follows `SamplerFactory`, which accepts reversed bounds and ranges of no width."""
    random = np.random.default_rng(message.read_int32() % 2**32)
    kind = message.read_int32()
    if kind == _GAUSSIAN:
        mean, deviation = message.read_float32(), message.read_float32()
        return lambda: float(np.float32(mean + deviation * random.standard_normal()))
    if kind == _UNIFORM:
        bounds = [message.read_float32(), message.read_float32()]
    else:
        bounds = message.read_float32_list()
    lows, highs = np.reshape(bounds, (-1, 2)).T
    ends = np.cumsum(highs - lows)

    def draw() -> float:
        chosen = np.argmax(ends >= random.random() * ends[-1])
        return float(np.float32(lows[chosen] + random.random() * (highs - lows)[chosen]))

    return draw


class StatsRecorder:
    """Sends statistics to Python's `StatsSideChannel`."""

    def __init__(self, channels: SideChannelManager) -> None:
        self._channel = _Inbound(_STATS, lambda _: None)
        channels.register(self._channel)

    def add(
        self,
        key: str,
        value: float,
        aggregation: StatsAggregationMethod = StatsAggregationMethod.AVERAGE,
    ) -> None:
        message = OutgoingMessage()
        message.write_string(key)
        message.write_float32(value)
        message.write_int32(StatsAggregationMethod(aggregation).value)
        self._channel.queue_message_to_send(message)
