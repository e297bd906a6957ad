"""The table of built-in fake scenes. It names them without importing them.

To add a scene, write its module in `unitybridge.testing.scenes` and give it a line here.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import gymnasium


class BuiltIn(NamedTuple):
    """One built-in scene.

    Attributes:
        factory: `module:function` in `unitybridge.testing.scenes`; it returns a `Scene`.
        env_id: its Gymnasium id, or None if it fits no Gymnasium env.
        single_step: whether one action is one episode.
        vector: true if it has many agents, so that the id is for `gymnasium.make_vec`.
        groups: how many groups an arena has. With any, the id makes a `UnityGroupEnv`.
    """

    factory: str
    env_id: str | None = None
    single_step: bool = False
    vector: bool = False
    groups: int = 0


SCENES: Final = {
    "arm": BuiltIn("arm:arm_scene", "unitybridge/FakeArm-v0", single_step=True),
    "balance": BuiltIn("_balance:balance_scene", "unitybridge/FakeBalance-v0", vector=True),
    "walker": BuiltIn("_walker:walker_scene", "unitybridge/FakeWalker-v0", vector=True),
    "dials": BuiltIn("_dials:dials_scene", "unitybridge/FakeDials-v0", vector=True),
    "signpost": BuiltIn("_doors:signpost_scene", "unitybridge/FakeSignpost-v0", vector=True),
    "cue": BuiltIn("_doors:cue_scene", "unitybridge/FakeCue-v0", vector=True),
    "stones": BuiltIn("_stones:stones_scene", "unitybridge/FakeStones-v0", vector=True),
    "dungeon": BuiltIn(
        "_dungeon:dungeon_scene", "unitybridge/FakeDungeon-v0", vector=True, groups=1
    ),
    "duel": BuiltIn("_duel:duel_scene", "unitybridge/FakeDuel-v0", vector=True, groups=2),
    "tictactoe": BuiltIn("_tictactoe:tictactoe_scene"),
}


def register() -> None:
    """Give Gymnasium the ids."""
    makers = "unitybridge.testing.scenes._envs"
    for name, scene in SCENES.items():
        if scene.env_id is not None and scene.env_id not in gymnasium.registry:
            gymnasium.register(
                scene.env_id,
                entry_point=None if scene.vector else f"{makers}:make_env",
                vector_entry_point=f"{makers}:make_vector_env",
                kwargs={"scene": name}
                | ({} if scene.groups else {"single_step": scene.single_step}),
            )
