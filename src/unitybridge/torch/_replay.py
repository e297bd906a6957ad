"""A replay memory that refuses a bad row when it is added, never when it is sampled."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from gymnasium import Space

from unitybridge._assets import files
from unitybridge._values.errors import UsageError
from unitybridge._values.steps import Array
from unitybridge._values.warn import warn
from unitybridge.torch import _replay_file
from unitybridge.torch._parts import Parts, describe, plain, require_rows, whole_number
from unitybridge.torch._tensors import Device
from unitybridge.torch._transitions import Transitions

_OPTION_FOR = {"next_action": "next_actions", "action_mask": "masks", "next_action_mask": "masks"}


class ReplayBuffer:
    """The latest `capacity` transitions, preallocated in main memory.

    It takes lists, float64, whole numbers given as floats, tensors with gradients or on another
    device, and continuous values outside their `Box`. It refuses anything that is not numbers of
    the space's shape, a NaN, an infinite reward or action, a discrete value out of range, and a
    fraction in an integer part, such as a scaled image.

    Each row holds `obs` and `next_obs` in full, so four stacked frames cost eight. A buffer that
    would outgrow the machine is refused, or warned of, when it is made.

    Args:
        capacity: a whole number of rows, such as 1e6.
        observation_space, action_space: one agent's spaces. uint8 parts are stored as uint8.
        next_actions: keep `next_action` too, for SARSA.
        masks: keep `action_mask` and `next_action_mask` too.
        seed: for `sample`.
        device: where samples go.
    """

    def __init__(
        self,
        capacity: float,
        observation_space: Space[Any],
        action_space: Space[Any],
        *,
        next_actions: bool = False,
        masks: bool = False,
        seed: int | None = None,
        device: Device = None,
    ) -> None:
        self.capacity = whole_number("capacity", capacity)
        fields = [
            Parts(observation_space, "obs"),
            action := Parts(action_space, "action"),
            plain("reward", np.float32),
            Parts(observation_space, "next_obs"),
            plain("terminated", bool),
            plain("truncated", bool),
        ]
        if next_actions:
            fields.append(Parts(action_space, "next_action"))
        if masks and not action.choices:
            raise UsageError(
                f"masks=True needs discrete actions, and {action_space!s:.200} has none."
            )
        if masks:
            names = ("action_mask", "next_action_mask")
            fields += [plain(name, bool, (action.choices,)) for name in names]
        self._fields = list(zip(fields, _allocate(self.capacity, fields), strict=True))
        self._added = 0
        self._random = np.random.default_rng(seed)
        self._device = None if device is None else torch.device(device)

    def __len__(self) -> int:
        return min(self._added, self.capacity)

    def add(
        self,
        *,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        next_action: Any = None,
        action_mask: Any = None,
        next_action_mask: Any = None,
    ) -> None:
        """Store a copy of one transition. Each value may have a batch axis of 1.

        Raises:
            UsageError: a value does not fit its space. Nothing was stored.
        """
        row = Transitions(
            obs=obs,
            action=action,
            reward=reward,
            next_obs=next_obs,
            terminated=terminated,
            truncated=truncated,
            next_action=next_action,
            action_mask=action_mask,
            next_action_mask=next_action_mask,
        )
        kept = {field.name for field, _ in self._fields}
        for name, option in _OPTION_FOR.items():
            if name not in kept and getattr(row, name) is not None:
                raise UsageError(f"This buffer does not keep {name}. Make it with {option}=True.")
        self._store(row, 1, "since add() takes one transition and extend() a batch")

    def extend(self, transitions: Any) -> None:
        """Store a batch: `Transitions` of tensors or arrays, or anything with their attributes.

        Optional fields that the buffer does not keep are left out.

        Raises:
            UsageError: a value does not fit its space. No row of the batch was stored.
        """
        if not hasattr(transitions, "next_obs"):
            raise UsageError(
                f"extend() got {describe(transitions)}; expected Transitions(obs=..., action=...)."
            )
        self._store(transitions, None, "like obs")

    def sample(self, n: int) -> Transitions:
        """Draw `n` rows, uniformly and with replacement, as new tensors."""
        if not self._added:
            raise UsageError("The buffer is empty. Add transitions before you sample.")
        rows = self._random.integers(len(self), size=whole_number("n", n))
        batch = Transitions(
            **{
                field.name: field.build([torch.from_numpy(each.take(rows, 0)) for each in columns])
                for field, columns in self._fields
            }
        )
        return batch if self._device is None else batch.to(self._device)

    def save(self, path: files.PathLike) -> None:
        """Write the rows held, the options and the generator's state to one file, with no pickle.

        An earlier file at `path` is replaced only once the new one is whole.
        """
        spaces = {field.name: field.space for field, _ in self._fields}
        header = _replay_file.Header(
            capacity=self.capacity,
            observation_space=spaces["obs"],
            action_space=spaces["action"],
            next_actions="next_action" in spaces,
            masks="action_mask" in spaces,
            device=None if self._device is None else str(self._device),
            added=self._added,
            random=self._random,
        )
        _replay_file.write(files.as_path(path), header, self._held())

    @classmethod
    def load(cls, path: files.PathLike, *, device: Device = None) -> ReplayBuffer:
        """The buffer that `save` wrote. It draws the rows that the saved one would have drawn next.

        Args:
            device: where samples go. By default, where the saved buffer's went.

        Raises:
            UsageError: the file is missing, damaged or of another kind. The message says which.
        """
        path = files.as_path(path)
        header = _replay_file.read_header(path)
        buffer = cls(
            header.capacity,
            header.observation_space,
            header.action_space,
            next_actions=header.next_actions,
            masks=header.masks,
            device=_saved_device(path, header.device) if device is None else device,
        )
        buffer._added, buffer._random = header.added, header.random
        _replay_file.read_columns(path, buffer._held())
        return buffer

    def __getstate__(self) -> dict[str, Any]:
        """A pickle takes only the rows that are held."""
        fields = [
            (field, [each[: len(self)] for each in columns]) for field, columns in self._fields
        ]
        return vars(self) | {"_fields": fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        pickled = self._held()
        fields = [field for field, _ in self._fields]
        self._fields = list(zip(fields, _allocate(self.capacity, fields), strict=True))
        for name, column in self._held().items():
            column[:] = pickled[name]

    def _held(self) -> dict[str, Array]:
        """Views of the rows that are in use, by the name that each column has in a file."""
        return {
            f"{field.name}.{index}": column[: len(self)]
            for field, columns in self._fields
            for index, column in enumerate(columns)
        }

    def _store(self, transitions: Any, count: int | None, why: str) -> None:
        writes: list[tuple[Array, Array]] = []
        for field, columns in self._fields:
            batches = _checked(field, getattr(transitions, field.name, None))
            count = len(batches[0]) if count is None else count
            require_rows(field.name, len(batches[0]), count, why)
            writes += zip(columns, batches, strict=True)
        assert count is not None
        rows = np.arange(self._added, self._added + count)[-self.capacity :] % self.capacity
        for column, batch in writes:
            column[rows] = batch[-self.capacity :]
        self._added += count


def _saved_device(path: Path, device: str | None) -> Device:
    try:
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError) as error:  # each back end has its own
        raise UsageError(
            f"{path} sends its samples to the device {describe(device)}, which PyTorch cannot use "
            "here. Load it with device='cpu'."
        ) from error
    return device


def _checked(field: Parts, value: Any) -> list[Array]:
    if value is None and field.name in _OPTION_FOR:
        raise UsageError(
            f"{field.name} is missing; a buffer made with {_OPTION_FOR[field.name]}=True "
            "needs it in every transition."
        )
    batches = field.rows(value)
    for part, batch in zip(field.each, batches, strict=True):
        if part.dtype.kind != "f":
            continue
        if field.name in ("obs", "next_obs"):  # an unbounded Box holds infinity, but never NaN
            part.require(batch == batch, batch, "numbers")
        else:
            part.require(np.isfinite(batch), batch, "numbers that are finite as float32")
    return batches


def _allocate(capacity: int, fields: list[Parts]) -> list[list[Array]]:
    row = sum(math.prod(part.shape) * part.dtype.itemsize for each in fields for part in each.each)
    need = (
        f"A capacity of {capacity:,} needs {capacity * row / 1e9:,.1f} GB, at {row:,} bytes a row"
    )
    floats = any(len(part.shape) > 2 and part.dtype.kind == "f" for part in fields[0].each)
    cure = f"Lower the capacity, or use smaller observations{' or uint8 images' * floats}."
    try:
        storage = [
            [np.zeros((capacity, *part.shape), part.dtype) for part in field.each]
            for field in fields
        ]
    except (MemoryError, ValueError, OverflowError) as error:
        raise UsageError(f"{need}, which this machine cannot give. {cure}") from error
    # The system hands out pages only as they are written, so it would fail hours into the run.
    if capacity * row > (total := psutil.virtual_memory().total):
        message = f"{need} once it is full, and this machine has {total / 1e9:.1f} GB. {cure}"
        warn(message)
    return storage
