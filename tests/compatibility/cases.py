"""Draws a scene, options and a sequence of calls for a front end, all from one number."""

import random

from support.package_probe import PackageScene, scene_of
from support.probe import scene_from
from unitybridge.testing import FakePlayer

ALONE, TOGETHER, GAME, ANYHOW = "alone", "together", "game", "anyhow"
# The scenes that each front end is made for. One case in six gets another, to be refused.
FITS = {
    "env": ALONE,
    "vector": TOGETHER,
    "pool": ANYHOW,
    "wrap": ANYHOW,
    "parallel": GAME,
    "aec": GAME,
    "sb3": TOGETHER,
    "torchrl": TOGETHER,
    "rllib": ANYHOW,
}
SEVERAL_PLAYERS = ("vector", "pool", "sb3", "torchrl")
ONE_BEHAVIOR = ("env", "vector", "sb3", "torchrl")
CALLS = ["step"] * 14 + ["reset", "reset", "seed", "options", "bad_action", "special"]


def draw_case(front, number):
    rng = random.Random(f"{front} {number}")
    kind = FITS[front] if rng.random() < 5 / 6 else rng.choice([ALONE, TOGETHER, GAME, ANYHOW])
    options = rng.choice([{}, {}, {}, {"single_step": True}, {"scene_reset": True}])
    shared = {
        "branches": rng.choice([[], [], [3], [2, 3]]),
        "opponent": front in ONE_BEHAVIOR and rng.random() < 0.2,
        "level": rng.choice([0, 0, 1, 2]),
    }
    mode = rng.choice(["SAME_STEP", "SAME_STEP", "NEXT_STEP", "DISABLED"])
    if front == "vector" and mode != "SAME_STEP" and shared["level"] < 2 and kind == TOGETHER:
        kind = ALONE
    if front == "vector" and mode == "DISABLED" and shared["level"] < 2:
        kind = ALONE  # the release refused every other scene, and so has no result to compare
    count = rng.choice([1, 1, 2, 3]) if front in SEVERAL_PLAYERS else 1
    players = [_player(rng, front, kind, bool(options), **shared) for _ in range(count)]
    if "scene_reset" in options and front in ("vector", "sb3", "torchrl"):
        # The release's vector env sent a relaunched player a second RESET.
        players = [player | {"crash": None} for player in players]
    return {
        "front": front,
        "number": number,
        "options": options | ({} if front == "wrap" else {"relaunch": 1}),
        "mode": mode,
        "opponent": shared["opponent"],
        "players": players,
        "calls": ["reset", *(rng.choice(CALLS) for _ in range(30))],
    }


def scene(player):
    fields = {"max_silent_frames": 60, "timeline": {}}
    if player["crash"]:
        fields["timeline"][player["crash"]] = lambda game: game.launch or game.crash(1)
    plan = scene_of(*player["agents"], timeline=player["timeline"])
    if player["level"]:
        plan["agents"] = [{**agent, "level": player["level"]} for agent in plan["agents"]]
        return PackageScene(plan, **fields)
    return scene_from(plan, new_id_each_episode=player["new_ids"], **fields)


def sources(case):
    return [FakePlayer(scene(player), seed=0, timeout=30) for player in case["players"]]


def _player(rng, front, kind, alike, *, branches, opponent, level):
    count = 1 if kind == ALONE else rng.randint(2, 4)
    actions = {"continuous": int(not branches), "branches": branches, "masks": bool(branches)}
    common = actions | {"period": rng.choice([1, 1, 2, 5]), "group": rng.choice([-1, -1, 0])}
    alike = alike or (kind == GAME and level < 2)
    ending = _ending(rng)
    agents = [common | (ending if alike else _ending(rng)) for _ in range(count)]
    for agent in agents:
        if kind in (ALONE, ANYHOW) or (front == "aec" and level == 2):
            agent |= _rhythm(rng)
        if kind in (GAME, ANYHOW) and front not in ONE_BEHAVIOR:
            agent |= {"behavior": rng.choice(["Probe", "Probe", "Other"])}
    timeline = [entry for _ in range(rng.randint(0, 2)) for entry in _event(rng, kind, count)]
    if opponent:
        agents.append(_ending(rng) | {"behavior": "Opponent", "period": common["period"]})
    return {
        "agents": agents,
        "timeline": timeline,
        "level": level,
        "new_ids": not level and rng.random() < 0.25,
        "crash": rng.randint(8, 30) if front != "wrap" and rng.random() < 0.25 else None,
    }


def _ending(rng):
    return {
        "end_after_actions": rng.randint(1, 6),
        "end_kind": rng.choice(["end", "interrupt"]),
        "end_delay_frames": rng.choice([0, 0, 1, 3]),
        "end_calls": rng.choice([1, 1, 3]),
        "end_reward": rng.choice([0, 7]),
        "max_step": rng.choice([0, 0, 7]),
        "act_between": rng.random() < 0.5,
    }


def _rhythm(rng):
    period = rng.choice([0, 1, 2, 5])
    if period:
        return {"period": period, "offset": rng.randrange(period)}
    return {"period": 0, "request_on_begin": True, "request_on_action": True, "max_step": 12}


def _event(rng, kind, count):
    when = {"frame": rng.randint(2, 20), "every": rng.choice([11, 17])}
    entry = when | {"agent": rng.randrange(count)}
    choices = ["add_reward", "group_reward", "end_group"]
    if kind != GAME:
        choices += ["end", "blink", "end_in_observe"]
    match rng.choice(choices):
        case "blink":
            return [entry | {"op": "disable"}, entry | {"op": "enable"}]
        case "end_in_observe":
            late = entry | {"op": "end", "during_observe_of": count - 1}
            return [late] if entry["agent"] < count - 1 else []
        case "group_reward" | "end_group" as op:
            return [when | {"op": op, "group": 0, "value": 0.25}]
        case op:
            return [entry | {"op": op, "value": 0.5}]
