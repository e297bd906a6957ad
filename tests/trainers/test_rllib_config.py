"""`make_config` trains as it is, and its figures are those of the game's episodes."""

import numpy as np
import pytest

pytest.importorskip("ray.rllib")

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig

from support.agents import Countdown, Vanishing
from support.probe import probe_scene
from support.trainer_scenes import PICTURE, Watcher
from unitybridge import UsageError
from unitybridge.rllib import UnityMultiAgentEnv, make_config
from unitybridge.testing import FakePlayer, Scene, scenes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SCENES = {
    "a camera and a vector": lambda: Scene(*(Watcher({"Eye": True}, steps=n) for n in (2, 3))),
    "a camera of an odd size": lambda: Watcher({"Eye": True}, observation_size=0),
    "a buffer and hybrid actions": lambda: probe_scene("k2"),
    "a team that speaks late": lambda: scenes.make("tictactoe"),
}


def runner_for(config):
    return config.env_runner_cls(config.env_runners(num_env_runners=0))


@pytest.mark.parametrize("name", SCENES)
def test_ppo_learns_from_what_the_runner_samples(name):
    config = make_config(FakePlayer(SCENES[name]()), horizon=5)
    runner = runner_for(config.training(minibatch_size=8, num_epochs=1))
    learner = config.build_learner_group(spaces=runner.get_spaces())

    [result] = learner.update(episodes=runner.sample(num_timesteps=24))

    assert all(np.isfinite(result[policy]["total_loss"].peek()) for policy in config.policies)
    runner.stop()


def test_the_returns_are_those_of_whole_episodes_across_cuts_and_batches():
    agents = [Countdown(steps=5, behavior_name="A"), Countdown(steps=2, behavior_name="B")]
    scene = Scene(*agents, Countdown(steps=10**9, behavior_name="A"))
    runner = runner_for(make_config(FakePlayer(scene), horizon=3))

    for _ in range(5):
        runner.sample(num_timesteps=4)
    figures = runner.get_metrics()

    by_policy = figures["module_episode_returns_mean"]
    assert {name: each.peek() for name, each in by_policy.items()} == {"A_team0": 5, "B_team0": 2}
    assert figures["episode_return_mean"].peek() == pytest.approx((4 * 5 + 10 * 2) / 14)
    assert figures["episode_len_max"].peek() == 5
    runner.stop()


def test_sensors_are_joined_in_unitys_order():
    source = FakePlayer(Watcher({"Eye": True}, steps=2))
    with UnityMultiAgentEnv({"source": source, "flatten_observations": True}) as env:
        [(name, obs)] = env.reset()[0].items()

        assert env.get_observation_space(name).contains(obs)
    assert obs == pytest.approx([*PICTURE.transpose(1, 2, 0).ravel() / 255, 2])


def test_it_takes_another_algorithm_and_closes_a_scene_that_falls_silent():
    player = FakePlayer(Vanishing())

    config = make_config(player, SACConfig, scene_reset=True)

    assert (type(config), set(config.policies)) == (SACConfig, {"Countdown_team0"})
    assert player.log.count("disconnect") == 1


@pytest.mark.parametrize(
    "wrong", [{"algorithm": PPOConfig()}, {"horizont": 3}], ids=["object", "typo"]
)
def test_a_wrong_argument_is_refused_before_any_launch(wrong):
    player = FakePlayer(Countdown())

    with pytest.raises(UsageError, match=next(iter(wrong))):
        make_config(player, **wrong)

    assert not player.logs
