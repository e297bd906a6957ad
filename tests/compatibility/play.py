"""Plays cases with whichever `unitybridge` is on the path, and prints what happened as JSON.

python -m compatibility.play COUNT CALLS FRONT...

CALLS is `plain` for a loop that resets only after an end, or `drawn` for any calls.
"""

import contextlib
import inspect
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
WITHDRAWN_ADVICE = "This loop keeps resetting after one action"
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
            texts = [str(w.message) for w in caught if w.category is unitybridge.BridgeWarning]
            entry["warnings"] = sum(not text.startswith(WITHDRAWN_ADVICE) for text in texts)
            entry["stats"] = {name: getattr(stats, name) for name in COUNTS}
            entry["game"] = [news(log, seen) for player in players for log in player.logs]
    return entries


def news(log, seen):
    """What the game has seen since the last call."""
    events = list(log.events)
    start, seen[id(log)] = seen.get(id(log), 0), len(events)
    return plain(events[start:])


def upgraded(case, calls):
    """The case with the changelog's upgrade steps. A plain loop needs no `quick_reset`."""
    if calls == "plain":
        case["calls"][1:] = ["step"] * 30
    if case["front"] not in ("pool", "wrap"):
        case["options"] |= {"group_reward_weight": 0}
    if "quick_reset" in inspect.signature(unitybridge.AgentPool).parameters:
        case["options"] |= {"quick_reset": calls != "plain", "actions_between_decisions": False}
    return case


if __name__ == "__main__":
    count, calls, *fronts = sys.argv[1:]
    for front in fronts:
        for number in range(int(count)):
            print(json.dumps(play(upgraded(draw_case(front, number), calls))))
