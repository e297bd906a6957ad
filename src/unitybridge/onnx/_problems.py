"""Whether a model meets ML-Agents' contract."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

import numpy as np

from unitybridge._assets import files
from unitybridge._assets.behavior import find_behavior
from unitybridge._values.specs import BehaviorSpec
from unitybridge.onnx import _contract, _engines
from unitybridge.onnx._contract import (
    CONTINUOUS,
    DISCRETE,
    HEADS,
    MASKS,
    MEMORY_IN,
    MEMORY_OUT,
    OLD_ACTION,
    OLD_VECTOR,
    Head,
)
from unitybridge.onnx._model import Model, RunError, TensorType

_OLD_INPUTS: Final = ("prev_action", "sequence_length", "batch_size", "epsilon")
_FIRST_OPSET, _LAST_OPSET = 7, 15  # by the manuals of Sentis 2.1 and Inference Engine 2.2
_OPSET_9: Final = "Every version takes opset 9, which mlagents-learn writes with torch<2.9."


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a model holds, and what is wrong with it.

    Attributes:
        problems: one sentence for each way in which it breaks the contract.
        notes: what is allowed, yet worth knowing.
        inputs: each input's dtype and shape by name. An open dimension is None.
        outputs: the same for the outputs.
        version: its constant `version_number`, or None.
        memory_size: its constant of that name, or None.
    """

    problems: tuple[str, ...]
    notes: tuple[str, ...]
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]
    version: int | None
    opset: int | None
    continuous_actions: int
    discrete_branches: tuple[int, ...]
    memory_size: int | None

    @property
    def ok(self) -> bool:
        """Whether there is no problem. Notes do not count."""
        return not self.problems


def check(
    path: files.PathLike, env: Any = None, *, behavior: str | None = None, oldest_package: int = 2
) -> Report:
    """Check a model's tensors and operators, and run it on placeholders as Unity does.

    Forms that an engine is known to get wrong are problems too, so this also tests older exports.

    An old model, with `version_number` 2, gets a note, unless it has memory, which Unity refuses.
    Opset 18, which `mlagents-learn` writes with torch 2.9 or later, needs `oldest_package=3`.

    Args:
        env: an env, `AgentPool` or `Demo` whose sensors and actions the model must fit too.
        behavior: which of the env's behaviors, if it has several.
        oldest_package: the oldest major version of ML-Agents that must be able to import it.

    Raises:
        UsageError: the file is no ONNX model. The message says what it is.
    """
    _engines.check_package(oldest_package)
    spec = None if env is None else find_behavior(env, behavior).spec
    return examine(Model.load(path), spec, oldest_package)


def examine(model: Model, spec: BehaviorSpec | None, oldest_package: int) -> Report:
    problems = [
        *_version(model),
        *_opset(model, oldest_package),
        *_constants(model),
        *_inputs(model),
        *_actions(model),
        *_memory(model),
        *_engines.missing_operators(model, oldest_package),
        *_forms(model, oldest_package),
        *(() if spec is None else misfits(model, spec)),
        *_trials(model),
    ]
    if model.unreadable:  # which would be the cause of most other problems
        problems = [f"Its {model.unreadable}."]
    return Report(
        problems=tuple(dict.fromkeys(map(_shortened, problems))),
        notes=tuple(_notes(model, oldest_package)),
        inputs=model.inputs,
        outputs=model.outputs,
        version=model.version,
        opset=model.opset,
        continuous_actions=model.actions.continuous,
        discrete_branches=model.actions.branches,
        memory_size=model.number("memory_size"),
    )


def misfits(model: Model, spec: BehaviorSpec) -> Iterator[str]:
    """Name each way in which the model does not fit this behavior's sensors and actions."""
    shapes = [_contract.input_shape(sensor) for sensor in spec.sensors]
    wanted = _contract.sensor_inputs(shapes, model.version)
    for name, sensors in wanted.items():
        shape = (sum(shapes[i][0] for i in sensors),) if name == OLD_VECTOR else shapes[sensors[0]]
        who = " and ".join(repr(spec.sensors[index].key) for index in sensors)
        if name not in model.inputs and 0 not in shape:
            yield f"The input {name} is missing, so the model cannot see the sensor {who}."
        elif name in model.inputs and model.row_shape(name) != shape:
            yield f"The input {name} takes {model.row_shape(name)}, and {who} gives {shape}."
    for name in sorted(model.observations.keys() - wanted.keys()):
        yield f"The input {name} has no sensor: {spec.name!r} has {len(spec.sensors)}."
    ours, theirs = model.actions, spec.actions
    total_only = model.version == 2 and ours.branches == (sum(theirs.branches),)
    if ours.continuous != theirs.continuous or not (ours.branches == theirs.branches or total_only):
        yield (
            f"The model has {ours.continuous} continuous actions and the branches "
            f"{list(ours.branches)}, and {spec.name!r} has {theirs.continuous} and "
            f"{list(theirs.branches)}."
        )


