"""`set_parameters`, and `info["parameters"]`, against what the game read."""

import warnings

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.fronts import ALL, SEVERAL, WITH_INFO, Front
from support.parameter_agents import WindAgent, wind_player
from support.transcript import first_launch_fails, probes
from unitybridge import AgentPool, BridgeWarning, StepKind, UnityEnv, UnityGroupEnv, UsageError
from unitybridge.testing import FakePlayer, RecordingPlayer, scenes

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def sampler(kind="uniform", **fields):
    return {"sampler_type": kind, "sampler_parameters": fields}


def winds(log):
    return [event.data["wind"] for event in log.events if event.kind == "start"]


@pytest.mark.parametrize("level", [0, 1, 2])
@pytest.mark.parametrize("name", ALL)
def test_a_curriculum_costs_no_reset_begin_or_abort(name, level):
    def run(changes):
        players = [wind_player(steps, level=level) for steps in (3, 2)[: 1 + (name in SEVERAL)]]
        with Front(name, players) as front:
            front.env.set_parameters({})
            front.play(1)  # each change comes in mid-episode, and none just before a reset
            for wind in (2, 3, 4):
                if changes:
                    front.env.set_parameters({"wind": wind})
                front.play(6)
            assert front.env.stats.aborted == 0
            return front, [(each.log.resets, each.log.begins) for each in players], players

    (front, counts, players), (_, usual, _) = run(True), run(False)

    assert counts == usual and all({*winds(each.log)} >= {2, 3, 4} for each in players)
    said = [info["parameters"].get("wind", 1) for _, info in front.firsts]
    assert said == [obs[1] for obs, _ in front.firsts] and bool(said) == (name in WITH_INFO)


@st.composite
def any_player(draw):
    """Its agents share a Decision Period, or all decide on demand. Some leave for a while."""
    agents, timeline, period = [], [], draw(st.integers(0, 4))
    for index in range(draw(st.integers(1, 3))):
        agent = {"period": period, "offset": draw(st.integers(0, max(period - 1, 0)))}
        agent |= {"request_on_begin": not period, "request_on_action": not period}
        agent["end_after_actions"] = draw(st.integers(1, 4))
        agent["end_delay_frames"] = draw(st.sampled_from([0, 0, 1, 3]))
        agent["act_between"] = draw(st.booleans())
        agent["max_step"] = draw(st.sampled_from([0, 0, 7]))
        agents.append(agent)
        if index and draw(st.booleans()):
            gone, away = draw(st.integers(2, 12)), draw(st.integers(0, 4))
            timeline.append({"frame": gone, "op": "disable", "agent": index})
            timeline.append({"frame": gone + away, "op": "enable", "agent": index})
    level = draw(st.sampled_from([0, 0, 1, 2]))
    fields = first_launch_fails(draw(st.integers(8, 20))) if draw(st.booleans()) else {}
    return probes(*agents, level=level, timeline=timeline, fields=fields, side_channels=True)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=150, phases=[Phase.generate])
@given(st.lists(any_player(), min_size=1, max_size=2), st.integers(0, 99))
def test_in_drawn_scenes_info_has_what_the_game_read_as_it_began(players, seed):
    random = np.random.default_rng(seed)
    with AgentPool(players, relaunch=1) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", BridgeWarning)
        pool.set_parameters({})
        pool.reset()
        for value, call in enumerate(random.integers(12, size=30)):
            for steps in (batch := pool.recv()).values():
                first = steps[steps.kind == StepKind.FIRST]
                for obs, info in zip(first.obs, first.info, strict=True):
                    assert "parameters" in info or "episode_seed" not in info
                    assert info.get("parameters", {"p": obs[4]}).get("p", -1) == obs[4]
            if call % 2:
                pool.set_parameters({"p": value})
            if call > 9:
                pool.reset(random.choice([None, 3]), random.choice([None, {"p": value + 0.5}]))
            for steps in batch.values() if call <= 9 else ():
                pool.send(steps.episode[steps.waiting], np.ones((steps.waiting.sum(), 1)))


