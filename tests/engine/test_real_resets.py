"""Exact resets on a real player, held to what its game logged."""

import json

import numpy as np
import pytest

from support import engine
from support.dotnet import read_events
from support.package_probe import scene_of
from unitybridge import SceneError, UnityEnv, UnityVectorEnv, wrap

pytestmark = pytest.mark.engine
ACTIONS = [0.25, 0.5, 0.75]


def play(env, action, **reset):
    _, info = env.reset(**reset)
    assert info["clean_start"]
    total, over = 0.0, False
    while not over:
        _, reward, over, _, _ = env.step([action, 0])
        total += reward
    return total


@pytest.mark.parametrize("wait", ["frames", "seconds", "fixed"])
def test_a_reset_in_mid_episode_shifts_no_later_reward_and_costs_no_launch(wait, tmp_path):
    log = tmp_path / "events.jsonl"
    with UnityEnv(engine.player("Seed", "--period", 1, "--wait", wait, "--events", log)) as env:
        env.reset()
        assert not env.step([-1, 0])[2]

        assert [play(env, action) for action in ACTIONS] == ACTIONS
        assert env.stats.resets == 1

    ends = [event["value"] for event in read_events(log) if event["e"] == "end"]
    assert ends[:4] == [-1, *ACTIONS]


@pytest.mark.parametrize("period", [0, 1])
def test_each_action_is_paid_after_new_options_and_after_two_resets_in_a_row(period):
    with UnityEnv(engine.player("Seed", "--period", period)) as env:
        for action in ACTIONS:
            assert play(env, action, options={"wind": action}) == action
            env.reset()
            assert play(env, -action) == -action

        assert env.stats.resets == 2  # the first value came before anything had been played


def test_arenas_that_never_end_together_are_launched_again():
    with UnityVectorEnv(engine.player("Balls", "--copies", 8)) as env:
        env.reset()
        for _ in range(2):
            for _ in range(5):
                env.step(np.ones((8, 2)))
            obs, info = env.reset()

            # A ball that has just been placed is 2 above its board, and has not moved.
            assert np.allclose(obs[:, 3], 2) and info["clean_start"].all()
        assert env.stats.resets == 3


def test_single_step_refuses_the_default_requester_and_takes_either_cure():
    def player(*cure):
        return engine.player("Seed", "--period", 5, "--wait", "seconds", *cure)

    with UnityEnv(player(), single_step=True) as env:
        assert play(env, 0.25) == 0.25
        with pytest.raises(SceneError, match="Take Actions Between Decisions"):
            for _ in range(5):
                assert play(env, 0.5) == 0.5
    for cure, between in ((("--hooks", "yes"), True), (("--between", "no"), False)):
        with UnityEnv(player(*cure), single_step=True, actions_between_decisions=between) as env:
            assert [play(env, action) for action in ACTIONS] == ACTIONS


def test_wrap_reads_from_a_real_build_whether_it_subscribes(tmp_path):
    def two_episodes(player):
        with wrap(player, single_step=True) as env:
            for _ in range(2):
                env.reset()
                [(name, spec)] = env.behavior_specs.items()
                env.set_actions(name, spec.action_spec.random_action(1))
                env.step()
            return env.stats.finished

    (spec := tmp_path / "scene.json").write_text(json.dumps(scene_of(end_after_actions=1)))
    probes = engine.player("Probes", "--scene", spec, "--events", tmp_path / "events.jsonl")

    assert two_episodes(engine.player("Seed", "--period", 0)) == 2
    with pytest.raises(SceneError, match="scene_reset"):
        two_episodes(probes)
