"""`unitybridge check`, on builds of the traces' scenes."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

from groups import drawn
from support.agents import Countdown, VanishingOnAnyAction
from support.checks import codes, follow, report_on
from support.command import main
from support.extras import need_pettingzoo
from support.package_probe import FakeGame, scene_of, traced_scene
from support.probe import probe_scene
from support.programs import WINDOWS
from support.stock import free_port
from support.unity_examples import EXAMPLES
from unitybridge import SceneError
from unitybridge.testing import FakePlayer, Scene, scenes


def quick_report(source):
    return report_on(source, "--quick")


@pytest.mark.parametrize(
    ("scene", "front_end", "single_step", "findings"),
    [
        ("a", "UnityEnv", True, {}),
        ("b1", "UnityEnv", True, {"unseen_episodes": "problem"}),
        ("c3", "UnityEnv", True, {"fixed_length": "note"}),
        ("c5", "UnityEnv", True, {}),
        ("h1", "AgentPool", False, {"reward_before_start": "note"}),
        ("h2", "UnityVectorEnv", False, {}),
        ("i1", "AgentPool", False, {"phantoms": "note", "odd_agent": "note"}),
        ("a3", "UnityEnv", False, {"fixed_length": "note"}),
        ("d1", "UnityEnv", False, {}),
        ("e", "UnityEnv", False, {"reward_before_start": "note"}),
        ("j", "AgentPool", False, None),
        ("k2", "UnityVectorEnv", False, None),
    ],
)
def test_the_advice_fits_the_scene(scene, front_end, single_step, findings):
    report = quick_report(FakePlayer(probe_scene(scene)))
    player = FakePlayer(probe_scene(scene))

    assert report["advice"]["front_end"] == front_end
    assert report["advice"]["options"] == ({"single_step": True} if single_step else {})
    assert findings in (None, codes(report))
    assert report["ok"] == (scene != "b1")
    assert follow(report, player).finished and player.log.resets == 1
    if single_step:  # no episode saw two of Python's actions
        assert all(len({a for [a] in e.actions}) <= 1 for e in player.log.episodes())


FITS = {
    "UnityEnv": ["Basic"],
    "UnityVectorEnv": [
        "3DBall",
        "Worm",
        "PushBlock",
        "Hallway",
        "Walker",
        "GridWorld",
        "FoodCollector",
    ],
    "UnityGroupEnv": ["PushBlockCollab", "SoccerTwos", "StrikersVsGoalie", "DungeonEscape"],
    "AgentPool": ["Match3", "WallJump"],
}


@pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_each_of_unitys_examples_gets_a_line_that_runs(name):
    report, player = quick_report(FakePlayer(EXAMPLES[name]())), FakePlayer(EXAMPLES[name]())

    assert name in FITS[report["advice"]["front_end"]] and report["ok"]
    assert ("group_reward" in codes(report)) == (name in FITS["UnityGroupEnv"])
    assert follow(json.loads(json.dumps(report)), player).finished and player.log.resets == 1


def test_groups_are_counted_and_one_that_grows_gets_its_max_members():
    player = FakePlayer(drawn.scene(drawn.Rules(period=2, spawns=0.2, drop_outs=0.05), [[2], [1]]))
    report = quick_report(player)

    [facts] = report["behaviors"].values()
    assert facts["groups"] == {"at_once": 2, "most_members": 5, "pay_reward": True}
    assert report["advice"]["options"] == {"max_members": 5}
    assert follow(report, player).finished


@pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
def test_agents_that_are_each_a_group_get_a_line_that_adds_its_reward():
    report = quick_report(player := FakePlayer(drawn.scene(drawn.Rules(), [[1], [1]])))

    assert report["advice"]["python"].endswith("UnityVectorEnv('SOURCE')")
    assert codes(report)["group_reward"] == "note" and follow(report, player).finished


def test_a_group_whose_members_decide_apart_gets_the_pool():
    scene = drawn.scene(drawn.Rules(), [[2]])
    scene.scripts[-1].decision_period = 2
    report = quick_report(FakePlayer(scene))

    assert report["advice"]["python"] == "pool = unitybridge.AgentPool('SOURCE')"
    assert "group_reward" in codes(report)


@pytest.mark.parametrize(
    "cured",
    [
        lambda: FakePlayer(probe_scene("b1", act_between=False)),
        lambda: FakeGame(traced_scene("b1", level=2)).source,
    ],
    ids=["no_actions_between", "episode_agent"],
)
def test_both_cures_that_are_named_for_b1_work(cured):
    assert quick_report(cured())["findings"] == []


def test_where_python_cannot_tell_both_lines_are_given():
    for scene in ("c1", "c3"):
        advice = quick_report(FakePlayer(probe_scene(scene)))["advice"]
        both = advice["options"], advice["alternative"]["options"]
        assert {} in both and {"single_step": True} in both


def test_the_line_for_a_task_that_ends_between_decisions_runs():
    def player():
        return FakePlayer(probe_scene("c5", end_delay_frames=7))

    report = report_on(player())

    assert report["advice"]["options"] == {"single_step": True, "actions_between_decisions": False}
    assert follow(report, player()).finished == 40


def test_without_the_experiments_the_line_does_not_vouch_for_the_decision_requester():
    def player():
        return FakePlayer(probe_scene("c5", end_delay_frames=7))

    report = quick_report(player())

    assert report["advice"]["options"] == {"single_step": True}
    assert "Take Actions Between Decisions" in report["advice"]["why"]
    with pytest.raises(SceneError, match="Take Actions Between Decisions"):
        follow(report, player())


def test_the_counts_are_those_of_the_games_log():
    player = FakePlayer(probe_scene("h1"))
    [facts] = quick_report(player)["behaviors"].values()
    ended = [each for each in player.log.episodes() if each.reported]

    assert facts["agents"] == {"ids": 4, "at_once": 4} and facts["decide"] == "apart"
    assert facts["episodes"]["truncated"] == sum(each.ended == "max_step" for each in ended) > 0
    assert facts["episodes"]["terminated"] == sum(each.ended == "end" for each in ended)
    returns = [sum(each.rewards[1:]) for each in ended]
    assert facts["episodes"]["mean_return"] == pytest.approx(np.mean(returns))


def test_the_package_is_seen_and_its_agents_are_paced_as_a_vector_env_would():
    agents = {"end_after_actions": 7}, {"end_after_actions": 13}
    scene = scene_of(*agents, level=2, period=5, label="goal")
    report = quick_report(FakeGame(scene).source)

    assert report["package"] == {"episode_hooks": 0, "episode_agents": 2}
    assert list(report["behaviors"]["Probe?team=0"]["episodes"]["labels"]) == ["goal"]
    assert report["advice"]["front_end"] == "UnityVectorEnv"
    assert follow(report, FakeGame(scene).source).finished


@pytest.mark.parametrize(
    ("make", "front_end"),
    [
        (lambda: scenes.make("tictactoe"), "UnityAECEnv"),
        (lambda: Scene(Countdown(), Countdown(behavior_name="Other")), "UnityParallelEnv"),
    ],
    ids=["turns", "teams"],
)
def test_games_get_a_pettingzoo_env(make, front_end):
    report = quick_report(FakePlayer(make()))

    assert report["advice"]["front_end"] == front_end
    need_pettingzoo()
    assert follow(report, FakePlayer(make())).finished


def test_an_agent_with_a_new_id_for_each_episode_is_one_agent():
    report = quick_report(FakePlayer(Scene(Countdown(), new_id_each_episode=True)))
    assert report["advice"]["front_end"] == "UnityEnv"


def test_a_scene_that_goes_quiet_after_an_end_is_told_of_scene_reset():
    report = quick_report(FakePlayer(VanishingOnAnyAction()))

    assert follow(report, FakePlayer(VanishingOnAnyAction())).finished == 40
    assert report["advice"]["options"] == {"scene_reset": True} and not report["ok"]


def test_a_bad_value_is_a_problem_and_what_came_before_is_still_reported():
    class Diverging(Countdown):
        def collect_observations(self, sensor):
            sensor.add_observation(math.nan if len(self.calls) > 9 else 0)

    report = quick_report(FakePlayer(Diverging()))

    assert not report["ok"] and "NaN" in report["error"]["text"]
    assert report["behaviors"]["Diverging?team=0"]["episodes"]["finished"] == 2


def test_a_build_is_checked_with_an_exit_code_and_json(fake_build, capsys):
    build = fake_build(probe_scene("b1"))

    code = main(
        ["check", str(build), "--json", "--quick", "--steps", "20", "--no-graphics", "--arg=-x"]
    )

    report = json.loads(capsys.readouterr().out)
    assert (code, report["version"], report["ok"], report["messages"]) == (1, 1, False, 20)
    player = f"unitybridge.Player({str(build)!r}, args=['-x'], no_graphics=True)"
    assert report["advice"]["python"] == f"env = unitybridge.UnityEnv({player}, single_step=True)"
    # Windows counts processor time in ticks of 16 ms, so a part of so short a run can read as 0.
    assert all(seconds > 0 or (WINDOWS and seconds == 0) for seconds in report["time"].values())


def test_the_end_of_the_output_runs_as_it_stands(capsys):
    assert main(["check", "--fake", "arm", "--quick", "--steps", "20"]) == 0

    lines, names = capsys.readouterr().out.partition("In Python\n")[2].splitlines(), {}
    exec("\n".join(line.strip() for line in lines), names)
    with names["env"] as env:
        env.reset()
        assert env.step(env.action_space.sample())[2]


def test_the_editor_is_checked(capsys):
    port = free_port()
    with FakePlayer(probe_scene("h2")).dial(port):
        assert main(["check", "--editor", "--port", str(port), "--steps", "20"]) == 0

    out = capsys.readouterr().out
    assert out.endswith(f"UnityVectorEnv(unitybridge.Player(port={port}))\n")
    assert "No experiments were run. The Editor cannot be launched again" in out


def test_names_stay_text_in_the_output_the_python_and_the_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    name = "$\\frac{$ <b>&\x1b[2J"
    folder = tmp_path / ("it's $x^$" if WINDOWS else "it's\n$x^$")  # no line break is allowed there
    build, plot = FakePlayer(Countdown(behavior_name=name)).build(folder / "a"), tmp_path / "t.svg"

    assert main(["check", str(build), "--quick", "--steps", "20", "--plot", str(plot)]) == 0

    printed = capsys.readouterr().out
    assert "\x1b" not in printed and "Behavior $\\frac{$ <b>&\\x1b[2J?team=0" in printed
    assert eval(printed.splitlines()[-1].partition("UnityEnv")[2]) == str(build)
    assert "$\\frac{$ &lt;b&gt;&amp;\\x1b[2J?team=0, agent 0" in plot.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Missing"], "There is no Unity build at"),
        (["--fake", "nope"], "Pick one of ['arm'"),
        (["--fake", "arm", "--plot", "a.txt"], "needs one of the suffixes"),
        (["--fake", "arm", "--seed", "-1"], "The seed -1"),
    ],
)
def test_a_scene_that_cannot_be_played_gets_one_line_and_code_2(capsys, arguments, words):
    assert main(["check", *arguments, "--json"]) == 2

    out, err = capsys.readouterr()
    assert words in err and err.count("\n") == 1
    assert words in json.loads(out)["error"]["text"]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "unitybridge", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)

    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "numpy" in loaded and all(word in run.stdout for word in ("check", "record", "inspect"))
    assert not loaded & {"grpc", "matplotlib", "mlagents_envs", "onnx", "torch"}
