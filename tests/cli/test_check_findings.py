"""What `unitybridge check` finds in a game with one flaw, and in a healthy one."""

import json
import re
import time

import numpy as np
import pytest

from groups import drawn
from support.checks import Capped, codes, follow, report_on, results, text_of
from support.command import main
from support.unity_examples import EXAMPLES
from unitybridge.testing import Agent, EpisodeAgent, FakePlayer, ImageSensor, Scene, scenes

EXPERIMENTS = ["not_repeatable", "frame_cap", "needs_scene_reset", "actions_ignored", "time_scale"]
FLAWS = {*EXPERIMENTS, "exceptions", "no_reward", "dead_observation", "odd_agent"}


class Walker(Agent):
    """A healthy game: walk to a goal, for 3 to 5 actions."""

    behavior_name = "Walker"
    observation_size = 3
    continuous_actions = 1
    take_actions_between_decisions = False
    lengths = (3, 6)
    position = level = speed = 0.0

    def on_episode_begin(self):
        self.position, self.goal = 0.0, self.random.uniform(-1, 1)
        self.left = self.random.integers(*self.lengths)

    def collect_observations(self, sensor):
        sensor.add_observation(self.sees())

    def on_action_received(self, actions):
        self.walk(actions.continuous[0])
        self.add_reward(self.earns())
        self.left -= 1
        if not self.left:
            self.end_episode()

    def sees(self):
        return [self.position, self.goal, self.level]

    def walk(self, speed):
        self.position += speed / 4

    def earns(self):
        return 2 - abs(self.goal - self.position)


class Unseeded(Walker):
    def sees(self):
        return [self.position, self.goal, self.scene.launch]


class Deaf(Walker):
    def walk(self, speed):
        super().walk(1)


class InUpdate(Walker):
    lengths = (10, 15)

    def walk(self, speed):
        self.speed = speed

    def update(self):
        super().walk(self.speed)


class Eater(Walker):
    def on_environment_reset(self):
        self.food = 7

    def earns(self):
        self.food -= 1
        return super().earns() if self.food >= 0 else 0


class OneLevel(Walker):
    def on_environment_reset(self):
        self.level = self.random.integers(5)


class Thrower(Walker):
    def end_episode(self):
        super().end_episode()
        self.print("NullReferenceException: No club\n  at Golfer.Swing () [0x4e] in Golfer.cs:12\n")


class Unpaid(Walker):
    def earns(self):
        return 0


class Huge(Walker):
    def sees(self):
        return [self.position, self.goal, -3e6]


class DarkCamera(Walker):
    def initialize(self):
        self.sensors = [ImageSensor((3, 4, 4), name="Camera")]


class Putter(Walker):
    """One action starts a coroutine, which pays it and ends the episode some steps later."""

    decision_period = 5
    wait, busy = 12, False

    def on_episode_begin(self):
        super().on_episode_begin()
        self.busy = False

    def on_action_received(self, actions):
        if not self.busy:
            self.busy = True
            self.start_coroutine(self.roll(actions.continuous[0]))

    def roll(self, push):
        for _ in range(self.wait):
            yield
        self.add_reward(push)
        self.end_episode()


def flaws(report):
    return {code: level for code, level in codes(report).items() if code in FLAWS}


def sped_up(scene):
    """With the frames of a real player: 17 fixed updates each, and about one at time scale 1."""
    return FakePlayer(scene, capture_frame_rate=60)


