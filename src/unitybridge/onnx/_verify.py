"""Runs an exported model beside its policy, by the env's own rules for masks and branches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, NoReturn

import numpy as np
import torch

from unitybridge._assets.behavior import EnvBehavior, sensor_batches
from unitybridge._values.actions import flatten_mask
from unitybridge._values.errors import UsageError
from unitybridge._values.specs import SensorSpec
from unitybridge._values.steps import Array, all_zeros, take
from unitybridge._values.warn import warn
from unitybridge.onnx._contract import CONTINUOUS, DISCRETE, MASKS, MEMORY_IN, MEMORY_OUT
from unitybridge.onnx._model import Model, ModelSession, RunError
from unitybridge.onnx._outputs import Discrete
from unitybridge.onnx._policy import observation_inputs
from unitybridge.onnx._torch_policy import PolicyOutput, TorchPolicy

_SIZES: Final = (1, 7)
_EPISODES: Final = 4  # for each size
_STEPS: Final = 6
_ROWS: Final = _EPISODES * _STEPS * sum(_SIZES)
_TOLERANCE: Final = 1e-3
TRACING: Final = (
    "Tracing keeps only tensor operations, so look in the policy for an `if` on a value, numpy, "
    ".item(), len(obs), a bare .squeeze(), or a state that it keeps."
)


def real_observations(env_behavior: EnvBehavior, given: Any) -> dict[str, Array] | None:
    """The caller's observations or else a demo's own, by sensor."""
    if given is None and hasattr(env_behavior.source, "next_obs") and len(env_behavior.source):
        given = env_behavior.source.obs
    if given is None:
        return None
    batches = sensor_batches(env_behavior.spec, given, "observations")
    counts = {len(batch) for batch in batches.values()}
    if 0 in counts or len(counts) > 1:
        raise UsageError("observations needs the same number of rows for each sensor, 1 or more.")
    return batches


def refuse_zero_start(env_behavior: EnvBehavior, policy: TorchPolicy, given: Any) -> None:
    """A model forgets what looks like a terminal, so no episode may begin with such a step."""
    if not policy.initial or not _may_begin_with_zeros(env_behavior, given):
        return
    sensors = env_behavior.spec.observed
    obs = {each.key: torch.tensor(np.zeros((1, *each.shape), each.dtype)) for each in sensors}
    before = [first[None].clone() for first in policy.initial]
    after = policy(obs, torch.ones(1, sum(policy.choices), dtype=torch.bool), before).state
    if not all(map(torch.equal, (part[0] for part in after), policy.initial)):
        raise UsageError(
            f"An episode of {env_behavior.spec.name!r} can begin with an observation of all zeros. "
            "Unity gives a model the same at an episode's end, so a recurrent model must forget "
            "it, where this policy remembers it. Give the agent an observation that is never "
            "zero, such as a constant 1, and train again."
            + " If no episode begins so, leave those rows out of observations."
            * (given is not None)
        )


def _may_begin_with_zeros(env_behavior: EnvBehavior, given: Any) -> bool:
    source = env_behavior.source
    if given is None and hasattr(source, "next_obs"):
        given = take(source.obs, np.unique(source.episode, return_index=True)[1])
    if given is None:
        return env_behavior.began_with_zeros
    batches = sensor_batches(env_behavior.spec, given, "observations").values()
    return env_behavior.began_with_zeros or bool(all_zeros(batches).any())


def sample_observations(
    env_behavior: EnvBehavior, real: dict[str, Array] | None
) -> dict[str, Array]:
    """The observations to try a model on: real ones, or random ones of many magnitudes."""
    random = np.random.default_rng(0)
    if not real:
        return {sensor.key: _random(sensor, random) for sensor in env_behavior.spec.observed}
    rows: dict[str, Array] = take(real, random.integers(min(map(len, real.values())), size=_ROWS))
    return rows


def compare(model: Model, policy: TorchPolicy, samples: Mapping[str, Array]) -> None:
    """Play short episodes, each side with its own memory, and raise at the first difference."""
    comparison = _Comparison(model, policy)
    at = 0
    for size in _SIZES * _EPISODES:
        comparison.begin(size)
        for _ in range(_STEPS):
            comparison.step(take(dict(samples), np.arange(at, at + size)))
            at += size
    if not comparison.compared:
        other = " If it takes only certain values, pass real ones as observations=."
        raise UsageError(
            "The policy gave NaN or infinity for every observation that it was tried on, so it has "
            f"probably diverged.{'' if policy.real_observations else other}"
        )
    if comparison.ignores_masks:
        warn(
            "The policy chooses its discrete actions without seeing the masks, so the model "
            "ignores them too. Return scores, or take a parameter named action_mask."
        )


class _Comparison:
    def __init__(self, model: Model, policy: TorchPolicy) -> None:
        self._model, self._policy = model, policy
        self._session = ModelSession(model, greedy=True, deviations=1.0)
        self._random = np.random.default_rng(0)
        self.compared = 0
        self.ignores_masks = False

    def begin(self, size: int) -> None:
        self._size = size
        self._state = [first.expand(size, *first.shape).clone() for first in self._policy.initial]
        self._memory = np.zeros((size, 1, self._model.memory), np.float32)

    def step(self, obs: dict[str, Array]) -> None:
        policy = self._policy
        inputs = observation_inputs(self._model, policy.spec, obs, self._size)
        mask = None
        if branches := policy.spec.actions.branches:
            mask = self._mask(branches)
            inputs[MASKS] = mask.astype(np.float32)
            mask = flatten_mask(mask, branches) if policy.flattened else mask
        if self._model.memory:
            inputs[MEMORY_IN] = self._memory
        output = self._call_policy(obs, mask)
        # Real rows come in any order here. The model takes zeros at a start for a terminal.
        forgets = torch.tensor(all_zeros([*obs.values(), self._memory]))
        output = output._replace(state=[part.clone() for part in output.state])
        for part, first in zip(output.state, policy.initial, strict=True):
            part[forgets] = first
        try:
            outputs = self._session(inputs)
        except RunError as error:
            self._refuse(f"it fails: {error}")
        self._compare(output, outputs, mask)
        self._state, self._memory = output.state, outputs.get(MEMORY_OUT, self._memory)

    def _call_policy(self, obs: dict[str, Array], mask: Array | None) -> PolicyOutput:
        tensors = {key: torch.tensor(batch) for key, batch in obs.items()}
        before = torch.get_rng_state()
        output = self._policy(tensors, None if mask is None else torch.tensor(mask), self._state)
        if not torch.equal(before, torch.get_rng_state()):
            raise UsageError(
                "The policy draws random numbers, so it has no deterministic action to export. "
                "Return its mean or its scores, or the Normal or Categorical that it draws from."
            )
        return output

    def _mask(self, branches: tuple[int, ...]) -> Array:
        draws = (self._random.random((self._size, size)) for size in branches)
        return np.hstack([(each > 0.4) | (each == each.max(1, keepdims=True)) for each in draws])

    def _compare(
        self, output: PolicyOutput, outputs: Mapping[str, Array], mask: Array | None
    ) -> None:
        usable = np.ones(self._size, bool)  # a policy may be undefined on random observations
        if output.continuous is not None:
            mean, deviation, squash = output.continuous
            best = self._policy.send(squash(mean)).numpy()
            usable &= np.isfinite(best).all(axis=1)
            self._require_close(CONTINUOUS.deterministic, outputs, best, usable)
            if deviation is not None:
                above = self._policy.send(squash(mean + deviation)).numpy()
                self._require_close(CONTINUOUS.plain, outputs, above, usable)
        if output.discrete is not None and mask is not None:
            usable &= self._compare_discrete(output.discrete, outputs, mask)
        if output.state:
            pairs = zip(output.state, self._policy.initial, strict=True)
            packed = torch.cat([(part - first).reshape(self._size, -1) for part, first in pairs], 1)
            self._require_close(MEMORY_OUT, outputs, packed[:, None].numpy(), usable)
        self.compared += int(usable.sum())

    def _compare_discrete(self, output: Discrete, outputs: Mapping[str, Array], mask: Array) -> Any:
        policy, name = self._policy, DISCRETE.deterministic
        branches, picks = policy.spec.actions.branches, outputs[name]
        if picks.shape != (self._size, len(branches)) or ((picks < 0) | (picks >= branches)).any():
            self._refuse(f"{name} is {picks.tolist()}, which does not fit the branches {branches}")
        if policy.flattened:
            picks = np.asarray(np.ravel_multi_index(tuple(picks.T), branches))[:, None]
        if output.scores is None:
            assert output.chosen is not None
            self.ignores_masks = not policy.takes_mask
            if not np.array_equal(picks, output.chosen.numpy()):
                self._refuse(
                    f"it chooses {picks.tolist()}, and the policy {output.chosen.tolist()}"
                )
            return True
        scores = np.where(mask, output.scores.numpy(), -np.inf)
        starts = np.cumsum([0, *policy.choices[:-1]])
        best = np.maximum.reduceat(scores, starts, axis=1)
        usable = np.isfinite(best).all(axis=1)
        # By score, since rounding may break a near tie either way.
        if not _close(np.take_along_axis(scores, picks + starts, 1)[usable], best[usable], 0.01):
            self._refuse(f"{name} is not the allowed action with the policy's highest score")
        return usable

    def _require_close(
        self, name: str, outputs: Mapping[str, Array], wanted: Array, usable: Array
    ) -> None:
        found = outputs[name]
        if found.shape != wanted.shape:
            self._refuse(f"{name} has shape {found.shape}, and the policy gives {wanted.shape}")
        if not _close(found[usable], wanted[usable]):
            self._refuse(f"{name} is off by {np.abs(found[usable] - wanted[usable]).max():.3g}")

    def _refuse(self, why: str) -> NoReturn:
        raise UsageError(
            f"The exported model does not act as the policy does: on a batch of {self._size}, "
            f"{why}. Nothing was written. {TRACING}"
        )


def _close(found: Array, wanted: Array, share: float = 1.0) -> bool:
    scale = max(1.0, float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)))
    return np.allclose(found, wanted, rtol=0, atol=share * _TOLERANCE * scale, equal_nan=True)


def _random(sensor: SensorSpec, random: np.random.Generator) -> Array:
    shape = (_ROWS, *sensor.shape)
    if sensor.dtype == "uint8":
        return random.integers(256, size=shape, dtype=np.uint8)
    if sensor.layout:  # on the levels of a byte, so that rounding to one cannot go either way
        return np.asarray(random.integers(256, size=shape) / 255, np.float32)
    column = (_ROWS, *(1,) * len(sensor.shape))
    values = random.standard_normal(shape) * random.choice([0.1, 1, 1, 10], column)
    if sensor.has_entities:  # with padding, for policies that mask it
        values *= random.random((*shape[:-1], 1)) < random.uniform(0, 2, column)
    # Some rows have one sign only, for policies that take a root or a logarithm.
    return np.asarray(np.where(random.random(column) < 0.25, np.abs(values), values), np.float32)
