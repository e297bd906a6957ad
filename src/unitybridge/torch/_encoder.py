"""A network front for any observation space, which treats each part as what it is.

The forward pass uses only operators that Unity's inference engines run at ONNX opset 9.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Any, Final, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from unitybridge import Entities
from unitybridge._values.errors import UsageError
from unitybridge.torch._optimizers import replace_in_optimizers
from unitybridge.torch._parts import Part, Parts, describe, whole_number

_ACTIVATIONS: Final = {"relu": nn.ReLU, "tanh": nn.Tanh}


class Encoder(nn.Module):
    """Observations to `features` numbers a row: a CNN for each image, an MLP for the rest.

    It takes what the env gives, one observation or a batch, as arrays or tensors, and returns
    (rows, features) on its own device. An image is a Box of three axes, or four when frames are
    stacked, or a two-axis uint8 Box of at least 8x8. uint8 is divided by 255. Discrete parts
    are one-hot.

    A Buffer Sensor, whose space is `Entities`, is pooled, so the order of its entities and its
    padding have no effect. An encoder that loads weights which read it as a plain `Box` reads it
    so from then on, and its optimizers follow.

    Pass uint8 parts unscaled. Stacked frames become channels. In a square picture the odd axis is
    taken for the channels, and otherwise the shorter of the outer two. Standardized vectors are
    clipped to 10 deviations, and `state_dict()` holds the statistics.

    Args:
        observation_space: one agent's space.
        features: the width of the result and of the hidden layers.
        layers: how many hidden layers a vector passes. Images and entities join in the last.
        activation: what follows those layers. With "tanh" they start with orthogonal weights, and
            the last has layer normalization. PPO then learns from vectors in fewer steps, but from
            an image beside them in more. Weights load only under the activation that they had.
        normalize: standardize vectors and entities by the statistics that `update_statistics`
            gathers. Call that before the first pass with gradients.
        channels_last: the images' layout. By default it is read from each image's shape.
    """

    _normalize, _activation = False, "relu"  # for an encoder that was pickled whole without them

    def __init__(
        self,
        observation_space: Space[Any],
        *,
        features: int = 128,
        layers: int = 2,
        activation: Literal["relu", "tanh"] = "relu",
        normalize: bool = False,
        channels_last: bool | None = None,
    ) -> None:
        super().__init__()
        self.features = whole_number("features", features)
        self._layers = whole_number("layers", layers)
        if not (isinstance(activation, str) and activation in _ACTIVATIONS):
            raise UsageError(f"activation is {describe(activation)}; expected 'relu' or 'tanh'.")
        if activation == "tanh" and self.features == 1:
            raise UsageError("features is 1, which layer normalization would erase. Give it more.")
        self._activation = activation
        self._normalize, self._channels_last = normalize, channels_last
        self._parts = Parts(observation_space, "obs")
        self.readers, self.vectors, self.joint = self._network(pool=True)
        if activation == "tanh":
            self.norm = nn.LayerNorm(self.features)

    def forward(self, obs: Any) -> Tensor:
        """The features of one observation or a batch, shaped (rows, features)."""
        pairs = list(zip(self.readers, self._batches(obs), strict=True))
        flat = [reader(batch) for reader, batch in pairs if not isinstance(reader, _STREAMS)]
        vector = _side_by_side(flat) if flat else None
        streams = [
            reader(batch, vector) if isinstance(reader, _Pooled) else reader(batch)
            for reader, batch in pairs
            if isinstance(reader, _STREAMS)
        ]
        if self.vectors is not None:
            streams.append(self.vectors(vector))
        joined = self.joint(_side_by_side(streams))
        return torch.tanh(self.norm(joined)) if self._activation == "tanh" else torch.relu(joined)

    @torch.no_grad()
    def update_statistics(self, obs: Any) -> None:
        """Count these observations into the running mean and variance.

        Nothing else changes the statistics, so a forward pass has no side effect. Images, discrete
        parts and padding are not counted.
        """
        if not self._normalize and not any(isinstance(x, _Standardized) for x in self.readers):
            raise UsageError("This encoder keeps no statistics. Make it with normalize=True.")
        found = zip(self.readers, self._parts.each, self._batches(obs), strict=True)
        counted = [each for each in found if isinstance(each[0], _Standardized | _Pooled)]
        for _, part, batch in counted:
            if not batch.is_meta and not batch.isfinite().all():
                raise UsageError(f"{part.name} is not finite, and would spoil the statistics.")
        for reader, _, batch in counted:
            assert isinstance(reader, _Standardized | _Pooled)
            reader.update(batch)

    def _network(self, *, pool: bool) -> tuple[nn.ModuleList, nn.Sequential | None, nn.Linear]:
        features, parts = self.features, self._parts.each
        readers: dict[Part, _Vector] = {
            part: _reader(part, features, self._normalize, self._channels_last)
            for part in parts
            if not (pool and isinstance(part.space, Entities))
        }
        flat = sum(each.width for each in readers.values() if not isinstance(each, _Image))
        for part in parts:
            if part not in readers:
                readers[part] = _Pooled(part, features, flat, self._normalize)
        widths = [flat, *[features] * (self._layers - 1)] if flat else [0]
        vectors = _mlp(widths, _ACTIVATIONS[self._activation]) if flat else None
        streams = sum(isinstance(each, _STREAMS) for each in readers.values())
        joint = nn.Linear(streams * features + widths[-1], features)
        network = nn.ModuleList(readers[part] for part in parts), vectors, joint
        # torch's default shrinks the signal at each layer, so vectors would drown out images.
        for layer in _named(*network).modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
        if self._activation == "tanh":
            for layer in (*(vectors or ()), joint):
                if isinstance(layer, nn.Linear):
                    nn.init.orthogonal_(layer.weight, gain=math.sqrt(2))
                    if layer is not joint:  # or an observation of zeros would have no features
                        nn.init.zeros_(layer.bias)
        return network

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **more: Any) -> None:
        if any(isinstance(part.space, Entities) for part in self._parts.each):
            self._fit_network_to(_shapes(state_dict, prefix))
        super()._load_from_state_dict(state_dict, prefix, *args, **more)

    def _fit_network_to(self, stored: dict[str, Any]) -> None:
        """Change between pooling and flattening, if the stored weights are the other network's."""
        if stored == _shapes(self.state_dict()):
            return
        with torch.random.fork_rng(devices=[]):
            network = self._network(pool=not any(isinstance(x, _Pooled) for x in self.readers))
        if stored == _shapes(_named(*network).state_dict()):
            old, like = list(self.parameters()), self.joint.weight
            del self.readers, self.vectors, self.joint  # an optimizer's state goes by their order
            self.readers, self.vectors, self.joint = network
            self.to(like).train(self.training).requires_grad_(like.requires_grad)
            replace_in_optimizers(old, list(self.parameters()))

    def _batches(self, obs: Any) -> list[Tensor]:
        batches = self._parts.split(obs)
        if not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            pairs = zip(self._parts.each, batches, strict=True)
            batches = self._parts.aligned([_batch(part, piece) for part, piece in pairs])
        device = self.joint.weight.device
        return [batch.to(device) for batch in batches]


