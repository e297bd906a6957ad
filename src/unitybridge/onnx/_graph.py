"""The module that is traced: the policy, with all that the env did to its inputs and outputs."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, Final

import numpy as np
import torch
from torch import Tensor, nn

from unitybridge._values.specs import SensorSpec
from unitybridge.onnx._contract import CONTINUOUS, DISCRETE, MASKS, MEMORY_IN, MEMORY_OUT
from unitybridge.onnx._outputs import Continuous, Discrete
from unitybridge.onnx._torch_policy import TorchPolicy
from unitybridge.onnx._wrappers import to_bytes

_HUGE: Final = 1e30  # above any score, and far enough below infinity to add and subtract
_NEARLY_ZERO: Final = 1e-20  # changes no result, yet float32 tells it from zero


class PolicyGraph(nn.Module):
    """Computes the tensors that `output_names` lists from those that `input_names` lists."""

    def __init__(self, policy: TorchPolicy) -> None:
        super().__init__()
        self.policy = policy
        spec = policy.spec
        self._branches = spec.actions.branches
        self.memory_size = sum(part.numel() for part in policy.initial)
        self.input_names = [f"obs_{i}" for i, sensor in enumerate(spec.sensors) if not sensor.empty]
        self.output_names = [*CONTINUOUS[:2]] if spec.actions.continuous else []
        if self._branches:
            self.input_names.append(MASKS)
            self.output_names += DISCRETE[:2]
        if self.memory_size:
            self.input_names.append(MEMORY_IN)
            self.output_names.append(MEMORY_OUT)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        policy = self.policy
        inputs = dict(zip(self.input_names, tensors, strict=True))
        pairs = zip(policy.spec.observed, tensors, strict=False)
        obs = {sensor.key: _as_in_env(sensor, batch) for sensor, batch in pairs}
        mask = inputs.get(MASKS)
        if mask is not None and policy.flattened:
            mask = self._flatten_mask(mask)
        state = self._unpack(inputs[MEMORY_IN]) if self.memory_size else []
        output = policy(obs, mask > 0.5 if mask is not None and policy.takes_mask else None, state)
        outputs: list[Tensor] = []
        if output.continuous is not None:
            outputs += self._continuous(output.continuous)
        if output.discrete is not None and mask is not None:
            outputs += self._discrete(output.discrete, mask)
        if self.memory_size:
            seen = [tensor for name, tensor in inputs.items() if name != MASKS]
            memory = self._forget_if_all_zero(self._pack(output.state), seen)
            outputs.append(memory.reshape(-1, 1, self.memory_size))
        return tuple(outputs)

    def _continuous(self, output: Continuous) -> list[Tensor]:
        mean, deviation, squash = output
        best = self.policy.send(squash(mean))
        if deviation is None:
            return [best, best]
        return [self.policy.send(squash(mean + deviation * torch.randn_like(mean))), best]

    def _discrete(self, output: Discrete, mask: Tensor) -> list[Tensor]:
        if output.scores is None:
            assert output.chosen is not None
            return [self._unflatten(output.chosen)] * 2
        # Every engine runs this form of masking, which Unity's trainer uses too. Without the clamp,
        # a score of -inf times a mask of 0 would be NaN.
        scores = output.scores.clamp(-_HUGE, _HUGE) * mask - (1 - mask) * (2 * _HUGE)
        edges = np.cumsum([0, *self.policy.choices]).tolist()
        parts = [scores[:, start:end] for start, end in pairwise(edges)]
        best = self._unflatten(torch.cat([part.argmax(1, keepdim=True) for part in parts], 1))
        if not output.drawn:
            return [best, best]
        draw: Any = _Draw.apply
        return [self._unflatten(torch.cat([draw(part) for part in parts], 1)), best]

    def _flatten_mask(self, mask: Tensor) -> Tensor:
        """A combination is allowed if all its choices are: count them, as one dense layer."""
        picks = np.indices(self._branches).reshape(len(self._branches), -1).T
        weight = np.zeros((len(picks), sum(self._branches)), np.float32)
        np.put_along_axis(weight, picks + np.cumsum([0, *self._branches[:-1]]), 1, axis=1)
        bias = np.full(len(picks), 1 - len(self._branches), np.float32)
        return torch.relu(nn.functional.linear(mask, torch.tensor(weight), torch.tensor(bias)))

    def _unflatten(self, index: Tensor) -> Tensor:
        """A flattened action's choice on each branch.

        Opset 9 has no Mod, so this divides floats. Adding a half keeps each quotient away from
        whole numbers, where rounding could go either way.
        """
        if not self.policy.flattened:
            return index
        sizes = np.array([self._branches], np.float32)
        spans = np.cumprod(sizes[:, ::-1], axis=1)[:, ::-1].copy()
        middle = index.float() + 0.5
        steps = torch.floor(middle / torch.tensor(spans / sizes))
        return (steps - torch.floor(middle / torch.tensor(spans)) * torch.tensor(sizes)).long()

    def _unpack(self, memory: Tensor) -> list[Tensor]:
        """Unity's memory starts as zeros, so it holds the state minus the initial state."""
        memory = memory.reshape(-1, self.memory_size)
        state, start = [], 0
        for first in self.policy.initial:
            size = first.numpy().size
            part = memory[:, start : start + size].reshape(-1, *first.numpy().shape)
            state.append(part + first if first.any() else part)
            start += size
        return state

    def _pack(self, state: list[Tensor]) -> Tensor:
        parts = [
            (part - first if first.any() else part).reshape(-1, first.numpy().size)
            for part, first in zip(state, self.policy.initial, strict=True)
        ]
        return torch.cat(parts, 1)

    def _forget_if_all_zero(self, memory: Tensor, inputs: list[Tensor]) -> Tensor:
        """Unity runs the model on a terminal too, with zeros for its observations and its memory.

        MemoryOutputApplier keeps the result for the next episode, which must start from zeros.
        Nearly zero serves as well, and keeps any later decision from looking like a terminal.
        """
        sizes = [each.abs().flatten(1).sum(1, keepdim=True) for each in inputs]
        is_decision = torch.cat(sizes, 1).sum(1, keepdim=True) > 0
        return torch.where(is_decision, memory, torch.tensor(0.0)) + _NEARLY_ZERO


class _Draw(torch.autograd.Function):
    """Multinomial on logits. `torch.multinomial` would export the log of a probability of 0."""

    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        return logits.argmax(1, keepdim=True)  # only its shape and dtype are kept

    @staticmethod
    def symbolic(graph: Any, logits: Any) -> Any:
        drawn = graph.op("Multinomial", logits, dtype_i=7, sample_size_i=1)
        return drawn.setType(logits.type().with_dtype(torch.int64).with_sizes([None, 1]))


def _as_in_env(sensor: SensorSpec, batch: Tensor) -> Tensor:
    if sensor.layout == "hwc":
        batch = batch.permute(0, 2, 3, 1)
    return to_bytes(batch) if sensor.dtype == "uint8" else batch
