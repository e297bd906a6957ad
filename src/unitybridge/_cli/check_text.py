"""The report of `check`, in plain words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from unitybridge._cli.inspect_text import actions, bullets, table
from unitybridge._cli.output import printable

_DECIDE: Final = {
    "together": "all in the same messages",
    "changing": "all in the same messages, but agents come and go",
    "turns": "one after another",
    "apart": "at different times",
    None: "never",
}
_RESULTS: Final = {
    "found": "Found something: see below.",
    "not_found": "Found nothing.",
    "inconclusive": "Cannot conclude.",
    "skipped": "Left out.",
}


def lines(report: Mapping[str, Any], plot: Path | None) -> Iterator[str]:
    length = f"{report['messages']:,} messages{', until Ctrl-C' * report['interrupted']}"
    yield f"Played {report['source']} with random actions: {length}."
    for name, facts in report["behaviors"].items():
        yield from ("", f"Behavior {name}")
        yield from table([[printable(cell) for cell in row] for row in _behavior(facts)])
    yield from ("", "Player")
    yield from table(list(_player(report)))
    yield from _experiments(report["experiments"])
    yield from _findings(report)
    if plot is not None:
        yield from ("", f"The timeline is in {plot}.")
    yield from _advice(report["advice"])


def _behavior(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    sensors = [_sensor(each) for each in facts["observations"]] or ["nothing"]
    yield from zip(["observes", *[""] * len(sensors)], sensors, strict=False)
    yield "actions", actions(**facts["actions"])
    ids, at_once = facts["agents"]["ids"], facts["agents"]["at_once"]
    yield "agents", f"{ids:,}" if ids == at_once else f"up to {at_once:,} at once, with {ids:,} ids"
    if groups := facts["groups"]:
        size = f"{groups['most_members']:,} member{'s' * (groups['most_members'] > 1)}"
        paid = "a group reward" if groups["pay_reward"] else "no group reward so far"
        yield "groups", f"{groups['at_once']:,}, of up to {size}, with {paid}"
    if facts["decide"] != "one":
        yield "they decide", _DECIDE[facts["decide"]]
    yield from _episodes(facts["episodes"])
    if (rewards := facts["rewards"])["steps"]:
        yield "rewards", _rewards(rewards)
    early = facts["rewards_before_start"]
    how_many = f"in {early['episodes']:,} episodes, {early['mean'] or 0:.4g} on average"
    yield "early reward", f"{how_many if early['episodes'] else 'none'} before the first action"


def _sensor(sensor: Mapping[str, Any]) -> str:
    image = f", an image in {sensor['image'].upper()} order" if sensor["image"] else ""
    span = "" if sensor["min"] is None else f", from {sensor['min']:.4g} to {sensor['max']:.4g}"
    return f"{sensor['name']}: {tuple(sensor['shape'])} {sensor['dtype']}{image}{span}"


def _rewards(rewards: Mapping[str, Any]) -> str:
    if not rewards["nonzero"]:
        return f"none in {rewards['steps']:,} steps"
    return (
        f"in {rewards['nonzero']:,} of {rewards['steps']:,} steps, from {rewards['min']:.4g} to "
        f"{rewards['max']:.4g}, with a mean of {rewards['mean']:.4g} (SD {rewards['std']:.2g})"
    )


def _episodes(ends: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if not ends["finished"]:
        yield "episodes", f"none ended in {ends['longest_unfinished']:,} decisions"
        return
    fewest, most = ends["fewest_decisions"], ends["most_decisions"]
    length = f"{fewest:,} to {most:,}" if fewest < most else f"{most:,}"
    yield (
        "episodes",
        f"{ends['finished']:,} ended, each of {length} decision{'s' * (most > 1)}, "
        f"with a mean return of {ends['mean_return']:.4g} (SD {ends['std_return']:.2g})",
    )
    if ends["longest_unfinished"] > most:
        yield "", f"one had not ended after {ends['longest_unfinished']:,} decisions"
    ways = {"terminated": "EndEpisode, or disabled", "truncated": "Max Step, or interrupted"}
    yield "they end", ", ".join(f"{ends[key]:,} {key} ({ways[key]})" for key in ways if ends[key])
    if ends["labels"]:
        yield "", ", ".join(f"{count:,} as {label!r}" for label, count in ends["labels"].items())
    if lone := ends["ends_without_decision"]:
        yield "", f"{lone:,} between decisions, where a stock step() returns no decision"
    else:
        yield "", "each in a message that has a decision too"


def _player(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "ML-Agents", report["ml_agents"] or "unknown"
    if package := report["package"]:
        counts = package["episode_agents"], package["episode_hooks"]
        yield "Unity package", "found: {} with EpisodeAgent, {} with EpisodeHooks".format(*counts)
    else:
        yield "Unity package", "not found; it is optional, and adds seeds and restarts by episode"
    yield "phantoms", f"{report['phantoms']:,} (episodes that ended before their first action)"
    if report["exceptions"] is None:
        yield "exceptions", "not known; look at the Editor's Console"
    else:
        yield "exceptions", f"{sum(each['count'] for each in report['exceptions']):,} in its log"
    time = report["time"]
    yield "start", f"{time['start_seconds']:.1f} s to the first decision"
    if (spent := time["player_seconds"] + time["bridge_seconds"]) and report["messages"] > 1:
        share = time["player_seconds"] / spent
        yield (
            "each message",
            f"{1000 * spent / report['messages']:.3g} ms: {share:.0%} waiting for the player, "
            f"{1 - share:.0%} in unitybridge",
        )


def _experiments(experiments: Mapping[str, Any]) -> Iterator[str]:
    results = list(experiments.values())
    if all(each["result"] == "skipped" for each in results):
        yield from ("", f"No experiments were run. {results[0]['reason']}")
        return
    yield from ("", "Experiments, each with a new launch")
    texts = (f"{_RESULTS[each['result']]} {each['reason'] or ''}" for each in results)
    yield from table([(each["tried"], text) for each, text in zip(results, texts, strict=True)])


def _findings(report: Mapping[str, Any]) -> Iterator[str]:
    for level, heading in (("note", "Notes"), ("problem", "Problems")):
        texts = [each["text"] for each in report["findings"] if each["level"] == level]
        yield from bullets(heading, [printable(text.partition("\n")[0]) for text in texts])
    if report["error"]:
        yield from (f"    {line}" for line in report["error"]["text"].split("\n")[1:])
    if report["ok"]:
        yield from ("", "No problems found.")


def _advice(advice: Mapping[str, Any]) -> Iterator[str]:
    yield from ("", "In Python")
    yield from (f"  {line}" for line in advice["imports"])
    if other := advice["alternative"]:
        yield from _comment(other["why"])
        yield f"  # {other['python']}"
    yield from _comment(advice["why"])
    yield f"  {advice['python']}"


def _comment(text: str) -> list[str]:
    return ["", *(f"  # {line}" for line in text.split("\n"))]
