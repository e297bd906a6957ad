"""Short runs of the two group examples. What they export is then judged by the game's own log."""

import numpy as np
import pytest

from groups import drawn
from support.examples import run_example
from support.extras import need_examples
from unitybridge import UnityGroupEnv
from unitybridge.testing import FakePlayer, VectorSensor, scenes

need_examples("onnxruntime")

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator  # noqa: E402

from unitybridge import onnx  # noqa: E402


@pytest.fixture
def run(tmp_path):
    return lambda *command: run_example(*command, "--out", tmp_path, "--logdir", tmp_path / "log")


def games_played_by(model, scene, **options):
    with UnityGroupEnv(player := FakePlayer(scenes.make(scene)), **options) as env:
        policy = onnx.Policy(model, env, seed=0)
        obs, info = env.reset()
        for _ in range(60):
            obs, *_, info = env.step(policy(obs, info))
    return [event.data for event in player.log.events if event.kind == "game"], player.log


def logged(folder, key):
    return [each.value for each in EventAccumulator(str(folder / "log")).Reload().Scalars(key)]


@pytest.mark.slow
def test_mappo_learns_to_give_up_a_member_and_goes_on_from_its_checkpoint(run, tmp_path, capsys):
    run("mappo.py --warmup 500 --steps 4000")

    games, log = games_played_by(tmp_path / "model.onnx", "dungeon")
    assert np.mean([game["won"] for game in games]) > 0.95 and log.count("disable") >= len(games)
    assert np.mean([game["steps"] for game in games]) < 7  # chance wins half, in 13 steps
    returns = logged(tmp_path, "episode/return")
    assert returns[-1] > 0.85 and np.mean(returns[:2]) < 0.6 and (tmp_path / "curve.png").exists()

    run("mappo.py --warmup 500 --steps 4500 --resume")

    assert "resuming at step 4" in capsys.readouterr().out
    assert min(logged(tmp_path, "episode/return")[len(returns) :]) > 0.8


@pytest.mark.slow
def test_self_play_raises_its_elo_and_keeps_its_league(run, tmp_path):
    league = run("self_play.py --steps 8000")["league"]

    random = np.random.default_rng(0)
    others = {"Runner?team=1": lambda steps: random.integers(5, size=len(steps))}
    games, _ = games_played_by(tmp_path / "model.onnx", "duel", others=others)
    assert np.mean([game["score"] for game in games]) > 0.8
    assert league.elo > 1300 and logged(tmp_path, "self_play/elo")[-1] == pytest.approx(league.elo)
    assert len(league.weights) > 3 and (tmp_path / "elo.png").exists()

    resumed = run("self_play.py --steps 8500 --resume")["league"]

    assert resumed.curve[: len(league.curve)] == league.curve != resumed.curve
    assert resumed.elo > 1300 and league.ratings[-1] in resumed.ratings


class Steerer(drawn.Player):
    """Has continuous actions, and a second sensor."""

    discrete_branches, continuous_actions = (), 2

    def initialize(self):
        self.compass = VectorSensor(1, name="Compass")

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        self.compass.add_observation(1)


class Steered(drawn.Manager):
    kind = Steerer


@pytest.mark.parametrize("command", ["mappo.py --players 2", "self_play.py --behavior Drawn"])
def test_both_take_a_build_in_which_members_drop_out(run, tmp_path, command):
    player = FakePlayer(drawn.scene(drawn.Rules(period=2, drop_outs=0.2), [[2, 3]] * 2, Steered))

    run(f"{command} --warmup 0 --steps 100 --build", str(player.build(tmp_path / "game")))

    assert not onnx.check(tmp_path / "model.onnx").problems
    assert any(event.data["continuous"][0] for event in player.log.events if event.kind == "action")
