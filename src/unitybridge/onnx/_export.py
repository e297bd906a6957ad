"""From a PyTorch policy to a model that Unity runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from unitybridge._assets import files
from unitybridge._assets.behavior import find_behavior
from unitybridge._values.errors import UsageError, needs_extra
from unitybridge._values.warn import warn
from unitybridge.onnx import _contract
from unitybridge.onnx._check import Report, examine, remembers_a_terminal


def export(
    policy: Callable[..., Any],
    env: Any,
    path: files.PathLike,
    *,
    behavior: str | None = None,
    state: Any = None,
    clip: bool = False,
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

    Models are written at opset 9, and an operator that ML-Agents 2.0 lacks is refused by name.
    `oldest_package=3` allows those of ML-Agents 3 too, such as the `Erf` in `nn.GELU()`. PyTorch
    cannot write `nn.MultiheadAttention` at that opset.

    Args:
        policy: a module, a method or a function. It runs in eval mode, and is left as it was.
        env: the env, `AgentPool` or `Demo` that it was trained on, with its wrappers. It may be
            closed.
        behavior: which of the env's behaviors, if it has several.
        state: for a recurrent policy, one agent's state at an episode's start: a tensor, or a tuple
            or dict of them. The call is then `output, state = policy(obs, state)`, all batched.
        clip: clamp continuous actions to the action space, as SB3 does outside its policies.
        observations: a batch from under any wrappers to try the model on, in place of random ones.
        oldest_package: the oldest major version of ML-Agents that must be able to import it.

    Raises:
        UsageError: the policy does not fit the env, needs an operator that Unity lacks, or acts
            differently as a model.
    """
    with needs_extra("torch", "unitybridge.onnx.export"):
        from unitybridge.onnx import _graph, _torch_policy, _trace, _verify

    _contract.check_package(oldest_package)
    path = files.as_path(path)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"Unity imports a model by its suffix. Make {path} end in .onnx.")
    subject = find_behavior(env, behavior)
    real = _verify.real_observations(subject, observations)
    samples = _verify.sample_observations(subject, real)
    with _torch_policy.prepare(policy, subject, state, clip, real is not None) as prepared:
        graph = _graph.Graph(prepared, forget_terminals=not _verify.has_all_zero_row(real))
        model = _trace.trace(graph, samples)
        report = examine(model, subject.spec, oldest_package)
        if report.problems:
            said = " ".join(report.problems)
            hint = f" {_verify.TRACING}" if "batch of" in said else ""
            raise UsageError(f"The policy cannot run in Unity. {said}{hint}")
        _verify.compare(model, prepared, samples)
    if remembers_a_terminal(model):
        warn(
            "Some of these observations are all zeros, which is also what Unity gives a model at "
            "an episode's end. So the model cannot tell the two apart, and in Unity an episode may "
            "start with a memory of that step. Give the agent an observation that is never zero."
        )
    files.save(path, model.proto.SerializeToString())
    return report
