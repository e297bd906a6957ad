"""Pins the public attributes that only instances have, which api.txt cannot see on a class."""

from support.extras import adapter
from unitybridge import Player, PlayerError, UnityGroupEnv
from unitybridge.testing import FakePlayer, scenes


def public(instance):
    return {name for name in vars(instance) if not name.startswith("_")}


def test_a_players_settings_and_its_errors_details():
    settings = {"path", "args", "port", "no_graphics", "time_scale", "num_areas", "timeout"}

    assert public(Player()) >= settings | {"side_channels"}
    assert public(FakePlayer(scenes.make("arm"))) >= settings | {"scene", "process"}
    assert public(PlayerError("")) >= {"fault", "exit_code", "log_tail"}


def test_a_group_envs_members_and_the_kits_spaces():
    kit = adapter("torch")
    with UnityGroupEnv(FakePlayer(scenes.make("dungeon", arenas=1))) as env:
        collector = kit.Collector(env)
    spaces = collector.observation_space, collector.action_space

    assert public(env) >= {"max_members", "member_observation_space", "member_action_space"}
    assert public(collector) == {"observation_space", "action_space"}
    assert public(kit.FrameStack(spaces[0], 2)) == {"observation_space"}
    assert public(kit.ReplayBuffer(1, *spaces)) == {"capacity"}
