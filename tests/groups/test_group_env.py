"""`UnityGroupEnv`: resets, seeds, faults, and the scenes and calls that it refuses."""

import gc
import time
import weakref

import gymnasium
import numpy as np
import pytest

from groups import drawn
from groups.drawn import Rules
from groups.log_check import LogCheck, play
from support.agents import Countdown
from support.transcript import Stubborn, ctrl_c_in, first_launch_fails
from support.unity_examples import GROUP_EXAMPLES, Member, stamp
from unitybridge import (
    AgentPool,
    BridgeWarning,
    PlayerError,
    SceneError,
    UnityGroupEnv,
    UnityVectorEnv,
    UsageError,
)
from unitybridge.testing import (
    AgentGroup,
    EpisodeAgent,
    FakePlayer,
    ImageSensor,
    MonoBehaviour,
    Scene,
    scenes,
)

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def example(name, arenas=2, **fields):
    return FakePlayer(GROUP_EXAMPLES[name](arenas, **fields))


def arenas(sizes, **rules):
    return FakePlayer(drawn.scene(Rules(period=2, **rules), sizes, drawn.Arena))


class Coach(MonoBehaviour):
    """Puts agents in one group."""

    def __init__(self, *agents):
        self.agents = agents

    def awake(self):
        self.group = AgentGroup(self.academy)
        for agent in self.agents:
            self.group.register_agent(agent)


def team(*agents, **fields):
    return FakePlayer(Scene(*agents, Coach(*agents), **fields))


def run(env, steps):
    return [env.step(env.action_space.sample()) for _ in range(steps)]


def test_slots_go_by_player_and_group_and_are_as_wide_as_the_largest():
    players = [FakePlayer(drawn.scene(Rules(), sizes)) for sizes in ([[1, 3], [2, 1]], [[2]])]
    with UnityGroupEnv(players) as env:
        obs, info = env.reset()

    assert env.teams.tolist() == [0, 1, 0, 1, 0] and env.behavior == "Drawn"
    assert obs["alive"].sum(1).tolist() == [1, 3, 2, 1, 2]
    assert obs["members"].shape == (5, 3, 4) and info["action_mask"].shape == (5, 3, 7)
    assert info["clean_start"].all() and info["action_mask"].all()


@pytest.mark.parametrize(("name", "members"), [("Dungeon", 3), ("Duel", 2)])
def test_the_built_in_ids_make_one(name, members):
    env = gymnasium.make_vec(f"unitybridge/Fake{name}-v0", 4, episode_stats=True)
    obs, _ = env.reset(seed=0)
    infos = [info for *_, info in run(env, 20) if "episode" in info]
    env.close()

    assert obs["alive"].shape == (4, members)
    assert sum(info["_episode"].sum() for info in infos) >= 4


def test_it_is_exact_over_grpc_too(fake_player):
    player = fake_player(GROUP_EXAMPLES["DungeonEscape"](2))
    with UnityGroupEnv(player) as env:
        told = play(env, 30)

    assert LogCheck(told, range(2), lambda member: 0).read(player.log).games


def test_the_group_rewards_weight_changes_only_the_sum():
    with UnityGroupEnv(example("PushBlockCollab"), group_reward_weight=0.5) as env:
        for each in play(env, 10)[1:]:
            own, shared = each.info["member_reward"].sum(1), each.info["group_reward"]
            assert shared.all() and each.reward.tolist() == (own + shared / 2).tolist()


def test_each_teams_return_is_in_the_metrics():
    with UnityGroupEnv(FakePlayer(scenes.make("duel"))) as env:
        told, metrics = play(env, 40), env.metrics()

    scores = np.concatenate([t.reward[::2][(t.terminated | t.truncated)[::2]] for t in told[1:]])
    assert scores.any() and metrics["episode/return"] == metrics["episode/group_return"] == 0
    assert metrics["episode/return/Runner?team=0"] == pytest.approx(scores.mean())
    assert metrics["episode/return/Runner?team=1"] == pytest.approx(-scores.mean())


