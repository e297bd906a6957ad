"""What one source is sent beside its actions, over all its launches, and what it sends back."""

from __future__ import annotations

import copy
import itertools
import uuid
import weakref
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from unitybridge._engine.context import Context
from unitybridge._links.link import MAX_REPLY_BYTES, MAX_SIDE_BYTES
from unitybridge._protocol import parameters, side
from unitybridge._protocol.side import SideMessage
from unitybridge._values.errors import UsageError

_FRAME_BYTES: Final = 20  # a channel's id and a length go before each message
_LONGEST: Final = MAX_SIDE_BYTES - _FRAME_BYTES
_open: weakref.WeakSet[SourceChannels] = weakref.WeakSet()


class Outgoing(NamedTuple):
    """A message to send. Only those of `set_parameters` have a `value`, and need no RESET.

    One that is `kept` was queued before a reset, so every later launch gets it too.
    """

    message: SideMessage
    value: Any = None
    kept: bool = False

    @property
    def is_sampler(self) -> bool:
        """Whether it is a sampler of `set_parameters`."""
        return self.value is not None and parameters.is_sampler(self.message[1])

    def shown(self) -> Any:
        """A parameter's value, as `info["parameters"]` has it."""
        decoded = parameters.decode(self.message[1])
        return decoded[1] if decoded and self.value is None else self.value


@dataclass
class _Sent:
    """What a new launch needs of one channel.

    A custom channel's messages cannot be told from one-off commands. So only those that were
    queued before the first launch or a reset are sent again. `later` says that others came after.
    """

    settings: dict[SideMessage, Outgoing] = field(default_factory=dict)
    initial: list[Outgoing] = field(default_factory=list)
    size: int = 0  # the bytes of `initial`
    later: bool = False

    def keep(self, each: Outgoing) -> None:
        """A launch's first reply has to hold them all, so too many are as good as lost."""
        self.size = _size(each) + (self.size if self.initial else 0)
        self.initial.append(each)
        if self.size > MAX_SIDE_BYTES:
            self.initial, self.later = [], True


