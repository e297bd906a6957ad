"""The deliberate differences from the released commit. Each docstring gives the reason.

A correction is asked about the first call of a case in which the two runs differ. It gets the case,
and the entries of the released run and of today's, up to and including that call.
"""

import json
import re

CORRECTIONS = []


def correction(function):
    CORRECTIONS.append(function)
    return function


def came_back(entries):
    """Whether an agent has been disabled and enabled, which gives it a new id."""
    events = (event for entry in entries for log in entry.get("game", ()) for event in log)
    return any(kind == "timeline" and data["op"] == "enable" for kind, _, _, data in events)


def last_reset(entries):
    return next(each["call"] for each in reversed(entries) if each["call"] != "step")


@correction
def seeds_and_options_follow_an_agent_that_came_back(case, old, new):
    """They went by id, so they reached another agent, or none."""
    packaged = any(player["level"] for player in case["players"])
    return packaged and came_back(new) and last_reset(new) in ("seed", "options", "special")


@correction
def wrap_has_one_form_for_no_rows(case, old, new):
    """After a reset, a behavior with no decisions now gets the stock library's `empty` steps."""
    if case["front"] != "wrap" or not all("returned" in run[-1] for run in (old, new)):
        return False
    rows = [
        {
            name: steps
            for name, steps in run[-1]["returned"].items()
            if steps[0]["agent_id"]["int32"]
        }
        for run in (old, new)
    ]
    return rows[0] == rows[1] and old[-1]["returned"] != new[-1]["returned"]


@correction
def a_seed_that_was_ignored_is_not_called_seeded(case, old, new):
    """An unmodified build takes only its first slot's seed, but all its slots said `seeded`."""
    if case["front"] != "vector" or new[-1]["call"] != "special" or new[-1]["error"]:
        return False
    (old_obs, old_info), (new_obs, new_info) = old[-1]["returned"], new[-1]["returned"]
    rest_is_equal = old_obs == new_obs and old_info | {"seeded": 0} == new_info | {"seeded": 0}
    return rest_is_equal and old_info.get("seeded") != new_info.get("seeded")


@correction
def an_unchanged_parameter_needs_no_reset(case, old, new):
    """Its queued message brought a RESET, which began every episode a second time."""
    fewer = new[-1].get("stats", {}).get("resets") == old[-1].get("stats", {}).get("resets", 0) - 1
    return fewer and case["front"] == "pool" and new[-2]["call"] in ("options", "bad_action")


@correction
def an_early_decision_gets_zeros(case, old, new):
    """A re-enabled agent decides before the others do. That was refused, or made a short game."""
    return new[-1]["early_decisions"] > 0


@correction
def one_action_episodes_wait_for_each_other(case, old, new):
    """Under DISABLED, `EpisodeAgent`s began by themselves, and were refused if one took longer."""
    parking = any(each["level"] == 2 and len(each["agents"]) > 1 for each in case["players"])
    mode = case["front"], case["mode"], "single_step" in case["options"]
    return parking and mode == ("vector", "DISABLED", True)


@correction
def a_seed_outlives_a_crash_during_its_reset(case, old, new):
    """The new launch began without the seed and options, and `seeded` was true all the same."""
    packaged = any(player["level"] and player["crash"] for player in case["players"])
    counts = {each["stats"]["relaunches"] for each in new[-4:] if "stats" in each}
    calls = {each["call"] for each in new[-4:]}
    return packaged and len(counts) > 1 and bool(calls & {"seed", "options", "special"})


@correction
def seeds_go_by_who_the_agents_are(case, old, new):
    """In a pool, an agent's place among the seeds changed with whether it had spoken lately.

    An episode that was restarted before its first row was also called `seeded` by the reset.
    """
    if old[-1]["error"] or new[-1]["error"] or new[-1]["call"] != "step":
        return False
    runs = (json.dumps(run[-1]["returned"]) for run in (old, new))
    before, after = (re.sub(r'"(episode_seed|seeded)": \w+', "", each) for each in runs)
    return (
        case["front"] == "pool" and before == after and old[-1]["returned"] != new[-1]["returned"]
    )


@correction
def an_agent_that_came_back_keeps_its_slot_and_name(case, old, new):
    """Under NEXT_STEP it began too soon, in another's slot. In an AEC env it took a free name."""
    if case["front"] == "aec":
        return case["players"][0]["new_ids"] and old[-1]["game"] == new[-1].get("game")
    return (case["front"], case["mode"]) == ("vector", "NEXT_STEP") and came_back(new)