def _shortened(problem: str) -> str:
    """The names in it come from a file, and can have any length."""
    return problem if len(problem) <= 1000 else f"{problem[:500]} ... {problem[-300:]}"


def _version(model: Model) -> Iterator[str]:
    if model.version == 2 and model.number("memory_size"):
        yield (
            "It follows the old contract (version_number 2). ML-Agents 2.x to 4.x refuse it, since "
            "it has memory. Train it again with a newer mlagents-learn."
        )
    elif model.version not in (None, 2, _contract.VERSION):
        yield f"version_number is {model.version}, on which Unity throws. It must be 3."


def _opset(model: Model, oldest_package: int) -> Iterator[str]:
    if model.opset is None or model.opset < _FIRST_OPSET:
        yield f"It has opset {model.opset}, and Unity imports {_FIRST_OPSET} and later. {_OPSET_9}"
    elif model.opset > _LAST_OPSET and oldest_package < 3:
        yield (
            f"It has opset {model.opset}, which is newer than ML-Agents 2.x (Barracuda). With a "
            f"later version, pass oldest_package=3. {_OPSET_9}"
        )


def _constants(model: Model) -> Iterator[str]:
    for name in ("version_number", "memory_size"):
        if name not in (*model.outputs, *model.dangling):
            yield f"The output {name} is missing. It must be a constant among the graph's outputs."
    for name in model.dangling:
        if name in _read_by_unity(model):
            yield f"The output {name} is declared, but nothing in the graph makes it."
    for name in ("version_number", "memory_size", CONTINUOUS.shape, DISCRETE.shape):
        if name not in model.outputs:
            continue
        if model.outputs[name].dtype != "float32":
            yield f"The output {name} is {model.outputs[name].dtype}. It must be float32."
        if not model.numbers(name):
            yield f"The output {name} holds no number that can be read."


def _read_by_unity(model: Model) -> set[str]:
    """The outputs that ML-Agents' loader looks up. Its own models declare others that are gone."""
    heads = [head for head in HEADS if head.plain in (*model.outputs, *model.dangling)]
    oldest = () if heads else (OLD_ACTION, "action_output_shape", "is_continuous_control")
    return {"version_number", "memory_size", MEMORY_OUT, *oldest}.union(*heads)


def _forms(model: Model, oldest_package: int) -> Iterator[str]:
    if oldest_package >= 3:
        yield from map(_for_barracuda_only, model.barracuda_buffers)
    with contextlib.suppress(RunError):  # which `_trials` reports
        yield from _engines.wrong_forms(model, oldest_package)


def _for_barracuda_only(name: str) -> str:
    return (
        f"It takes {name}, a BufferSensor, in the order of ML-Agents 2.x, and acts wrongly in "
        "later versions. For those, train it with mlagents-learn 1.0 or later."
    )


def _inputs(model: Model) -> Iterator[str]:
    for name in model.undeclared:
        yield f"The graph reads {name}, which is missing from its inputs."
    for name, (dtype, shape) in model.inputs.items():
        old = name in _OLD_INPUTS or (name in model.observations and not name.startswith("obs_"))
        if old and model.version == _contract.VERSION:
            yield f"The input {name} belongs to the old contract. Version 3 has obs_0, obs_1, ..."
        elif not old and name not in (*model.observations, MASKS, MEMORY_IN):
            yield f"Unity throws on the unknown input {name}. Sensors go to obs_0, obs_1, ..."
        if dtype != "float32":
            yield f"The input {name} is {dtype}, and Unity gives only float32."
        if not shape or shape[0] is not None:
            yield f"The first dimension of the input {name} is fixed. It must take any batch size."
        if None in shape[1:]:
            yield f"The input {name} has an open dimension after the first, which Unity takes as 1."
    given = {*model.observations, *model.undeclared}
    indices = [int(name[4:]) for name in model.observations if name.startswith("obs_")]
    if model.version != 2:
        for name in (f"obs_{index}" for index in range(max(indices, default=0) + 1)):
            if name not in given:
                yield f"The input {name} is missing. Each sensor needs one, even if it is unused."
                break


def _actions(model: Model) -> Iterator[str]:
    heads = [head for head in HEADS if set(head) & model.outputs.keys()]
    if not heads and not (model.version == 2 and OLD_ACTION in model.outputs):
        yield f"The outputs have neither {CONTINUOUS.plain} nor {DISCRETE.plain}."
    for head in heads:
        if model.version != 2 or head.plain in model.outputs:  # version 2 sizes unused heads as 0
            yield from _head(model, head)
    for head in HEADS:
        for name in sorted(model.outputs.keys() - set(head)):
            if head.plain in name:
                yield f"The output {name} needs another name: Unity takes it for {head.plain}."
    total = sum(model.actions.branches)
    if total and MASKS not in (*model.inputs, *model.undeclared):
        yield f"The input {MASKS} is missing, so the model would choose forbidden actions."
    elif total and MASKS in model.inputs and model.row_shape(MASKS) != (total,):
        yield f"The input {MASKS} takes {model.row_shape(MASKS)}. It must take ({total},)."


