"""What one step returns, in the scenes where people have been surprised."""

import gc
import tracemalloc

import gymnasium
import numpy as np
import pytest

from support.agents import Countdown
from support.probe import probe_scene, scene_from
from unitybridge import AgentPool, SceneError, StepKind, UnityEnv, UsageError
from unitybridge.testing import Scene


def zeros(steps):
    return np.zeros((len(steps), 1))


def test_a_terminal_and_the_next_decision_in_one_message_both_survive(fake_player):
    env = UnityEnv(fake_player(probe_scene("d4", end_after_actions=1)))
    env.reset()

    last, reward, terminated, truncated, _ = env.step([2])
    first, _ = env.reset()

    assert env.stats.messages == 2
    assert (last.tolist(), reward, terminated, truncated) == ([0, 1, 1, 2], 102, False, True)
    assert first.tolist() == [0, 2, 0, -1]


def test_a_terminal_is_not_held_back_for_the_next_decision(fake_player):
    player = fake_player(Countdown(steps=1, decision_period=50))
    env = UnityEnv(player)
    env.reset()

    assert env.step([1])[2]
    assert player.log.count("decision") == 1


def test_an_episode_without_a_decision_is_no_transition_and_its_reward_joins_no_step(fake_player):
    ends = [{"frame": frame, "op": "end", "agent": 0} for frame in (6, 7, 8, 16)]
    tick = {"frame": 1, "every": 1, "op": "add_reward", "agent": 0, "value": 1}
    plan = {"period": 5, "act_between": False}
    player = fake_player(scene_from({"agents": [plan], "timeline": [tick, *ends]}))
    env, returns, early = UnityEnv(player), [], []

    for _ in range(2):
        early.append(env.reset()[1]["reward_before_start"])
        rewards = [env.step([-100])[1:3]]
        while not rewards[-1][1]:
            rewards.append(env.step([-100])[1:3])
        returns.append(sum(reward for reward, _ in rewards))

    assert [len(each.observations) for each in player.log.episodes()] == [3, 0, 0, 3, 0]
    assert (returns, early) == ([6, 6], [0, 4])


def test_three_ends_in_one_action_are_one_terminal(fake_player):
    player = fake_player(probe_scene("a", end_calls=3))
    env = UnityEnv(player)

    for action in (1, 2):
        env.reset()
        assert env.step([action])[1:3] == (100 + action, True)

    assert (env.stats.finished, env.stats.phantoms, player.log.begins) == (2, 0, 7)


def test_a_decision_and_its_own_terminal_in_one_message_are_folded(fake_player):
    end = {"frame": 2, "op": "end", "agent": 0, "during_observe_of": 1}
    player = fake_player(scene_from({"agents": [{}, {}], "timeline": [end]}))
    with AgentPool(player) as pool:
        pool.reset()
        pool.send(pool.recv()["Probe?team=0"].episode, [1, 2])
        steps = pool.recv()["Probe?team=0"]
        pool.send(steps.episode[steps.waiting], [3])
        pool.recv()

        assert steps.kind.tolist() == [StepKind.LAST, StepKind.MID]
        assert steps.reward.tolist() == [101, 102]
        assert player.log.episodes("Probe 1")[0].actions == [[2], [3]]


def test_single_step_adds_the_rewards_on_the_way_and_counts_the_repeats(fake_player):
    player = fake_player(probe_scene("c1"))
    env = UnityEnv(player, single_step=True)
    env.reset()

    _, reward, terminated, _, info = env.step([2])

    assert player.log.episodes()[0].actions == [[2]] * 4
    assert (reward, terminated, info) == (4 * 102 + 1000, True, {"repeats": 3})


def test_single_step_on_an_endless_episode_names_the_bound_and_a_reset_recovers(fake_player):
    env = UnityEnv(
        fake_player(Countdown(steps=30)), single_step=True, scene_reset=True, max_repeats=20
    )
    env.reset()

    with pytest.raises(SceneError, match=r"21 more decisions.*max_repeats"):
        env.step([1])

    assert env.reset()[0].tolist() == [29]


def test_a_scene_of_nothing_but_phantoms_is_refused(fake_player):
    class Blinking(Scene):
        def update(self):
            self.agents[0].set_active(False)
            self.agents[0].set_active(True)

    with pytest.raises(SceneError, match="1000 episodes in a row"):
        UnityEnv(fake_player(Blinking(Countdown(decision_period=0))))


@pytest.mark.slow
def test_a_new_id_for_each_of_ten_thousand_episodes_takes_no_more_memory(fake_player):
    class Forgetful(Countdown):
        def on_episode_begin(self):
            self.left, self.calls = 1, []

    def play(episodes):
        for _ in range(episodes):
            env.reset()
            assert env.step([1])[2]
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    player = fake_player(Scene(Forgetful(), new_id_each_episode=True, log_limit=0))
    env = UnityEnv(player)
    play(8000)
    tracemalloc.start()
    try:
        growth = -play(500) + play(1500)
    finally:
        tracemalloc.stop()

    assert growth < 1500 * 8  # less than one pointer for each episode
    assert (player.log.begins, player.log.resets) == (10_001, 1)


def test_every_array_that_is_handed_out_is_new(fake_player):
    env = UnityEnv(fake_player(probe_scene("k1")))
    obs, info = env.reset()
    before = obs.copy(), info["action_mask"].copy()
    later, *_, later_info = env.step([0, 0, 0])

    later[:], later_info["action_mask"][:] = 0, False

    np.testing.assert_equal((obs, info["action_mask"]), before)


