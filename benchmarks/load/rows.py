"""The workloads of the overhead benchmark."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scene:
    """`agents` is for each behavior. A sensor with three dimensions sends PNGs.

    A `staggered` scene has two such sets of agents, which decide in turn. With `members`, that
    many agents in a row are a group, and end together.
    """

    agents: int
    sensors: tuple = ((64,),)
    behaviors: int = 1
    masks: bool = False
    ending: float = 0.02
    staggered: bool = False
    members: int = 0


@dataclass(frozen=True)
class Row:
    """`ours` against `base`, both named in `loops.LOOPS`."""

    label: str
    scene: Scene
    ours: str = "vector"
    base: str = "stock"


ONE = Scene(1, ((8,),))
ROWS = {
    "1": Row("1 agent x 8 floats", ONE),
    "16": Row("16 x 64", Scene(16)),
    "masks": Row("16 x 64, discrete masks", Scene(16, masks=True)),
    "256": Row("256 x 64", Scene(256)),
    "1024": Row("1,024 x 64", Scene(1024)),
    "png": Row("16 x 84x84x3 PNG", Scene(16, ((3, 84, 84),))),
    "pool": Row(
        "256 x 3 sensors, 2 behaviors, `AgentPool`",
        Scene(128, ((35,), (21,), (8,)), behaviors=2),
        "pool",
    ),
    "staggered": Row("2 x 256 in turns, `AgentPool`", Scene(256, staggered=True), "pool"),
    "groups": Row("64 groups of 4, `UnityGroupEnv`", Scene(256, members=4), "groups"),
    "single-step": Row("256 x 64, `single_step`", Scene(256, ending=1.0), "single_step"),
    "episodes": Row(
        "One-action episodes, `UnityEnv`, against stock with its reset",
        Scene(1, ((8,),), ending=1.0),
        "episodes",
        "stock_episodes",
    ),
    "wrap-1": Row("`wrap(env)`, 1 x 8, against the env that it wraps", ONE, "wrap", "unwrapped"),
    "wrap-256": Row("`wrap(env)`, 256 x 64, likewise", Scene(256), "wrap", "unwrapped"),
    "player-1": Row("`wrap(Player())`, 1 x 8", ONE, "wrap_player"),
    "player-256": Row("`wrap(Player())`, 256 x 64", Scene(256), "wrap_player"),
}
