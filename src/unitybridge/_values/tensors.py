"""Takes PyTorch's tensors where arrays are expected, without importing PyTorch."""

from __future__ import annotations

from typing import Any


def without_tensors(value: Any) -> Any:
    """Turn a tensor on any device into an array, also inside lists and tuples."""
    if isinstance(value, list | tuple):
        return [without_tensors(each) for each in value]
    if not hasattr(value, "detach"):
        return value
    is_known_to_numpy = str(value.dtype) != "torch.bfloat16"
    return (value if is_known_to_numpy else value.float()).detach().cpu().numpy()
