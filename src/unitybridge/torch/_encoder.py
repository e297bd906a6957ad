"""A network front for any observation space, which treats each part as what it is.

The forward pass uses only operators that Unity's inference engines run at ONNX opset 9.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from unitybridge._values.errors import UsageError
from unitybridge.torch._parts import Part, Parts, whole_number


class Encoder(nn.Module):
    """Observations to `features` numbers a row: a CNN for each image, an MLP for the rest.

    It takes what the env gives, one observation or a batch, as arrays or tensors, and returns
    (rows, features) on its own device. An image is a Box of three axes, or four when frames are
    stacked, or a two-axis uint8 Box of at least 8x8. uint8 is divided by 255. Discrete parts
    are one-hot.

    Pass uint8 parts unscaled. Stacked frames become channels. In a square picture the odd axis is
    taken for the channels, and otherwise the shorter of the outer two. A `BufferSensor` is read as
    a plain vector, and as a picture once its frames are stacked. Standardized vectors are clipped
    to 10 deviations, and `state_dict()` holds the statistics.

    Args:
        observation_space: one agent's space.
        features: the width of the result and of the hidden layers.
        normalize: standardize vectors by the statistics that `update_statistics` gathers. Call
            that before the first pass with gradients.
        channels_last: the images' layout. By default it is read from each image's shape.
    """

    def __init__(
        self,
        observation_space: Space[Any],
        *,
        features: int = 128,
        normalize: bool = False,
        channels_last: bool | None = None,
    ) -> None:
        super().__init__()
        self.features = whole_number("features", features)
        self._parts = Parts(observation_space, "obs")
        readers = [
            _reader(part, self.features, normalize, channels_last) for part in self._parts.each
        ]
        flat = sum(each.width for each in readers if not isinstance(each, _Image))
        streams = sum(isinstance(each, _Image) for each in readers) + bool(flat)
        self.readers = nn.ModuleList(readers)
        self.vectors = nn.Sequential(nn.Linear(flat, self.features), nn.ReLU()) if flat else None
        self.joint = nn.Linear(streams * self.features, self.features)
        # torch's default shrinks the signal at each layer, so vectors would drown out images.
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")

    def forward(self, obs: Any) -> Tensor:
        """The features of one observation or a batch, shaped (rows, features)."""
        images: list[Tensor] = []
        flat: list[Tensor] = []
        for reader, batch in zip(self.readers, self._batches(obs), strict=True):
            (images if isinstance(reader, _Image) else flat).append(reader(batch))
        streams = images if self.vectors is None else [*images, self.vectors(_side_by_side(flat))]
        return torch.relu(self.joint(_side_by_side(streams)))

    @torch.no_grad()
    def update_statistics(self, obs: Any) -> None:
        """Count these observations into the running mean and variance.

        Nothing else changes the statistics, so a forward pass has no side effect.
        """
        pairs = zip(self.readers, self._parts.each, self._batches(obs), strict=True)
        counted = [each for each in pairs if isinstance(each[0], _Standardized)]
        if not counted:
            cure = "It has only images and discrete parts, which need none, so leave this call out."
            for reader, part in zip(self.readers, self._parts.each, strict=True):
                if isinstance(part.space, spaces.Box) and not isinstance(reader, _Image):
                    cure = "Make it with normalize=True."
            raise UsageError(f"This encoder keeps no statistics. {cure}")
        for _, part, batch in counted:
            if not batch.is_meta and not batch.isfinite().all():
                raise UsageError(f"{part.name} is not finite, and would spoil the statistics.")
        for reader, _, batch in counted:
            assert isinstance(reader, _Standardized)
            reader.update(batch)

    def _batches(self, obs: Any) -> list[Tensor]:
        batches = self._parts.split(obs)
        if not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            pairs = zip(self._parts.each, batches, strict=True)
            batches = self._parts.aligned([_batch(part, piece) for part, piece in pairs])
        return [batch.to(self.joint.weight.device) for batch in batches]


def _batch(part: Part, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return part.tensor_rows(value)
    return torch.from_numpy(part.rows(value).copy())


def _side_by_side(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, 1)


def _reader(part: Part, features: int, normalize: bool, channels_last: bool | None) -> _Vector:
    if part.count is not None:
        return _OneHot(part)
    if not isinstance(part.space, spaces.Box):
        return _Vector(part)
    grey = len(part.shape) == 2 and part.dtype == np.uint8 and min(part.shape) >= 8
    if grey or len(part.shape) >= 3:
        return _Image(part, features, channels_last)
    return _Standardized(part) if normalize else _Vector(part)


class _Vector(nn.Module):
    """A part as (rows, width) floats."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.size = self.width = math.prod(part.shape)
        self.bytes = part.dtype == np.uint8

    def forward(self, batch: Tensor) -> Tensor:
        rows = batch.reshape(-1, self.size).float()
        return rows / 255 if self.bytes else rows


