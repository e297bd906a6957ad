"""What a player says, from serialized `UnityMessageProto`s to arrays."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Final

from google.protobuf.message import DecodeError
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from unitybridge._protocol import describe, replies
from unitybridge._protocol.images import PngReader
from unitybridge._protocol.rows import Rows, decode_rows, png_readers
from unitybridge._protocol.template import Template
from unitybridge._protocol.wire import Surprise, span
from unitybridge._values.errors import PlayerError, SceneError
from unitybridge._values.options import Options
from unitybridge._values.specs import ActionSpec, BehaviorSpec

_OK: Final = 200
_MAJOR: Final = 1


@dataclass(slots=True)
class Message:
    """One message. If the scene sent unusable values, `error` stands in place of the rows."""

    leaving: bool = False
    rows: dict[str, Rows] = field(default_factory=dict)
    side_data: bytes = b""
    error: SceneError | None = None


class Decoder:
    """Decodes one connection's messages, and learns its behaviors as they appear.

    Attributes:
        package: the version of ML-Agents in the player, where that is known.
    """

    def __init__(self, options: Options, *, renders: bool = True) -> None:
        self.specs: dict[str, BehaviorSpec] = {}
        self.package: tuple[int, ...] | None = None
        self._options, self._renders = options, renders
        self._actions: dict[str, ActionSpec] = {}
        self._pngs: dict[str, dict[str, PngReader]] = {}
        self._templates: dict[bytes, tuple[str, Template]] = {}

    def read_greeting(self, data: bytes) -> None:
        hello = _parse(data).unity_output.rl_initialization_output
        version = describe.parse_version(hello.communication_version)
        if version is None or version[0] != _MAJOR:
            raise PlayerError(
                f"The player speaks version {hello.communication_version[:40]!r} of ML-Agents' "
                f"protocol (package {hello.package_version[:40]!r}), and unitybridge speaks "
                f"{replies.PROTOCOL_VERSION}. The major versions must match: build with "
                "com.unity.ml-agents 2.0 to 4.x."
            )
        if not hello.capabilities.hybridActions:
            raise PlayerError(
                f"The player's ML-Agents (package {hello.package_version[:40]!r}) reads actions "
                "in a form from before 1.7, so it would ignore ours. Build with "
                "com.unity.ml-agents 2.0 to 4.x."
            )
        self.package = describe.parse_version(hello.package_version)

    def read(self, data: bytes) -> Message:
        known: dict[str, Rows] = {}
        if not self._templates:
            return self.read_plainly(data, known)
        try:
            lists, side_data = _cut(data)
        except (Surprise, IndexError):
            return self.read_plainly(data, known)
        for key in sorted(lists):
            try:
                name, template = self._templates[key]
                known[name] = template.read(data, *lists[key])
            except (KeyError, Surprise):
                pass
        if len(known) < len(lists):
            return self.read_plainly(data, known)
        return Message(False, known, side_data)

    def read_plainly(self, data: bytes, known: dict[str, Rows]) -> Message:
        """Through protobuf, which takes any message. `known` has rows that are decoded already."""
        parsed = _parse(data)
        if parsed.header.status != _OK:
            return Message(leaving=True)
        output = parsed.unity_output
        for brain in output.rl_initialization_output.brain_parameters:
            self._actions[brain.brain_name] = describe.describe_actions(brain)
        side_data, lists = output.rl_output.side_channel, output.rl_output.agentInfos
        try:
            rows = {
                name: known.get(name) or self._rows(name, records)
                for name in sorted(lists)
                if (records := lists[name].value)
            }
        except SceneError as error:
            return Message(side_data=side_data, error=error)
        return Message(rows=rows, side_data=side_data)

    def _rows(self, name: str, records: Any) -> Rows:
        if name not in self.specs:
            return self._first_rows(name, records)
        limit = self._options.max_image_bytes
        return decode_rows(self.specs[name], records, limit, self._pngs[name])

    def _first_rows(self, name: str, records: Any) -> Rows:
        if name not in self._actions:
            raise _malformed(f"it has rows of {name[:80]!r}, whose spec was never sent")
        sensors = describe.describe_sensors(records[0], self.package, self._options)
        spec = BehaviorSpec(name, sensors, self._actions[name])
        if self.package is None and self._options.raw_order == "auto":
            _refuse_unknown_order(spec)
        pngs = png_readers(spec)
        rows = decode_rows(spec, records, self._options.max_image_bytes, pngs)
        if not (self._renders or self._options.blank_cameras):
            _refuse_blank_cameras(spec, rows)
        self.specs[name], self._pngs[name] = spec, pngs
        # Not sooner: only now are the declared shapes known to be those of real data.
        if Template.fits(spec):
            self._templates[name.encode()] = name, Template(spec)
        return rows


def _refuse_unknown_order(spec: BehaviorSpec) -> None:
    if keys := [each.key for each in spec.sensors if describe.may_be_scrambled(each, None)]:
        raise SceneError(
            f"ML-Agents 3.0.0 to 4.0.0 scrambles uncompressed images, such as {keys} of "
            f"{spec.name!r}, and a UnityEnvironment does not keep its player's version. Pass a "
            "Player in its place. Or pass raw_order='hwc' for those versions, and raw_order='chw' "
            "for later ones. Once that env has been reset, its PNGs count as uncompressed too."
        )


def _refuse_blank_cameras(spec: BehaviorSpec, rows: Rows) -> None:
    """Each plane is judged alone, since a stack has black frames before the camera's flat grey."""
    for sensor in spec.observed:
        if sensor.is_camera:
            pixels = rows.obs[sensor.key] if isinstance(rows.obs, dict) else rows.obs
            plane = (2, 3) if sensor.layout == "chw" else (1, 2)
            if (pixels.min(plane) == pixels.max(plane)).all():
                raise SceneError(
                    f"The camera {sensor.key!r} of {spec.name!r} is blank, because the player runs "
                    "without graphics. Leave out no_graphics=True and -nographics. On a machine "
                    "without a display, pass Player(command=['xvfb-run', '-a']). If you do not use "
                    "that picture, or it needs no graphics, pass blank_cameras=True."
                )


def _cut(data: bytes) -> tuple[dict[bytes, tuple[int, int]], bytes]:
    """Find where an ordinary step holds each behavior's records, and its side data."""
    at, output_end = span(data, len(replies.OK), 2)
    at, end = span(data, at, 1)
    if not (data.startswith(replies.OK) and output_end == end == len(data)):
        raise Surprise
    lists, side_data = {}, b""
    while at < len(data):
        if data[at] >> 3 == 3:
            start, at = span(data, at, 3)
            side_data = data[start:at]
            continue
        start, at = span(data, at, 2)
        start, name_end = span(data, start, 1)
        key = data[start:name_end]
        start, end = span(data, name_end, 2)
        if end != at or key in lists or not (key.isascii() or _is_text(key)):
            raise Surprise
        if start < end:
            lists[key] = start, end
    if at > len(data):
        raise Surprise
    return lists, side_data


def _is_text(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _parse(data: bytes) -> Any:
    try:
        parsed = UnityMessageProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise _malformed(f"its {len(data)} bytes are no UnityMessageProto") from error
    if not parsed.HasField("header"):
        raise _malformed("it has no header")
    return parsed


def _malformed(why: str) -> PlayerError:
    return PlayerError(
        f"The player sent a malformed message: {why}. Check that what connects is a Unity build "
        "with an unmodified ML-Agents package."
    )
