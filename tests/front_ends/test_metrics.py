"""`episode_stats`, `metrics()` and the seconds in `stats`, against the game's own log."""

import gc
import sys
import time

import numpy as np
import pytest
from mlagents_envs.side_channel.stats_side_channel import StatsAggregationMethod as Method
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from support.fronts import ALL, SEVERAL, Front
from support.parameter_agents import WindAgent, finished, wind_player
from unitybridge import AgentPool, BridgeWarning, UnityEnv, UsageError, wrap
from unitybridge.testing import FakePlayer, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


class Recorder(WindAgent):
    """Records each action's number, times its tag, with every method."""

    count = 0

    def on_action_received(self, actions):
        self.count += 1
        for method in Method:
            self.academy.stats_recorder.add(f"Game/{method.name}", self.tag * self.count, method)
        super().on_action_received(actions)


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("name", [name for name in ALL if name != "wrap"])
def test_totals_are_the_games_over_several_players_and_a_relaunch(name, level):
    players = [wind_player(4, level=level, crash=7), wind_player(3, level=level)][
        : 1 + (name in SEVERAL)
    ]
    with Front(name, players, episode_stats=True, relaunch=1) as front:
        front.play(1)
        front.env.set_parameters({"wind": 2.5})
        with pytest.warns(BridgeWarning, match="Relaunch"):
            front.play(25)
        games, metrics = finished(*players), front.env.metrics()
        assert front.env.metrics() == {} and front.env.stats.aborted == 1
    expected = sorted((sum(each.rewards), len(each.actions)) for each in games)
    totals = [info["episode"] for info in front.lasts if not info.get("aborted")]

    assert sorted((each["r"], each["l"]) for each in totals) == expected and len(expected) > 3
    assert all(each["t"] > 0 for each in totals)
    assert metrics == pytest.approx(
        dict(zip(["episode/return", "episode/length"], np.mean(expected, 0), strict=True))
    )
    if name != "torchrl":  # its rows all have the same keys
        assert len(totals) == sum("episode" in info for info in front.lasts) == len(front.lasts) - 1


def test_phantoms_and_episodes_that_a_reset_aborted_do_not_count():
    player = wind_player(1, take_actions_between_decisions=True)
    with UnityEnv(player, episode_stats=True, quick_reset=True) as env:
        for _ in range(3):
            env.reset()
        assert env.metrics() == {} and env.stats.phantoms == env.stats.aborted == 2
        assert env.step([4])[4]["episode"]["r"] == 5
        assert env.metrics() == {"episode/return": 5, "episode/length": 1}


def test_under_single_step_an_episode_is_one_action_with_all_its_rewards():
    with UnityEnv(wind_player(3), single_step=True, episode_stats=True) as env:
        env.reset()
        assert env.step([1])[4]["episode"] | {"t": 0} == {"r": 6, "l": 1, "t": 0}


@pytest.mark.parametrize("name", ALL)
def test_the_games_statistics_are_combined_by_their_methods(name):
    tags = (1, 10) if name in SEVERAL else (1,)
    with Front(name, [FakePlayer(Recorder(tag=tag, steps=9)) for tag in tags]) as front:
        front.play(2 + (name == "pool"))  # a pool's first rows come before any action
        first = front.env.metrics()
        assert front.env.metrics() == {}
        front.play(1)
        second = front.env.metrics()
    mean = np.mean(tags)

    assert first.pop("Game/MOST_RECENT") in [2 * tag for tag in tags]
    assert first.pop("Game/SUM") == 3 * sum(tags)
    assert first == {"Game/AVERAGE": 1.5 * mean, "Game/HISTOGRAM": 1.5 * mean}
    assert (second["Game/SUM"], second["Game/AVERAGE"]) == (3 * sum(tags), 3 * mean)


def test_statistics_outlast_a_relaunch_and_still_reach_the_users_channel():
    channel = StatsSideChannel()
    scene = Scene(Recorder(tag=1, steps=9), timeline={3: lambda s: s.launch or s.crash(1)})
    with Front("env", [FakePlayer(scene, side_channels=[channel])], relaunch=1) as front:
        with pytest.warns(BridgeWarning, match="Relaunch"):
            front.play(5)
        values = [value for value, _ in channel.get_and_reset_stats()["Game/SUM"]]

        assert values.count(1) == 2 and front.env.metrics()["Game/SUM"] == sum(values)


