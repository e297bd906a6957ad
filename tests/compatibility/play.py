"""Plays cases with whichever `unitybridge` is on the path, and prints what happened as JSON.

python -m compatibility.play COUNT FRONT...
"""

import contextlib
import json
import sys
import warnings
from collections.abc import Mapping

import numpy as np

import unitybridge
from compatibility.cases import draw_case, sources
from compatibility.drivers import DRIVERS

COUNTS = ("begun", "finished", "aborted", "phantoms", "resets", "relaunches", "messages")
COUNTS += ("early_decisions",)
COLUMNS = (
    "episode player agent kind obs reward group_reward group truncated action_mask waiting info"
)
STOCK_COLUMNS = "obs reward agent_id action_mask interrupted group_id group_reward"


def plain(value):
    """Types count too, so an array keeps its dtype."""
    if isinstance(value, unitybridge.Steps):
        return {name: plain(getattr(value, name)) for name in COLUMNS.split()}
    if hasattr(value, "agent_id"):
        return {name: plain(getattr(value, name, None)) for name in STOCK_COLUMNS.split()}
    if hasattr(value, "dtype"):
        return {str(value.dtype): plain(value.tolist())}
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value


def play(case):
    """An entry for each call, up to the first error that the run cannot go on from."""
    players, entries, seen, driver = sources(case), [], {}, None
    rng = np.random.default_rng(case["number"])
    with contextlib.ExitStack() as stack:
        for call in ["open", *case["calls"]]:
            entry = {"call": call, "error": None}
            entries.append(entry)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                try:
                    if driver is None:
                        driver = DRIVERS[case["front"]](case, players, rng)
                        stack.callback(driver.env.close)
                    else:
                        entry["returned"] = plain(driver.call(call))
                except unitybridge.BridgeError as error:
                    entry |= {"error": type(error).__name__, "text": str(error)}
            stats = driver and driver.env.stats
            if driver is None or entry["error"] not in (None, "UsageError", "StockActionError"):
                break
            entry["warnings"] = sum(each.category is unitybridge.BridgeWarning for each in caught)
            entry["stats"] = {name: getattr(stats, name) for name in COUNTS}
            entry["game"] = [news(log, seen) for player in players for log in player.logs]
    return entries


def news(log, seen):
    """What the game has seen since the last call."""
    events = list(log.events)
    start, seen[id(log)] = seen.get(id(log), 0), len(events)
    return plain(events[start:])


if __name__ == "__main__":
    for front in sys.argv[2:]:
        for number in range(int(sys.argv[1])):
            print(json.dumps(play(draw_case(front, number))))
