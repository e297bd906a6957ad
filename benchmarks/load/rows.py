"""What is measured, and the ratio that each row must reach."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scene:
    """`agents` is for each behavior. A sensor with three dimensions sends PNGs.

    A `staggered` scene has two such sets of agents, which decide in turn. With `new_ids`, each
    episode has a new id. With `members`, that many agents in a row are a group, and end together.
    """

    agents: int
    sensors: tuple = ((64,),)
    behaviors: int = 1
    masks: bool = False
    ending: float = 0.02
    frame_seconds: float = 0.0
    staggered: bool = False
    new_ids: bool = False
    members: int = 0

    @property
    def records(self):
        """The decisions and terminals in one message."""
        return self.agents * self.behaviors * (1 + self.ending)


@dataclass(frozen=True)
class Row:
    """`ours` against `base`, both named in `loops.LOOPS`. With `echo`, also the limit.

    If the base has a scene of its own, the ratio is of records on the wire for each second.
    """

    label: str
    scene: Scene
    target: float | None
    ours: str = "vector"
    base: str = "stock"
    echo: bool = True
    base_scene: Scene | None = None


ONE, SIXTEEN = Scene(1, ((8,),)), Scene(16)
PLAIN = {"target": 1 / 1.5, "echo": False, "base_scene": Scene(256)}
WRAP = {"ours": "wrap", "base": "unwrapped", "echo": False}
WRAP_PLAYER = {"ours": "wrap_player", "echo": False}
AT_MOST_A_TENTH_MORE = 1 / 1.1
MOST_GROWTH = 1.5

ROWS = {
    "1": Row("1 agent x 8 floats", ONE, 1.8),
    "16": Row("16 x 64", SIXTEEN, 3),
    "masks": Row("16 x 64, discrete masks", Scene(16, masks=True), 2.5),
    "256": Row("256 x 64", Scene(256), 15),
    "1024": Row("1024 x 64", Scene(1024), 35),
    "pool": Row(
        "256 x 3 sensors, 2 behaviors, AgentPool",
        Scene(128, ((35,), (21,), (8,)), behaviors=2),
        10,
        ours="pool",
    ),
    "png": Row("16 x 84x84x3 PNG", Scene(16, ((3, 84, 84),)), 3),
    "episodes": Row(
        "one-action episodes, UnityEnv",
        Scene(1, ((8,),), ending=1.0),
        3,
        ours="episodes",
        base="stock_episodes",
    ),
    "single-step": Row(
        "256 under single_step, against plain",
        Scene(256, ending=1.0),
        ours="single_step",
        base="vector",
        **PLAIN,
    ),
    "staggered": Row(
        "2 x 256 staggered, against plain",
        Scene(256, staggered=True),
        ours="pool",
        base="pool",
        **PLAIN,
    ),
    "new-ids": Row(
        "256 with new ids, against plain", Scene(256, new_ids=True), base="vector", **PLAIN
    ),
    "groups": Row(
        "64 groups of 4, against UnityVectorEnv",
        Scene(256, members=4),
        ours="groups",
        base="vector",
        **PLAIN,
    ),
    "wrap-1": Row("wrap(env), 1 x 8", ONE, AT_MOST_A_TENTH_MORE, **WRAP),
    "wrap-16": Row("wrap(env), 16 x 64", SIXTEEN, AT_MOST_A_TENTH_MORE, **WRAP),
    "wrap-256": Row("wrap(env), 256 x 64", Scene(256), AT_MOST_A_TENTH_MORE, **WRAP),
    "player-1": Row("wrap(Player()), 1 x 8", ONE, None, **WRAP_PLAYER),
    "player-256": Row("wrap(Player()), 256 x 64", Scene(256), None, **WRAP_PLAYER),
    "players": Row(
        "two players against one, 5 ms frames",
        Scene(16, frame_seconds=0.005),
        1.7,
        ours="two_players",
        base="vector",
        echo=False,
    ),
}
GROWTH = Scene(1024), Scene(10_240)
