"""Finds the one agent or group whose episodes are far from the others'."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Final

from unitybridge._cli.check_statistics import far_apart
from unitybridge._cli.check_timing import PlayedEpisode

_FEWEST_AGENTS: Final = 3  # of two, neither is the odd one
_FEWEST_OTHER_EPISODES: Final = 30
_ENDLESS_FACTOR: Final = 10


def find(episodes: Sequence[PlayedEpisode]) -> str | None:
    """Say who is odd, and how. A group counts as one, since its members may have roles."""
    owners: defaultdict[str, list[PlayedEpisode]] = defaultdict(list)
    for each in episodes:
        row = each.first
        owners[f"group {row.group}" if row.group else f"agent {row.agent}"].append(each)
    if len(owners) < _FEWEST_AGENTS:
        return None
    odd = _endless(owners) or _unlike(owners, "decisions") or _unlike(owners, "total_reward")
    if odd is None:
        return None
    owner, how = odd
    info = owners[owner][0].first.info
    name = info.get("arena") or info.get("agent_name")
    return f"{owner}{f' ({name})' if name else ''} is unlike the others: {how}"


def _endless(owners: Mapping[str, Sequence[PlayedEpisode]]) -> tuple[str, str] | None:
    longest = {owner: max(each.decisions for each in own) for owner, own in owners.items()}
    *_, second, owner = sorted(longest, key=longest.__getitem__)
    other_episodes = sum(map(len, owners.values())) - len(owners[owner])
    own, usual = longest[owner], longest[second]
    if own <= _ENDLESS_FACTOR * usual or other_episodes < _FEWEST_OTHER_EPISODES:
        return None
    return owner, f"an episode ran for {own:,} decisions, and theirs for {usual:,} at most"


def _unlike(owners: Mapping[str, Sequence[PlayedEpisode]], measure: str) -> tuple[str, str] | None:
    """The one whose mean is farthest from the median, if few others are nearly as far."""
    samples = {owner: values for owner, own in owners.items() if (values := _by_end(own, measure))}
    if len(samples) < _FEWEST_AGENTS:
        return None
    middle = median(map(fmean, samples.values()))
    distances = {owner: abs(fmean(values) - middle) for owner, values in samples.items()}
    owner = max(distances, key=distances.__getitem__)
    far = [each for each, distance in distances.items() if distance >= distances[owner] / 2]
    rest = [value for each, values in samples.items() if each not in far for value in values]
    if len(far) > max(1, len(samples) / 4) or not far_apart(samples[owner], rest, share=0.5, z=4.5):
        return None
    word = "length" if measure == "decisions" else "return"
    return owner, f"its mean {word} is {fmean(samples[owner]):.4g}, and theirs is {fmean(rest):.4g}"


def _by_end(episodes: Sequence[PlayedEpisode], measure: str) -> list[float]:
    """Members that end together give one value, since they are not independent."""
    ends: defaultdict[int, list[float]] = defaultdict(list)
    for each in episodes:
        if each.last:
            ends[each.last.message].append(getattr(each, measure))
    return [fmean(values) for values in ends.values()]