def test_a_groups_game_has_its_parameters():
    with UnityGroupEnv(FakePlayer(scenes.make("duel", arenas=1))) as env:
        env.set_parameters({"size": 2})
        infos = [env.reset()[1], *(env.step(np.zeros((2, 2), int))[4] for _ in range(12))]

    assert [infos[at]["parameters"]["size"].tolist() for at in (0, 12)] == [[2, 2]] * 2


@pytest.mark.parametrize("name", WITH_INFO)
def test_a_new_launch_begins_with_the_latest_values(name):
    player = wind_player(3, crash=6)
    with Front(name, [player], relaunch=1) as front:
        front.play(1)
        front.env.set_parameters({"wind": 2, "rain": 1})
        front.play(1)
        front.env.set_parameters({"wind": 3})
        with pytest.warns(BridgeWarning, match="Relaunch"):
            front.play(12)

    assert {*winds(player.logs[1])} == {3}
    assert front.firsts[-1][1]["parameters"] == {"wind": 3, "rain": 1}


@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_seeded_reset_has_them_even_with_the_seed_of_the_launch(level):
    with UnityEnv(wind_player(3, level=level, launch={"seed": 5})) as env:
        env.set_parameters({"wind": 2})
        obs, info = env.reset(seed=5)

    assert obs[1] == info["parameters"]["wind"] == 2


@pytest.mark.parametrize(
    ("value", "method", "arguments"),
    [
        (0.1, "float_parameter", [0.1]),
        (np.float32(2), "float_parameter", [2]),
        (sampler("constant", value=3), "float_parameter", [3]),
        (sampler(min_value=0.1, max_value=2, seed=7), "uniform_sampler_parameters", [0.1, 2, 7]),
        (sampler("gaussian", seed=7), "gaussian_sampler_parameters", [1, 1, 7]),
        (sampler(seed=0), "uniform_sampler_parameters", [0, 1, 0]),
        (sampler("gaussian", mean=-1, st_dev=3, seed=7), "gaussian_sampler_parameters", [-1, 3, 7]),
        (
            sampler("multirangeuniform", intervals=[[1, 2], [5, 6.5]], seed=7),
            "multirangeuniform_sampler_parameters",
            [[(1, 2), (5, 6.5)], 7],
        ),
    ],
)
def test_the_bytes_are_those_of_the_stock_channel(value, method, arguments, tmp_path):
    stock = EnvironmentParametersChannel()
    getattr(stock, f"set_{method}")("wind", *arguments)
    [body] = stock.message_queue
    with Front("env", [RecordingPlayer(wind_player(1), tmp_path / "tape")]) as front:
        front.env.set_parameters({"wind": value})
        front.play(2)

    framed = stock.channel_id.bytes_le + len(body).to_bytes(4, "little") + body
    assert (tmp_path / "tape").read_bytes().count(framed) == 1
    assert front.firsts[1][1]["parameters"] == {"wind": value}


@pytest.mark.parametrize("seed", [{}, {"seed": 4}])
def test_each_player_and_each_launch_draws_other_values_and_a_run_can_be_repeated(seed):
    def run():
        players, value = (
            [wind_player(1, crash=9), wind_player(1)],
            sampler(min_value=2, max_value=3, **seed),
        )
        front = Front("vector", players, relaunch=1, quick_reset=True)
        with front, pytest.warns(BridgeWarning):
            front.env.set_parameters({"wind": value})
            front.play(16)
        assert [info["parameters"] for _, info in front.firsts[2:]] == [{"wind": value}] * 30
        return [wind for each in players for log in each.logs for wind in winds(log) if wind != 1]

    drawn = run()

    assert len({*drawn}) == len(drawn) > 30 and all(2 <= each <= 3 for each in drawn)
    assert run() == drawn


def test_setting_a_sampler_again_and_again_does_not_repeat_its_first_draw():
    player = wind_player(1)
    with Front("env", [player]) as front:
        for _ in range(5):
            front.env.set_parameters({"wind": sampler(), "rain": sampler()})
            front.play(1)
        assert len({*winds(player.log)}) == 6


