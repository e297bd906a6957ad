"""Holds all that a `UnityGroupEnv` has said to the game's own log.

It fits any scene whose observations are the stamps of `unity_examples`, and whose managers note
each group reward as theirs do.
"""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from support.unity_examples import stamp


class Told(NamedTuple):
    """One result of the env, and the actions that answered it. A reset's has no reward or flags."""

    obs: dict
    info: dict
    actions: np.ndarray
    reward: np.ndarray = None
    terminated: np.ndarray = None
    truncated: np.ndarray = None


def play(env, steps, seed=0):
    """The last result's actions are never sent."""
    env.action_space.seed(seed)
    told = [Told(*env.reset(), env.action_space.sample())]
    for _ in range(steps):
        obs, *outcome, info = env.step(told[-1].actions)
        assert obs in env.observation_space
        assert not obs["members"][~obs["alive"]].any()
        told.append(Told(obs, info, env.action_space.sample(), *outcome))
    return told


class Outcome:
    """What happened to one group between two steps."""

    def __init__(self):
        self.group_reward, self.rewards, self.ends, self.ended = 0.0, {}, [], False


class LogCheck:
    """Reads one player's log, and checks each step as the log reaches it.

    A body is (arena, member), and a group (arena, team). `team_of` gives a member's team, or None
    for one that the env does not serve.

    Attributes:
        seen: how often each case came up.
        games: each finished game's slot, return and length.
    """

    def __init__(self, told, slots, team_of):
        self.seen, self.games = Counter(), []
        self.slots_of = defaultdict(set)
        self._told, self._slots, self._team_of = told, slots, team_of
        self._steps = [max(s.step for s in self._shown(each.obs).values()) for each in told]
        self._open, self._deciding, self._owed = {}, {}, {}  # by body; the first has its place
        self._outcomes, self._totals = defaultdict(Outcome), defaultdict(lambda: [0.0, 0])
        self._bodies, self._decided, self._parked, self._at = {}, set(), set(), 0

    def read(self, log):
        events = log.events
        self._parked = {each.agent for each in events if each.kind == "member_begin"}
        for (kind, _, agent, data), following in itertools.pairwise(events):
            if kind == "disconnect":
                break
            if kind == "action" and self._deciding:
                self._check_step()
            if kind in ("decision", "terminal") and agent not in self._parked:
                body = self._bodies[agent] = stamp(data["observation"])[:2]
                if self._team_of(body[1]) is not None:
                    getattr(self, f"_{kind}")(body, data, following.data.get("reason"))
            elif kind == "member_begin":
                self._parked.discard(agent)
            elif kind == "member_end":
                self._parked.add(agent)
            elif kind == "action" and self._bodies.get(agent) in self._owed:
                assert list(data["discrete"]) == [self._owed.pop(self._bodies[agent])]
            elif kind == "group_reward" and self._members(group := tuple(data["key"][:2])):
                self._outcomes[group].group_reward += data["value"]
        self._check_step()
        assert self._at == len(self._told)
        return self

    def _decision(self, body, data, _):
        if stamp(data["observation"]).step == self._steps[self._at]:
            self._deciding[body] = data
        else:  # only an agent that has just been enabled may decide outside a step
            assert data["id"] not in self._decided
            self._owed[body] = 0
            self.seen["early"] += 1
        self._decided.add(data["id"])

    def _terminal(self, body, data, reason):
        if body in self._open:
            group, place = self._group(body), self._open.pop(body)
            outcome = self._outcomes[group]
            outcome.rewards[place] = data["reward"]
            outcome.ends.append((place, stamp(data["observation"]), reason))
            outcome.ended = not self._members(group)

    def _check_step(self):
        told, deciding = self._told[self._at], self._deciding
        shown = self._shown(told.obs)
        places = {each[:2]: place for place, each in shown.items()}
        assert sorted(shown.values()) == sorted(stamp(d["observation"]) for d in deciding.values())
        assert self._open.items() <= places.items(), "a member has lost or changed its place"
        joined = {place for body, place in places.items() if body not in self._open}
        assert {
            p for p in map(tuple, np.argwhere(told.info["joined"])) if p[0] in self._slots
        } == joined
        for body, place in self._open.items():
            self._outcomes[self._group(body)].rewards[place] = deciding[body]["reward"]
        groups = {(self._group(body), slot) for body, (slot, _) in places.items()}
        assert len(groups) == len(dict(groups)) == len({slot for _, slot in groups})
        for group, slot in groups:
            self.slots_of[group].add(slot)
            going_on = bool(self._members(group))
            assert told.info.get("_clean_start", {slot: False})[slot] != going_on
            self.seen["joined"] += going_on and any(each[0] == slot for each in joined)
        outcomes = {next(iter(each.rewards))[0]: each for each in self._outcomes.values()}
        for slot in self._slots if self._at else ():
            self._check_outcome(told, slot, outcomes.get(slot, Outcome()))
        self._owed |= {body: told.actions[place] for body, place in places.items()}
        self._open, self._deciding, self._at = places, {}, self._at + 1
        self._outcomes.clear()

    def _check_outcome(self, told, slot, outcome):
        own = [outcome.rewards.get((slot, at), 0) for at in range(told.obs["alive"].shape[1])]
        assert told.info["member_reward"][slot].tolist() == own
        assert told.info["group_reward"][slot] == outcome.group_reward
        assert told.reward[slot] == sum(own) + outcome.group_reward
        last = [each for each in outcome.ends if each[1].step == outcome.ends[-1][1].step]
        truncated = outcome.ended and all(how in ("interrupt", "max_step") for *_, how in last)
        assert told.truncated[slot] == truncated
        assert told.terminated[slot] == (outcome.ended and not truncated)
        assert told.info.get("_final_obs", {slot: False})[slot] == outcome.ended
        self.seen["empty"] += not outcome.rewards
        self.seen["dropped"] += bool(outcome.ends) and not outcome.ended
        self._totals[slot][0] += told.reward[slot]
        self._totals[slot][1] += bool(outcome.rewards)
        if outcome.ended:
            final = told.info["final_obs"][slot]
            lasted = {(slot, at): stamp(final["members"][at]) for at in final["alive"].nonzero()[0]}
            assert lasted == {place: seen for place, seen, _ in last}
            assert not final["members"][~final["alive"]].any()
            self.seen["truncated" if truncated else "terminated"] += 1
            self.games.append((slot, *self._totals.pop(slot)))

    def _shown(self, obs):
        places = (tuple(each) for each in np.argwhere(obs["alive"]) if each[0] in self._slots)
        return {place: stamp(obs["members"][place]) for place in places}

    def _group(self, body):
        return body[0], self._team_of(body[1])

    def _members(self, group):
        return [body for body in self._open if self._group(body) == group]