def test_an_opponents_episodes_are_left_out_and_each_behavior_has_its_own_return():
    scene = Scene(WindAgent(steps=1), WindAgent(behavior_name="Pirate", steps=2))
    with Front("pool", [FakePlayer(scene)]) as both:
        both.play(3)
        metrics = both.env.metrics()
    with Front("env", [FakePlayer(scene)], others={"Pirate": lambda steps: [[0]]}) as one:
        one.play(2)
        assert one.env.metrics() == {"episode/return": 1, "episode/length": 1}

    assert metrics["episode/return"] == pytest.approx(4 / 3)
    assert [metrics[f"episode/return/{name}?team=0"] for name in ("WindAgent", "Pirate")] == [1, 2]


def test_memory_does_not_grow_if_metrics_is_never_called():
    def objects_after(episodes):
        for _ in range(episodes):
            env.reset()
            env.step([0])
        gc.collect()
        return sys.getallocatedblocks()

    with UnityEnv(FakePlayer(Scene(Recorder(steps=1), log_limit=0))) as env:
        before = objects_after(100)

        assert objects_after(1500) - before < 750


def test_a_game_with_ever_new_keys_is_named():
    class Counter(WindAgent):
        def on_action_received(self, actions):
            for key in range(10_001):
                self.academy.stats_recorder.add(str(key), 1)

    with Front("env", [FakePlayer(Counter())]) as front:
        front.play(1)
        with pytest.warns(BridgeWarning, match="more than 10,000 keys"):
            assert len(front.env.metrics()) == 10_000


def test_the_dict_goes_straight_into_tensorboard(tmp_path):
    tensorboard = pytest.importorskip("torch.utils.tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with Front("env", [FakePlayer(Recorder(tag=1))]) as front:
        front.play(3)
        metrics = front.env.metrics()
    with tensorboard.SummaryWriter(tmp_path) as writer:
        for key, value in metrics.items():
            writer.add_scalar(key, value, 3)
    events = EventAccumulator(str(tmp_path)).Reload()

    assert {key: events.Scalars(key)[0].value for key in events.Tags()["scalars"]} == metrics
    assert len(metrics) == 6 and {*map(type, metrics.values())} == {float}


def test_bad_uses_of_episode_stats_are_named():
    with pytest.raises(UsageError, match="episode_stats='yes'"):
        UnityEnv(wind_player(1), episode_stats="yes")
    with pytest.raises(UsageError, match="wrap takes no episode_stats"):
        wrap(wind_player(1), episode_stats=True)


class SlowToRead(StatsSideChannel):
    def on_message_received(self, msg):
        time.sleep(0.01)


@pytest.mark.parametrize("name", ["env", "vector", "pool", "wrap", "parallel"])
@pytest.mark.parametrize("place", ["unity", "user", "bridge"])
def test_time_is_put_down_to_where_it_was_spent(name, place):
    """A sleep gives only a lower bound. But the three add up to no more than has passed."""
    scene = Scene(Recorder(steps=9), frame_seconds=0.04 * (place == "unity"))
    player = FakePlayer(scene, side_channels=[SlowToRead()] * (place == "bridge"))
    with Front(name, [player]) as front:
        front.play(1)
        start = time.perf_counter()
        front.env.metrics()  # any call brings the seconds up to date
        before = front.env.stats
        for _ in range(2):
            time.sleep(0.04 * (place == "user"))
            front.play(1)
        stats, passed = front.env.stats, time.perf_counter() - start
    keys = [f"{each}_seconds" for each in ("unity", "user", "bridge")]
    spent = {key: getattr(stats, key) - getattr(before, key) for key in keys}

    assert spent[f"{place}_seconds"] >= 0.08 and sum(spent.values()) <= passed


def test_an_opponents_function_is_the_users_time_and_a_child_process_is_unitys():
    def pirate(steps):
        time.sleep(0.05)
        return [[0]]

    scene = Scene(WindAgent(), WindAgent(behavior_name="Pirate"), frame_seconds=0.1)
    with AgentPool(FakePlayer(scene, process=True), others={"Pirate": pirate}) as pool:
        pool.reset()
        for _ in range(4):
            [steps] = pool.recv().values()
            pool.send(steps.episode[steps.waiting], [[0]])

        assert pool.stats.user_seconds >= 0.15 and pool.stats.unity_seconds >= 0.1
