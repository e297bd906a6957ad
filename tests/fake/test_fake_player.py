"""FakePlayer's runs, in process and as a child."""

import contextlib
import copy
import importlib
import pickle
import subprocess
import sys
import threading
import time

import psutil
import pytest
from mlagents_envs.environment import UnityEnvironment

from support.stock import free_port
from unitybridge import AgentPool, Player, PlayerError, SceneError, UnityEnv, UsageError
from unitybridge.testing import Agent, FakePlayer, Scene, scenes

both_ways = pytest.mark.parametrize("process", [False, True], ids=["in_process", "child"])


def doubled(value):
    return 2 * value


class Diary(Agent):
    observation_size = 1
    continuous_actions = 1

    def __init__(self):
        self.calls = []

    def on_episode_begin(self):
        self.calls.append("begin")

    def collect_observations(self, sensor):
        sensor.add_observation([len(self.calls)] * self.observation_size)

    def on_action_received(self, actions):
        self.calls.append(("act", actions.continuous[0]))
        self.add_reward(doubled(actions.continuous[0]))
        self.end_episode()


def started(source, **options):
    env = UnityEnv(source, **options)
    env.reset()
    return env


def act(env, *actions):
    """Each action is a whole episode of a Diary."""
    for action in actions:
        env.step([action])
        env.reset()


def run(source, *actions):
    with started(source) as env:
        act(env, *actions)


def failure(source, **options):
    with pytest.raises(PlayerError) as caught, started(source, **options) as env:
        act(env, 1.0)
    return caught.value


def test_the_agent_that_was_passed_in_plays_each_run_from_the_start(fake_player):
    agent = Diary()
    player = fake_player(agent)

    for push in (0.25, 0.5):
        with started(player) as env:
            act(env, push)
            assert agent.calls == ["begin", ("act", push), "begin"]


@both_ways
def test_an_env_that_relaunches_for_a_seed_leaves_a_log_of_each_run(fake_player, process):
    agent = Diary()
    player = fake_player(agent, process=process)
    env = UnityEnv(player)

    for seed, push in ((0, 0.25), (5, 0.5)):
        env.reset(seed=seed)
        env.step([push])

    runs = [(log.seed, log.episodes(agent)[0].actions) for log in player.logs]
    assert runs == [(0, [[0.25]]), (5, [[0.5]])]
    assert agent.calls == ([] if process else ["begin", ("act", 0.5), "begin"])
    env.close()


def test_runs_at_the_same_time_share_nothing(fake_player):
    agent = Diary()
    player = fake_player(agent)
    first = started(player)
    act(first, 1.0)

    for source in (player, copy.copy(player), FakePlayer(agent), copy.deepcopy(player)):
        run(source, 2.0)
        assert source.log.episodes(agent)[0].observations == [[1], [2]]

    assert agent.calls == ["begin", ("act", 1.0), "begin"]
    assert len(player.logs) == 3
    first.close()


@both_ways
def test_every_run_has_its_log(fake_player, process):
    agent = Diary()
    player = fake_player(Scene(agent, timeline={1: lambda s: s.print(s.launch)}), process=process)
    with pytest.raises(UsageError, match="has not run yet"):
        _ = player.log

    for seed, actions in ((1, [0.25]), (2, [0.5, 0.75])):
        player.seed = seed
        run(player, *actions)

    assert [(log.seed, log.begins, log.exit_code) for log in player.logs] == [(1, 2, 0), (2, 3, 0)]
    assert [episode.rewards for episode in player.log.episodes(agent)] == [[0, 1], [0, 1.5], [0]]
    assert ("print", 1, None, {"text": "1"}) in player.log.events
    assert ("action", 1, "Diary", {"continuous": (0.5,), "discrete": ()}) in player.log.events


def test_a_childs_log_is_live_and_outlasts_a_kill(fake_player):
    player = fake_player(Diary(), process=True)
    with started(player) as env:
        log = player.log
        assert log.begins == 1
        act(env, 0.5)
        psutil.Process(log.pid).kill()

    assert [episode.actions for episode in log.episodes()] == [[[0.5]], []]
    assert log.exit_code is None


def test_a_childs_log_file_is_bounded(fake_player):
    def chatter(scene):
        scene.record("chatter", text="x" * 100_000)

    scene = Scene(Diary(), log_limit=8, timeline=dict.fromkeys(range(1, 60), chatter))
    player = fake_player(scene, process=True)
    env = started(player)
    for begins in range(2, 52):
        act(env, 1.0)
        assert player.log.begins == begins

    assert len(player.log.events) == 8
    assert player.log._path.stat().st_size < 2_000_000


@both_ways
def test_a_crash_leaves_its_code_and_its_last_words(fake_player, process):
    def die(scene):
        scene.print("Out of mémoire")
        scene.crash(3)

    player = fake_player(Scene(Diary(), timeline={1: die}), process=process)
    error = failure(player)

    assert (error.fault, error.exit_code) == ("exited", 3)
    assert "Out of mémoire" in error.log_tail
    assert (player.log.exit_code, player.log.begins) == (3, 2)


def test_an_exception_in_a_child_is_in_the_players_log(fake_player):
    error = failure(fake_player(Scene(Diary(), timeline={1: lambda _: 1 / 0}), process=True))

    assert (error.fault, error.exit_code) == ("exited", 1)
    assert "ZeroDivisionError" in error.log_tail


