"""What `inspect` says of a demonstration."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import numpy as np

from unitybridge._cli import inspect_text as text
from unitybridge._values.errors import BridgeWarning, UsageError
from unitybridge._values.steps import Array
from unitybridge.demo import Demo, read

ENDINGS: Final = ("terminated", "truncated", "unfinished")
_BARS: Final = 10
_BAR_WIDTH: Final = 40


def describe(path: Path, **options: Any) -> tuple[Demo, list[str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", BridgeWarning)
        try:
            demo = read(path, raw_order="hwc", **options)  # nothing shown depends on that order
        except UsageError as error:
            raise UsageError(text.with_flags(str(error))) from error
    doubts = [text.with_flags(str(w.message)) for w in caught if w.category is BridgeWarning]
    kind = "a folder of demonstrations" if path.is_dir() else "a demonstration"
    lines = [f"{path}: {kind} of {demo.behavior}", *_spaces(demo), *_episodes(demo)]
    return demo, [*lines, *text.bullets("Warnings", doubts)]


def endings(demo: Demo) -> Array:
    """For each episode, its index in ENDINGS."""
    last = np.cumsum(np.bincount(demo.episode)) - 1
    return np.select([demo.terminated[last], demo.truncated[last]], [0, 1], 2)


def action_parts(demo: Demo) -> tuple[Array, Array]:
    """The continuous and the discrete actions, each as (transitions, width)."""
    spec = demo._spec.actions
    parts = []
    for key, width in (("continuous", spec.continuous), ("discrete", len(spec.branches))):
        part = demo.action[key] if isinstance(demo.action, dict) else demo.action
        parts.append(part.reshape(-1, width) if width else np.zeros((len(demo), 0)))
    return parts[0], parts[1]


def _spaces(demo: Demo) -> Iterator[str]:
    yield from ("", "Observations")
    rows = []
    for sensor in demo._spec.observed:
        values = demo.obs[sensor.key] if isinstance(demo.obs, dict) else demo.obs
        rows.append((sensor.key, sensor.dtype, str(list(sensor.shape)), _range(values)))
    yield from text.table(rows or [("none",)])
    yield from ("", f"Actions: {demo.action_space}")
    continuous, discrete = action_parts(demo)
    uses = [("continuous", _range(continuous))] if continuous.size else []
    for index, size in enumerate(demo._spec.actions.branches if len(demo) else ()):
        shares = np.bincount(discrete[:, index], minlength=size) / len(demo)
        shown = sorted(np.argsort(-shares, kind="stable")[:8])
        each = "  ".join(f"{choice}: {shares[choice]:.0%}" for choice in shown)
        uses.append((f"branch {index}", each + ("  (the commonest)" if size > 8 else "")))
    if demo.action_mask is not None and not demo.action_mask.all():
        uses.append(("masked", f"on {np.mean(~demo.action_mask.all(axis=1)):.0%} of the steps"))
    yield from text.table(uses)


def _episodes(demo: Demo) -> Iterator[str]:
    returns, lengths = demo.returns, np.bincount(demo.episode)
    yield from ("", f"Episodes: {len(returns):,}, with {len(demo):,} transitions")
    if not len(demo):
        return
    counts = zip(np.bincount(endings(demo), minlength=3), ENDINGS, strict=True)
    rows = [
        ("endings", ", ".join(f"{count:,} {name}" for count, name in counts if count)),
        ("length", _spread(lengths)),
        ("return", _spread(returns)),
    ]
    if other := demo._other_rewards.sum(dtype=np.float64):  # Unity's own mean counts these
        rows.append(("left out", f"{other:.4g} of reward, which followed no recorded action"))
    yield from text.table(rows)
    if len(returns) > 1:
        yield from ("", "Episodes by return")
        yield from text.table(_histogram(returns))


def _histogram(returns: Array) -> list[tuple[str, str]]:
    values, counts = np.unique([float(f"{each:.4g}") for each in returns], return_counts=True)
    labels = [f"{value:.4g}" for value in values]
    if len(values) > _BARS:
        counts, edges = np.histogram(returns, _BARS)
        labels = [f"{edges[bar]:.4g} to {edges[bar + 1]:.4g}" for bar in range(_BARS)]
    bars = np.ceil(counts * min(1, _BAR_WIDTH / counts.max())).astype(int)
    return [
        (label, f"{'#' * bar} {count}".strip())
        for label, bar, count in zip(labels, bars, counts, strict=True)
    ]


def _spread(values: Array) -> str:
    return f"mean {values.mean():.5g}, {_range(values)}" if np.ptp(values) else f"{values[0]:.5g}"


def _range(values: Array) -> str:
    if not values.size:
        return ""
    low, high = values.min(), values.max()
    return f"from {low:.5g} to {high:.5g}" if low < high else f"always {low:.5g}"
