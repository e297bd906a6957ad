"""`unitybridge evaluate`."""

import json

import pytest

from support.command import main
from support.model_files import counter, doubler, saved
from support.parameter_agents import ParkingWindAgent, WindAgent
from unitybridge.testing import AgentGroup, Scene


class Gauge(WindAgent):
    """Shows only the wind, so that the doubler earns three times that with each action."""

    observation_size = 1

    def collect_observations(self, sensor):
        sensor.add_observation(self.wind)


@pytest.fixture
def model(tmp_path):
    return str(saved(doubler(), tmp_path))


def test_a_models_mean_return_in_a_staggered_scene(fake_build, model, capsys):
    agents = Gauge(steps=1, decision_period=2), Gauge(steps=5, decision_period=2, decision_step=1)

    assert main(["evaluate", str(fake_build(Scene(*agents))), model, "--episodes", "8"]) == 0
    assert capsys.readouterr().out.startswith("Mean return 9 (95% interval 3.638 to 14.36) over 8 ")


def test_a_memory_starts_anew_with_each_episode(fake_build, tmp_path, capsys):
    build, model = fake_build(Scene(WindAgent(), WindAgent())), saved(counter(4), tmp_path)

    assert main(["evaluate", str(build), str(model), "--episodes", "5", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [each["return"] for each in report["episodes"]] == [3 + 1 + 2 + 3] * 5


def test_cases_from_a_file_as_windows_saves_it(fake_build, model, tmp_path, capsys):
    cases = [{"seed": 1, "options": {"wind": 4}}, {"options": {"wind": 2, "port": "Tromsø"}}]
    (path := tmp_path / "cases.json").write_text(json.dumps(cases, ensure_ascii=False), "utf-16")
    command = ["evaluate", str(fake_build(Gauge())), model, "--cases", str(path)]

    assert main(command) == 2 and "cases[1]: The options ['port']" in capsys.readouterr().err

    del cases[1]["options"]["port"]
    path.write_text(json.dumps(cases), "utf-16")
    assert main([*command, "--players", "2", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [(each["return"], each["inexact"]) for each in report["episodes"]] == [
        (36, None),
        (18, None),
    ]


def test_a_team_is_scored_by_its_games(fake_build, model, capsys):
    class Team(Scene):
        """One member is out after a step, and the other loses the game a step later."""

        def start(self):
            self.group, self.members = AgentGroup(self.academy), list(self.agents)
            self.start_coroutine(self.play())

        def play(self):
            while True:
                for member in self.members:
                    member.set_active(True)
                    self.group.register_agent(member)
                yield 2
                self.members[0].set_active(False)
                yield 2
                self.group.add_group_reward(-1)
                self.group.end_group_episode()

    class Unpaid(Gauge):
        def on_action_received(self, actions):
            pass

    build = fake_build(Team(Unpaid(), Unpaid()))

    assert main(["evaluate", str(build), model, "--episodes", "4", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [each["return"] for each in report["episodes"]] == [-1] * 4
    assert (report["mean"], report["time_scale"], report["notes"]) == (-1, 20, [])


def test_the_json_is_strict_whatever_the_game_reports(fake_build, model, capsys):
    class Reporter(ParkingWindAgent, Gauge):
        def arrive(self):
            self.episode.report("hits_per_shot", float("nan"))
            self.episode.report("best_time", float("inf"))
            self.end()

    assert main(["evaluate", str(fake_build(Reporter())), model, "--episodes", "1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert report["episodes"][0]["info"]["report"] == {"hits_per_shot": None, "best_time": None}


def test_an_opponent_needs_a_model_of_its_own(fake_build, model, capsys):
    scene = Scene(Gauge(), Gauge(behavior_name="Pirate", team_id=1, steps=1))
    command = ["evaluate", str(fake_build(scene)), model, "--episodes", "2"]

    assert main(command) == 2 and "--other BEHAVIOR=MODEL" in capsys.readouterr().err
    assert main([*command, "--other", f"Pirate?team=1={model}"]) == 0
    assert "Mean return 9 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "flags", "named"),
    [
        ("[{'seed': 1}]", [], "cases.json is not JSON"),
        ('[{"seed": 1}, {"sead": 2}]', [], "cases.json: cases[1]"),
        (None, [], "cases.json cannot be read"),
        ("[{}]", ["--other", "Pirate"], "--other Pirate cannot"),
        ("[{}]", ["--other", "Pirate=missing.onnx"], "missing.onnx"),
        ("[{}]", ["--players", "2", "--port", "5004"], "no --port"),
    ],
)
def test_bad_input_is_named_before_any_launch(model, tmp_path, capsys, text, flags, named):
    if text:
        (tmp_path / "cases.json").write_text(text)

    assert (
        main(["evaluate", "Missing", model, "--cases", str(tmp_path / "cases.json"), *flags]) == 2
    )
    assert named in capsys.readouterr().err


def test_a_model_for_another_scene_is_named(model, capsys):
    assert main(["evaluate", "--fake", "arm", model]) == 2
    assert "model.onnx was made for another behavior" in capsys.readouterr().err
