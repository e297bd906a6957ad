"""Group scenes whose rules are drawn at random. A member's team is its number modulo 2."""

from typing import NamedTuple

import numpy as np

from support.unity_examples import UNIT, Body
from unitybridge.testing import AgentGroup, EpisodeAgent, EpisodeArena, MonoBehaviour, Scene

MOST_MEMBERS = 5


class Rules(NamedTuple):
    """Each of the odds is for one arena and one Academy step."""

    period: int = 1
    order: int = -1  # below 0 the manager acts before the Academy's step
    time_limit: int = 30
    pause: int = 0  # Academy steps between a game's end and the return of those that dropped out
    ends: float = 0.0
    drop_outs: float = 0.0
    returns: float = 0.0
    spawns: float = 0.0
    own_ends: float = 0.0
    reloads: bool = False  # each game has new groups and new agents
    unregisters: bool = False  # the manager takes a member out of its group before disabling it


def draw(seed):
    """Rules, and for each arena the sizes of its teams."""
    random = np.random.default_rng(seed)
    period = int(random.choice([1, 2, 5]))
    odds = random.choice([0, 0.15, 0.5], 5) / period
    rules = Rules(
        period,
        int(random.choice([-1, 1000])),
        int(random.integers(3, 8)) * period + int(random.integers(period)),
        int(random.choice([0, 0, 1, 7])),
        *odds.tolist(),
        *(random.random(2) < 0.2).tolist(),
    )
    return rules, random.integers(
        1, 4, (random.choice([1, 1, 2, 4]), random.integers(1, 3))
    ).tolist()


class Player(Body):
    behavior_name = "Drawn"
    discrete_branches = (7,)
    actions = 0


class Parking(EpisodeAgent, Player):
    def on_episode_beginning(self, episode):
        self.record("member_begin")

    def on_episode_ended(self, episode):
        self.record("member_end")


class Game:
    """What both kinds of manager do."""

    kind = Player

    def set_up(self, arena, rules, sizes):
        self.arena, self.rules, self.sizes = arena, rules, sizes
        self.name, self.execution_order = f"Arena{arena}", rules.order
        self.made = self.timer = 0
        self.players = self.line_up()

    def line_up(self):
        return [self.make(team) for team, size in enumerate(self.sizes) for _ in range(size)]

    def make(self, team):
        self.made += 1
        member = 2 * self.made + team
        return self.kind(
            name=f"Player{self.arena}-{member}",
            arena=self.arena,
            member=member,
            team_id=team,
            decision_period=self.rules.period,
        )

    def make_groups(self):
        self.groups = [AgentGroup(self.academy) for _ in self.sizes]

    def enlist(self, *players):
        for player in players:
            player.set_active(True)
            self.groups[player.team_id].register_agent(player)

    def happens(self, odds, choices):
        if choices and self.random.random() < odds:
            yield choices[self.random.integers(len(choices))]

    def play(self):
        rules, teams = self.rules, range(len(self.sizes))
        for team in teams:
            value = int(self.random.integers(-8, 9)) * UNIT
            self.groups[team].add_group_reward(value)
            self.record("group_reward", key=[self.arena, team], value=value)
        for player in self.happens(rules.own_ends, [p for p in self.players if p.active]):
            (player.end_episode if self.random.integers(2) else player.episode_interrupted)()
        for player in self.happens(rules.returns, [p for p in self.players if not p.active]):
            self.enlist(player)
        for player in self.happens(rules.drop_outs, [p for p in self.players if p.active]):
            if rules.unregisters:
                self.groups[player.team_id].unregister_agent(player)
            player.set_active(False)
        for team in self.happens(rules.spawns, teams):
            if sum(player.team_id == team for player in self.players) < MOST_MEMBERS:
                self.players.append(self.spawn(self.make(team)))
                self.enlist(self.players[-1])
        self.timer += 1
        if self.timer >= rules.time_limit or self.random.random() < rules.ends:
            self.finish(interrupt=self.timer >= rules.time_limit)


class Manager(Game, MonoBehaviour):
    def __init__(self, *arguments):
        self.set_up(*arguments)

    def start(self):
        self.make_groups()
        self.enlist(*self.players)

    def fixed_update(self):
        if self.timer < 0:
            self.timer += 1
            if not self.timer:
                self.begin()
        elif self.academy.total_step_count:
            self.play()

    def finish(self, interrupt):
        for group in self.groups:
            (group.group_episode_interrupted if interrupt else group.end_group_episode)()
        self.timer = -self.rules.pause
        if not self.timer:
            self.begin()

    def begin(self):
        if self.rules.reloads:
            for player in self.players:
                player.destroy()
            self.make_groups()
            self.players = [self.spawn(each) for each in self.line_up()]
        self.enlist(*self.players)


class Arena(Game, EpisodeArena):
    """It registers its members only as a game begins."""

    kind = Parking

    def __init__(self, *arguments):
        self.set_up(*arguments)
        self.members = tuple(self.players)

    def awake(self):
        self.make_groups()

    def on_episode_beginning(self, episode):
        self.timer = 0
        self.enlist(*self.players)
        self.record("game_begin", seed=episode.seed)

    def fixed_update(self):
        if self.episode.state == "running":
            self.play()

    def finish(self, interrupt):
        self.episode.report("steps", self.timer)
        (self.interrupt if interrupt else self.end)("over")


def scene(rules, arenas, kind=Manager, **fields):
    managers = [kind(arena, rules, sizes) for arena, sizes in enumerate(arenas)]
    players = (each for manager in managers for each in manager.players)
    return Scene(*managers, *players, log_limit=None, **fields)
