"""`run.py train`: from a build to a model that plays it, whatever the scene's kind."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from statistics import NormalDist

import numpy as np
import pytest

from support.examples import EXAMPLES, run_example
from support.extras import need_examples
from support.stock import free_port
from unitybridge import AgentPool, UsageError
from unitybridge.testing import (
    Agent,
    BufferSensor,
    FakePlayer,
    ImageSensor,
    Scene,
    VectorSensor,
    scenes,
)

need_examples("onnxruntime", "yaml")

import torch  # noqa: E402

from unitybridge import onnx  # noqa: E402


class Marksman(Agent):
    """Its camera shows a side. It earns 1 for naming that, and up to 1 for aiming at its entity."""

    observation_size, continuous_actions, discrete_branches = 1, 1, (3, 2)

    def initialize(self):
        self.camera, self.targets = ImageSensor((1, 8, 8)), BufferSensor(3, 2)

    def on_episode_begin(self):
        self.side, self.place = int(self.random.integers(2)), self.random.choice([-0.8, 0.8])
        self.camera.image = np.full((1, 8, 8), 255 * self.side, np.uint8)

    def collect_observations(self, sensor):
        sensor.add_observation(self.academy.environment_parameters.get_with_default("wind", 1))
        self.targets.append_observation([1, self.place])

    def write_discrete_action_mask(self, mask):
        mask.set_action_enabled(0, 2, False)

    def on_action_received(self, actions):
        assert actions.discrete[0] != 2 and abs(actions.continuous[0]) <= 1
        self.add_reward(
            (actions.discrete[0] == self.side) + 1 - abs(actions.continuous[0] - self.place)
        )
        self.end_episode()


class Pusher(Agent):
    """Three steps, each worth its action times the parameter "gain"."""

    observation_size, continuous_actions, max_step = 1, 1, 3

    def collect_observations(self, sensor):
        sensor.add_observation(1)

    def on_action_received(self, actions):
        gain = self.academy.environment_parameters.get_with_default("gain", 1)
        self.add_reward(gain * actions.continuous[0])


def pushers(**fields):
    return FakePlayer(Scene(*(Pusher(behavior_name="Pusher", **fields) for _ in range(8))))


@pytest.fixture
def train(tmp_path, capsys):
    def train(player, flags, *more):
        where = ["--build", player.build(tmp_path / "my game")] if player else []
        run_example(f"train.py {flags}", *more, *where, "--out", tmp_path / "out")
        return capsys.readouterr().out

    return train


def scores(out):
    found = re.fullmatch(r"mean \w+: (\S+).* at random, (\S+).* trained", out.splitlines()[-1])
    return float(found[1]), float(found[2])


def checkpoint(tmp_path):
    return torch.load(tmp_path / "out" / "checkpoint.pt", weights_only=True)


@pytest.mark.slow
def test_hybrid_actions_with_masks_a_camera_and_entities_are_learnt(train, tmp_path):
    player = FakePlayer(Scene(*(Marksman() for _ in range(8))))
    out = train(player, "--steps 4000")

    at_random, trained = scores(out)
    assert "examples/ppo.py" in out and "--no-graphics" not in out
    assert at_random < 1 and trained > 1.7
    with AgentPool(player) as pool:
        assert onnx.check(tmp_path / "out" / "model.onnx", pool).ok


@pytest.mark.parametrize(
    ("scene", "script", "model"),
    [
        ("arm", "train_arm.py", "arm.onnx"),
        ("balance", "ppo.py", "model.onnx"),
        ("tictactoe", "ppo.py", "model.onnx"),
        ("dungeon", "mappo.py", "model.onnx"),
        ("duel", "self_play.py", "model.onnx"),
    ],
)
@pytest.mark.slow
def test_it_picks_the_example_that_fits(train, tmp_path, scene, script, model):
    out = train(FakePlayer(scenes.make(scene)), "--steps 200")

    assert f"so this trains with examples/{script}." in out and np.isfinite(scores(out)).all()
    assert onnx.check(tmp_path / "out" / model).ok


def test_the_trainers_file_sets_the_network_the_players_and_the_curriculum(train, tmp_path):
    player, config = pushers(), tmp_path / "trainer.yaml"
    config.write_text(f"""
behaviors:
  Pusher:
    max_steps: 1.2e3
    hyperparameters: {{batch_size: 32, buffer_size: 96, learning_rate: 3e-3}}
    network_settings: {{hidden_units: 24, num_layers: 3, memory: {{memory_size: 10, sequence_length: 2}}}}
env_settings: {{env_path: '{player.build(tmp_path / "game")}', num_envs: 2, seed: 1}}
environment_parameters:
  gain:
    curriculum:
      - {{name: a, value: 1, completion_criteria: {{behavior: Pusher, measure: progress, threshold: 0.3, signal_smoothing: false}}}}
      - {{name: b, value: 10}}
