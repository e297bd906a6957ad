"""Sensors, and how each package generation writes them into an `ObservationProto`."""

from __future__ import annotations

import abc
import io
from array import array
from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from mlagents_envs.communicator_objects.observation_pb2 import PNG, ObservationProto
from numpy.typing import ArrayLike, NDArray

from unitybridge._values.errors import SceneError
from unitybridge.testing._unity.communicator import nested
from unitybridge.testing._unity.release import Release

_PLAIN: Final = 1
_TRANSLATIONAL: Final = 2
_VARIABLE_SIZE: Final = 4
_GOAL_SIGNAL: Final = 1
_MOST_LOGGED: Final = 1024


class Sensor(abc.ABC):
    """Something that an agent observes. A `stack` above 1 wraps it in a StackingSensor."""

    def __init__(self, name: str, shape: Sequence[int], stack: int) -> None:
        sizes_fit = all(isinstance(size, int | np.integer) and size >= 0 for size in shape)
        if not isinstance(name, str) or not sizes_fit or not isinstance(stack, int) or stack < 1:
            raise SceneError(
                f"{type(self).__name__} got the name {name!r}, the shape {tuple(shape)} and "
                f"stack={stack!r}. It needs a string, whole sizes and a stack of 1 or more."
            )
        self.name = name
        self.shape = tuple(map(int, shape))
        self._stack = stack
        self._wire_name = f"StackingSensor_size{stack}_{name}" if stack > 1 else name

    def _attach(self, release: Release, owner: str) -> None:
        """Start afresh, since Unity makes new sensors each time an agent is enabled."""
        self._release = release
        self._owner = owner
        self._spec = ObservationProto(name=self._wire_name, **self._describe()).SerializeToString()
        self._empty = self._blank() if self._stack > 1 else None
        self._reset()

    def _update(self) -> None:
        self._clear()
        if self._stack > 1:
            self._frames.append(self._frames.pop(0))

    def _reset(self) -> None:
        self._clear()
        self._frames = [self._empty] * self._stack

    def _stacked(self, newest: Any) -> list[Any]:
        self._frames[-1] = newest
        return self._frames

    def _clear(self) -> None:  # noqa: B027
        """Forget what was added for the last observation."""

    def _blank(self) -> Any:  # noqa: B027
        """What a stack holds where nothing was observed yet."""

    @abc.abstractmethod
    def _describe(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _write(self, proto: Any) -> Sequence[float]:
        """Add the values to the observation, and return those that the log keeps."""


def _write_floats(proto: Any, values: array[float]) -> Sequence[float]:
    # Parsing packed floats is many times faster than appending them one by one.
    proto.float_data.MergeFromString(nested(1, values.tobytes()))
    return values if len(values) <= _MOST_LOGGED else ()


def _floats(value: ArrayLike, sensor: Sensor) -> array[float]:
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], float | int):
            return array("f", value)
        numbers = np.asarray(value)
        if numbers.dtype.kind in "biuf":
            return array("f", numbers.astype(np.float32).tobytes())
    except (TypeError, ValueError):  # a ragged or mixed list
        pass
    raise SceneError(
        f"{sensor._owner} gave {value!r} to its sensor {sensor.name!r}. "
        "Give it a number, a list of numbers or an array."
    )


class VectorSensor(Sensor):
    """A fixed number of values. `collect_observations` is handed the agent's own."""

    def __init__(
        self, size: int, *, name: str | None = None, stack: int = 1, goal: bool = False
    ) -> None:
        default = f"VectorSensor_size{size}{'_GoalSignal' if goal else ''}"
        super().__init__(default if name is None else name, (size,), stack)
        self._goal = goal
        self._is_agents_own = False

    def add_observation(self, value: ArrayLike) -> None:
        """Append a number, or all the numbers in a list or array."""
        if isinstance(value, float | int):
            self._values.append(value)
        else:
            self._values += _floats(value, self)

    def add_one_hot_observation(self, index: int, size: int) -> None:
        """Append `size` values: 1 at `index`, and 0 elsewhere."""
        self._values.extend(float(i == index) for i in range(size))

    def _clear(self) -> None:
        self._values = array("f")

    def _blank(self) -> array[float]:
        return array("f", bytes(4 * self.shape[0]))

    def _describe(self) -> dict[str, Any]:
        return {
            "shape": [self.shape[0] * self._stack],
            "dimension_properties": [_PLAIN],
            "observation_type": _GOAL_SIGNAL if self._goal else 0,
        }

    def _write(self, proto: Any) -> Sequence[float]:
        size, added = self.shape[0], len(self._values)
        # Old packages do not clear an extra sensor before a terminal, and cut off the second lot.
        may_be_stale = not (self._is_agents_own or self._release.updates_sensors_at_end)
        if added != size and not (added == 2 * size and may_be_stale):
            raise SceneError(
                f"{self._owner} added {added} values to a vector sensor of size {size}, which "
                "Unity would pad or cut. Make collect_observations and observation_size (or the "
                "VectorSensor's size) agree."
            )
        values = self._values[:size]
        if self._stack > 1:
            values = sum(self._stacked(values), array("f"))
        return _write_floats(proto, values)


