"""`unitybridge inspect`, on recordings."""

import re

import pytest

from support.agents import Countdown
from support.command import main
from unitybridge import UnityEnv
from unitybridge.testing import (
    EpisodeAgent,
    EpisodeHooks,
    FakePlayer,
    RecordingPlayer,
    Scene,
    scenes,
)


class Paid(Countdown):
    """It earns 1, and its action."""

    behavior_name = "Paid"

    def on_action_received(self, actions):
        self.add_reward(actions.continuous[0])
        super().on_action_received(actions)


class Hooked(EpisodeHooks, Paid):
    pass


class Parked(EpisodeAgent, Paid):
    pass


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "run.rec"


@pytest.fixture
def inspect(tape, capsys):
    def inspect(*flags, code=0):
        capsys.readouterr()
        assert main(["inspect", str(tape), *map(str, flags)]) == code
        return "".join(capsys.readouterr())

    return inspect


def record(scene, tape, steps):
    build = FakePlayer(scene).build(tape.with_name("Game"))
    assert main(["record", str(build), "-o", str(tape), "--steps", str(steps)]) in (0, 1)


def steps_in(text):
    return [line.split() for line in text.partition("  step  ")[2].split("\n\n")[0].split("\n")[1:]]


@pytest.mark.parametrize("agent", [Paid, Hooked, Parked])
def test_each_action_stands_between_its_observation_and_its_reward(agent, tape, inspect):
    with UnityEnv(RecordingPlayer(FakePlayer(agent()), tape)) as env:
        for actions in ([0, 0, 0], [0.25, 0.5, -0.5]):
            env.reset()
            for action in actions:
                env.step([action])

    text = inspect("--episode", 1)

    assert re.search(r"recording of 2 episodes.*Paid\?team=0 +2 +2 +3.125\n", text, re.DOTALL)
    assert "Episode 1: agent 0 of Paid?team=0, terminated, with a return of 3.25" in text
    assert steps_in(text) == [
        ["0", "3", "0.25", "1.25"],
        ["1", "2", "0.5", "1.5"],
        ["2", "1", "-0.5", "0.5"],
        ["3", "0"],
    ]


@pytest.mark.parametrize(
    ("agent", "options"), [(Paid, {"scene_reset": True}), (Hooked, {}), (Parked, {})]
)
def test_an_episode_that_a_reset_cut_off_is_aborted(agent, options, tape, inspect):
    with UnityEnv(RecordingPlayer(FakePlayer(agent()), tape), **options) as env:
        for action in (0.25, 0.5):
            env.reset()
            env.step([action])

    assert "aborted" in inspect() and steps_in(inspect())[0][2] == "0.25"
    assert "unfinished" in (text := inspect("--episode", 1)) and steps_in(text)[0][2] == "0.5"


def test_each_agent_gets_its_own_actions(tape, inspect):
    record(Scene(Paid(), Paid(steps=2, decision_period=2), Paid(steps=5)), tape, 12)

    for episode in range(5):
        *steps, _ = steps_in(inspect("--episode", episode))
        assert steps
        for _, _, action, reward in steps:
            assert float(reward) == pytest.approx(1 + float(action), abs=2e-3)


def test_images_and_discrete_actions_are_shown(tape, inspect):
    record(scenes.make("signpost", arenas=1), tape, 3)

    assert re.search(r"0 +CameraSensor: 1 x 84 x 84 with a mean of [\d.]+; Vec.* [01] ", inspect())


def test_the_plot_shows_rewards_and_keeps_names_as_text(tape, inspect):
    pytest.importorskip("matplotlib")
    record(Paid(behavior_name="$\\frac{$\x1b[2J"), tape, 8)

    plot = tape.with_suffix(".svg")

    assert "\x1b" not in inspect("--plot", plot, "--episode", 1)
    drawn = plot.read_text(encoding="utf-8")
    assert "Rewards of episode 1" in drawn and "$\\frac{$\\x1b[2J?team=0" in drawn


def test_bad_input_is_named_and_a_cut_file_is_shown_as_far_as_it_goes(tape, inspect):
    record(Paid(), tape, 8)
    whole = tape.read_bytes()

    assert "has no episode 3. Pass 0 to 2." in inspect("--episode", 3, code=2)
    tape.write_bytes(whole[:-200])
    assert "cut short" in (text := inspect()) and len(steps_in(text)) == 4
    tape.write_bytes(whole[:60])
    assert "ends before the first action" in inspect(code=2)


def test_a_play_that_a_bad_value_ended_is_shown_up_to_it(tape, inspect):
    class Diverging(Paid):
        def collect_observations(self, sensor):
            sensor.add_observation(float("nan") if self.left == 1 else self.left)

    record(Diverging(), tape, 8)

    assert "NaN" in (text := inspect()) and len(steps_in(text)) == 2
