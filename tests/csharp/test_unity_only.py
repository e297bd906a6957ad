"""What only the C# has: components, child objects, Behavior Type, and the sample."""

import numpy as np
import pytest

from support.package_probe import scene_of
from support.raw_client import RawClient
from unitybridge import AgentPool, UnityEnv
from unitybridge._protocol.channel import Begin, Joined, Left, Pace
from unitybridge.testing import Episode, FakePlayer
from unitybridge.testing.scenes.arm import arm_scene, joint_positions


def test_the_sample_is_the_fake_arm(csharp_game_of):
    actions = np.random.default_rng(0).uniform(-1.2, 1.2, (20, 2))
    game = csharp_game_of({"arms": 1})
    with UnityEnv(game.source, single_step=True) as env, UnityEnv(FakePlayer(arm_scene())) as fake:
        assert env.observation_space == fake.observation_space
        assert env.action_space == fake.action_space
        for seed, action in enumerate(actions):
            target, _ = env.reset(seed=seed)
            _, reward, terminated, _, _ = env.step(action)
            draws = Episode(seed=seed).random
            pose = [draws.uniform(-0.9, 0.9) for _ in range(2)]

            assert target == pytest.approx(joint_positions(pose)[-1], abs=1e-5)
            miss = np.linalg.norm(joint_positions(action)[-1] - target)
            assert terminated and reward == pytest.approx(-miss, abs=1e-5)
        assert game.complaints() == []


def test_an_agent_on_a_heuristic_does_not_wait_for_python(csharp_game_of):
    game = csharp_game_of(scene_of({}, {"heuristic": True}, level=2, end_after_actions=2))
    with RawClient(game.source) as client:
        assert [note.agent for note in client.heard.of(Joined)] == [0]
        for _ in range(4):
            client.say()

        assert (game.episodes(0), game.episodes(1)) == ([], [[0.5, 0.5], [0.5, 0.5], []])


def test_a_parked_agent_that_is_switched_to_a_heuristic_leaves_and_begins(csharp_game_of):
    switch = {"frame": 2, "op": "to_heuristic", "agent": 1}
    game = csharp_game_of(scene_of({}, {}, level=2, timeline=[switch]))
    with RawClient(game.source) as client:
        assert [client.say().notes for _ in range(3)] == [[], [Left(1)], []]
        assert game.episodes(1) == [[0.5]]


def test_handlers_run_before_the_event_and_both_before_the_agents_own_code(csharp_game_of):
    game = csharp_game_of(scene_of(level=1, end_after_actions=1))
    with RawClient(game.source) as client:
        client.say()
        kinds = [event["e"] for event in game.all_events()]

    assert kinds[-6:] == ["observe", "hook_end", "hook_begin", "begin_event", "begin", "observe"]


def test_hooks_that_were_added_too_late_say_so(csharp_game_of):
    game = csharp_game_of(scene_of(late_hooks=True, end_after_actions=1, label="fell"))
    with RawClient(game.source) as client:
        client.say()
        assert "Add the component in the Inspector" in game.complaints()[0]


def test_an_agent_does_not_set_off_the_hooks_of_an_agent_below_it(csharp_game_of):
    parent, child = {"end_after_actions": 1}, {"parent": 0}
    game = csharp_game_of(scene_of(parent, child, level=1))
    with RawClient(game.source) as client:
        assert [note.agent for note in client.heard.of(Joined)] == [0, 1]
        for _ in range(3):
            client.say()

        assert [len(game.events("hook_begin", agent)) for agent in (0, 1)] == [4, 1]


def test_a_parked_agent_is_not_asked_to_observe_and_no_sensor_runs_short(csharp_game_of):
    game = csharp_game_of(scene_of(level=2, goal_sensor=True))
    with AgentPool(game.source):
        assert game.events("observe") == [] and game.complaints() == []


def test_unity_random_is_seeded_on_request(csharp_game_of):
    game = csharp_game_of(scene_of(level=1, shows_episode=True, seed_unity_random=True))
    with UnityEnv(game.source) as env:
        one, two, again = (env.reset(seed=seed)[0][4] for seed in (1, 2, 1))

    assert one == again != two


def test_the_stock_requester_adds_no_filler_and_keeps_lockstep(csharp_game_of):
    game = csharp_game_of(scene_of(level=2, period=5, stock_requester=True, end_after_actions=2))
    with RawClient(game.source) as client:
        client.say(Pace(ahead=True, lockstep=True), Begin({0: 1}))
        for step in range(6):
            client.say(action=step + 1)

        assert game.episodes() == [[1, 1], [3, 3], [5, 5], []]
        assert [event["frame"] for event in game.events("begin")] == [6, 11, 16, 21]