def test_a_callback_fires_in_mid_episode_for_a_number_and_never_for_a_sampler():
    class Listener(WindAgent):
        def initialize(self):
            self.heard = []
            register = self.academy.environment_parameters.register_callback
            register("wind", lambda value: self.heard.append((value, self.left)))

    agent = Listener(steps=9)
    with Front("env", [FakePlayer(agent)]) as front:
        for value in (2, sampler(), 3):
            front.play(2)
            front.env.set_parameters({"wind": value})
        front.play(1)

    assert agent.heard == [(2, 7), (3, 3)]


def test_what_the_caller_does_to_the_dicts_changes_nothing():
    value = sampler(min_value=2, max_value=3)
    with Front("env", [wind_player(1)]) as front:
        front.env.set_parameters({"wind": value})
        value["sampler_parameters"]["min_value"] = 0
        front.play(2)
        front.firsts[1][1]["parameters"]["wind"] = 7
        front.play(1)

    assert front.firsts[2][1]["parameters"] == {"wind": sampler(min_value=2, max_value=3)}


def test_of_the_users_own_channel_and_set_parameters_the_later_one_holds():
    channel = EnvironmentParametersChannel()
    with Front("env", [wind_player(2, launch={"side_channels": [channel]})]) as front:
        front.play(1)
        channel.set_float_parameter("wind", 2)
        front.env.set_parameters({"wind": 3})
        front.play(2)
        front.env.set_parameters({"wind": 4})
        channel.set_float_parameter("wind", 0.1)
        front.play(2)

    assert [info["parameters"]["wind"] for _, info in front.firsts[1:]] == [3, 0.1]
    assert [obs[1] for obs, _ in front.firsts[1:]] == [3, np.float32(0.1)]


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("vént", 1, "vént.*ASCII"),
        (3, 1, "parameter 3 "),
        ("", 1, "parameter '' "),
        ("rain", "4", "'rain'.*'4'"),
        ("rain", None, "'rain'.*None"),
        ("rain", [1, 2], "'rain'"),
        ("rain", np.ones(2), "'rain'"),
        ("rain", float("nan"), "'rain'.*finite"),
        ("rain", 1e39, "'rain'.*finite"),
        ("rain", 10**5000, "'rain'.*finite"),
        ("rain", {"min_value": 1}, "'rain'.*sampler_type"),
        ("rain", {"curriculum": []}, "'rain'.*sampler_type"),
        ("rain", sampler("normal"), "'rain'.*gaussian"),
        ("rain", sampler(["uniform"]), "'rain'.*gaussian"),
        ("rain", sampler(low=1), "'rain'.*min_value"),
        ("rain", sampler(min_value=2, max_value=1), "'rain'.*lower bound"),
        ("rain", sampler(seed=1.5), "'rain'.*seed"),
        ("rain", sampler(seed=np.ones(2)), "'rain'.*seed"),
        ("rain", sampler("gaussian", st_dev=-1), "'rain'.*st_dev"),
        ("rain", sampler("multirangeuniform", intervals=[1, 2]), "'rain'.*intervals"),
        ("rain", sampler("multirangeuniform", intervals=np.array(1)), "'rain'.*intervals"),
        ("r" * 2**22, 1, "4 MiB"),
    ],
    ids=lambda _: "",
)
def test_a_bad_name_or_value_is_named_nothing_is_sent_and_the_run_goes_on(name, value, named):
    player = wind_player(1)
    with Front("env", [player]) as front:
        front.play(1)
        with pytest.raises(UsageError, match=named):
            front.env.set_parameters({"wind": 5, name: value})
        front.play(2)
        assert winds(player.log) == [1] * 4


def test_anything_but_a_dict_is_refused_and_so_is_a_closed_env():
    with UnityEnv(wind_player(1)) as env, pytest.raises(UsageError, match="got a list"):
        env.set_parameters([("wind", 1)])
    with pytest.raises(UsageError, match="closed"):
        env.set_parameters({"wind": 1})