class SourceChannels:
    """All open sources that share a user's channel get its messages, in any env.

    Attributes:
        channels: the user's, by id.
        queued: what the next reply takes along.
        parameters: the environment parameters that this launch has been sent, in a new dict each
            time that they change.
        parameters_at_reset: those that it had been sent at its last RESET.
        crashes: how many launches have been lost. Each one's samplers get other draws.
    """

    def __init__(self, channels: Iterable[Any], context: Context) -> None:
        self.channels: dict[uuid.UUID, Any] = {each.channel_id: each for each in channels}
        self.queued: list[Outgoing] = []
        self.parameters: dict[str, Any] = {}
        self.parameters_at_reset = self.parameters
        self.crashes = self._seed = 0
        self._context = context
        self._launched = False
        self._at_reset: dict[SideMessage, Outgoing] = {}
        self._first_seeds: dict[str, int] = {}  # of each parameter's first sampler
        self._sent: dict[uuid.UUID, _Sent] = {}
        for channel_id, channel in self.channels.items():
            # An earlier env has emptied the channel's queue, so it left there what it took.
            self._sent[channel_id] = copy.deepcopy(getattr(channel, "_unitybridge", _Sent()))
        taken = {each._turn for each in self._sharing(self.channels.get(side.PARAMETERS))}
        self._turn: int = next(turn for turn in itertools.count() if turn not in taken)
        _open.add(self)

    def close(self) -> None:
        _open.discard(self)

    def resume(self) -> None:
        """Note that someone else has launched and reset the player already."""
        self._launched = True

    def collect(self) -> None:
        """Empty the users' queues into ours. A message that Unity cannot take is refused."""
        for channel_id, channel in self.channels.items():
            if channel.message_queue:
                self._refuse_oversized(channel)
                bodies, channel.message_queue = channel.message_queue, []
                messages = [Outgoing((channel_id, bytes(body))) for body in bodies]
                sent = channel._unitybridge = getattr(channel, "_unitybridge", _Sent())
                _remember(sent, messages, launched=self._launched)
                for each in self._sharing(channel):
                    each.queued += messages

    def set(self, messages: list[Outgoing]) -> None:
        """Queue settings in place of those for the same keys that have not gone out yet."""
        keys = {side.setting_key(each.message) for each in messages}
        self.queued = [each for each in self.queued if side.setting_key(each.message) not in keys]
        self.queued += messages
        for each in messages:
            if each.is_sampler and (decoded := parameters.decode(each.message[1])):
                self._first_seeds.setdefault(decoded[0], decoded[1]["sampler_parameters"]["seed"])

    def restart_samplers(self, seed: int) -> None:
        """Have the samplers draw as in a launch with this seed, however often they were set."""
        self._seed = seed
        for name, each in self.parameter_settings().items():
            if each.is_sampler and not parameters.has_seed(each.value):
                message = parameters.encode(name, each.value, self._first_seeds[name])
                self.set([Outgoing(message, each.value)])
            elif each.is_sampler:
                self.set([each])

    def time_scale(self) -> float | None:
        """The latest on the user's own channel, whether sent or queued."""
        self.collect()
        held = [*self._sent.get(side.ENGINE, _Sent()).settings.values(), *self.queued]
        return next(filter(None, (side.time_scale_in(each.message) for each in held[::-1])), None)

    def parameter_settings(self) -> dict[str, Outgoing]:
        """By name, the latest message for each environment parameter, whether sent or queued."""
        self.collect()
        held = [*self._sent.get(side.PARAMETERS, _Sent()).settings.values(), *self.queued]
        return {
            decoded[0]: each
            for each in held
            if each.message[0] == side.PARAMETERS
            and (decoded := parameters.decode(each.message[1]))
        }

    def restore_parameters(self, wanted: Mapping[str, Outgoing], skip: Collection[str]) -> bool:
        """Go back to earlier `parameter_settings`. Returns whether any has to be sent again."""
        changed = False
        for name, each in self.parameter_settings().items():
            if name in skip or (name in wanted and each == wanted[name]):
                continue
            key = side.setting_key(each.message)
            self.queued = [old for old in self.queued if side.setting_key(old.message) != key]
            sent = self._sent.get(side.PARAMETERS, _Sent())
            sent.settings = {old: kept for old, kept in sent.settings.items() if old != key}
            if name in wanted:
                self.queued.append(wanted[name])
                changed = True
        return changed

    def pending(self) -> tuple[bool, bool]:
        """Whether the queue has messages that the open episodes missed, and any settings."""
        self.collect()
        messages = settings = False
        for each in self.queued:
            messages |= each.value is None and not self._is_in_effect(each)
            settings |= each.value is not None
        return messages, settings

    def due(self, options: Iterable[SideMessage]) -> tuple[dict[str, Any], bool]:
        """What a reset's episodes must begin with: the parameters, and whether any other message.

        The engine's settings are neither, since no game reads them as it begins an episode.
        """
        self.collect()
        due, has_others = dict(self.parameters), False
        for each in [*self.queued, *map(Outgoing, options)]:
            channel_id, body = each.message
            if channel_id == side.PARAMETERS and (decoded := parameters.decode(body)):
                due[decoded[0]] = each.shown()
            elif channel_id != side.ENGINE:
                has_others = True
        return due, has_others

    def keep_queued(self) -> None:
        """Take the custom messages that are queued for the state that a new launch needs too."""
        for channel_id, channel in self.channels.items():
            if custom := self._queued_on(channel_id):
                sent = self._sent[channel_id]
                sent.later = False
                # A later env on this channel starts from the same.
                left = channel._unitybridge
                left.initial, left.later = [*sent.initial, *custom], False
        self.queued = [each._replace(kept=_is_custom(each)) for each in self.queued]

    def lost_by_a_launch(self) -> list[str]:
        """The class names of the channels that have sent what a new launch would not get."""
        return [
            type(channel).__name__
            for channel_id, channel in self.channels.items()
            if self._sent[channel_id].later and not self._queued_on(channel_id)
        ]

    def take(self, *, reset: bool = False, room: int = MAX_SIDE_BYTES) -> list[SideMessage]:
        self.collect()
        sizes = itertools.accumulate(map(_size, self.queued))
        count = sum(size <= room for size in sizes)
        messages, self.queued = self.queued[:count], self.queued[count:]
        for each in messages:
            sent = self._sent.setdefault(each.message[0], _Sent())
            _remember(sent, [each], launched=True)
        if reset:
            self._at_reset = {k: v for s in self._sent.values() for k, v in s.settings.items()}
        if self.queued:
            self._context.warn(
                f"The queued side-channel messages are over the {MAX_REPLY_BYTES:,} bytes that "
                "Unity takes at once, so some arrive with later steps. Queue less at a time.",
                once="split side channels",
            )
        on_the_wire = list(map(self._on_the_wire, messages))
        if reset:
            self.parameters_at_reset = self.parameters
        return on_the_wire

    def take_for_launch(self, seed: int) -> list[SideMessage]:
        """The messages for a new process.

        They are the custom ones that were kept, the latest value of each stock setting, and the
        queue.
        """
        self.collect()
        lost = self.lost_by_a_launch()
        if not self._launched:  # what is queued now replaces what an earlier env has left
            for channel_id in filter(self._queued_on, self.channels):
                self._sent[channel_id].initial = []
            self.keep_queued()
        self._seed, self.parameters, self._launched = seed, {}, True
        earlier = [m for s in self._sent.values() for m in (*s.initial, *s.settings.values())]
        messages = list(map(self._on_the_wire, earlier))
        messages += self.take(reset=True, room=MAX_SIDE_BYTES - sum(map(_size, earlier)))
        if lost:
            self._context.warn(
                f"A new launch of the player got only those messages of your {lost[0]} that were "
                "queued before a launch or a reset(), since the others may be one-off commands. If "
                "they chose a level or a setting, queue them again.",
                once="custom channel relaunched",
            )
        return messages

    def deliver(self, messages: Iterable[SideMessage]) -> None:
        from mlagents_envs.side_channel import IncomingMessage

        for channel_id, body in messages:
            if channel_id == side.STATS and (statistic := side.statistic(body)):
                self._context.metrics.add(*statistic)
            if channel_id in self.channels:
                self.channels[channel_id].on_message_received(IncomingMessage(body))
            elif channel_id != side.STATS:
                self._context.warn(
                    f"The player sends on the side channel {channel_id}, which nothing here reads. "
                    "To read it, add a SideChannel with that id to `side_channels`.",
                    once="unknown side channel",
                )

    def _queued_on(self, channel_id: uuid.UUID) -> list[Outgoing]:
        return [each for each in self.queued if each.message[0] == channel_id and _is_custom(each)]

    def _sharing(self, channel: Any) -> list[SourceChannels]:
        return [each for each in list(_open) if any(c is channel for c in each.channels.values())]

    def _is_in_effect(self, each: Outgoing) -> bool:
        """Whether it repeats a number that has held since the last RESET."""
        channel_id, body = each.message
        key = side.setting_key(each.message)
        if key is None or channel_id == side.FLOAT_PROPERTIES:  # the game can set those too
            return False
        if channel_id == side.PARAMETERS and parameters.is_sampler(body):
            return False
        held = self._at_reset.get(key), self._sent.get(channel_id, _Sent()).settings.get(key)
        return all(old is not None and old.message == each.message for old in held)

    def _on_the_wire(self, each: Outgoing) -> SideMessage:
        channel_id, body = each.message
        if channel_id != side.PARAMETERS or (decoded := parameters.decode(body)) is None:
            return each.message
        if self.parameters.get(decoded[0]) != each.shown():
            self.parameters = {**self.parameters, decoded[0]: each.shown()}
        if not parameters.is_sampler(body):
            return each.message
        if each.value is not None and not parameters.has_seed(each.value):
            return channel_id, parameters.reseeded(body, self._seed)
        salt = self._turn * (each.value is None) + (self.crashes << 32)
        return channel_id, parameters.reseeded(body, salt) if salt else body

    def _refuse_oversized(self, channel: Any) -> None:
        sizes = [len(body) for body in channel.message_queue]
        if max(sizes) > _LONGEST:
            channel.message_queue = [b for b in channel.message_queue if len(b) <= _LONGEST]
            raise UsageError(
                f"A message of {max(sizes):,} bytes on the {type(channel).__name__} was left out, "
                f"since Unity quits at a reply over 4 MiB. Send it in parts of at most "
                f"{_LONGEST:,} bytes, one with each step. Nothing was sent, so the "
                "same call can be made again."
            )