def test_a_member_that_comes_back_early_has_its_reward_and_its_count_in_info():
    with UnityGroupEnv(player := example("DungeonEscape")) as env:
        told, count = play(env, 60), env.stats.early_decisions

    counted = sum(np.sum(each.info.get("early_decisions", 0)) for each in told)
    earned = sum(
        each.info["member_reward"].sum() + np.sum(each.info.get("reward_before_start", 0))
        for each in told[1:]
    )
    assert counted == count > 10
    assert earned == sum(sum(each.rewards) for each in player.log.episodes())


@pytest.mark.parametrize("flattened", [False, True], ids=["hybrid", "flattened"])
def test_each_member_gets_its_own_action_and_an_empty_place_may_hold_anything(flattened):
    kind = {"continuous_actions": 2, "discrete_branches": (2, 3)}
    player = team(*(drawn.Player(decision_period=1, **kind) for _ in range(2)))
    discrete = [[5, 1, -9]] if flattened else [[[1, 2], [0, 1], [-9, 9]]]
    with UnityGroupEnv(player, max_members=3, flatten_branches=flattened) as env:
        _, info = env.reset()
        env.step({"continuous": [[[0.5, 1], [0, -1], [np.nan, 1e99]]], "discrete": discrete})

    assert info["action_mask"].shape == (1, 3, 6 if flattened else 5)
    assert [each.actions for each in player.log.episodes()] == [[[0.5, 1, 1, 2]], [[0, -1, 0, 1]]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda env: env.step(np.zeros(6, int)), r"shape \(6,\). Pass shape \(2, 3, 1\)"),
        (lambda env: env.step(np.zeros((3, 2), int)), "a row for each place of each group"),
        (lambda env: env.step(np.full((2, 3), 7)), "from 0 to 6"),
        (lambda env: env.step(None), "not a regular array"),
        (lambda env: env.reset(seed=[1, 2, 3]), "Got 3 seeds. Pass one, or 2"),
        (lambda env: env.reset(options={"reset_mask": [True, False]}), "all slots together"),
    ],
)
def test_a_wrong_call_is_refused_and_nothing_is_lost(call, words):
    with UnityGroupEnv(player := example("PushBlockCollab")) as env:
        with pytest.raises(UsageError, match="Call reset"):
            env.step(env.action_space.sample())
        env.reset()
        with pytest.raises(UsageError, match=words):
            call(env)
        env.step(np.ones((2, 3), int))

    assert [each.actions for each in player.log.episodes()] == [[[1]] * 5] * 6


@pytest.mark.parametrize("width", [0, 1.5, "3"])
def test_a_wrong_max_members_is_refused(width):
    with pytest.raises(UsageError, match="max_members"):
        UnityGroupEnv(example("PushBlockCollab"), max_members=width)


def test_agents_with_no_group_are_sent_to_the_vector_env():
    player = FakePlayer(Scene(Countdown(), Countdown()))
    with pytest.raises(SceneError, match=r"agents \[0, 1\] of 'Countdown.*use UnityVectorEnv"):
        UnityGroupEnv(player)
    with UnityVectorEnv(player) as env:
        assert len(play_vector(env)) == 5


def play_vector(env):
    env.reset()
    return run(env, 5)


def test_a_group_that_outgrows_its_slot_is_told_the_max_members_that_fits():
    player = FakePlayer(drawn.scene(Rules(spawns=1), [[4]]))
    with UnityGroupEnv(player) as env:
        env.reset()
        for _ in range(2):  # the refusal stands
            with pytest.raises(SceneError, match=r"agents \[4\].*Pass max_members=5"):
                env.step(np.zeros((1, 4), int))
    with UnityGroupEnv(player, max_members=5) as env:
        assert play(env, 5)[-1].obs["alive"].all()


def late_group(scene):
    scene.spawn(Coach(scene.spawn(Countdown(name="Late"))))


