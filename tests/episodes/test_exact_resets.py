"""No reset returns a disturbed episode, and each takes the cheapest way there.

All of it is held to the game's own log.
"""

import contextlib
import random
import signal
import uuid

import numpy as np
import pytest
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

from compatibility.drivers import DRIVERS
from support.agents import Countdown
from support.extras import adapter, need_pettingzoo
from support.parameter_agents import WindAgent, wind_player
from unitybridge import AgentPool, Player, SceneError, UnityEnv, UnityGroupEnv, UsageError, wrap
from unitybridge.testing import (
    Agent,
    AgentGroup,
    EpisodeAgent,
    EpisodeHooks,
    FakePlayer,
    FakeUnityEnvironment,
    MonoBehaviour,
    RecordingPlayer,
    ReplayPlayer,
    Scene,
)


class Archer(Agent):
    """After `steps` actions and `delay` frames it is paid the first of them. 0 steps never end."""

    behavior_name, observation_size, continuous_actions = "Archer", 1, 1
    take_actions_between_decisions = False
    steps, delay, in_flight = 1, 0, 0

    def on_episode_begin(self):
        self.taken = []
        wind = self.academy.environment_parameters.get_with_default("wind", 0)
        floor = getattr(self.scene, "floor", wind)
        self.record("start", wind=wind, floor=floor, in_flight=self.in_flight)
        if not self.decision_period:
            self.request_decision()

    def collect_observations(self, sensor):
        sensor.add_observation(len(self.taken))

    def on_action_received(self, actions):
        self.taken.append(actions.continuous[0])
        if len(self.taken) == self.steps:
            self.start_coroutine(self.fly(self.taken[0]))
        elif not self.decision_period and (not self.steps or len(self.taken) < self.steps):
            self.request_decision()

    def fly(self, pay):
        self.in_flight += 1
        if self.delay:
            yield self.delay
        self.in_flight -= 1
        self.add_reward(pay)
        self.end_episode()


class Tower(Scene):
    """It reads the parameter only when the whole scene is reset."""

    def on_environment_reset(self):
        self.floor = self.academy.environment_parameters.get_with_default("wind", 0)


def draw_player(rng, front):
    count = 1 if front == "env" else rng.choice([1, 2, 3])
    alike = count == 1 or front in ("parallel", "aec") or rng.random() < 0.5
    period = rng.choice([0, 1, 3] if alike else [1, 3])
    endings = [{"steps": rng.choice([0, 1, 2, 5]), "delay": rng.choice([0, 2])} for _ in range(3)]
    agents = [Archer(decision_period=period, **endings[0 if alike else n]) for n in range(count)]
    kind = rng.choice([Scene, Scene, Tower])
    return FakePlayer(kind(*agents, new_id_each_episode=rng.random() < 0.2, log_limit=None))


def open_driver(front, players, number):
    if front in ("parallel", "aec"):
        need_pettingzoo()
    elif front in ("sb3", "torchrl", "rllib"):
        adapter(front)
    options = {"wrap": {"scene_reset": False}, "rllib": {"horizon": 999, "max_agents": 999}}
    case = {"options": options.get(front, {}), "opponent": False, "mode": "SAME_STEP", "number": 0}
    rng = np.random.default_rng(number)
    driver = DRIVERS[front](case, players, rng)
    driver.action = lambda *batch: rng.integers(1, 9, (*batch, 1)).astype(np.float32) / 8
    return driver


def assert_nothing_has_run(player, wind):
    starts = {event.agent: event.data for event in player.log.events if event.kind == "start"}
    for agent in player.scene.agents:
        assert player.log.episodes(agent)[-1].actions == []
        assert starts[agent.name]["in_flight"] == 0
        assert starts[agent.name]["wind"] == starts[agent.name]["floor"] == wind


def assert_each_was_paid_for_its_own_action(player):
    """Python's actions are never zero, so zeros are those that play an episode out."""
    paid = 0
    for log in player.logs:
        assert log.resets == 1
        for episode in log.episodes():
            actions = [action for [action] in episode.actions]
            assert sorted(map(bool, actions), reverse=True) == list(map(bool, actions))
            if episode.reported:
                assert sum(episode.rewards) == actions[0]
                paid += actions[0] > 0
    return paid


@pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")
@pytest.mark.parametrize("front", DRIVERS)
def test_drawn_scenes_and_calls_give_only_exact_episodes(front):
    paid = kept = launched = 0
    for number in range(16):
        rng, wind = random.Random(f"{front} {number}"), 0
        players = [draw_player(rng, front) for _ in range(1 + (front in ("vector", "sb3")))]
        driver = open_driver(front, players, number)
        calls = rng.choices(["step", "reset", "seed", "options", "set"], [12, 3, 1, 1, 1], k=24)
        for call in ["reset", *calls]:
            if call == "step" and not driver.over:
                with contextlib.suppress(UsageError if front == "pool" else ()):
                    driver.step()  # the pool's driver leaves some episodes waiting now and then
                continue
            launches, arguments = len(players[0].logs), {"seed": 7} if call == "seed" else {}
            if call in ("options", "set"):
                wind = rng.randint(1, 2)
                if call == "set" or front == "wrap":
                    driver.env.set_parameters({"wind": wind})
                else:
                    arguments = {"options": {"wind": wind}}
            aborted = driver.env.stats.aborted
            driver.reset(**arguments)
            while front == "pool" and not any(driver.waiting.values()):
                driver.step()
            for player in players:
                assert_nothing_has_run(player, wind)
            launched += len(players[0].logs) > launches
            kept += len(players[0].logs) == launches and driver.env.stats.aborted > aborted
        driver.env.close()
        paid += sum(map(assert_each_was_paid_for_its_own_action, players))

    assert min(paid, kept, launched) > 5, "the draws should take every way"


def play(env, action=0.5, **reset):
    """One episode's first observation and return."""
    first, total, over = env.reset(**reset)[0], 0.0, False
    while not over:
        _, reward, terminated, truncated, _ = env.step([action])
        total, over = total + reward, terminated or truncated
    return first.tolist(), total


def test_a_lone_agent_is_played_out_and_none_of_that_is_counted(warned):
    class Counting(Archer):
        def on_action_received(self, actions):
            self.academy.stats_recorder.add("action", actions.continuous[0])
            super().on_action_received(actions)

    player = FakePlayer(Counting(steps=4, delay=2))
    with UnityEnv(player) as env:
        for _ in range(6):
            obs, info = env.reset()
            assert (obs, info) == (0, {"clean_start": True, "reward_before_start": 0})
            env.step([0.5])

        assert env.metrics() == {"action": 0.5}
        assert (env.stats.aborted, env.stats.finished, env.stats.phantoms) == (5, 0, 0)
    assert len(player.logs) == 1 and not warned()


def test_endless_episodes_are_tried_once_and_constant_launches_warn_once(warned):
    player = FakePlayer(Archer(steps=0))
    with UnityEnv(player) as env:
        for _ in range(8):
            assert env.reset()[0] == 0
            env.step([0.5])

    first, *later = (log.count("action") for log in player.logs)
    assert first > 100 and later == [1] * 7
    assert len({log.seed for log in player.logs}) == 8
    [text] = warned()
    assert "Unity package" in text and "quick_reset=True" in text and " s." in text


def test_a_game_that_zeros_bring_to_a_halt_is_launched_again():
    class Picky(Archer):
        def on_action_received(self, actions):
            if actions.continuous[0]:
                super().on_action_received(actions)

    player = FakePlayer(Scene(Picky(steps=3, decision_period=0), max_silent_frames=20))
    with UnityEnv(player) as env:
        env.reset()
        env.step([1])

        assert play(env) == ([0], 0.5) and len(player.logs) == 2


def test_playing_out_takes_no_action_that_a_mask_forbids():
    class Masked(Countdown):
        continuous_actions, discrete_branches = 0, (3,)

        def write_discrete_action_mask(self, mask):
            mask.set_action_enabled(0, 0, False)

    agent = Masked()
    with UnityEnv(FakePlayer(agent)) as env:
        env.reset()
        env.step(2)
        env.reset()

    assert agent.calls[:5] == ["begin", ("act", 2), ("act", 1), ("act", 1), "begin"]


