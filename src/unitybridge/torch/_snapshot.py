"""A copy of a policy, which can act while the original learns."""

from __future__ import annotations

import copy
import inspect
import random
from collections.abc import Iterator, Mapping
from typing import Any, Final, TypeVar

import numpy as np
import torch

from unitybridge._values.errors import UsageError

T = TypeVar("T")

_GENERATORS: Final = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def snapshot(policy: T) -> T:
    """A deep copy, but for random generators, whose copies would draw the same noise each time."""
    replacements: dict[int, Any] = {}
    for each in _reachable(getattr(policy, "__self__", policy)):
        if isinstance(each, _GENERATORS):
            replacements[id(each)] = each
        elif isinstance(each, torch.Tensor) and not each.is_leaf:
            # Torch refuses to copy the result of a forward pass, as in a kept distribution.
            replacements[id(each)] = each.detach().clone()
    try:
        return copy.deepcopy(policy, replacements)
    except (TypeError, RuntimeError) as error:
        raise UsageError(
            f"The policy cannot be copied for the background: {error}. Keep that object out of "
            "the module, or collect without in_background()."
        ) from error


def _reachable(root: Any) -> Iterator[Any]:
    """Each object that this one holds, through containers and attributes."""
    seen, stack = set[int](), [root]
    while stack:
        each = stack.pop()
        if id(each) in seen or inspect.isclass(each) or inspect.ismodule(each):
            continue
        seen.add(id(each))
        yield each
        if isinstance(each, Mapping):
            stack += each.values()
        elif isinstance(each, list | tuple | set):
            stack += each
        stack += getattr(each, "__dict__", {}).values()