@pytest.mark.parametrize(
    ("agent", "code", "level", "words"),
    [
        (Unseeded, "not_repeatable", "note", "from message 1 on"),
        (Deaf, "actions_ignored", "problem", "got other actions in 199 decisions"),
        (InUpdate, "time_scale", "note", "of decisions see the same as the one before"),
        (Eater, "needs_scene_reset", "note", "have a mean return of 0 in"),
        (OneLevel, "needs_scene_reset", "note", "keeps one level"),
        (Thrower, "exceptions", "problem", "No club (at Golfer.Swing, Golfer.cs:12)"),
        (Unpaid, "no_reward", "note", "no reward in 199 steps"),
        (Huge, "dead_observation", "note", "as large as 3e+06"),
        (DarkCamera, "dead_observation", "note", "Camera of Walker?team=0 never changed"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
@pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
def test_a_game_with_one_flaw_gets_that_code_and_no_other(agent, code, level, words):
    report = report_on(sped_up(agent()), steps=200)

    assert codes(report) == {code: level} and report["ok"] == (level == "note")
    assert words in text_of(code, report)


def test_the_other_experiments_cannot_conclude_if_the_game_does_not_repeat():
    class UnseededAndDeaf(Unseeded, Deaf):
        pass

    report = report_on(FakePlayer(UnseededAndDeaf()))

    for code in ("needs_scene_reset", "actions_ignored", "time_scale"):
        assert report["experiments"][code]["reason"] == "The game is not repeatable."
    assert results(report)["actions_ignored"] == "inconclusive" and report["ok"]


def test_a_few_decisions_prove_nothing():
    report = report_on(FakePlayer(Deaf()), steps=10)

    assert report["findings"] == [] and results(report)["actions_ignored"] == "inconclusive"


def test_only_the_behavior_that_ignores_its_actions_is_named():
    report = report_on(FakePlayer(Scene(Walker(), Deaf(behavior_name="Deaf"))))

    assert text_of("actions_ignored", report).startswith("Deaf?team=0 got")


@pytest.mark.parametrize("wait", [2, 12], ids=["some_late_actions_count", "none_does"])
def test_the_default_decision_requester_is_named_and_both_its_cures_work(wait):
    class Parked(EpisodeAgent, Putter):
        pass

    broken = report_on(
        FakePlayer(Putter(wait=wait, take_actions_between_decisions=True)), steps=200
    )

    assert "Take Actions Between Decisions" in text_of("actions_ignored", broken)
    for cured in (Putter(wait=wait), Parked(wait=wait, take_actions_between_decisions=True)):
        assert flaws(report_on(FakePlayer(cured), steps=200)) == {}


def test_a_game_that_counts_frames_gets_both_mean_lengths():
    text = text_of("time_scale", report_on(sped_up(Putter(wait=3)), steps=300))

    assert re.search(r"return of \S+ in 13.3 decisions against a mean return of \S+ in 1 dec", text)


def test_the_line_for_a_game_that_needs_its_reset_says_why_and_feeds_it():
    report = report_on(FakePlayer(Eater()), steps=200)

    assert report["advice"]["python"] == "env = unitybridge.UnityEnv('SOURCE', scene_reset=True)"
    assert "scene_reset" in report["advice"]["why"]
    stats = follow(report, player := FakePlayer(Eater()))
    assert sum(sum(each.rewards) > 0 for each in player.log.episodes()) >= stats.finished > 5


def test_exceptions_are_counted_in_the_report():
    report = report_on(FakePlayer(Thrower()), "--quick")

    [exception], ends = report["exceptions"], report["behaviors"]["Walker?team=0"]["episodes"]
    assert exception == {
        "type": "NullReferenceException",
        "message": "No club",
        "place": "Golfer.Swing, Golfer.cs:12",
        "count": ends["finished"],
    }


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (lambda: Walker(lengths=(1, 2)), "its mean length is 1, and theirs is"),
        (Unpaid, "its mean return is 0, and theirs is"),
        (lambda: Walker(lengths=(999, 1000)), "ran for 120 decisions, and theirs for 5 at most"),
    ],
    ids=["short", "unpaid", "endless"],
)
def test_the_one_agent_that_is_unlike_the_others_is_named(odd, words):
    report = report_on(FakePlayer(Scene(Walker(), Walker(), odd(), Walker())), "--quick")

    text = text_of("odd_agent", report)
    assert "agent 2 is unlike the others" in text and words in text


def test_an_odd_arena_is_named_by_its_group():
    scene = drawn.scene(drawn.Rules(time_limit=12), [[2]] * 4)
    scene.scripts[1].rules = drawn.Rules(time_limit=3)

    assert "group 2 is unlike" in text_of("odd_agent", report_on(FakePlayer(scene), "--quick"))


def test_two_kinds_of_agent_in_equal_numbers_are_not_odd():
    scene = Scene(*(Walker(lengths=each) for each in [(1, 2), (6, 7)] * 2))

    assert flaws(report_on(FakePlayer(scene), "--quick")) == {}


@pytest.mark.parametrize("setting", [{"quality_level": 0}, {"target_frame_rate": -1}], ids=str)
def test_a_frame_cap_is_lifted_with_the_setting_that_does_it(setting):
    [(name, value)] = setting.items()
    report = report_on(FakePlayer(Capped(Walker(), lifted_by=name)), steps=20)

    assert codes(report) == {"frame_cap": "note"} and report["advice"]["settings"] == setting
    assert f"Player('SOURCE', {name}={value}))" in report["advice"]["python"]
    assert name in report["advice"]["why"] and f"{name}={value}" in text_of("frame_cap", report)


def test_a_setting_that_changes_the_game_is_not_advised():
    class SeesQuality(Walker):
        def sees(self):
            return [self.position, self.goal, getattr(self.scene, "is_lifted", False)]

    report = report_on(FakePlayer(Capped(SeesQuality())), steps=20)

    assert "may change the game" in text_of("frame_cap", report)
    assert report["advice"]["python"] == "env = unitybridge.UnityEnv('SOURCE')"


def test_a_busy_spell_that_passes_is_no_frame_cap():
    class Busy(Scene):
        def update(self):
            time.sleep(1 / 60 if self.launch < 3 else 0)  # up to the first play that is timed

    assert flaws(report_on(FakePlayer(Busy(Walker())), steps=20)) == {}


def test_a_slow_game_has_no_frame_cap():
    report = report_on(FakePlayer(Scene(Walker(), frame_seconds=0.015)), steps=20)

    assert results(report)["frame_cap"] == "not_found"


def test_the_report_has_each_sensors_range_and_the_rewards_spread():
    player = FakePlayer(Walker())
    facts = report_on(player, "--quick")["behaviors"]["Walker?team=0"]

    seen = [obs for each in player.log.episodes() for obs in each.observations]
    paid = [reward for each in player.log.episodes() for reward in each.rewards[1:]]
    [sensor], rewards = facts["observations"], facts["rewards"]
    assert (sensor["min"], sensor["max"]) == pytest.approx((np.min(seen), np.max(seen)))
    spread = [rewards[key] for key in ("steps", "min", "max", "mean", "std")]
    assert spread == pytest.approx([len(paid), min(paid), max(paid), np.mean(paid), np.std(paid)])


def test_a_trial_that_hangs_is_given_up_in_time():
    def hang_at_scale_1(scene):
        if scene._engine.log.time_scale == 1:
            scene.hang()

    player = FakePlayer(Scene(Walker(), timeline={5: hang_at_scale_1}), process=True, timeout=200)
    report = report_on(player, "--seconds", "1", steps=60)

    assert results(report)["time_scale"] == "inconclusive" and report["ok"]


def test_a_trial_that_crashes_cannot_conclude_and_ctrl_c_keeps_what_is_in():
    def trouble(scene):
        if scene.launch == 1:
            scene.crash(3)
        if scene.launch == 2:
            raise KeyboardInterrupt

    report = report_on(FakePlayer(Scene(Walker(), timeline={5: trouble})), steps=40)

    assert "exited with code 3" in report["experiments"]["not_repeatable"]["reason"]
    assert results(report)["time_scale"] == "skipped" and report["interrupted"]


def test_the_command_shows_progress_keeps_logs_and_fails_on_a_problem(fake_build, tmp_path, capsys):
    command = ["check", str(fake_build(Deaf())), "--steps", "40", "--log-dir", str(tmp_path / "l")]

    assert main([*command, "--json"]) == 1
    out, err = capsys.readouterr()
    assert list(json.loads(out)["experiments"]) == EXPERIMENTS and "Experiment 5 of 5" in err
    logs = len(list((tmp_path / "l").iterdir()))

    assert main([*command, "--quick"]) == 0
    assert "No experiments were run. --quick leaves them out." in capsys.readouterr().out
    assert len(list((tmp_path / "l").iterdir())) == logs + 1 > 5


class Drawn(Walker):
    """A healthy game with drawn rules. `sparse` pays only near the goal."""

    sparse = False

    def earns(self):
        return float(abs(self.goal - self.position) < 0.3) if self.sparse else super().earns() - 1.5


class DrawnPutter(Putter):
    """It is paid for a hit alone, and sees nothing of its action. It waits for fixed updates."""

    def on_action_received(self, actions):
        if not self.busy:
            self.busy, self.push = True, actions.continuous[0]
            self.until = self.academy.total_step_count + self.wait

    def fixed_update(self):
        if self.busy and self.academy.total_step_count >= self.until:
            self.busy = False
            self.add_reward(float(abs(self.push - self.goal) < 0.5))
            self.end_episode()


class OnDemand(Putter):
    """A RESET breaks it: from then on it plays zeros, which earn nothing."""

    def on_episode_begin(self):
        super().on_episode_begin()
        self.request_decision()

    def roll(self, push):
        yield from super().roll(push**2)


def draw_healthy(seed):
    random = np.random.default_rng(seed)
    shortest, period = int(random.integers(1, 8)), int(random.choice([1, 2, 5]))
    fields = {"decision_period": period, "stacked_vectors": int(random.choice([1, 1, 3]))}
    if seed % 4 == 0:
        kind, fields = DrawnPutter, {**fields, "wait": int(random.integers(1, 9))}
    elif seed % 4 == 1:
        kind, fields = OnDemand, {**fields, "decision_period": 0, "wait": shortest}
    else:
        between = shortest > 1 and bool(random.integers(2))
        shortest *= period if between else 1
        kind = Drawn
        fields |= {
            "lengths": (shortest, shortest + int(random.choice([1, 4, 20]))),
            "take_actions_between_decisions": between,
            "sparse": bool(random.integers(2)),
            "max_step": int(random.choice([0, 0, 10 * period])),
        }
    if random.random() < 0.3 and kind is not OnDemand:
        kind = type(kind.__name__, (EpisodeAgent, kind), {})
    return Scene(*(kind(**fields) for _ in range(random.choice([1, 1, 3, 8]))))


@pytest.mark.parametrize("seed", [*range(31), 73])  # 73 begins with a return near 0
def test_a_drawn_healthy_game_gets_no_code(seed):
    report = report_on(FakePlayer(draw_healthy(seed), capture_frame_rate=60, seed=seed), steps=160)

    assert flaws(report) == {} and report["error"] is None
    assert results(report)["not_repeatable"] == results(report)["actions_ignored"] == "not_found"


@pytest.mark.parametrize("seed", range(8))
def test_a_drawn_healthy_game_of_groups_gets_no_code(seed):
    rules, arenas = drawn.draw(seed)
    scene = drawn.scene(rules, [arenas[0]] * len(arenas))

    assert flaws(report_on(FakePlayer(scene, seed=seed))) == {}


@pytest.mark.parametrize("name", [*scenes.names(), *EXAMPLES])
def test_the_built_in_scenes_and_unitys_examples_get_no_false_code(name):
    scene = EXAMPLES[name]() if name in EXAMPLES else scenes.make(name)

    # Random actions do not cross the river, and the model of GridWorld draws no picture.
    true = {"stones": {"no_reward": "note"}, "GridWorld": {"dead_observation": "note"}}

    assert flaws(report_on(FakePlayer(scene), steps=80)) == true.get(name, {})