@pytest.mark.parametrize(
    "fault", [{"connects": False}, {"timeline": {1: Scene.hang}}], ids=["never_dials", "hangs"]
)
def test_a_frozen_child_stays_until_it_is_killed(fake_player, fault):
    player = fake_player(Scene(Diary(), fixed_updates_per_frame=1, **fault), process=True)
    port = free_port()
    with player.dial(port), contextlib.ExitStack() as stack:
        if "timeline" in fault:
            pool = stack.enter_context(AgentPool(Player(port=port)))
            pool.reset()
            pool.send(pool.recv()["Diary?team=0"].episode, [[1.0]])
        while not player.log.count("hang" if "timeline" in fault else "launch"):
            time.sleep(0.02)

        with pytest.raises(psutil.TimeoutExpired):
            psutil.Process(player.log.pid).wait(0.2)
    assert not psutil.pid_exists(player.log.pid)


def test_a_silent_scene_stalls_after_a_bounded_number_of_frames(fake_player):
    scene = Scene(Agent(decision_period=0), max_silent_frames=50)
    assert failure(fake_player(scene)).fault == "no_decision"
    assert scene.frame == 51


@both_ways
def test_a_big_message_passes_unless_it_is_over_the_limit(fake_player, process):
    agent = Diary()
    agent.observation_size = 1_500_000
    player = fake_player(agent, process=process)

    with UnityEnv(player) as env:
        assert env.reset()[0].nbytes == 6_000_000
    assert "over max_message_bytes=1,048,576" in str(failure(player, max_message_bytes=2**20))


def test_a_player_that_has_run_pickles_as_new(fake_player):
    player = fake_player(Scene(Diary(), timeline={9: lambda scene: scene.quit()}), seed=4)
    with started(player):
        twin = pickle.loads(pickle.dumps(player))

    assert (twin.seed, twin.logs, twin.scene.agents[0].calls) == (4, [], [])
    run(twin, 1.0)
    assert twin.log.begins == 2


def test_a_scene_that_cannot_be_copied_runs_once(fake_player):
    agent = Diary()
    agent.lock = threading.Lock()
    with pytest.raises(SceneError, match="another process"):
        run(fake_player(agent, process=True))

    run(fake_player(agent), 1.0)

    with pytest.raises(SceneError, match="in awake"):
        run(fake_player(agent))


def test_a_child_dials_as_the_editor_does(fake_player):
    player, port = fake_player(Diary()), free_port()
    with player.dial(port):
        run(Player(port=port, seed=6), 0.5)
    assert (player.log.seed, player.log.begins) == (6, 2)
    assert not psutil.pid_exists(player.log.pid)


def test_player_launches_a_build_wherever_it_lies(fake_player, tmp_path):
    player = fake_player(Diary())
    path = player.build(tmp_path / "Jeu d'été $HOME" / "my game v1.2")

    run(Player(path), 0.5)

    assert player.log.episodes()[0].actions == [[0.5]]


def test_a_build_replaces_only_a_fake_build(fake_player, tmp_path):
    player = fake_player(Diary())
    path = player.build(tmp_path / "game")
    assert player.build(path) == path
    script = path if path.is_file() else path / "Contents" / "MacOS" / "game"
    script.write_text("a real build")

    with pytest.raises(UsageError, match="no fake build"):
        player.build(path)
    assert script.read_text() == "a real build"


def test_the_stock_library_launches_a_build(fake_player, tmp_path):
    player = fake_player(Scene(Diary(), timeline={1: lambda scene: scene.print("Allô")}))
    path = player.build(tmp_path / "é b" / "game")

    env = UnityEnvironment(str(path), base_port=free_port(), seed=3, log_folder=str(tmp_path))
    try:
        env.reset()
        env.step()
        _, terminals = env.get_steps("Diary?team=0")
    finally:
        env.close()

    assert terminals.obs[0].tolist() == [[2]]
    assert (player.log.seed, player.log.exit_code) == (3, 0)
    assert "Allô" in (tmp_path / "Player-0.log").read_text(encoding="utf-8")


SCRIPT = """
import sys
from unitybridge.testing import Agent, FakePlayer

class Diary(Agent):
    observation_size = continuous_actions = 1

    def collect_observations(self, sensor):
        sensor.add_observation(0)

    def on_action_received(self, actions):
        self.add_reward(7)

print(FakePlayer(Diary()).build(sys.argv[1]))
"""


def test_a_build_outlives_the_script_that_defined_its_scene(tmp_path):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path / "game")]
    path = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    with started(path) as env:
        assert env.step([1.0])[1] == 7


def test_a_build_whose_code_has_moved_says_so(tmp_path, monkeypatch):
    code = tmp_path / "moved_scene.py"
    code.write_text("from unitybridge.testing import Agent\nclass Moved(Agent): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    build = FakePlayer(importlib.import_module("moved_scene").Moved()).build(tmp_path / "Game")
    code.unlink()

    with pytest.raises(PlayerError, match=r"'moved_scene'\. Build it again"):
        UnityEnv(build)


@pytest.mark.parametrize(
    ("name", "option", "takes"), [("balance", "arena", "arenas and"), ("arm", "arenas", "the")]
)
def test_a_built_in_scene_lists_its_options(name, option, takes):
    with pytest.raises(UsageError, match=f"no option '{option}'. It takes {takes}"):
        scenes.make(name, **{option: 3})
