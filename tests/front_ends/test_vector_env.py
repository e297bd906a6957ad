"""UnityVectorEnv: the reported cases, its refusals, and Gymnasium's own wrappers."""

import copy
import gc
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

from support.package_probe import scene_of
from support.probe import ProbeScene, probe_scene
from support.transcript import (
    Stubborn,
    Transcript,
    VectorDriver,
    ctrl_c_in,
    first_launch_fails,
    lengths,
    probes,
    slot_info,
)
from unitybridge import BridgeWarning, PlayerError, SceneError, UnityEnv, UnityVectorEnv, UsageError
from unitybridge.testing import Agent, FakePlayer, scenes

MODES = ["SAME_STEP", "NEXT_STEP", "DISABLED"]


def play(player, steps, **options):
    transcript = Transcript()
    with UnityVectorEnv(player, **options) as env:
        driver = VectorDriver(env, transcript, [0] * env.num_envs)
        driver.reset()
        for _ in range(steps):
            driver.step()
        transcript.check([player])
    assert player.log.resets == 1
    return transcript


def test_a_terminal_between_ticks_appears_once_among_twelve_rows():
    player = probes(*[{}] * 12, period=5, timeline=[{"frame": 3, "op": "end", "agent": 4}])
    transcript = play(player, 6)
    assert [told.observations[0][0] for told in transcript.episodes if told.ending] == [4]
    assert sum(len(told.rewards) for told in transcript.episodes) == 12 * 6


def test_a_message_with_only_the_agent_that_ended_leaves_the_other_alone():
    transcript = play(probes({"max_step": 7}, {"max_step": 23}, period=5), 20)
    assert transcript.count("truncated") == 100 // 7 + 100 // 23


def test_an_episode_without_a_decision_is_no_transition():
    ends = [{"frame": frame, "op": "end", "agent": 0} for frame in (6, 7, 8, 16)]
    bonus = {"frame": 8, "op": "add_reward", "agent": 0, "value": 1000}
    transcript = play(probes({}, {}, period=5, timeline=[bonus, *ends]), 5)
    assert transcript.count("terminated") == 2
    assert max(reward for told in transcript.episodes for reward in told.rewards) < 1000


def test_two_behaviors_need_one_reset_in_the_whole_run():
    player = probes(*lengths(3, 3), {"behavior": "Other", "end_after_actions": 10})
    asked = []

    def other(steps):
        asked.append(len(steps))
        return np.zeros((len(steps), 1))

    assert play(player, 30, others={"Other": other}).count("terminated") == 20
    assert asked == [1] * 30


class Shuffled(ProbeScene):
    """Its agents' rows come in a new order in each step."""

    def update(self):
        self.academy._agents = tuple(self.random.permutation(self.academy._agents))


def test_each_action_reaches_its_own_agent_in_any_order_of_rows():
    player = FakePlayer(Shuffled(scene_of(*lengths(2, 3, 4, 5, 6))))
    play(player, 12)
    orders = {}
    for event in player.log.events:
        if event.kind == "decision":
            orders.setdefault(event.frame, []).append(event.agent)
    assert len(set(map(tuple, orders.values()))) > 5


@pytest.mark.parametrize("mode", MODES)
def test_the_game_logs_exactly_the_action(mode):
    players = [probes(continuous=2), probes(continuous=2)]
    with UnityVectorEnv(players, autoreset_mode=mode) as env:
        env.reset()
        env.step([[0.25, -0.75], [0.5, 2.0]])
        assert [each.log.episodes()[0].actions for each in players] == [[[0.25, -0.75]], [[0.5, 2]]]


def test_a_slot_keeps_its_agent_through_new_ids():
    agents = [{"max_step": 4}, {"max_step": 3}, {"max_step": 11}]
    with UnityVectorEnv(probes(*agents, period=5, fields={"new_id_each_episode": True})) as env:
        env.reset()
        for _ in range(12):
            assert env.step(np.ones((3, 1)))[0][:, 0].tolist() == [0, 1, 2]


def test_a_new_id_for_each_of_ten_thousand_episodes_keeps_memory_flat():
    fields = {"new_id_each_episode": True, "log_limit": 0}
    with UnityVectorEnv(probes(*lengths(1) * 20, fields=fields)) as env:
        env.reset()

        def objects_after(steps):
            for _ in range(steps):
                env.step(np.ones((20, 1)))
            gc.collect()
            return sys.getallocatedblocks()

        before, after = objects_after(300), objects_after(200)  # the codec's caches fill first
        assert env.stats.finished == 10_000
    assert after - before < 400  # over 4,000 episodes