""")  # noqa: E501
    _, trained = scores(train(None, "--config", config))

    saved = checkpoint(tmp_path)
    shapes = [tuple(each.shape) for each in saved["parts"]["model"].values()]
    assert 1200 <= saved["step"] < 1320 and shapes.count((24, 24)) == 2 * 2
    assert onnx.check(tmp_path / "out" / "model.onnx").memory_size == 10
    assert trained > 5  # the first lesson pays 3 at the most

    # A resumed run that is far from its end stays in the second lesson.
    flags = "--steps 100000 --resume --config"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("unitybridge.torch.Rollout.advantages", press_ctrl_c)
        train(None, flags, config)
    returns = checkpoint(tmp_path)["progress"]["episodes"][2]
    assert np.mean(returns[len(saved["progress"]["episodes"][2]) :]) > 5


def test_behaviors_that_share_the_policy_add_up_their_steps_and_need_equal_settings(tmp_path):
    scene = Scene(*(Pusher(behavior_name=name) for name in ("Low", "High")))
    config, build = tmp_path / "trainer.yaml", FakePlayer(scene).build(tmp_path / "game")
    common = "default_settings: {hyperparameters: {batch_size: 10, buffer_size: 10}}\n"

    config.write_text(common + "behaviors: {Low: {max_steps: 30}, High: {max_steps: 50}}")
    run = run_example("ppo.py --build", build, "--config", config, "--out", tmp_path)["run"]
    assert 80 <= run.steps < 90

    config.write_text(common + "behaviors: {Low: {time_horizon: 5}}")
    with pytest.raises(UsageError, match="has different settings"):
        run_example("ppo.py --build", build, "--config", config, "--out", tmp_path)


class Seeker(Pusher):
    def initialize(self):
        self.goal = VectorSensor(1, name="Goal", goal=True)

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        self.goal.add_observation(1)


def test_a_file_that_asks_for_a_hypernetwork_is_refused_on_a_scene_with_a_goal(tmp_path):
    config, build = tmp_path / "trainer.yaml", FakePlayer(Seeker()).build(tmp_path / "game")
    config.write_text("default_settings: {max_steps: 10}")

    with pytest.raises(UsageError, match="goal_conditioning_type: none"):
        run_example("ppo.py --build", build, "--config", config, "--out", tmp_path)


class Spender(Pusher):
    max_step = 20

    def on_action_received(self, actions):
        self.add_reward(abs(actions.continuous[0]))


def test_the_random_policy_draws_values_evenly_over_their_range(tmp_path, capsys):
    build = FakePlayer(Spender()).build(tmp_path / "game")
    run_example("ppo.py --steps 1 --build", build, "--out", tmp_path)

    at_random, untrained = scores(capsys.readouterr().out)
    assert at_random == pytest.approx(10, abs=1.2) and untrained < 7


def test_a_ratio_is_that_of_the_densities_and_for_a_clipped_value_that_of_the_tails():
    from action_head import log_probs

    values = torch.tensor([[-1, 0.3, 1]])
    old, new = (torch.distributions.Normal(torch.full((1, 3), x), x / 2) for x in (0.8, 1.1))
    ratios = (log_probs({"continuous": new}, values) - log_probs({"continuous": old}, values)).exp()

    below = NormalDist(1.1, 0.55).cdf(-1) / NormalDist(0.8, 0.4).cdf(-1)
    inside = NormalDist(1.1, 0.55).pdf(0.3) / NormalDist(0.8, 0.4).pdf(0.3)
    above = (1 - NormalDist(1.1, 0.55).cdf(1)) / (1 - NormalDist(0.8, 0.4).cdf(1))
    assert ratios[0].tolist() == pytest.approx([below, inside, above], rel=1e-4)


def test_weights_that_have_diverged_do_not_replace_the_checkpoint(tmp_path, monkeypatch):
    command = "ppo.py --build", pushers().build(tmp_path / "game"), "--out", tmp_path
    run_example(*command, "--steps=128")
    good = (tmp_path / "checkpoint.pt").read_bytes()

    monkeypatch.setattr("unitybridge.torch.Rollout.advantages", lambda _, x, *a, **k: x * np.nan)
    with pytest.raises((UsageError, RuntimeError)):
        run_example(*command, "--steps=1000", "--resume")
    assert (tmp_path / "checkpoint.pt").read_bytes() == good


def press_ctrl_c(*_, **__):
    raise KeyboardInterrupt


def test_a_file_with_curiosity_is_refused_before_the_game_starts(train, tmp_path):
    config = tmp_path / "trainer.yaml"
    config.write_text("behaviors: {Pusher: {reward_signals: {curiosity: {strength: 0.02}}}}")

    with pytest.raises(SystemExit, match="curiosity"):
        train(None, "--build NoSuchGame --config", config)
    assert not (tmp_path / "out").exists()


@pytest.mark.skipif(os.name == "nt", reason="sends a signal to a process group")
@pytest.mark.slow
def test_ctrl_c_leaves_a_checkpoint_and_a_model(tmp_path):
    build, out = pushers().build(tmp_path / "game"), tmp_path / "out"
    command = [sys.executable, EXAMPLES / "train.py", "--build", build, "--out", out]
    with subprocess.Popen([*command, "--save-every=100"], start_new_session=True) as process:
        while process.poll() is None and not (out / "checkpoint.pt").exists():
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)

    assert process.returncode == 130 and 100 <= checkpoint(tmp_path)["step"] < 500_000
    assert onnx.check(out / "model.onnx").ok


@pytest.mark.slow
def test_the_editor_is_looked_at_and_then_trained_in(train, tmp_path):
    port, done = free_port(), threading.Event()

    def press_play_twice():
        with pushers().dial(port):
            while not (done.is_set() or (tmp_path / "out").exists()):
                time.sleep(0.05)
        with pushers().dial(port):
            done.wait()

    (user := threading.Thread(target=press_play_twice)).start()
    try:
        at_random, trained = scores(train(None, f"--editor --port {port} --steps 2000"))
    finally:
        done.set()
        user.join()
    assert abs(at_random) < 0.7 and trained > 2


def test_episodes_that_never_end_still_give_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ppo_run.MOST_SCORING_STEPS", 50)
    build = pushers(max_step=0).build(tmp_path / "game")
    run_example("ppo.py --steps 128 --build", build, "--out", tmp_path)

    assert "Give the agent a Max Step" in capsys.readouterr().out
    assert onnx.check(tmp_path / "model.onnx").ok