def test_the_arm_made_by_its_id_terminates_on_every_step():
    with gymnasium.make("unitybridge/FakeArm-v0") as env:
        for _ in range(20):
            env.reset()
            assert env.step(env.action_space.sample())[2:4] == (True, False)
        assert env.unwrapped.stats.resets == 1


def test_group_reward_counts_and_has_a_field_of_its_own(fake_player):
    gift = {"frame": 1, "op": "group_reward", "group": 0, "value": 0.5}
    env = UnityEnv(fake_player(scene_from({"agents": [{"group": 0}], "timeline": [gift]})))
    env.reset()

    _, reward, _, _, info = env.step([1])

    assert (reward, info) == (101.5, {"group_reward": 0.5})


def two_behaviors(**fields):
    agents = [{"end_after_actions": 3}, {"behavior": "Other", "end_after_actions": 10}]
    return scene_from({"agents": agents}, **fields)


def test_two_behaviors_with_episodes_of_their_own_need_one_reset(fake_player):
    player = fake_player(two_behaviors())
    env = UnityEnv(player, behavior="Probe", others={"Other": lambda steps: zeros(steps) + 9})

    for _ in range(8):
        env.reset()
        assert [env.step([1])[2] for _ in range(3)] == [False, False, True]

    assert [each.actions for each in player.log.episodes("Probe 1")[:2]] == [[[9]] * 10] * 2
    assert player.log.resets == 1


def test_a_bad_action_from_others_names_them_and_the_step_can_be_tried_again(fake_player):
    answers = iter([[[np.nan]], [[4]]])
    player = fake_player(two_behaviors())
    env = UnityEnv(player, others={"Other?team=0": lambda steps: next(answers)})
    env.reset()

    with pytest.raises(UsageError, match=r"others for 'Other\?team=0'.*nan"):
        env.step([1])
    env.step([1])

    assert [each.actions for each in player.log.episodes()] == [[[1]], [[4]]]


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({}, SceneError, r"Other\?team=0.*Probe\?team=0.*behavior=.*others"),
        ({"behavior": "Probe"}, SceneError, r"others=\{'Other\?team=0'"),
        ({"behavior": "Prob"}, UsageError, r"No behavior named 'Prob'.*Probe\?team=0"),
        ({"others": {"Other": 0}}, UsageError, "function"),
        ({"timeout": 3}, UsageError, r"no option timeout.*Player\("),
        ({"relaunch": -1}, UsageError, "relaunch=-1.*0 or more"),
    ],
    ids=str,
)
def test_a_wrong_behavior_or_option_names_the_cure(fake_player, options, error, text):
    with pytest.raises(error, match=text):
        UnityEnv(fake_player(two_behaviors()), **options)


def test_the_wait_for_an_agent_that_changed_its_behavior_is_bounded(fake_player):
    swap = [{"frame": 2, "op": "disable", "agent": 0}, {"frame": 2, "op": "spawn", "agent": 1}]
    agents = [{}, {"behavior": "Other", "spawn_later": True}]

    def second_episode(**options):
        scene = scene_from({"agents": agents, "timeline": swap})
        env = UnityEnv(fake_player(scene, timeout=0.3), behavior="Probe", **options)
        env.reset()
        assert [env.step([1])[2] for _ in range(2)] == [False, True]
        env.reset()

    with pytest.raises(SceneError, match=r"Probe\?team=0.*Other\?team=0"):
        second_episode()
    with pytest.raises(SceneError, match=r"spoken are \['Other\?team=0', 'Probe\?team=0'\]"):
        second_episode(others={"Other": zeros})


def test_several_agents_are_refused_with_their_ids(fake_player):
    with pytest.raises(
        SceneError, match=r"3 agents \(ids \[0, 1, 2\]\).*UnityVectorEnv.*AgentPool"
    ):
        UnityEnv(fake_player(probe_scene("h2")))


@pytest.mark.parametrize("length", [1, 9], ids=["in_turns", "overlapping"])
def test_so_are_agents_that_decide_at_different_times(fake_player, length):
    plan = {"period": 4, "act_between": False, "end_after_actions": length}
    env = UnityEnv(fake_player(scene_from({"agents": [plan, {**plan, "offset": 2}]})))

    with pytest.raises(SceneError, match=r"2 agents \(ids \[0, 1\]\)"):
        for _ in range(3):
            env.reset()
            env.step([1])


def test_step_before_reset_names_reset(fake_player):
    with pytest.raises(UsageError, match=r"before any episode began\. Call reset\(\)"):
        UnityEnv(fake_player(Countdown())).step([0])


def test_the_pool_refuses_calls_that_would_lose_or_misplace_an_action(fake_player):
    player = fake_player(two_behaviors())
    pool = AgentPool(player)
    with pytest.raises(UsageError, match=r"reset\(\) first"):
        pool.recv()
    pool.reset()
    other, probe = (int(steps.episode[0]) for steps in pool.recv().values())
    pool.send([probe], [[1]])

    for call, text in [
        (lambda: pool.send([probe], [[2]]), "do not wait for an action"),
        (lambda: pool.send([other, other], [[2], [2]]), "named twice"),
        (lambda: pool.send([True], [[2]]), r"steps\.episode\[steps\.waiting\]"),
        (lambda: pool.recv(), rf"\[{other}\] still wait"),
        (lambda: pool.restart([other]), "EpisodeHooks"),
        (lambda: pool.action_space("Nobody"), r"Other\?team=0"),
    ]:
        with pytest.raises(UsageError, match=text):
            call()
    pool.send([other], [[3]])
    pool.recv()

    assert [each.actions for each in player.log.episodes()] == [[[1]], [[3]]]
    pool.close()
    with pytest.raises(UsageError, match="closed"):
        pool.recv()