class _Standardized(_Vector):
    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__(part)
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("variance", torch.ones(self.size))
        self.register_buffer("count", torch.tensor(0))
        self._trained = False

    def forward(self, batch: Tensor) -> Tensor:
        if self.training and torch.is_grad_enabled() and not self._trained:
            if not self.count.is_meta and not self.count:
                raise UsageError(
                    "This encoder was made with normalize=True but has seen no statistics, so it "
                    "would train on clipped, unscaled values. Call its update_statistics(obs) "
                    "first, and then as you collect. Only to try it, use torch.no_grad()."
                )
            self._trained = True
        scaled = (super().forward(batch) - self.mean) / (self.variance + 1e-8).sqrt()
        return scaled.clamp(-10.0, 10.0)

    def update(self, batch: Tensor) -> None:
        if not len(batch):
            return
        rows = super().forward(batch)
        self.count += len(rows)
        share = len(rows) / self.count
        shift = rows.mean(0) - self.mean
        self.mean += share * shift
        self.variance.lerp_(rows.var(0, correction=0), share).add_(share * (1 - share) * shift**2)


class _OneHot(_Vector):
    levels: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__(part)
        levels = np.reshape(part.start, (-1, 1)) + np.arange(np.max(np.asarray(part.count)))
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float32), persistent=False)
        self.width = levels.size

    def forward(self, batch: Tensor) -> Tensor:
        # Opset 9 has no Equal for floats, and Unity feeds nothing else.
        distance = batch.reshape(-1, self.size, 1).float() - self.levels
        return (distance * distance < 0.25).float().reshape(-1, self.width)


class _Image(_Vector):
    def __init__(self, part: Part, features: int, channels_last: bool | None) -> None:
        super().__init__(part)
        shape = (1,) * (len(part.shape) == 2) + part.shape
        self.frame = shape[-3:]
        last = _looks_channels_last(*self.frame) if channels_last is None else channels_last
        self.channels_last = last and len(part.shape) > 2
        height, width = self.frame[:2] if self.channels_last else self.frame[1:]
        self.planes = (self.size // (height * width), height, width)
        self.cnn, cells = _cnn(*self.planes)
        self.head = nn.Linear(cells, features)
        self.width = features

    def forward(self, batch: Tensor) -> Tensor:
        if self.channels_last:
            batch = batch.reshape(-1, *self.frame).permute(0, 3, 1, 2)
        planes = batch.reshape(-1, *self.planes).float()  # stacked frames become channels
        maps = self.cnn(planes / 255 if self.bytes else planes)
        return torch.relu(self.head(maps.reshape(-1, self.head.in_features)))


def _looks_channels_last(first: int, middle: int, last: int) -> bool:
    if (first == middle) != (middle == last):
        return first == middle  # a square picture, however many channels it has
    return last < first


def _cnn(channels: int, height: int, width: int) -> tuple[nn.Sequential, int]:
    """Shrink any picture to at most 128 pixels, so that the layer after it stays small."""
    kernel, stride, padding = (8, 4, 2) if min(height, width) >= 36 else (3, 1, 1)
    layers: list[nn.Module] = []
    while not layers or height * width > 128:
        filters = min(64, 2 * channels) if layers else 16
        layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU()]
        height, width = ((size + 2 * padding - kernel) // stride + 1 for size in (height, width))
        channels, kernel, stride, padding = filters, 3, 2, 1
    return nn.Sequential(*layers), channels * height * width
