"""The plot that `inspect` draws of a demonstration."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Final

import numpy as np

from unitybridge._cli.inspect_demo import ENDINGS, action_parts, endings
from unitybridge._cli.output import save_figure
from unitybridge._values.errors import UsageError, needs_extra
from unitybridge._values.steps import Array
from unitybridge.demo import Demo

with needs_extra("plot", "--plot"):
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter

_COLORS: Final = ("C0", "C1", "gray")
_MOST_CURVES: Final = 200
_MOST_LABELS: Final = 24


def save(demo: Demo, path: Path, title: str) -> None:
    if not len(demo):
        raise UsageError("The demonstration has no transition, so there is nothing to plot.")
    continuous, discrete = action_parts(demo)
    lower = ["continuous"] * bool(continuous.size) + ["discrete"] * bool(discrete.size)
    layout: Any = [["returns", "rewards"], *([[lower[0], lower[-1]]] if lower else [])]
    figure = Figure(figsize=(11, 3.5 * len(layout)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplot_mosaic(layout)
    _returns(axes["returns"], demo)
    _rewards(axes["rewards"], demo)
    if continuous.size:
        _continuous(axes["continuous"], continuous)
    if discrete.size:
        _discrete(axes["discrete"], discrete, demo._spec.actions.branches)
    save_figure(figure, path)


def _returns(axes: Any, demo: Demo) -> None:
    ends, returns = endings(demo), demo.returns
    for ending in np.unique(ends):
        (episodes,) = np.nonzero(ends == ending)
        axes.vlines(episodes, 0, returns[episodes], color=_COLORS[ending], alpha=0.4)
        axes.plot(episodes, returns[episodes], "o", color=_COLORS[ending], label=ENDINGS[ending])
    axes.set(title="Return of each episode", xlabel="episode", ylabel="return")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()


def _rewards(axes: Any, demo: Demo) -> None:
    episodes = np.split(demo.reward, np.cumsum(np.bincount(demo.episode))[:-1])
    for rewards, ending in list(zip(episodes, endings(demo), strict=True))[:_MOST_CURVES]:
        total = np.cumsum([0, *rewards])
        axes.plot(total, "o-", markevery=[-1], markersize=4, color=_COLORS[ending], alpha=0.6)
    which = "each episode" if len(episodes) <= _MOST_CURVES else f"the first {_MOST_CURVES}"
    axes.set(title=f"Reward so far, in {which}", xlabel="step", ylabel="sum of rewards")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _continuous(axes: Any, actions: Array) -> None:
    """A histogram for each action, side by side, so that a key press shows as well as a stick."""
    limit = max(1.0, float(np.abs(actions).max()))
    edges = np.linspace(-1.05, 1.05, 22) * limit
    shares = np.stack([np.histogram(column, edges)[0] for column in actions.T], 1) / len(actions)
    mesh = axes.pcolormesh(np.arange(actions.shape[1] + 1) - 0.5, edges, shares, cmap="Blues")
    axes.figure.colorbar(mesh, ax=axes, label="share of steps", format=PercentFormatter(1))
    axes.set(title="Continuous actions", xlabel="action", ylabel="value")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _discrete(axes: Any, actions: Array, branches: tuple[int, ...]) -> None:
    places: list[int] = []
    for index, size in enumerate(branches):
        start = sum(branches[:index]) + index
        chosen, counts = np.unique(actions[:, index], return_counts=True)
        axes.bar(start + chosen, counts / len(actions), label=f"branch {index}")
        places += range(start, start + size)
    if len(places) <= _MOST_LABELS:
        axes.set_xticks(places, [choice for size in branches for choice in range(size)])
    axes.set(title="Discrete actions", xlabel="choice", ylabel="share of steps")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if 1 < len(branches) <= 10:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