class BufferSensor(Sensor):
    """Up to `max_rows` rows of `row_size` values, padded with zeros."""

    def __init__(self, max_rows: int, row_size: int, *, name: str = "BufferSensor") -> None:
        super().__init__(name, (max_rows, row_size), 1)

    def append_observation(self, row: ArrayLike) -> None:
        """Add a row. As in Unity, rows past `max_rows` are dropped."""
        values = _floats(row, self)
        if len(values) != self.shape[1]:
            raise SceneError(
                f"{self._owner} appended {len(values)} values to {self.name!r}, whose rows have "
                f"{self.shape[1]}. Append one whole row in each call."
            )
        self._values += values

    def _clear(self) -> None:
        self._values = array("f")

    def _describe(self) -> dict[str, Any]:
        return {"shape": self.shape, "dimension_properties": [_VARIABLE_SIZE, _PLAIN]}

    def _write(self, proto: Any) -> Sequence[float]:
        size = self.shape[0] * self.shape[1]
        return _write_floats(proto, (self._values + array("f", bytes(4 * size)))[:size])


class ImageSensor(Sensor):
    """A camera. It sends whatever `image` holds, so set that in `collect_observations`.

    `shape` and `image` are channel, height, width, whatever the package sends. A PNG takes
    integers from 0 to 255 or floats from 0 to 1; with `png=False` the values go out as they are.
    With a channel `mapping`, `image` holds the PNGs' planes, one for each entry.
    """

    def __init__(
        self,
        shape: Sequence[int],
        *,
        name: str = "CameraSensor",
        png: bool = True,
        stack: int = 1,
        mapping: Sequence[int] | None = None,
    ) -> None:
        super().__init__(name, shape, stack)
        if len(self.shape) != 3 or 0 in self.shape:
            raise SceneError(f"{name!r} has the shape {shape}. Give (channels, height, width).")
        self._png = png
        self._mapping = None if mapping is None else list(mapping)
        self.image: ArrayLike = np.zeros((len(mapping or ()) or shape[0], *shape[1:]), np.uint8)

    def _blank(self) -> Any:
        # StackingSensor.CreateEmptyPNG makes one PNG, however many channels the sensor has.
        return _encode(np.zeros((3, *self.shape[1:]))) if self._png else np.zeros(self.shape)

    def _describe(self) -> dict[str, Any]:
        shape = [self.shape[0] * self._stack, *self.shape[1:]]
        properties = [_PLAIN, _TRANSLATIONAL, _TRANSLATIONAL]
        if not self._release.declares_channel_first:
            shape, properties = [*shape[1:], shape[0]], properties[::-1]
        spec: dict[str, Any] = {"shape": shape, "dimension_properties": properties}
        if self._png:
            mapping = self._stacked_mapping() if self._stack > 1 else self._mapping
            spec.update(compression_type=PNG, compressed_channel_mapping=mapping)
        return spec

    def _stacked_mapping(self) -> list[int]:
        channels = self.shape[0]
        one = self._mapping or ([0, 0, 0] if channels == 1 else list(range(channels)))
        padded = one + [-1] * (-len(one) % 3)
        return [c + i * channels if c >= 0 else -1 for i in range(self._stack) for c in padded]

    def _checked_image(self) -> NDArray[Any]:
        image = np.asarray(self.image)
        count = len(image) if image.ndim else 0
        planes = self._png and count and (count % 3 == 0 or count == len(self._mapping or ()))
        if image.shape[1:] != self.shape[1:] or not (planes or count == self.shape[0]):
            raise SceneError(
                f"{self._owner} gave {self.name!r} an image of shape {image.shape}. "
                f"It needs {self.shape}: channels, height, width."
            )
        top = 1 if image.dtype.kind in "bf" else 255
        if self._png and not (image.min() >= 0 and image.max() <= top):
            raise SceneError(
                f"{self._owner} gave {self.name!r} values from {image.min()} to {image.max()}. "
                "A PNG takes integers from 0 to 255, or floats from 0 to 1."
            )
        return np.rint(image * 255.0) if self._png and top == 1 else image

    def _write(self, proto: Any) -> Sequence[float]:
        image = self._checked_image()
        if self._png:
            proto.compressed_data = b"".join(self._stacked(_encode(image)))
            return ()
        image = np.concatenate(self._stacked(image.copy())).astype(np.float32)
        if not self._release.writes_channel_first:
            image = image.transpose(1, 2, 0)
        proto.float_data.MergeFromString(nested(1, image.tobytes()))
        return ()


def _encode(planes: NDArray[Any]) -> bytes:
    """One RGB PNG for every three planes. A gray picture fills all three."""
    from PIL import Image  # most scenes have no camera, and a child process should start fast

    padded = np.zeros((len(planes) + -len(planes) % 3, *planes.shape[1:]), np.uint8)
    padded[: 3 if len(planes) == 1 else len(planes)] = planes
    out = io.BytesIO()
    for at in range(0, len(padded), 3):
        pixels = np.ascontiguousarray(padded[at : at + 3].transpose(1, 2, 0))
        Image.fromarray(pixels).save(out, "PNG", compress_level=1)
    return out.getvalue()


def in_wire_order(sensors: list[Sensor]) -> list[Sensor]:
    """Sorted by name as .NET's invariant culture does: signs, digits, letters, then case."""

    def key(sensor: Sensor) -> tuple[list[tuple[bool, int, str]], str]:
        name = sensor._wire_name
        signs = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
        return [(c.isalnum(), signs.find(c), c.lower()) for c in name], name.swapcase()

    return sorted(sensors, key=key)