def test_a_reset_that_is_cut_short_while_it_plays_out_must_be_called_again():
    timeline = {4: lambda _: signal.raise_signal(signal.SIGINT)}
    player = FakePlayer(Scene(Archer(steps=9), timeline=timeline))
    with AgentPool(player) as pool:
        pool.reset()
        pool.send(pool.recv()["Archer?team=0"].episode, [[1]])
        with pytest.raises(KeyboardInterrupt):
            pool.reset()
        with pytest.raises(UsageError, match=r"reset\(\) was cut short"):
            pool.recv()

        pool.reset()
        while not (steps := pool.recv()["Archer?team=0"]).waiting.any():
            pass
        assert steps.obs[steps.waiting].tolist() == [[0]]
    assert [len(each.actions) for each in player.log.episodes()] == [9, 0]


@pytest.mark.parametrize("kind", [Scene, Tower])
def test_options_that_have_not_changed_cost_nothing(kind):
    player = FakePlayer(kind(Archer(steps=3)))
    with UnityEnv(player) as env:
        for _ in range(5):
            play(env, options={"wind": 2})

    assert len(player.logs) == 2 and player.log.begins == 5 + 1


def test_only_a_scene_that_subscribes_is_launched_again_for_a_new_value():
    launches = []
    for kind in (Scene, Tower):
        with UnityEnv(player := FakePlayer(kind(Archer(steps=3)))) as env:
            play(env)
            for wind in (1, 2, 3):
                env.reset(options={"wind": wind})
                assert_nothing_has_run(player, wind)
        launches.append(len(player.logs))

    assert launches == [1, 4]


@pytest.mark.parametrize("level", [1, 2])
def test_with_the_package_a_new_value_reaches_a_scene_that_subscribes_with_no_launch(level):
    agent = wind_player(3, level=level).scene.agents[0]
    player = FakePlayer(Tower(type(agent)()))
    with UnityEnv(player) as env:
        for wind in (2, 2, 3):
            obs, info = env.reset(options={"wind": wind})
            assert (obs[1], obs[3], info["clean_start"]) == (wind, 3, True)
            assert player.scene.floor == wind
            env.step([1])

    assert (len(player.logs), player.log.resets) == (1, 3)


def test_quick_reset_sends_reset_and_flags_the_episode(warned):
    player = FakePlayer(Archer(steps=5))
    with UnityEnv(player, quick_reset=True) as env:
        env.reset()
        env.step([1])
        obs, info = env.reset()

    assert (obs, info["clean_start"], player.log.resets, warned()) == (1, False, 2, [])


@pytest.mark.parametrize(("steps", "clean"), [(5, True), (0, False)])
def test_a_player_that_is_not_ours_is_played_out_or_else_reset_with_a_warning(steps, clean, warned):
    with UnityEnv(stock := FakeUnityEnvironment(Archer(steps=steps))) as env:
        env.reset()
        for _ in range(3):
            env.step([1])
            obs, info = env.reset()
            assert (info["clean_start"], obs == 0) == (clean, clean)

    assert stock.log.resets == (1 if clean else 4)
    assert ["quick_reset=True" in text for text in warned()] == [True] * (not clean)


class Rower(Agent):
    behavior_name, observation_size, continuous_actions, boat = "Rower", 1, 1, None

    def collect_observations(self, sensor):
        sensor.add_observation(self.boat.strokes)

    def on_action_received(self, actions):
        self.boat.strokes += self is self.boat.crew[0]


class HookedRower(EpisodeHooks, Rower):
    pass


class ParkingRower(EpisodeAgent, Rower):
    pass


class Boat(MonoBehaviour):
    """A manager that never hears of RESET. One of its crew drops out, until the next game."""

    def __init__(self, kind, length):
        self.crew, self.length, self.strokes = [kind(boat=self) for _ in range(3)], length, 0

    def start(self):
        self.group = AgentGroup(self.academy)
        self.board()

    def board(self):
        self.strokes = 0
        for rower in self.crew:
            rower.set_active(True)
            self.group.register_agent(rower)

    def fixed_update(self):
        if self.strokes == 2:
            self.crew[2].set_active(False)
        if self.strokes == self.length:
            self.group.end_group_episode()
            self.board()


