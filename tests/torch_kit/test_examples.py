"""Short runs of the examples: each must beat its own random policy and save its picture."""

import re

import numpy as np
import pytest
from PIL import Image

from support.examples import run_example
from support.extras import need_examples
from unitybridge.testing import Agent, FakePlayer, Scene

need_examples()


@pytest.fixture
def run(tmp_path, capsys):
    def run(*command):
        run_example(*command, "--out", tmp_path / "out")
        out, bar = capsys.readouterr()
        (picture,) = (tmp_path / "out").glob("*.png")
        assert "100%" in bar
        with Image.open(picture) as image:
            assert np.ptp(np.asarray(image.convert("RGB")), axis=2).any(), "no curve was drawn"
        scores = re.search(r"mean \w+: (\S+).* at random, (\S+).* trained", out)
        return float(scores[1]), float(scores[2]), out

    return run


def test_the_arm_learns_with_one_begin_for_each_episode(run):
    random, trained, out = run("train_arm.py --episodes 300")
    assert trained < random / 3
    assert "700 episodes, 701 begins, 1 RESET" in out


def test_a_wrong_build_path_gets_a_message_and_no_traceback(run, tmp_path):
    with pytest.raises(SystemExit, match="no Unity build"):
        run("train_arm.py --build", str(tmp_path / "Missing"))


@pytest.mark.parametrize(
    ("command", "least"),
    [
        ("sarsa.py --steps 3000", 0.5),
        ("dqn.py --steps 7000", 0.3),
        ("ppo.py --steps 2000", 0.4),
        ("ppo.py --scene cue --frames 4 --steps 3000", 0.5),
        ("ppo.py --scene cue --recurrent --steps 3000", 0.5),
    ],
)
@pytest.mark.slow
def test_it_beats_a_random_policy(run, command, least):
    random, trained, _ = run(command, "--warmup", "256")
    assert trained > max(least, random + 0.25)


@pytest.mark.slow
def test_ppo_without_memory_stays_at_chance_on_the_cue(run):
    _, trained, _ = run("ppo.py --scene cue --steps 3000 --warmup 256")
    assert abs(trained) < 0.4  # three and a half standard errors


@pytest.mark.slow
def test_ppo_learns_while_two_players_go_on(run):
    flags = "--scene cue --frames 4 --players 2 --rollout 256 --background"
    random, trained, _ = run(f"ppo.py {flags} --steps 5000 --warmup 256")
    assert trained > max(0.5, random + 0.25)


def test_ppo_takes_a_build_with_continuous_actions(run, tmp_path):
    class Pusher(Agent):
        observation_size = continuous_actions = 1

        def collect_observations(self, sensor):
            sensor.add_observation(1)

        def on_action_received(self, actions):
            self.add_reward(actions.continuous[0])
            self.end_episode()

    player = FakePlayer(Pusher())
    build = str(player.build(tmp_path / "my game"))
    random, trained, _ = run("ppo.py --warmup 48 --steps 256 --build", build)
    assert trained > random + 0.3
    assert player.log.count("action") == 304 + 2 * 30  # and the episodes of the two scores


@pytest.mark.slow
def test_ppo_trains_agents_that_decide_out_of_step_and_switch_behavior(run, tmp_path):
    class Switcher(Agent):
        """Each episode draws a side, which is also its behavior. Both branches must name it."""

        observation_size, discrete_branches, max_step = 1, (2, 3), 6
        take_actions_between_decisions = False

        def on_episode_begin(self):
            self.side = int(self.random.integers(2))
            self.set_model(["Left", "Right"][self.side])

        def collect_observations(self, sensor):
            sensor.add_observation(2 * self.side - 1)

        def on_action_received(self, actions):
            self.add_reward(list(actions.discrete) == [self.side, 2 * self.side])

    scene = Scene(*(Switcher(decision_period=2 + n % 2) for n in range(8)))
    build = str(FakePlayer(scene).build(tmp_path / "game"))
    flags = "--players 2 --rollout 128 --warmup 256 --steps 2500"
    random, trained, _ = run(f"ppo.py {flags} --build", build)
    assert random < 0.8 and trained > 2  # the best is 2.5, and one behavior alone would earn half
