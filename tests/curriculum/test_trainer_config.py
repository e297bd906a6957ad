"""examples/trainer_config.py gives a file's values as `mlagents-learn` does, or names the cause."""

import dataclasses
from pathlib import Path

import pytest

from support.agents import Countdown
from unitybridge import Player, UnityEnv, UsageError
from unitybridge.testing import FakePlayer, Scene, VectorSensor

pytest.importorskip("yaml")
from trainer_config import Config, Settings, load

WHOLE = """\
behaviors:
  Hopper: &hopper  # für Läufer
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 1.2e4
      learning_rate: 1e-4
      beta: 0.001
      epsilon: 0.1
      lambd: 0.9
      num_epoch: 5
      shared_critic: true
      learning_rate_schedule: constant
      epsilon_schedule: linear
    network_settings:
      normalize: true
      hidden_units: 32
      num_layers: 3
      vis_encode_type: simple
      memory: {memory_size: 16, sequence_length: 8}
    reward_signals:
      extrinsic: {gamma: 0.9, strength: 2}
    keep_checkpoints: 5
    checkpoint_interval: 700
    max_steps: 6e5
    time_horizon: 1000
    summary_freq: 12000
    threaded: true
  Twin:
    <<: *hopper
    max_steps: 1.0e7
env_settings:
  env_path: builds/River
  env_args: [--depth, 3]
  num_envs: 4
  num_areas: 6
  timeout_wait: 300
  seed: 0
  max_lifetime_restarts: 2
  base_port: 6000
engine_settings: {time_scale: 50, no_graphics: true}
torch_settings: {device: cpu}
checkpoint_settings: {run_id: first, force: true, resume: false}
environment_parameters: {rows: 3}
debug: true
"""
HOPPER = Settings(
    max_steps=600_000,
    time_horizon=1000,
    checkpoint_interval=700,
    threaded=True,
    batch_size=64,
    buffer_size=12_000,
    learning_rate=0.0001,
    beta=0.001,
    epsilon=0.1,
    lambd=0.9,
    num_epoch=5,
    shared_critic=True,
    learning_rate_schedule="constant",
    beta_schedule="constant",
    gamma=0.9,
    strength=2,
    normalize=True,
    hidden_units=32,
    num_layers=3,
    memory_size=16,
    sequence_length=8,
    goal_conditioning_type="hyper",
)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "trainer.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load(tmp_path / "trainer.yaml")

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_whole_file_gives_its_values_however_it_was_saved(read, encoding, newline):
    config = read(WHOLE.replace("\n", newline).encode(encoding))
    player = {"args": ["--depth", "3"], "num_areas": 6, "timeout": 300, "no_graphics": True}
    player |= {"time_scale": 50, "width": 84, "height": 84, "quality_level": 5}
    player |= {"target_frame_rate": -1, "capture_frame_rate": 60}

    assert config == Config(
        behaviors={"Hopper": HOPPER, "Twin": dataclasses.replace(HOPPER, max_steps=10**7)},
        default_settings=None,
        build=Path("builds/River"),
        players=4,
        seed=0,
        device="cpu",
        player=player,
        relaunch=2,
        environment_parameters={"rows": 3},
    )
    assert type(config.settings("Hopper?team=1").max_steps) is int
    assert Player(config.build, **config.player).time_scale == 50


def test_headings_with_nothing_under_them_give_the_trainers_defaults(read):
    config = read("behaviors:\n  A:\n  B:\n    hyperparameters:\nenv_settings:\n")

    assert config.settings("A") == config.settings("B") == Settings(goal_conditioning_type="hyper")
    assert (config.build, config.players, config.seed, config.relaunch) == (None, 1, None, 10)


def test_no_layers_means_one_as_in_the_trainer(read):
    config = read("default_settings: {network_settings: {num_layers: 0}}")

    assert config.settings("A").num_layers == 1


def test_default_settings_fill_in_at_every_depth_and_serve_unlisted_behaviors(read):
    config = read(
        """
        default_settings:
          hyperparameters: {batch_size: 128, beta: 0.01}
          network_settings: {memory: {memory_size: 8}}
        behaviors:
          A: {hyperparameters: {beta: 0.02, learning_rate_schedule: constant}}
          B: {network_settings: {memory: null}, even_checkpoints: true}
        """
    )
    a, b, other = map(config.settings, ["A", "B", "Other"])

    assert (a.batch_size, a.beta, a.memory_size) == (128, 0.02, 8)
    assert a.beta_schedule == "linear"  # the trainer takes it from the defaults, which have one
    assert (b.memory_size, b.checkpoint_interval) == (0, 100_000)
    assert (other.batch_size, other.beta, other.memory_size) == (128, 0.01, 8)