@pytest.mark.parametrize("mode", MODES)
def test_episode_agents_begin_once_for_each_episode(mode):
    player = probes(*lengths(2, 3, 7), level=2, period=2, act_between=False)
    transcript = play(player, 20, autoreset_mode=mode)
    assert player.log.begins == len(transcript.episodes)


def test_slot_i_gets_seed_plus_i_and_a_plain_player_its_first_slots():
    plain, player = probes({}, {}), probes({}, {}, level=2)
    with UnityVectorEnv([player, plain]) as env:
        _, info = env.reset(seed=40)
        assert (info["episode_seed"][:2].tolist(), plain.log.seed) == ([40, 41], 42)
        assert info["seeded"].all()


def test_one_seed_gives_one_trajectory():
    with UnityVectorEnv([FakePlayer(scenes.make("cue", arenas=8))] * 2) as env:

        def trajectory(seed):
            first = env.reset(seed=seed)[0]
            return np.array([first, *(env.step([0] * 16)[0] for _ in range(9))]).tolist()

        assert trajectory(1) == trajectory(1) != trajectory(2)


def test_options_after_an_end_reach_the_first_observation():
    player = probes(*lengths(1, 1), level=2, shows_episode=True)
    with UnityVectorEnv(player) as env:
        env.reset()
        env.step([[1], [1]])
        assert env.reset(options={"x": 3})[0][:, -1].tolist() == [3, 3]


def test_masks_and_group_rewards_come_by_slot():
    reward = {"frame": 1, "every": 1, "op": "group_reward", "group": 0, "value": 0.5}
    timeline = [reward, {"frame": 2, "op": "end_group", "group": 0}]
    player = probes({"group": 0}, {}, continuous=0, branches=[3], masks=True, timeline=timeline)
    with UnityVectorEnv(player) as env:
        assert env.reset()[1]["action_mask"].tolist() == [[False, True, True]] * 2
        env.step([1, 1])
        info = env.step([0, 0])[4]
    assert info["action_mask"].tolist() == [[False, True, True], [True, True, False]]
    assert (info["group_reward"].tolist(), info["_group_reward"].tolist()) == ([0.5, 0], [1, 0])
    assert slot_info(info["final_info"], 0)["group_reward"] == 0.5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_relaunch_aborts_its_own_slots_and_the_run_goes_on(mode, fault):
    players = [probes(fields=first_launch_fails(37, fault), player={"timeout": 0.2}), probes()]
    transcript = Transcript()
    with UnityVectorEnv(players, autoreset_mode=mode, relaunch=1) as env:
        driver = VectorDriver(env, transcript, [0, 1])
        driver.reset()
        with pytest.warns(BridgeWarning, match="Relaunch 1 of 1"):
            for _ in range(45):
                driver.step()
        transcript.check(players)
    assert [(told.player, told.ending) for told in transcript.episodes] == [
        (0, "aborted"),
        (1, None),
        (0, None),
    ]
    assert [log.time_scale for log in players[0].logs] == [20, 20]


def scribble(value):
    if isinstance(value, np.ndarray) and value.dtype != object:
        value[...] = ~value if value.dtype == bool else 77
    elif isinstance(value, dict | tuple | np.ndarray):
        for part in value.values() if isinstance(value, dict) else value:
            scribble(part)


@pytest.mark.filterwarnings("ignore:Relaunch")
@pytest.mark.parametrize("mode", MODES)
def test_writing_over_what_was_handed_out_changes_nothing_later(mode):
    def run(tamper):
        fields, shared = first_launch_fails(7), {"continuous": 0, "branches": [3], "masks": True}
        player = probes(*lengths(2, 3, 50), level=2, fields=fields, **shared)
        seen = []

        def keep(outcome):
            seen.append(copy.deepcopy(outcome))
            tamper(outcome)

        with UnityVectorEnv(player, autoreset_mode=mode, relaunch=1) as env:
            keep(env.reset())
            for _ in range(12):
                keep(env.step([1, 1, 1]))
                if mode == "DISABLED" and (ended := seen[-1][2] | seen[-1][3]).any():
                    keep(env.reset(options={"reset_mask": ended}))
        assert env.stats.aborted
        return seen

    assert repr(run(scribble)) == repr(run(lambda _: None))


@pytest.mark.parametrize("mode", MODES)
def test_a_step_cut_short_by_ctrl_c_is_sent_once(mode):
    player = probes(*lengths(2, 3), level=2, period=2, fields=ctrl_c_in(range(5, 30, 2)))
    transcript = Transcript()
    with UnityVectorEnv(player, autoreset_mode=mode) as env:
        driver = VectorDriver(Stubborn(env), transcript, [0, 0])
        driver.reset()
        for _ in range(14):
            driver.step()
        transcript.check([player])
    assert driver.env.interrupts > 8


