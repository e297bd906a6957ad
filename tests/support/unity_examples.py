"""How each of ML-Agents' example scenes lives and ends, as a fake scene with short episodes.

`EXAMPLES[name](arenas=3, **fields)` makes one, where the fields are Scene's. Only the timing, the
groups and the kinds of sensor and action are kept. Chance ends the episodes, not skill.

An env is held to the game in three ways:
- `stamp(vector)` reads from any vector observation whose it is and when it was taken.
- `log.episodes()` has each agent's observations, actions and rewards.
- `games(log)` has each group's games, in the scenes of `GROUP_EXAMPLES`.

Every reward is a multiple of 1/64, so sums are exact. An agent's own depends on its action.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from mlagents_envs.side_channel.stats_side_channel import StatsAggregationMethod

from unitybridge.testing import Agent, AgentGroup, ImageSensor, MonoBehaviour, Scene, VectorSensor

UNIT = 1 / 64


class Stamp(NamedTuple):
    """`game` counts the arena's games from 0, and `step` is the Academy's total step count."""

    arena: int
    member: int
    game: int
    step: int


def stamp(vector):
    return Stamp(*map(int, vector))


class Physics(MonoBehaviour):
    """Calls `on_collision`, after every fixed update of the step, as Unity's physics does."""

    execution_order = 1000

    def fixed_update(self):
        for script in self.scene.scripts:
            if script.active and hasattr(script, "on_collision"):
                script.on_collision()


class Body(Agent):
    """An agent as the examples set one up."""

    execution_order = -50
    observation_size = len(Stamp._fields)
    decision_period = 5
    arena = member = 0
    game = -1

    def on_episode_begin(self):
        self.game += 1
        self.actions = 0

    def collect_observations(self, sensor):
        sensor.add_observation([self.arena, self.member, self.game, self.academy.total_step_count])

    def on_action_received(self, actions):
        self.actions += 1
        choice = sum(actions.discrete) + sum(value > 0 for value in actions.continuous)
        self.add_reward((1 + choice) * UNIT)

    def by_chance(self, odds):
        """True once in `odds` calls, but not before the episode's second decision."""
        return self.step_count > 2 * self.decision_period and self.random.integers(odds) == 0


class Ball(Body):
    """Ends inside its action, or at its Max Step."""

    behavior_name = "3DBall"
    continuous_actions = 2
    max_step = 40

    def on_action_received(self, actions):
        super().on_action_received(actions)
        if self.by_chance(20):
            self.set_reward(-1)
            self.end_episode()


