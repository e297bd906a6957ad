"""The timeline that `check` draws: each agent's decisions and ends, message by message."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import Any, Final

from unitybridge._cli import check_timing as timing
from unitybridge._cli.output import printable, save_figure
from unitybridge._cli.play import PlayedRow, Run
from unitybridge._values.errors import needs_extra
from unitybridge._values.steps import StepKind

with needs_extra("plot", "--plot"):
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

_MOST_LANES: Final = 24
_FEWEST_MESSAGES: Final = 30
_EPISODES_SHOWN: Final = 3
_LONGEST_LABEL: Final = 48
_END_OFFSET: Final = 0.3  # an end is drawn before the first decision that shares its message
_FIRST, _MID, _LAST, _ = StepKind
_EARLY_REWARD: Final = attrgetter("reward_before_start")
_SYMBOLS: Final[list[tuple[str, Callable[[PlayedRow], object], dict[str, Any]]]] = [
    ("first decision", lambda row: row.kind is _FIRST, {"marker": ">", "color": "C2", "ms": 7}),
    ("decision", lambda row: row.kind is _MID, {"marker": "o", "color": "C0", "ms": 4}),
    (
        "terminated",
        lambda row: row.kind is _LAST and not row.truncated,
        {"marker": "X", "color": "k"},
    ),
    ("truncated", lambda row: row.truncated, {"marker": "s", "color": "C1"}),
    ("reward before the first action", _EARLY_REWARD, {"marker": "o", "color": "C3", "ms": 13}),
]


def save(run: Run, path: Path, title: str) -> None:
    span = _span(run)
    rows = [row for row in run.rows if row.message <= span]
    names = {(row.behavior, row.agent): row.info.get("agent_name") for row in reversed(rows)}
    lanes = {key: lane for lane, key in enumerate(sorted(names)[:_MOST_LANES])}
    rows = [row for row in rows if (row.behavior, row.agent) in lanes]
    labels = [_label(*key, names[key]) for key in lanes]
    figure = Figure(figsize=(13, 2.4 + 0.35 * len(lanes)), layout="constrained")
    axes = figure.subplots()
    _draw(axes, rows, lanes, span)
    if phantoms := [message for message in run.phantoms if message <= span]:
        axes.plot(phantoms, [len(lanes)] * len(phantoms), "D", color="C4", label="phantom end")
        labels.append("dropped")
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlim=(0.3, span + 0.7), ylim=(max(len(labels), 1) - 0.4, -0.6))
    axes.set_xlabel(f"message from Unity (the first {span:,} of {run.stats.messages:,})")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    some = f", for {len(lanes)} of {len(names)} agents" if len(names) > len(lanes) else ""
    axes.set_title(f"Decisions and ends in {_shortened(title)}{some}", parse_math=False)
    if rows:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, labelspacing=0.8)
    save_figure(figure, path)


def _span(run: Run) -> int:
    """Enough messages for a few episodes, and no more, so that the symbols stay apart."""
    lengths = [e.last.message - e.first.message for e in timing.episodes(run.rows) if e.last]
    wanted = _EPISODES_SHOWN * median(lengths) if lengths else 0
    return min(run.stats.messages, max(_FEWEST_MESSAGES, round(wanted)))


def _draw(
    axes: Any, rows: Sequence[PlayedRow], lanes: dict[tuple[str, int], int], span: int
) -> None:
    for each in timing.episodes(rows):
        lane = lanes[each.first.behavior, each.first.agent]
        end = _place(each.last) if each.last else span + 0.5
        axes.hlines(lane, each.first.message, end, color="0.85", linewidth=9, zorder=1)
    for label, applies, style in _SYMBOLS:
        if chosen := list(filter(applies, rows)):
            places = (
                [_place(row) for row in chosen],
                [lanes[row.behavior, row.agent] for row in chosen],
            )
            fill = "none" if applies is _EARLY_REWARD else "full"
            axes.plot(*places, linestyle="", label=label, fillstyle=fill, **style)


def _place(row: PlayedRow) -> float:
    return row.message - _END_OFFSET * (row.kind is _LAST)


def _label(behavior: str, agent: int, name: str | None) -> str:
    return _shortened(printable(f"{name or behavior}, agent {agent}"))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else "..." + text[3 - _LONGEST_LABEL :]