@pytest.mark.parametrize(
    ("scene", "complaint"),
    [
        ("h1", r"Agent 1 of .* belong to the agents \[0\].*Decision Period.*AgentPool"),
        ("i1", r"Agent 2 of .* belong to the agents \[0, 1\].*spawned late.*AgentPool"),
        ("g4", r"Agents \[1\] of .* but agents \[0\] have not asked.*AgentPool"),
        ("j", r"behaviors \['Probe\?team=0', 'Probe\?team=1'\].*others.*AgentPool"),
    ],
)
def test_a_scene_that_does_not_fit_is_refused_with_ids_and_the_cure(scene, complaint):
    with pytest.raises(SceneError, match=complaint):
        play(FakePlayer(probe_scene(scene)), 20)


def test_a_reset_recovers_from_a_refusal():
    with UnityVectorEnv(FakePlayer(probe_scene("g4"))) as env:
        env.reset()
        with pytest.raises(SceneError):
            for _ in range(9):
                env.step([[1], [1]])
        env.reset()
        assert env.step([[2], [3]])[0][:, 3].tolist() == [2, 3]


@pytest.mark.parametrize("period", [1, 5], ids=["on_a_tick", "between_ticks"])
def test_disabled_serves_arenas_that_share_an_unmodified_player(period):
    transcript = play(probes(*lengths(2, 3, 7), period=period), 20, autoreset_mode="DISABLED")
    assert transcript.count("terminated") >= 18


def test_a_scene_gets_its_reset_when_its_slots_are_reset_one_by_one():
    player = probes(*lengths(1, 1), period=5)
    with UnityVectorEnv(player, autoreset_mode="DISABLED", scene_reset=True) as env:
        env.reset()
        assert env.step([[1], [2]])[2].all()
        for slot in (1, 0):
            env.reset(options={"reset_mask": np.arange(2) == slot})
        assert env.step([[3], [4]])[2].all()
    assert player.log.resets == 2


def test_next_step_is_refused_for_a_shared_player_with_the_choices():
    player = probes({}, {})
    with pytest.raises(SceneError, match=r"agents \[0, 1\].*SAME_STEP.*each player.*EpisodeAgent"):
        UnityVectorEnv(player, autoreset_mode="NEXT_STEP")
    assert player.log.count("disconnect") == 1


class Fickle(Agent):
    """Plays one step as behavior A, and goes on as B."""

    observation_size = continuous_actions = 1

    def collect_observations(self, sensor):
        sensor.add_observation(0)

    def on_action_received(self, actions):
        if self.behavior_name == "A":
            self.set_active(False)
            self.spawn(Fickle(behavior_name="B"))


def test_the_wait_for_a_behavior_that_has_gone_is_bounded_and_names_the_others():
    player = FakePlayer(Fickle(behavior_name="A"), timeout=0.1)
    with UnityVectorEnv(player, behavior="A", others={"B": lambda steps: [[0.0]]}) as env:
        env.reset()
        with pytest.raises((PlayerError, SceneError), match=r"B\?team=0"):
            env.step([[1]])


def test_wrong_calls_are_refused_and_nothing_is_lost():
    players = [probes(*lengths(1)), probes(*lengths(5))]
    with UnityVectorEnv(players, autoreset_mode="DISABLED") as env:
        with pytest.raises(UsageError, match=r"Call reset\(\) first"):
            env.step([[1], [1]])
        with pytest.raises(UsageError, match="Reset them all first"):
            env.reset(options={"reset_mask": np.array([True, False])})
        env.reset()
        for wrong in ([[1]], [[1], [np.nan]], None):
            with pytest.raises(UsageError, match="Nothing was sent"):
                env.step(wrong)
        env.step([[1], [2]])
        with pytest.raises(UsageError, match=r"slots \[0\] have ended.*reset_mask"):
            env.step([[3], [3]])
        for mask in ([True], [0, 1], [False, False]):
            with pytest.raises(UsageError, match="Pass 2 booleans"):
                env.reset(options={"reset_mask": mask})
        env.reset(options={"reset_mask": np.array([True, False])})
        env.step([[4], [5]])
        assert players[1].log.episodes()[0].actions == [[2], [5]]
    with pytest.raises(UsageError, match="closed"):
        env.reset()


def test_slots_that_ended_between_ticks_can_be_reset_one_by_one():
    player = probes(*lengths(1, 1), level=2, period=5)
    with UnityVectorEnv(player, autoreset_mode="DISABLED") as env:
        env.reset()
        assert env.step([[1], [2]])[2].all()
        for slot in (1, 0):
            obs, _ = env.reset(options={"reset_mask": np.arange(2) == slot})
            assert obs[slot].tolist() == [slot, 2, 0, -1]
        assert env.step([[3], [4]])[1].tolist() == [103, 104]
    assert player.log.resets == 1