def _head(model: Model, head: Head) -> Iterator[str]:
    for name in (head.plain, head.shape):
        if name not in (*model.outputs, *model.dangling):
            yield f"The output {name} is missing."
    if min(model.numbers(head.shape), default=1) < 1:
        yield f"{head.shape} holds a size below 1. Leave out the outputs of absent actions."
    whole = head is DISCRETE and model.version != 2
    for name in {head.plain, head.deterministic} & model.outputs.keys():
        dtype = model.outputs[name].dtype
        if dtype not in (("int64", "int32") if whole else ("float32",)):
            wanted = "an integer: the index chosen on each branch" if whole else "float32"
            yield f"The output {name} is {dtype}. It must be {wanted}."


def _memory(model: Model) -> Iterator[str]:
    size = model.number("memory_size")
    if size is None:
        return
    if size == 0 and model.memory:
        yield (
            f"memory_size is 0, though {MEMORY_IN} takes {model.memory} values. Unity keeps no "
            "memory for such a model, so it would forget everything at each step."
        )
    if size > 0 and MEMORY_IN not in (*model.inputs, *model.undeclared):
        yield f"The input {MEMORY_IN} is missing, though memory_size is {size}."
    if size > 0 and MEMORY_OUT not in model.outputs:
        yield f"The output {MEMORY_OUT} is missing, though memory_size is {size}."
    fits = ((1, size), (size,)) if model.version == 2 else ((1, size),)
    if size and MEMORY_IN in model.inputs and model.row_shape(MEMORY_IN) not in fits:
        yield f"The input {MEMORY_IN} takes {model.row_shape(MEMORY_IN)}. It must take (1, {size})."


def _trials(model: Model) -> Iterator[str]:
    """Declared output shapes cannot be trusted, so look at real ones."""
    if model.undeclared:
        return
    continuous, branches = model.actions.continuous, model.actions.branches
    rows = {
        **dict.fromkeys(CONTINUOUS[:2], (continuous,)),
        **dict.fromkeys(DISCRETE[:2], (sum(branches) if model.version == 2 else len(branches),)),
        MEMORY_OUT: model.row_shape(MEMORY_IN) if model.memory else (0,),
    }
    for count in (1, 3):
        try:
            outputs = model.trial(count)
        except RunError as error:
            yield f"It does not run on a batch of {count}: {error}."
            return
        wrong = [
            f"The output {name} has shape {outputs[name].shape} for a batch of {count}. "
            f"It must be {(count, *row)}."
            for name, row in rows.items()
            if name in outputs and 0 not in row and outputs[name].shape != (count, *row)
        ]
        if wrong:
            yield from wrong
            return


def _notes(model: Model, oldest_package: int) -> Iterator[str]:
    if model.version == 2 and not model.number("memory_size"):
        yield (
            "It follows the old contract (version_number 2), which joins vector sensors and gives "
            "log-probabilities for discrete actions. ML-Agents 2.x to 4.x still run it."
        )
    if oldest_package < 3:
        yield from map(_for_barracuda_only, model.barracuda_buffers)
    if model.weight_files:
        names = ", ".join(map(str, model.weight_files))
        yield f"Its weights are in {names}. In Unity, put that beside the model, under that name."
    if _remembers_a_terminal(model):
        yield (
            "Unity runs a model on zeros at an episode's end, and this one then keeps a memory. "
            "Unless the next decision comes in the same step, the next episode starts from that "
            "memory, where in training it started from zeros."
        )
    heads = [head for head in HEADS if head.plain in model.outputs]
    if absent := [head.deterministic for head in heads if head.deterministic not in model.outputs]:
        yield f"It has no {' or '.join(absent)}, so leave Deterministic Inference unticked."
    opset = model.opset or 0
    if opset > _LAST_OPSET and oldest_package >= 3:
        yield (
            f"It has opset {opset}. Unity's manual promises opsets above {_LAST_OPSET} only from "
            f"Sentis 2.6, and earlier engines may import them. {_OPSET_9}"
        )
    elif _FIRST_OPSET <= opset <= _LAST_OPSET and opset != _contract.OPSET:
        yield f"It has opset {opset}. Unity's own models have opset 9, which is the best tried."


def _remembers_a_terminal(model: Model) -> bool:
    if not model.number("memory_size"):
        return False
    try:
        return not np.allclose(model.trial(1)[MEMORY_OUT], 0)
    except (RunError, KeyError, TypeError):  # each of which is among the problems
        return False
