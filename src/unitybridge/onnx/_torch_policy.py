"""A user's policy: how it is called, and what its output means."""

from __future__ import annotations

import contextlib
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as trees

from unitybridge._assets.behavior import EnvBehavior, library_name, summary
from unitybridge._values.errors import UsageError
from unitybridge.onnx import _outputs
from unitybridge.onnx._outputs import Continuous, Discrete
from unitybridge.onnx._wrappers import Wrappers, clamp


class PolicyOutput(NamedTuple):
    continuous: Continuous | None
    discrete: Discrete | None
    state: list[Tensor]


class _OnCpu(TorchFunctionMode):
    """Runs code on the CPU, with constant copies of its weights, wherever those live.

    A function's tensors cannot be listed, so each is caught as it is used.
    """

    def __init__(self) -> None:
        self._copies: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = trees.tree_map(self.moved, (args, kwargs or {}))
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        if func is Tensor.cuda:
            return args[0]
        if func is Tensor.to:
            args = ["cpu" if isinstance(each, str | torch.device) else each for each in args]
        return func(*args, **kwargs)

    def moved(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or (value.is_cpu and not value.requires_grad):
            return value
        if value not in self._copies:
            self._copies[value] = value.detach().cpu()
        return self._copies[value]


class TorchPolicy:
    """Calls the policy through the env's wrappers.

    Attributes:
        initial: the tensors of one agent's first state.
        choices: the size of each discrete choice that the policy makes.
        real_observations: whether it is tried on real observations, and not on random ones.
    """

    def __init__(
        self,
        policy: Callable[..., Any],
        env_behavior: EnvBehavior,
        state: Any,
        clip: bool | None,
        real_observations: bool,
    ) -> None:
        self.real_observations = real_observations
        self.spec = spec = env_behavior.spec
        if not spec.observed or not (spec.actions.continuous or spec.actions.branches):
            raise UsageError(f"A model needs observations and actions; this has {summary(spec)}.")
        self.flattened = env_behavior.flattened and len(spec.actions.branches) > 1
        branches = spec.actions.branches
        self.choices = (math.prod(branches),) if self.flattened else branches
        self.takes_mask = bool(branches) and "action_mask" in _parameters(policy)
        self._policy, self._clip = policy, clip
        self._trainer_clips = env_behavior.trainer_clips
        self._on_cpu = _OnCpu()
        self._wrappers = Wrappers(env_behavior.wrappers)
        parts, self._structure = trees.tree_flatten(() if state is None else state)
        if not all(isinstance(part, Tensor) and part.dtype == torch.float32 for part in parts):
            raise UsageError(
                f"state is {_outputs.describe(state)}. Pass one agent's first state as float32 "
                "tensors with no batch axis, such as torch.zeros(64), or a tuple (h, c) of them."
            )
        self.initial: list[Tensor] = [part.detach().cpu() for part in parts]

    def __call__(
        self, obs: dict[str, Tensor], mask: Tensor | None, state: list[Tensor]
    ) -> PolicyOutput:
        """`obs` is by sensor, and `mask` covers `choices`, true for allowed."""
        rows = len(next(iter(obs.values())))
        given = self._wrappers.observation(obs if len(obs) > 1 else next(iter(obs.values())))
        arguments = [given, trees.tree_unflatten(state, self._structure)] if state else [given]
        options = {"action_mask": mask} if self.takes_mask else {}
        try:
            with self._on_cpu:
                output = self._policy(*arguments, **options)
        except Exception as error:
            raise UsageError(
                f"The policy raised {type(error).__name__}: {str(error)[:600].rstrip('.')}. It was "
                f"called on the CPU with {' and '.join(map(_outputs.describe, arguments))}."
                + " A recurrent policy needs state=." * (not state)
                + " A policy that takes only certain values needs observations=."
                * (not self.real_observations)
            ) from error
        if state:
            output, state = self._split_state(output, state)
        width = self.spec.actions.continuous
        continuous, discrete = _outputs.split(output, bool(width), bool(self.choices))
        return PolicyOutput(
            _outputs.continuous(continuous, rows, width) if width else None,
            _outputs.discrete(discrete, rows, self.choices) if self.choices else None,
            state,
        )

    def send(self, action: Tensor) -> Tensor:
        """A continuous action as it reaches Unity."""
        clip = self._trainer_clips if self._clip is None else self._clip
        return self._wrappers.action(clamp(action, *self._wrappers.bounds) if clip else action)

    def uses(self, module: nn.Module) -> None:
        """SB3 may have wrapped a Gymnasium env by itself, and then only its modules show it."""
        kinds = type(module).__mro__
        self._trainer_clips |= any(
            each.__module__.startswith("stable_baselines3.") for each in kinds
        )

    def _split_state(self, output: Any, before: list[Tensor]) -> tuple[Any, list[Tensor]]:
        if isinstance(output, tuple | list) and len(output) == 2:
            state = output[1]
            keys = self._structure.context
            if isinstance(state, Mapping) and isinstance(keys, list) and state.keys() == set(keys):
                state = {key: state[key] for key in keys}
            after = trees.tree_flatten(state)[0]
            if _outputs.describe(after) == _outputs.describe(before):
                return output[0], after
        raise UsageError(
            f"The policy returned {_outputs.describe(output)}. With state=, it must return "
            f"(output, state), with the state shaped as it was given: {_outputs.describe(before)}."
        )


@contextlib.contextmanager
def prepare(
    policy: Callable[..., Any],
    env_behavior: EnvBehavior,
    state: Any,
    clip: bool | None,
    real_observations: bool,
) -> Iterator[TorchPolicy]:
    """The policy on the CPU and in eval mode. Modes and torch's random state are put back after."""
    if "BaseAlgorithm" in map(library_name, type(policy).__mro__):
        raise UsageError(
            f"policy is a whole {type(policy).__name__} trainer. Pass the part that acts: "
            "`lambda obs: model.policy.get_distribution(obs).distribution` for PPO and "
            "A2C, `model.q_net` for DQN, or `lambda obs: model.actor(obs, deterministic=True)` "
            "for SAC."
        )
    if not callable(policy):
        raise UsageError(
            f"policy is a {type(policy).__name__}. Pass a torch.nn.Module, or a function from "
            "observations to actions: export(policy, env, path)."
        )
    if isinstance(policy, torch.jit.ScriptModule):
        raise UsageError("TorchScript cannot be traced again. Pass the module that it came from.")
    policy = getattr(policy, "_orig_mod", policy)  # what torch.compile wraps, which can be traced
    owner = getattr(policy, "__self__", policy)
    prepared = TorchPolicy(policy, env_behavior, state, clip, real_observations)
    training: list[nn.Module] = []
    thread = threading.get_ident()

    def evaluate(module: nn.Module, *_: object) -> None:
        if threading.get_ident() != thread:
            return
        prepared.uses(module)
        if module.training:
            training.append(module)
            module.training = False

    # The modules that a function uses cannot be listed, so a hook catches each as it is called.
    hook = nn.modules.module.register_module_forward_pre_hook(evaluate)
    try:
        for module in owner.modules() if isinstance(owner, nn.Module) else ():
            evaluate(module)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield prepared
    finally:
        hook.remove()
        for module in training:
            module.training = True


def _parameters(policy: Callable[..., Any]) -> Mapping[str, Any]:
    try:
        return inspect.signature(getattr(policy, "forward", policy)).parameters
    except (TypeError, ValueError):  # a built-in, such as torch.tanh
        return {}