def test_an_unlisted_behavior_is_refused_but_with_no_file_any_has_the_defaults(read):
    with pytest.raises(UsageError, match=r"'Hoper', but the file has only \['Hopper', 'Twin'\]"):
        read(WHOLE).settings("Hoper?team=0")
    assert Config().settings("Hoper?team=0") == Settings() and Config().player == {}


@pytest.mark.parametrize(
    ("behavior", "cause"),
    [
        ("reward_signals: {curiosity: {}}", "curiosity is not supported"),
        ("reward_signals: {gail: {demo_path: a}}", "gail is not supported"),
        ("reward_signals: {rnd: {strength: 1}}", "rnd is not supported"),
        ("behavioral_cloning: {demo_path: a}", "behavioral_cloning is not supported"),
        ("self_play: {window: 3}", "examples/self_play.py"),
        ("init_path: old.pt", "init_path is 'old.pt', which is not supported"),
        ("trainer_type: sac, hyperparameters: {tau: 1}", "'sac', which is not supported"),
        ("network_settings: {vis_encode_type: resnet}", "'resnet', which is not supported"),
        ("network_settings: {deterministic: true}", "deterministic is not supported"),
        ("trainer_type: poca, network_settings: {memory: {}}", "memory under poca"),
        ("trainer_type: poca, hyperparameters: {shared_critic: true}", "only for ppo"),
        ("network_settings: {memory: {sequence_length: 2048}}", "at most its batch_size, 1024"),
        ("network_settings: {memory: {memory_size: 15}}", "multiple of 2"),
        ("even_checkpoints: true, keep_checkpoints: 0", "keep_checkpoints as 1 or more"),
        ("max_step: 5", "max_step is unknown. Did you mean max_steps?"),
        ("batch_size: 5", "Move it under a behavior's hyperparameters"),
        ("max_steps: 0", "max_steps is 0"),
        ("max_steps: .inf", "max_steps is inf"),
        ("max_steps: '500,000'", "max_steps is '500,000'. Give a number"),
        ("max_steps: yes", "max_steps is True. Give a number"),
        ("time_horizon: 1.5", "time_horizon is 1.5"),
        ("hyperparameters: {learning_rate: .nan}", "learning_rate is nan"),
        ("hyperparameters: {beta_schedule: cosine}", "'linear' or 'constant'"),
        ("hyperparameters: 5", "hyperparameters is 5. Give it keys and values"),
        ("reward_signals: {extrinsic: {gamma: 99}}", "gamma is 99"),
    ],
)
@pytest.mark.parametrize("place", ["behaviors: {A: {%s}}", "default_settings: {%s}"])
def test_a_behaviors_bad_key_is_refused_once_and_by_name(read, place, behavior, cause):
    with pytest.raises(UsageError) as error:
        read(place % behavior)

    [_, problem] = str(error.value).splitlines()
    assert cause in problem


def test_one_error_names_every_problem_of_the_file(read):
    with pytest.raises(UsageError) as error:
        read(
            """
            behaviors: {A: {max_steps: many, self_play: {}}, B: {treaded: true}}
            env_settings: {num_envs: 0}
            engine_settings: {time_scale: 0.5}
            environment_parameters: {rows: wide}
            checkpoint_settings: {initialize_from: old, resume: true, inference: true}
            """
        )

    assert [line.split()[0] for line in str(error.value).splitlines()[1:]] == [
        "behaviors.A.max_steps",
        "behaviors.A.self_play",
        "behaviors.B.treaded",
        "env_settings.num_envs",
        "engine_settings",
        "environment_parameters.rows",
        "checkpoint_settings.initialize_from",
        "checkpoint_settings.resume",
        "checkpoint_settings.inference",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no behaviors"),
        ("- behaviors", "Give it keys and values"),
        ("behaviors:\n\tA: {}", "line 2"),
        ("behaviors: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("default_settings: {}\nbehaviors: &loop {A: *loop}", "behaviors.A.A is unknown"),
        pytest.param(WHOLE.encode("cp1252"), "Save it as UTF-8", id="cp1252"),
    ],
)
def test_a_file_that_is_no_config_is_refused(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(text)


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent.yaml"):
        with pytest.raises(UsageError, match="cannot be opened"):
            load(path)


class Seeker(Countdown):
    def initialize(self):
        self.goal = VectorSensor(2, name="goal", goal=True)

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        self.goal.add_observation([0, 1])


def test_hypernetworks_are_refused_only_where_the_scene_has_a_goal_signal(read):
    hyper = read("default_settings: {}")
    with UnityEnv(FakePlayer(Scene(Countdown()))) as env:
        hyper.check(env)
    with UnityEnv(FakePlayer(Scene(Seeker()))) as env:
        Config().check(env)
        read("default_settings: {network_settings: {goal_conditioning_type: none}}").check(env)
        with pytest.raises(UsageError, match=r"\['goal'\], so goal_conditioning_type matters"):
            hyper.check(env)
