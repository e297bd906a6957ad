"""FakePlayer's runs, in process and as a child, down at the link so that no front end is needed."""

import copy
import importlib
import pickle
import socket
import subprocess
import sys
import threading

import psutil
import pytest
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.communicator_objects.unity_rl_input_pb2 import UnityRLInputProto
from mlagents_envs.environment import UnityEnvironment

from unitybridge import Player, PlayerError, SceneError, UnityEnv, UsageError
from unitybridge._links.bell import Bell
from unitybridge._links.link import Gone, Oversized, Stalled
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


class Trainer:
    """Python's side of one link."""

    def __init__(self, source, limit=2**30):
        self.bell = Bell()
        self.link = source._open(self.bell, limit)

    def wait(self):
        while self.link.message is None and self.link.trouble() is None:
            self.link.pump(1.0)
            if self.link.rings:
                self.listen()
        return self.link.message or self.link.trouble()

    def listen(self):
        self.bell.wait(0.05)
        self.bell.clear()

    def send(self, **unity_input):
        reply = UnityMessageProto(header={"status": 200}, unity_input=unity_input)
        self.link.answer(reply.SerializeToString())
        return self.wait()

    def start(self, seed=0):
        self.wait()
        self.send(rl_initialization_input={"seed": seed})
        return self.send(rl_input={"command": 1})

    def act(self, value):
        step = UnityRLInputProto()
        step.agent_actions["Diary?team=0"].value.add(continuous_actions=[value])
        return self.send(rl_input=step)


def run(source, *actions, seed=0):
    trainer = Trainer(source)
    try:
        trainer.start(seed)
        for action in actions:
            trainer.act(action)
    finally:
        trainer.link.close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_the_agent_that_was_passed_in_plays_each_run_from_the_start(fake_player):
    agent = Diary()
    player = fake_player(agent)

    for push in (0.25, 0.5):
        trainer = Trainer(player)
        trainer.start()
        trainer.act(push)
        assert agent.calls == ["begin", ("act", push), "begin"]
        trainer.link.close()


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
    first = Trainer(player)
    first.start()
    first.act(1.0)

    for source in (player, copy.copy(player), FakePlayer(agent), copy.deepcopy(player)):
        run(source, 2.0)
        assert source.log.episodes(agent)[0].observations == [[1], [2]]

    assert agent.calls == ["begin", ("act", 1.0), "begin"]
    assert len(player.logs) == 3


@both_ways
def test_every_run_has_its_log(fake_player, process):
    agent = Diary()
    player = fake_player(Scene(agent, timeline={1: lambda s: s.print(s.launch)}), process=process)
    with pytest.raises(UsageError, match="has not run yet"):
        _ = player.log

    run(player, 0.25, seed=1)
    run(player, 0.5, 0.75, seed=2)

    assert [(log.seed, log.begins, log.exit_code) for log in player.logs] == [(1, 2, 0), (2, 3, 0)]
    assert [episode.rewards for episode in player.log.episodes(agent)] == [[0, 1], [0, 1.5], [0]]
    assert ("print", 1, None, {"text": "1"}) in player.log.events
    assert ("action", 1, "Diary", {"continuous": (0.5,), "discrete": ()}) in player.log.events


def test_a_childs_log_is_live_and_outlasts_a_kill(fake_player):
    player = fake_player(Diary(), process=True)
    trainer = Trainer(player)
    trainer.start()
    log = player.log
    assert log.begins == 1
    trainer.act(0.5)

    psutil.Process(log.pid).kill()
    trainer.link.close()

    assert [episode.actions for episode in log.episodes()] == [[[0.5]], []]
    assert log.exit_code is None


def test_a_childs_log_file_is_bounded(fake_player):
    def chatter(scene):
        scene.record("chatter", text="x" * 100_000)

    scene = Scene(Diary(), log_limit=8, timeline=dict.fromkeys(range(1, 60), chatter))
    player = fake_player(scene, process=True)
    trainer = Trainer(player)
    trainer.start()
    for begins in range(2, 52):
        trainer.act(begins)
        assert player.log.begins == begins

    assert len(player.log.events) == 8
    assert player.log._path.stat().st_size < 2_000_000


@both_ways
def test_a_crash_leaves_its_code_and_its_last_words(fake_player, process):
    def die(scene):
        scene.print("Out of mémoire")
        scene.crash(3)

    player = fake_player(Scene(Diary(), timeline={1: die}), process=process)
    trainer = Trainer(player)
    trainer.start()

    assert trainer.act(1.0) == Gone(3)
    assert "Out of mémoire" in trainer.link.log_tail()
    assert (player.log.exit_code, player.log.begins) == (3, 2)


def test_an_exception_in_a_child_is_in_the_players_log(fake_player):
    trainer = Trainer(fake_player(Scene(Diary(), timeline={1: lambda _: 1 / 0}), process=True))
    trainer.start()

    assert trainer.act(1.0) == Gone(1)
    assert "ZeroDivisionError" in trainer.link.log_tail()


@pytest.mark.parametrize(
    "fault", [{"connects": False}, {"timeline": {1: Scene.hang}}], ids=["never_dials", "hangs"]
)
def test_a_frozen_child_stays_until_it_is_killed(fake_player, fault):
    player = fake_player(Scene(Diary(), **fault), process=True)
    trainer = Trainer(player)
    if "timeline" in fault:
        trainer.start()
        trainer.link.answer(UnityMessageProto(header={"status": 200}).SerializeToString())

    while not player.log.count("hang" if "timeline" in fault else "launch"):
        trainer.listen()

    assert (trainer.link.message, trainer.link.trouble()) == (None, None)
    assert psutil.pid_exists(player.log.pid)


def test_a_silent_scene_stalls_after_a_bounded_number_of_frames(fake_player):
    scene = Scene(Agent(decision_period=0), max_silent_frames=50)
    assert isinstance(Trainer(fake_player(scene)).start(), Stalled)
    assert scene.frame == 51


@both_ways
def test_a_big_message_passes_unless_it_is_over_the_limit(fake_player, process):
    agent = Diary()
    agent.observation_size = 1_500_000
    player = fake_player(agent, process=process)

    assert len(Trainer(player).start()) > 6_000_000
    assert Trainer(player, limit=2**20).start() == Oversized()


def test_a_player_that_has_run_pickles_as_new(fake_player):
    player = fake_player(Scene(Diary(), timeline={9: lambda scene: scene.quit()}), seed=4)
    Trainer(player).start()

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
        run(Player(port=port), 0.5, seed=6)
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
    continuous_actions = 1

    def on_action_received(self, actions):
        self.add_reward(7)

print(FakePlayer(Diary()).build(sys.argv[1]))
"""


def test_a_build_outlives_the_script_that_defined_its_scene(tmp_path):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path / "game")]
    path = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
    trainer = Trainer(Player(path))
    try:
        trainer.start()
        output = UnityMessageProto.FromString(trainer.act(1.0)).unity_output.rl_output
    finally:
        trainer.link.close()

    assert output.agentInfos["Diary?team=0"].value[0].reward == 7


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