def test_a_reset_finds_one_slot_just_begun_and_the_other_parked():
    with UnityVectorEnv(probes(*lengths(1, 2), level=2), autoreset_mode="NEXT_STEP") as env:
        env.reset()
        env.step([[1], [2]])
        assert env.step([[3], [4]])[2].tolist() == [False, True]
        assert env.reset()[0][:, 2].tolist() == [0, 0]
        assert env.stats.resets == 1


class Rebuilt(ProbeScene):
    """Each RESET replaces its agents."""

    def on_environment_reset(self):
        for index in list(self.probes):
            self.probes[index].set_active(False)
            self.operate("spawn", {"agent": index})


@pytest.mark.parametrize("mode", MODES)
def test_scene_reset_follows_a_scene_that_makes_new_agents(mode):
    agents = lengths(2, 2) if mode == "SAME_STEP" else lengths(2)
    player, transcript = FakePlayer(Rebuilt(scene_of(*agents))), Transcript()
    with UnityVectorEnv(player, autoreset_mode=mode, scene_reset=True) as env:
        driver = VectorDriver(env, transcript, [0] * len(agents))
        driver.reset()
        for _ in range(9):
            driver.step()
        transcript.check([player])
    assert player.log.resets == 1 + transcript.count("terminated") / len(agents) > 3


def test_a_masked_reset_can_be_tried_again_but_not_in_the_middle_of_a_step():
    players = [probes(*lengths(1), level=2, period=3, fields=ctrl_c_in([2, 3])), probes()]
    with UnityVectorEnv(players, autoreset_mode="DISABLED") as env:
        env.reset()
        options = {"reset_mask": np.array([True, False])}
        with pytest.raises(KeyboardInterrupt):
            env.step([[1], [2]])
        with pytest.raises(UsageError, match="cut short"):
            env.reset(options=options)
        assert env.step([[1], [2]])[2].tolist() == [True, False]
        with pytest.raises(KeyboardInterrupt):
            env.reset(options=options)
        assert env.reset(options=options)[0][1].tolist() == [0, 1, 1, 2]
        assert (list(options), players[1].log.resets) == (["reset_mask"], 1)


@pytest.mark.parametrize("level", [0, 2])
def test_one_slot_of_a_shared_player_cannot_restart_in_mid_episode(level):
    with UnityVectorEnv(probes(*[{}] * 4, level=level)) as env:
        env.reset()
        env.step(np.ones((4, 1)))
        with pytest.raises(UsageError, match=r"slots \[2\] share a player.*AgentPool.restart"):
            env.reset(options={"reset_mask": np.arange(4) == 2})
        assert env.step(np.ones((4, 1)))[0][:, 2].tolist() == [2] * 4


def test_a_failed_launch_closes_the_other_players(tmp_path):
    player = probes()
    with pytest.raises((PlayerError, UsageError)):
        UnityVectorEnv([player, tmp_path / "missing"])
    assert player.log.count("launch") == player.log.count("exit")


WRAPPERS = {
    "DictInfoToList": {},
    "NormalizeObservation": {},
    "NormalizeReward": {},
    "FlattenObservation": {},
    "DtypeObservation": {"dtype": np.float64},
    "TransformObservation": {"func": np.negative},
    "ClipReward": {"min_reward": 0, "max_reward": 1},
    "ClipAction": {},
    "RescaleAction": {"min_action": np.float32([0]), "max_action": np.float32([4])},
}


def wrapped_run(env, name):
    """Every value that the wrapper hands out, or the kind of error with which it refuses."""
    try:
        env = getattr(wrappers, name)(env, **WRAPPERS[name])
    except (AssertionError, ValueError) as refusal:
        return type(refusal)
    seen = [env.reset()[0].tolist()]
    for step in range(12):
        *arrays, _ = env.step(np.full((2, 1), step / 8, np.float32))
        seen += [each.tolist() for each in arrays]
        ended = arrays[2] | arrays[3]
        if env.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            seen.append(env.reset(options={"reset_mask": ended})[0].tolist())
    return seen


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)
def test_a_wrapper_acts_as_it_does_on_gymnasiums_own_vector_env(mode, name):
    players = [probes(end_after_actions=2), probes(max_step=5)]
    ours = UnityVectorEnv(players, autoreset_mode=mode)
    makers = [lambda player=player: UnityEnv(player) for player in players]
    theirs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    try:
        expected = wrapped_run(theirs, name)
        assert isinstance(expected, list) or mode is not AutoresetMode.NEXT_STEP
        assert wrapped_run(ours, name) == expected
    finally:
        ours.close()
        theirs.close()
