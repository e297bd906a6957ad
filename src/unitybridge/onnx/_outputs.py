"""The forms in which a policy may give its actions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, distributions

from unitybridge._values.errors import UsageError


class Continuous(NamedTuple):
    """Actions are `squash(mean + deviation * noise)`. Without a deviation nothing is drawn."""

    mean: Tensor
    deviation: Tensor | None
    squash: Callable[[Tensor], Tensor]


class Discrete(NamedTuple):
    """Scores for all choices end to end, or else the indices that the policy chose itself."""

    scores: Tensor | None
    chosen: Tensor | None
    drawn: bool


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{str(value.dtype).removeprefix('torch.')}{[int(size) for size in value.shape]}"
    if isinstance(value, Mapping):
        items = (f"{key!r:.80}: {describe(part)}" for key, part in islice(value.items(), 12))
        return f"{{{', '.join(items):.600}}}"
    if isinstance(value, tuple | list):
        return f"({', '.join(map(describe, value[:12])):.600})"
    return f"a {type(value).__name__}"


def split(output: Any, has_continuous: bool, has_discrete: bool) -> tuple[Any, Any]:
    keys = ["continuous"] * has_continuous + ["discrete"] * has_discrete
    if isinstance(output, Mapping) and all(key in output for key in keys):
        return output.get("continuous"), output.get("discrete")
    if len(keys) == 2:
        _refuse(output, "a dict with the keys 'continuous' and 'discrete'")
    return output, output


def continuous(output: Any, rows: int, width: int) -> Continuous:
    transforms: list[Any] = []
    base = output
    while isinstance(base, distributions.Independent | distributions.TransformedDistribution):
        transforms[:0] = getattr(base, "transforms", ())
        base = base.base_dist
    mean, deviation = (base.loc, base.scale) if type(base) is distributions.Normal else (base, None)
    if width == 1 and base is output and deviation is None and _is_floats(mean, rows):
        mean = mean.reshape(-1, 1)
    if not _is_floats(mean, rows, width):
        _refuse(output, f"the actions as float32[{rows}, {width}], or a Normal of that shape")

    def squash(action: Tensor) -> Tensor:
        for transform in transforms:
            action = transform(action)
        return action

    return Continuous(mean, deviation, squash)


def discrete(output: Any, rows: int, choices: Sequence[int]) -> Discrete:
    if isinstance(output, Tensor) and output.dtype in (torch.int64, torch.int32):
        shape = tuple(map(int, output.shape))
        if shape == (rows, len(choices)) or (shape == (rows,) and len(choices) == 1):
            return Discrete(None, output.reshape(-1, len(choices)).long(), drawn=False)
    parts = list(output) if isinstance(output, tuple | list) else [output]
    drawn = all(isinstance(part, distributions.Categorical) for part in parts)
    parts = [part.logits for part in parts] if drawn else parts
    # One distribution over all branches end to end would be no choice for each.
    widths = [sum(choices)] if len(parts) == 1 and not drawn else choices
    if len(parts) == 1 and _is_floats(parts[0], rows, len(choices), *set(choices)):
        # Branches of one size, on their own axis.
        parts, widths = [parts[0].reshape(-1, sum(choices))], [sum(choices)]
    if len(parts) != len(widths) or not all(map(_is_floats, parts, [rows] * len(parts), widths)):
        _refuse(
            output,
            f"a score for each choice of the branches {list(choices)}, as float32[{rows}, "
            f"{sum(choices)}], or one tensor or Categorical for each branch",
        )
    return Discrete(parts[0] if len(parts) == 1 else torch.cat(parts, 1), None, drawn)


def _is_floats(value: Any, *shape: int) -> bool:
    return (
        isinstance(value, Tensor)
        and value.dtype == torch.float32
        and tuple(map(int, value.shape)) == shape
    )


def _refuse(output: Any, wanted: str) -> NoReturn:
    message = f"The policy returned {describe(output)}, and this env needs {wanted}."
    if isinstance(output, tuple | list | Mapping) and len(output):
        key = next(iter(output)) if isinstance(output, Mapping) else 0
        message += (
            " If that is one of its parts, export a function that picks it out, such as "
            f"lambda obs: policy(obs)[{key!r:.80}]."
        )
    raise UsageError(message)