def regatta(kind, *lengths):
    boats = [Boat(kind, length) for length in lengths]
    return Scene(*boats, *(rower for boat in boats for rower in boat.crew))


@pytest.mark.filterwarnings("ignore:reset.. has launched")
@pytest.mark.parametrize("lengths", [(6,), (6, 6), (6, 2000)], ids=str)
@pytest.mark.parametrize("kind", [Rower, HookedRower, ParkingRower])
def test_a_reset_in_mid_game_begins_the_managers_next_game(kind, lengths):
    player = FakePlayer(regatta(kind, *lengths))
    with UnityGroupEnv(player) as env:
        for steps in (1, 4, 0, 3, 0):
            obs, info = env.reset()
            assert not obs["members"].any() and obs["alive"].all() and info["clean_start"].all()
            for _ in range(steps):
                env.step(np.zeros(env.action_space.shape))

    assert (len(player.logs) == 1) == (len(set(lengths)) == 1)


def test_a_managers_game_that_cannot_be_left_is_flagged_even_with_the_package(warned):
    with AgentPool(FakeUnityEnvironment(regatta(ParkingRower, 2000))) as pool:
        pool.reset()
        while not (steps := pool.recv()["Rower?team=0"]).waiting.any():
            pass
        pool.send(steps.episode, np.ones((3, 1)))
        pool.reset()
        while not (steps := pool.recv()["Rower?team=0"]).waiting.any():
            pass

    assert {info["clean_start"] for info in steps.info[steps.waiting]} == {False}
    assert ["EpisodeArena" in text for text in warned()] == [True]


CHANNEL = uuid.UUID(int=9)


def test_a_launch_that_would_lose_a_message_of_a_step_is_refused_and_the_player_plays_on():
    channel = RawBytesChannel(CHANNEL)
    scene = Scene(Archer(steps=2), side_channels=[RawBytesChannel(CHANNEL)])
    with UnityEnv(player := FakePlayer(scene, side_channels=[channel])) as env:
        env.reset()
        channel.send_raw_data(b"level 2")
        env.step([0.25])
        with pytest.raises(UsageError, match=r"RawBytesChannel.*Queue what a new player needs"):
            env.reset(seed=1)
        assert env.step([1])[1:3] == (0.25, True)

        channel.send_raw_data(b"level 2")
        for seed in (1, 2):
            env.reset(seed=seed)
            assert player.scene.side_channels[0].get_and_clear_received_messages() == [b"level 2"]


class Larder(Scene):
    def on_environment_reset(self):
        self.food = 3


class Eater(Countdown):
    def on_action_received(self, actions):
        self.add_reward(self.scene.food * actions.continuous[0])
        self.scene.food *= not actions.continuous[0]
        self.end_episode() if actions.continuous[0] else None


def meals(env):
    with env:
        for _ in range(3):
            env.reset()
            env.set_actions("Eater?team=0", [[1]])
            env.step()
            yield env.get_steps("Eater?team=0")[1].reward.item()


@pytest.mark.parametrize("source", [FakePlayer, FakeUnityEnvironment])
def test_wrap_asks_before_it_skips_the_reset_of_a_game_that_subscribes(source):
    unasked = meals(wrap(source(Larder(Eater()))))
    assert next(unasked) == 3
    with pytest.raises(SceneError, match=r"OnEnvironmentReset.*=True.*scene_reset=False"):
        next(unasked)

    assert list(meals(wrap(source(Larder(Eater())), scene_reset=True))) == [3, 3, 3]
    assert list(meals(wrap(source(Larder(Eater())), scene_reset=False))) == [3, 0, 0]


@pytest.mark.parametrize("assembly", ["Assembly-CSharp.dll", "Unity.ML-Agents.dll"])
def test_a_builds_own_assemblies_show_whether_it_subscribes(tmp_path, assembly):
    build = FakePlayer(Larder(Eater())).build(tmp_path / "Game")
    data = build / "Contents/Resources/Data" if build.is_dir() else tmp_path / "Game_Data"
    (data / "Managed").mkdir(parents=True)
    (data / "Managed" / "Other.dll").write_bytes(b"MZ")
    (data / "Managed" / assembly).write_bytes(b"MZ\0add_OnEnvironmentReset\0")

    if assembly == "Unity.ML-Agents.dll":
        assert list(meals(wrap(Player(build)))) == [3, 0, 0]
    else:
        with pytest.raises(SceneError, match="scene_reset"):
            list(meals(wrap(Player(build))))