def unregister(scene):
    scene.scripts[-1].group.unregister_agent(scene.scripts[1])


@pytest.mark.parametrize(
    ("periods", "timeline", "words"),
    [
        ((1, 2), {}, r"agents \[0\] of 'Countdown.* want an action, but the agents \[1\]"),
        ((1, 1), {2: late_group}, r"agents \[2\].* new group 2, and no slot"),
        ((1, 1), {2: unregister}, r"agents \[1\].* left their group"),
    ],
    ids=["periods", "late group", "unregistered"],
)
def test_a_scene_that_does_not_fit_is_sent_to_the_pool(periods, timeline, words):
    player = team(*(Countdown(steps=9, decision_period=p) for p in periods), timeline=timeline)
    with UnityGroupEnv(player) as env, pytest.raises(SceneError, match=f"{words}.*AgentPool"):
        play_vector(env)
    with AgentPool(player) as pool:
        pool.reset()
        while not pool.stats.finished:
            for steps in pool.recv().values():
                pool.send(steps.episode[steps.waiting], np.zeros((steps.waiting.sum(), 1)))


def test_teams_that_differ_are_told_the_line_that_serves_one():
    blue, red = Countdown(), Countdown(team_id=1, continuous_actions=2)
    player = FakePlayer(Scene(blue, red, Coach(blue), Coach(red)))
    with pytest.raises(SceneError, match=r"behavior='Countdown\?team=0' and others="):
        UnityGroupEnv(player)
    others = {"Countdown?team=1": lambda steps: [[0, 0]]}
    with UnityGroupEnv(player, behavior="Countdown?team=0", others=others) as env:
        assert len(play_vector(env)) == 5 and env.teams.tolist() == [0]


def test_a_reset_before_any_action_begins_nothing():
    with UnityGroupEnv(player := example("SoccerTwos")) as env:
        obs, info = env.reset(seed=0)

    assert info["seeded"].all() and info["clean_start"].all() and obs["alive"].all()
    assert (player.log.begins, player.log.resets, len(player.logs)) == (8, 1, 1)


@pytest.mark.parametrize("package", [False, True])
def test_a_quick_reset_in_mid_game_is_not_clean(package, monkeypatch):
    if package:
        monkeypatch.setattr(drawn.Manager, "kind", drawn.Parking)
    with UnityGroupEnv(FakePlayer(drawn.scene(Rules(), [[2], [1]])), quick_reset=True) as env:
        play_vector(env)
        obs, info = env.reset()
        assert not info["clean_start"].any() and obs["alive"].sum() == 3
        assert not any(step[2].any() or step[3].any() for step in run(env, 5))
        assert env.metrics() == {}


def test_with_arenas_a_reset_in_mid_game_begins_clean_games():
    with UnityGroupEnv(player := arenas([[2], [3]], drop_outs=0.1), episode_stats=True) as env:
        play_vector(env)
        obs, info = env.reset()
        ends = [info["final_info"] for *_, info in run(env, 16) if "final_info" in info]

    assert info["clean_start"].all() and obs["alive"].sum() == 5 and player.log.resets == 1
    assert max(end["episode"]["l"].max() for end in ends) <= 15


def test_a_scene_that_rebuilds_on_reset_gets_one_after_each_game():
    player = FakePlayer(scenes.make("duel", arenas=1))
    with UnityGroupEnv(player, scene_reset=True) as env:
        told = play(env, 40)
        env.reset()

    games = sum(bool((each.terminated | each.truncated).all()) for each in told[1:])
    assert games >= 3 and player.log.resets == 2 + games
    assert all(each.obs["alive"].all() for each in told)


def test_a_seed_gives_the_same_games_again():
    with UnityGroupEnv([example("DungeonEscape")] * 2) as env:
        runs = []
        for seed in (5, 5, 6):
            assert env.reset(seed=seed)[1]["seeded"].all()
            runs.append([env.step(np.ones((4, 3), int))[0]["members"].tolist() for _ in range(15)])

    assert runs[0] == runs[1] != runs[2]


