"""Keeps optimizers training a module whose parameters have been replaced."""

from __future__ import annotations

import gc

from torch import nn
from torch.optim import Optimizer


def replace_in_optimizers(old: list[nn.Parameter], new: list[nn.Parameter]) -> None:
    """Leave each optimizer of the `old` parameters as if it had been made with the `new` ones.

    It would otherwise go on without a word, and train nothing. A parameter does not know its
    optimizers, so only the garbage collector can list them.
    """
    replaced = set(old)
    for optimizer in [each for each in gc.get_objects() if issubclass(type(each), Optimizer)]:
        unplaced = new
        for group in getattr(optimizer, "param_groups", ()):
            held = []
            for parameter in group["params"]:
                if parameter in replaced:
                    optimizer.state.pop(parameter, None)
                    held += unplaced
                    unplaced = []
                else:
                    held.append(parameter)
            group["params"][:] = held
