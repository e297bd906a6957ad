"""The plot that `inspect` draws of a recording."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from unitybridge._cli.output import printable, save_figure
from unitybridge._cli.recorded_episodes import RecordedEpisode
from unitybridge._values.errors import needs_extra

with needs_extra("plot", "--plot"):
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator


def save(episodes: Sequence[RecordedEpisode], number: int, path: Path, title: str) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    rewards, returns = figure.subplots(1, 2)
    rewards.plot(episodes[number].rewards, "o-", markersize=4)
    rewards.set(title=f"Rewards of episode {number}", xlabel="step", ylabel="reward")
    behaviors = sorted({each.behavior for each in episodes})
    for behavior in behaviors:
        own = [
            at for at, each in enumerate(episodes) if each.behavior == behavior and each.finished
        ]
        returns.plot(own, [sum(episodes[at].rewards) for at in own], "o", markersize=4)
    returns.set(title="Return of each finished episode", xlabel="episode", ylabel="return")
    for label in returns.legend(returns.lines, list(map(printable, behaviors))).get_texts():
        label.set_parse_math(False)
    for axes in (rewards, returns):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    save_figure(figure, path)