def test_a_groups_seed_goes_to_its_arena_whoever_has_dropped_out():
    players = [arenas([[3], [2]], drop_outs=0.3), arenas([[1]])]
    with UnityGroupEnv(players) as env:
        for seed in (10, [7, 3, 5], 20, [1, 9, 4], 30):
            obs, info = env.reset(seed=seed)
            wanted = seed if isinstance(seed, list) else [seed, seed + 1, seed + 2]
            begins = [[e for e in p.log.events if e.kind == "game_begin"] for p in players]
            seeds = [{e.agent: e.data["seed"] for e in each} for each in begins]
            assert [*seeds[0].values(), *seeds[1].values()] == wanted
            assert info["episode_seed"].tolist() == wanted and info["seeded"].all()
            assert info["arena"].tolist() == ["Arena0", "Arena1", "Arena0"]
            assert obs["alive"].sum(1).tolist() == [3, 2, 1]
            run(env, 3)


def test_against_an_opponent_each_arena_takes_the_seed_of_the_served_group():
    others = {"Drawn?team=0": lambda steps: [0] * len(steps)}
    with UnityGroupEnv(arenas([[2, 2], [1, 2]], drop_outs=0.3), others=others) as env:
        for seed in (10, 20, 30):
            assert env.reset(seed=seed)[1]["episode_seed"].tolist() == [seed, seed + 1]
            run(env, 3)


def test_two_groups_of_one_arena_share_the_first_ones_seed():
    with UnityGroupEnv(arenas([[2, 2], [1, 2]])) as env:
        assert env.reset(seed=10)[1]["episode_seed"].tolist() == [10, 10, 12, 12]
        with pytest.warns(BridgeWarning, match="The seed 9 did not reach"):
            _, info = env.reset(seed=[1, 9, 5, None])

    assert info["seeded"].tolist() == [True, False, True, False]


def test_with_the_package_a_name_keeps_its_place_and_the_end_has_the_report():
    with UnityGroupEnv(arenas([[3], [3]], drop_outs=0.3, returns=0.2, ends=0.1)) as env:
        told = play(env, 60)

    for each in told:
        for slot, column in np.argwhere(each.obs["alive"]):
            assert stamp(each.obs["members"][slot, column]).member == 2 + 2 * column
        for slot, column in np.argwhere(each.info["joined"]):
            assert each.info["agent_name"][slot, column] == f"Player{slot}-{2 + 2 * column}"
    ends = [each.info["final_info"] for each in told if "report" in each.info.get("final_info", ())]
    assert len(ends) > 3
    for end in ends:
        slots = np.flatnonzero(end["_report"])
        assert end["arena"][slots].tolist() == [f"Arena{slot}" for slot in slots]
        assert set(end["end_label"][slots]) == {"over"} and end["report"]["steps"][slots].all()


def test_members_without_an_arena_get_seeds_that_differ():
    class Seeded(EpisodeAgent, Countdown):
        pass

    agents = [Seeded() for _ in range(3)]
    with UnityGroupEnv(team(*agents)) as env:
        assert env.reset(seed=4)[1]["episode_seed"].tolist() == [4]
        assert [agent.episode.seed for agent in agents] == [4, 5, 6]


def test_a_game_has_the_parameters_that_it_began_with():
    with UnityGroupEnv(example("PushBlockCollab", 1)) as env:
        env.set_parameters({"mass": 1})
        starts = [env.reset()[1]]
        env.set_parameters({"mass": 2})
        starts += [info for *_, info in run(env, 20) if "clean_start" in info]

    assert [start["parameters"].get("mass", [None])[0] for start in starts[:3]] == [1, 2, 2]


