"""From a PyTorch policy to a model that Unity runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from unitybridge._assets import files
from unitybridge._assets.behavior import find_behavior
from unitybridge._values.errors import UsageError, needs_extra
from unitybridge.onnx import _engines
from unitybridge.onnx._problems import Report, examine


def export(
    policy: Callable[..., Any],
    env: Any,
    path: files.PathLike,
    *,
    behavior: str | None = None,
    state: Any = None,
    clip: bool | None = None,
    observations: Any = None,
    oldest_package: int = 2,
) -> Report:
    """Write a model that acts in Unity as `policy` does in `env`. If it would not, write nothing.

    `policy(obs)` gets a batch of tensors, shaped and typed like the env's observations. For
    continuous actions it returns them, or a `Normal`. For discrete ones it returns a score for each
    choice (logits or Q-values, branches end to end or as a list), or `Categorical`s. For both, it
    returns a dict with the keys "continuous" and "discrete". The model applies the masks, and draws
    only from distributions. A policy with a parameter named `action_mask` is given the mask too.

    A `Normal` may be within `Independent` or `TransformedDistribution`. A policy may also return
    the chosen indices, and must then honour `action_mask` itself. With Deterministic Inference
    ticked in Unity, the model gives the mean or the best choice. For TorchRL's env, pass a
    `UnityVectorEnv` with the same options.

    Before it writes, it compares the model with the policy on 192 observations: those given, a
    demo's own, or random ones. That finds most of what tracing loses, such as an `if` on a value,
    but not a branch that none of them takes.

    Models are written at opset 9, and only in forms that ML-Agents 2.0 is known to run rightly. Any
    other is refused by name. `oldest_package=3` allows those of ML-Agents 3 too, such as the `Erf`
    in `nn.GELU()`. PyTorch cannot write `nn.MultiheadAttention` at that opset.

    Args:
        policy: a module, a method or a function, on any device. It runs on the CPU in eval mode,
            and is left as it was.
        env: the env, `AgentPool` or `Demo` that it was trained on, with its wrappers. It may be
            closed.
        behavior: which of the env's behaviors, if it has several.
        state: for a recurrent policy, one agent's state at an episode's start: a tensor, or a tuple
            or dict of them. The call is then `output, state = policy(obs, state)`, all batched.
        clip: whether to clamp continuous actions to the action space. By default the model does so
            for an env or a policy of SB3 and for RLlib's env, since those trainers do.
        observations: a batch from under any wrappers to try the model on, in place of random ones.
        oldest_package: the oldest major version of ML-Agents that must be able to import it.

    Raises:
        UsageError: the policy does not fit the env, needs a form that Unity gets wrong, or
            acts differently as a model.
    """
    with needs_extra("torch", "unitybridge.onnx.export"):
        from unitybridge.onnx import _graph, _torch_policy, _trace, _verify

    _engines.check_package(oldest_package)
    path = files.as_path(path)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"Unity imports a model by its suffix. Make {path} end in .onnx.")
    env_behavior = find_behavior(env, behavior)
    real = _verify.real_observations(env_behavior, observations)
    samples = _verify.sample_observations(env_behavior, real)
    with _torch_policy.prepare(policy, env_behavior, state, clip, real is not None) as prepared:
        model = _trace.trace(_graph.PolicyGraph(prepared), samples)
        report = examine(model, env_behavior.spec, oldest_package)
        if problems := report.problems or _engines.unverified(model, oldest_package):
            said = " ".join(problems)
            hint = f" {_verify.TRACING}" if "batch of" in said else ""
            raise UsageError(f"The policy cannot run in Unity. {said}{hint}")
        _verify.compare(model, prepared, samples)
        _verify.refuse_zero_start(env_behavior, prepared, observations)
    files.save(path, model.proto.SerializeToString())
    return report
