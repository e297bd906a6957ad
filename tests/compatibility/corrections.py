"""The deliberate differences from the released commit. Each docstring gives the reason.

A correction is asked about the first call of a case in which the two runs differ. It gets the case,
and the entries of the released run and of today's, up to and including that call.
"""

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