def _named(readers: nn.Module, vectors: nn.Module | None, joint: nn.Module) -> nn.Module:
    """A network's modules under the names that they have in an encoder."""
    modules = {"readers": readers, "vectors": vectors, "joint": joint}
    return nn.ModuleDict({name: each for name, each in modules.items() if each is not None})


def _shapes(state: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    own = (key for key in state if key.startswith(prefix))
    return {key.removeprefix(prefix): getattr(state[key], "shape", None) for key in own}


def _mlp(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    pairs = ((nn.Linear(before, after), activation()) for before, after in pairwise(widths))
    return nn.Sequential(*chain.from_iterable(pairs))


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
        rows = (batch if batch.ndim == 2 else batch.reshape(-1, self.size)).float()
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


class _Pooled(_Vector):
    """Entities, each embedded beside the agent's own vectors, and then pooled frame by frame."""

    def __init__(self, part: Part, features: int, vector_width: int, normalize: bool) -> None:
        super().__init__(part)
        if len(part.shape) < 2:
            raise UsageError(
                f"{part.name} is an Entities space of shape {part.shape}; expected at least two "
                "axes, for the entities and their values. Use a Box for a vector."
            )
        self.slots, values = part.shape[-2:]
        self.frames, self.width = math.prod(part.shape[:-2]), features
        entity = Part(Space((values,), part.dtype), part.name)
        self.entity = _Standardized(entity) if normalize else _Vector(entity)
        self.embed = nn.Linear(values, features)
        self.own = nn.Linear(vector_width, features, bias=False) if vector_width else None
        self.hidden = nn.Linear(features, features)
        self.head = nn.Linear(self.frames * (2 * features + 1), features)

    def forward(self, batch: Tensor, vector: Tensor | None = None) -> Tensor:
        embedded = self.embed(self.entity(batch)).reshape(-1, self.frames * self.slots, self.width)
        if self.own is not None:
            embedded = embedded + self.own(vector).reshape(-1, 1, self.width)
        hidden = torch.relu(self.hidden(torch.relu(embedded))).reshape(-1, self.slots, self.width)
        mask = self._present(batch).float()
        hidden = hidden * mask  # no value is below zero, so padding cannot raise the maximum
        count = mask.sum(1)
        pooled = [hidden.amax(1), hidden.sum(1) / count.clamp(min=1.0), count / self.slots]
        return torch.relu(self.head(torch.cat(pooled, 1).reshape(-1, self.head.in_features)))

    def update(self, batch: Tensor) -> None:
        assert isinstance(self.entity, _Standardized)
        self.entity._trained = True  # a scene may well begin with no entity to count
        rows = batch.reshape(-1, self.entity.size)
        self.entity.update(rows if rows.is_meta else rows[self._present(batch).reshape(-1)])

    def _present(self, batch: Tensor) -> Tensor:
        """Unity pads with exact zeros. mlagents-learn also drops entities within 0.1 of zero."""
        rows = batch.reshape(-1, self.slots, self.entity.size).float()
        return rows.abs().sum(2, keepdim=True) > 0


_STREAMS: Final = (_Image, _Pooled)  # these go straight to the last layer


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