def test_a_relaunch_cuts_off_only_that_players_games():
    players = [example("SoccerTwos", 1, **first_launch_fails(7)), example("SoccerTwos", 1)]
    with UnityGroupEnv(players, relaunch=1, episode_stats=True) as env:
        with pytest.warns(BridgeWarning, match="Relaunch 1"):
            told = play(env, 2)
        cut = told[2]
        assert cut.truncated.tolist() == cut.info["final_info"]["aborted"].tolist() == [1, 1, 0, 0]
        assert not cut.reward[:2].any() and cut.reward[2:].all() and "episode" not in cut.info
        np.testing.assert_equal(cut.info["final_obs"][1]["members"], told[1].obs["members"][1])
        assert cut.info["_clean_start"].tolist() == [1, 1, 0, 0] and env.metrics() == {}


@pytest.mark.parametrize("kind", [drawn.Manager, drawn.Arena])
@pytest.mark.parametrize("frame", [20, 33, 47])
def test_the_steps_after_a_relaunch_are_what_the_new_game_played(kind, frame):
    rules = Rules(period=2, time_limit=9, drop_outs=0.2, reloads=True)
    player = FakePlayer(drawn.scene(rules, [[3, 1], [2, 2]], kind, **first_launch_fails(frame)))
    with UnityGroupEnv(player, relaunch=1) as env, pytest.warns(BridgeWarning, match="Relaunch"):
        told = play(env, 50)

    [cut] = [at for at, each in enumerate(told) if "aborted" in each.info.get("final_info", ())]
    assert told[cut].info["_final_obs"].tolist() == told[cut - 1].obs["alive"].any(1).tolist()
    assert LogCheck(told[cut:], range(4), lambda member: member % 2).read(player.log).games


def test_a_step_is_tried_again_after_ctrl_c():
    player = example("DungeonEscape", **ctrl_c_in(range(3, 200, 7)))
    with UnityGroupEnv(player) as env:
        told = play(stubborn := Stubborn(env), 40)

    assert stubborn.interrupts > 20
    assert LogCheck(told, range(2), lambda member: 0).read(player.log).seen["dropped"]


def test_a_step_is_tried_again_after_a_timeout(tmp_path):
    scene = GROUP_EXAMPLES["PushBlockCollab"](1, timeline={3: Pause(tmp_path / "go")})
    actions = np.ones((1, 3), int)
    with UnityGroupEnv(player := FakePlayer(scene, process=True, timeout=20)) as env:
        env.reset()
        player.timeout = 0.2
        with pytest.raises(PlayerError):
            env.step(actions)
        player.timeout = 20
        (tmp_path / "go").touch()
        with pytest.raises(UsageError, match="same action"):
            env.step(2 * actions)
        assert env.step(actions)[4]["member_reward"].tolist() == [[5 * 2 / 64] * 3]


class Pause:
    def __init__(self, path):
        self.path = path

    def __call__(self, scene):
        while not self.path.exists():
            time.sleep(0.01)


def test_each_slot_shows_its_first_living_members_camera(monkeypatch):
    def initialize(self):
        self.camera = ImageSensor((3, 2, 2), name="CameraSensor")
        self.camera.image = np.full((3, 2, 2), (1 + self.member) / 255)

    monkeypatch.setattr(Member, "initialize", initialize)
    with UnityGroupEnv(example("DungeonEscape", 3), render_mode="rgb_array") as env:
        env.reset()
        shown = set()
        for _ in range(60):
            obs = env.step(env.action_space.sample())[0]
            wanted = (1 + obs["alive"].argmax(1)) * obs["alive"].any(1)
            assert [frame.tolist() for frame in env.render()] == [
                [[[n] * 3] * 2] * 2 for n in wanted
            ]
            assert obs in env.observation_space
            shown |= {*wanted}

    assert shown == {0, 1, 2, 3}


def test_an_env_that_is_dropped_needs_no_garbage_collection_to_stop():
    env = UnityGroupEnv(example("SoccerTwos"))
    play(env, 3)
    gc.disable()
    try:
        pool = weakref.ref(env._pool)
        del env
        assert pool() is None
    finally:
        gc.enable()