def as_outgoing(values: Any, draw: int, player: int) -> list[Outgoing]:
    """The messages of `set_parameters` for one player. `draw` differs from call to call."""
    if not isinstance(values, Mapping):
        raise UsageError(
            f"set_parameters() got a {type(values).__name__}. Pass a dict, such as {{'wind': 4.0}}."
        )
    messages = []
    for place, (name, value) in enumerate(values.items()):
        channel_id, body = parameters.encode(name, value, (draw * 1009 + place) % 2**31)
        if len(body) > _LONGEST:
            raise UsageError(
                f"The parameter {name!r:.40} is over the 4 MiB that Unity takes in one reply. Give "
                "it a shorter name, or fewer intervals. Nothing was sent."
            )
        if player and parameters.is_sampler(body) and parameters.has_seed(value):
            body = parameters.reseeded(body, player)
        plain = _plain(value) if isinstance(value, Mapping) else float(value)
        messages.append(Outgoing((channel_id, body), plain))
    return messages


def _plain(value: Any) -> Any:
    """A copy of a sampler without arrays, so that it can be compared with another."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _size(each: Outgoing) -> int:
    return len(each.message[1]) + _FRAME_BYTES


def _is_custom(each: Outgoing) -> bool:
    return side.setting_key(each.message) is None


def _remember(sent: _Sent, messages: list[Outgoing], *, launched: bool) -> None:
    custom = []
    for each in messages:
        if key := side.setting_key(each.message):
            sent.settings[key] = each
        elif each.kept:
            sent.keep(each)
        else:
            custom.append(each)
    if custom:
        sent.initial, sent.later = sent.initial if launched else custom, launched