class Worm(Ball):
    behavior_name = "Worm"
    take_actions_between_decisions = False

    def by_chance(self, odds):
        return super().by_chance(odds // self.decision_period)


class Pusher(Body):
    """Ends in a collision, so its terminal usually travels alone. So do Pyramids and Sorter."""

    behavior_name = "PushBlock"
    discrete_branches = (7,)
    max_step = 40

    def on_collision(self):
        if self.by_chance(20):
            self.score()
            self.end_episode()

    def score(self):
        self.add_reward(5)


class Hallway(Pusher):
    behavior_name = "Hallway"
    discrete_branches = (5,)
    decision_period = 6
    max_step = 48

    def score(self):
        correct = bool(self.random.integers(2))
        self.set_reward(1 if correct else -8 * UNIT)
        key = "Goal/Correct" if correct else "Goal/Wrong"
        self.academy.stats_recorder.add(key, 1, StatsAggregationMethod.SUM)
        self.record("stat", key=key)


class Walker(Body):
    """Earns in its FixedUpdate. Each body part that lands ends the episode. So does Crawler."""

    behavior_name = "Walker"
    continuous_actions = 3
    take_actions_between_decisions = False
    max_step = 40

    def fixed_update(self):
        self.add_reward(UNIT)

    def on_collision(self):
        for _ in range(self.random.integers(1, 4) if self.by_chance(20) else 0):
            self.set_reward(-1)
            self.end_episode()


class Asker(Body):
    """Has no Decision Requester. It asks in its FixedUpdate, and masks one action but never 0."""

    decision_period = 0

    def fixed_update(self):
        self.request_decision()

    def write_discrete_action_mask(self, mask):
        mask.set_action_enabled(0, 1 + self.actions % (self.discrete_branches[0] - 1), False)


class GridAgent(Asker):
    """Its stamp is a goal signal. The sensors of the one in the second arena have other names.

    As in ML-Agents before 2.3, only the first agent's FixedUpdate runs before the Academy's step.
    """

    behavior_name = "GridWorld"
    observation_size = 0
    discrete_branches = (5,)
    max_step = 8

    def initialize(self):
        odd = self.arena == 1
        self.camera = ImageSensor((3, 4, 6), name="RenderTextureSensor" if odd else "CameraSensor")
        self.goal = VectorSensor(4, name="VectorlSensor" if odd else "VectorSensor", goal=True)

    def collect_observations(self, sensor):
        super().collect_observations(self.goal)

    def on_action_received(self, actions):
        super().on_action_received(actions)
        if self.by_chance(6):
            self.set_reward(1)
            self.end_episode()


class Board(Asker):
    """Its own counter interrupts it just after it has asked, which cancels that request."""

    discrete_branches = (12,)
    moves = 0

    def on_episode_begin(self):
        super().on_episode_begin()
        self.moves = 0

    def fixed_update(self):
        super().fixed_update()
        self.moves += 1
        if self.moves >= 8:
            self.episode_interrupted()


class Collector(Body):
    """Only Max Step ends it, so all end together."""

    behavior_name = "GridFoodCollector"
    continuous_actions = 3
    discrete_branches = (2,)
    max_step = 30

    def on_environment_reset(self):
        self.record("scattered")

    def on_collision(self):
        if self.by_chance(10):
            self.add_reward(1)
            self.academy.stats_recorder.add("TotalScore", 1)


class Jumper(Pusher):
    """Picks a wall as it begins, and the behavior for that wall in its next FixedUpdate."""

    behavior_name = "SmallWallJump"
    discrete_branches = (3, 3, 3, 2)

    def initialize(self):
        self.pick_wall()

    def on_episode_begin(self):
        super().on_episode_begin()
        self.pick_wall()

    def pick_wall(self):
        self.wall = str(self.random.choice(["none", "small", "big", "big", "big"]))

    def fixed_update(self):
        if self.wall is not None:
            self.set_model("BigWallJump" if self.wall == "big" else "SmallWallJump", self.wall)
            self.wall = None

    def on_action_received(self, actions):
        super().on_action_received(actions)
        if self.by_chance(60):
            self.set_reward(-1)
            self.end_episode()


class Mover(Body):
    """Basic's agent. It has no reset code, since each of its episodes is a newly loaded scene."""

    behavior_name = "Basic"
    discrete_branches = (3,)
    decision_period = 0
    actions = 0
    finished = False

    def on_episode_begin(self):
        pass

    def on_action_received(self, actions):
        super().on_action_received(actions)
        if self.by_chance(5):
            self.add_reward(1)
            self.end_episode()
            self.finished = True


class Reloader(MonoBehaviour):
    """Asks for Basic's decisions, and loads the scene again in the frame of an end."""

    execution_order = -1

    def __init__(self):
        self.agent = Mover(game=0)

    def fixed_update(self):
        if not self.agent.finished:
            self.agent.request_decision()

    def update(self):
        if self.agent.finished:
            self.agent.destroy()
            self.agent = self.spawn(Mover(game=self.agent.game + 1))


class Member(Body):
    """Has no Max Step, and its manager ends it."""

    discrete_branches = (7,)
    actions = 0
    manager: "Manager"

    @property
    def game(self):
        return self.manager.game

    def on_episode_begin(self):
        pass

    def on_action_received(self, actions):
        super().on_action_received(actions)
        self.manager.note(
            "member_reward", self.team_id, member=self.member, action=actions.discrete
        )


class Footballer(Member):
    """The two teams' sensors differ in name."""

    observation_size = 0

    def initialize(self):
        colour = ("Blue", "Purple")[self.team_id]
        self.rays = VectorSensor(len(Stamp._fields), name=f"{colour}RayPerceptionSensor")

    def collect_observations(self, sensor):
        super().collect_observations(self.rays)


class Manager(MonoBehaviour):
    """One arena of a group scene. Like theirs, it never hears of a RESET."""

    execution_order = -1
    roles = ()  # each member's behavior and team
    kind = Member
    time_limit = 45
    step_reward = 0

    def __init__(self, arena):
        self.arena, self.game = arena, -1
        self.members = [
            self.kind(behavior_name=name, team_id=team, arena=arena, member=place, manager=self)
            for place, (name, team) in enumerate(self.roles)
        ]

    def start(self):
        self.groups = [AgentGroup(self.academy) for _ in {team for _, team in self.roles}]
        self.reset_scene()

    def reset_scene(self):
        self.game, self.timer = self.game + 1, 0
        for team, group in enumerate(self.groups):
            self.note("game_begin", team, group=group.id)
        for member in self.members:
            member.set_active(True)
            self.groups[member.team_id].register_agent(member)

    def fixed_update(self):
        self.timer += 1
        if self.timer >= self.time_limit:
            self.finish("interrupt")
        if self.step_reward:
            self.reward(0, self.step_reward)

    def by_chance(self, odds):
        return self.timer > 2 * Member.decision_period and self.random.integers(odds) == 0

    def reward(self, team, value):
        self.groups[team].add_group_reward(value)
        self.note("group_reward", team, value=value)

    def finish(self, how):
        for team, group in enumerate(self.groups):
            self.note("game_end", team, how=how, members=sorted(a.member for a in group.agents))
            (group.end_group_episode if how == "end" else group.group_episode_interrupted)()
        self.reset_scene()

    def note(self, kind, team, **data):
        self.record(
            kind, key=[self.arena, team, self.game], step=self.academy.total_step_count, **data
        )


class Collab(Manager):
    roles = (("PushBlockCollab", 0),) * 3
    step_reward = -UNIT

    def on_collision(self):
        if self.by_chance(10):
            self.reward(0, int(self.random.integers(1, 4)))
            if self.by_chance(2):  # that was the last block
                self.finish("end")


class Soccer(Manager):
    roles = (("SoccerTwos", 0),) * 2 + (("SoccerTwos", 1),) * 2
    kind = Footballer

    def on_collision(self):
        if self.by_chance(20):
            scorer = int(self.random.integers(2))
            self.reward(scorer, 1 - self.timer * UNIT)
            self.reward(1 - scorer, -1)
            self.finish("end")


class Strikers(Soccer):
    roles = (("Striker", 0), ("Striker", 0), ("Goalie", 1))
    kind = Member


class Escape(Manager):
    """Members are switched off one by one. If the last is, the arena is silent until its timer."""

    roles = (("DungeonEscape", 0),) * 3

    def on_collision(self):
        alive = [member for member in self.members if member.active]
        if not alive or not self.by_chance(6):
            return
        if len(alive) < len(self.members) and self.by_chance(3):  # the door
            self.reward(0, 1)
            self.finish("end")
        elif len(alive) == 1 and self.by_chance(2):  # a hazard
            self.finish("end")
        else:
            victim = alive[self.random.integers(len(alive))]
            self.note("drop_out", 0, member=victim.member)
            victim.set_active(False)


@dataclass
class Game:
    """One group's share of one game. Each `step` is the Academy's total step count.

    A reward of step s comes after the decisions whose stamp has s, and before such a terminal.

    Attributes:
        group: its id on the wire.
        group_rewards: each is (step, value).
        member_rewards: each is (step, member, value).
        drop_outs: each is (step, member).
        ended: "end", "interrupt", or None while it runs.
        survivors: the members that the end reached. With none, Python is told nothing of it.
    """

    arena: int
    team: int
    index: int
    group: int
    first_step: int
    group_rewards: list = field(default_factory=list)
    member_rewards: list = field(default_factory=list)
    drop_outs: list = field(default_factory=list)
    ended: str | None = None
    last_step: int | None = None
    survivors: list = field(default_factory=list)


def games(log):
    """Each group's games in the order they began, up to the moment that Python left."""
    found = {}
    for kind, _, _, data in log.events:
        if kind == "disconnect":
            break
        if kind == "game_begin":
            found[tuple(data["key"])] = Game(*data["key"], data["group"], data["step"])
        elif kind in ("group_reward", "member_reward", "drop_out", "game_end"):
            game, step = found[tuple(data["key"])], data["step"]
            if kind == "group_reward":
                game.group_rewards.append((step, data["value"]))
            elif kind == "member_reward":
                game.member_rewards.append((step, data["member"], (1 + sum(data["action"])) * UNIT))
            elif kind == "drop_out":
                game.drop_outs.append((step, data["member"]))
            else:
                game.ended, game.last_step, game.survivors = data["how"], step, data["members"]
    return list(found.values())


def _scene(*scripts, **fields):
    return Scene(*scripts, Physics(), **{"log_limit": None, **fields})


def _one_each(kind):
    return lambda arenas=3, **fields: _scene(*(kind(arena=n) for n in range(arenas)), **fields)


def _managed(kind):
    def make(arenas=3, **fields):
        managers = [kind(arena) for arena in range(arenas)]
        return _scene(*managers, *(each for one in managers for each in one.members), **fields)

    return make


def _basic(arenas=1, **fields):
    """It has one arena, whatever is asked for."""
    reloader = Reloader()
    return _scene(reloader, reloader.agent, **fields)


def _grid_world(arenas=3, **fields):
    agents = (GridAgent(arena=n, execution_order=0 if n else -1) for n in range(arenas))
    return _scene(*agents, **{"package_version": "2.0.1", **fields})


def _food_collector(arenas=3, **fields):
    bodies = (Collector(arena=n, member=m) for n in range(arenas) for m in range(2))
    return _scene(*bodies, **fields)


def _match3(arenas=6, **fields):
    names = [
        "VectorObs",
        "VisualObs",
        "VectorObs",
        "VisualObs",
        "SmartHeuristic",
        "SimpleHeuristic",
    ]
    boards = (Board(arena=n, behavior_name="Match3" + names[n % 6]) for n in range(arenas))
    return _scene(*boards, **fields)


GROUP_EXAMPLES = {
    "PushBlockCollab": _managed(Collab),
    "SoccerTwos": _managed(Soccer),
    "StrikersVsGoalie": _managed(Strikers),
    "DungeonEscape": _managed(Escape),
}
EXAMPLES = {
    "3DBall": _one_each(Ball),
    "Worm": _one_each(Worm),
    "PushBlock": _one_each(Pusher),
    "Hallway": _one_each(Hallway),
    "Walker": _one_each(Walker),
    "GridWorld": _grid_world,
    "Basic": _basic,
    "FoodCollector": _food_collector,
    "Match3": _match3,
    "WallJump": _one_each(Jumper),
    **GROUP_EXAMPLES,
}