class HookedArcher(EpisodeHooks, Archer):
    pass


def slow(kind, between):
    return FakePlayer(kind(decision_period=5, delay=7, take_actions_between_decisions=between))


def test_single_step_refuses_an_episode_that_a_zero_action_may_have_played():
    with UnityEnv(slow(Archer, between=True), single_step=True) as env:
        assert play(env, 0.25)[1] == 0.25
        names = "Take Actions Between Decisions.*EpisodeHooks.*actions_between_decisions=False"
        with pytest.raises(SceneError, match=names):
            env.reset()


@pytest.mark.parametrize(
    ("kind", "between", "options"),
    [(Archer, False, {"actions_between_decisions": False}), (HookedArcher, True, {})],
)
def test_both_cures_for_that_pay_each_action(kind, between, options):
    with UnityEnv(slow(kind, between), single_step=True, **options) as env:
        assert [play(env, action)[1] for action in (0.25, 0.5, 0.75)] == [0.25, 0.5, 0.75]


def test_parameters_are_left_out_of_an_info_where_an_end_may_have_gone_unreported():
    agent = WindAgent(steps=1, decision_period=5, take_actions_between_decisions=True)
    with AgentPool(FakePlayer(agent)) as pool:
        pool.set_parameters({})
        pool.reset()
        told = []
        for wind in range(2, 12):
            [steps] = pool.recv().values()
            if wind % 4 == 0 or not steps.waiting.any():
                pool.set_parameters({"wind": min(wind, 6)})
            for obs, info in zip(steps.obs[steps.waiting], steps.info[steps.waiting], strict=True):
                told.append("parameters" in info)
                assert not told[-1] or info["parameters"].get("wind", 1) == obs[1]
            pool.send(steps.episode[steps.waiting], np.ones((steps.waiting.sum(), 1)))

    assert set(told) == {True, False}


@pytest.mark.parametrize("steps", [4, 0], ids=["played_out", "given_up"])
@pytest.mark.parametrize("kind", [Scene, Tower])
def test_a_recording_replays_each_way_of_resetting(kind, steps, tmp_path, warned):
    def run(source):
        with UnityEnv(source) as env:
            calls = ({}, {}, {"options": {"wind": 1}}, {})
            return [(env.reset(**each)[0].item(), env.step([0.5])[1]) for each in calls], env.stats

    live = run(RecordingPlayer(FakePlayer(kind(Archer(steps=steps))), tmp_path / "tape"))

    assert run(ReplayPlayer(tmp_path / "tape")) == live


def test_after_an_error_of_the_scene_a_reset_launches_again():
    class Diverging(Archer):
        def collect_observations(self, sensor):
            sensor.add_observation(np.nan if self.taken == [1] else len(self.taken))

    with UnityEnv(player := FakePlayer(Diverging(steps=3))) as env:
        env.reset()
        with pytest.raises(SceneError, match="NaN"):
            env.step([1])

        assert play(env) == ([0], 0.5) and len(player.logs) == 2


def test_a_value_that_went_with_a_step_costs_a_subscribing_scene_one_reset_and_no_more(warned):
    with UnityEnv(stock := FakeUnityEnvironment(Tower(Archer(steps=3)))) as env:
        env.reset()
        env.set_parameters({"wind": 2})
        while not env.step([1])[2]:
            pass
        for _ in range(3):
            play(env)

    assert (stock.scene.floor, stock.log.resets) == (2, 2)


def test_the_same_sampler_again_costs_nothing_even_if_it_holds_an_array():
    sampler = {"sampler_type": "multirangeuniform"}
    with UnityEnv(player := FakePlayer(Archer(steps=3))) as env:
        for _ in range(3):
            ranges = {"intervals": np.array([[1.0, 2.0], [4.0, 5.0]])}
            env.set_parameters({"wind": sampler | {"sampler_parameters": ranges}})
            play(env)

    assert player.log.begins == 3 + 1
