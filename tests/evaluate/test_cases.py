"""`evaluate` with cases: each is the episode that one env's `reset(seed=, options=)` gives."""

from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.extras import adapter
from support.parameter_agents import LEVELS, ParkingWindAgent, WindAgent, wind_player
from unitybridge import (
    AgentPool,
    BridgeWarning,
    PlayerError,
    UnityEnv,
    UnityGroupEnv,
    UnityVectorEnv,
    UsageError,
    evaluate,
)
from unitybridge.testing import AgentGroup, EpisodeArena, FakePlayer, FakeUnityEnvironment, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
CASES = [{"seed": 10 + at, "options": {"wind": at + 2}} for at in range(6)]


def lucky(obs, info=None):
    """Its return shows both the wind and the luck of an episode."""
    return obs[..., 2:3] if info is not None else obs.obs[obs.waiting, 2:3]


def policy_for(env):
    return (lambda steps: lucky(steps)) if isinstance(env, AgentPool) else lucky


def alone(case, level, usual=1):
    """The case's return in a new env of one agent."""
    with UnityEnv(wind_player(3, level=level)) as env:
        obs, _ = env.reset(seed=case.get("seed"), options={"wind": usual} | case.get("options", {}))
    return pytest.approx(3 * (obs[1] + obs[2]), abs=1e-4)


def open_env(kind, players, **options):
    if kind == "sb3":
        return adapter("sb3").UnityVecEnv(players, **options)
    if kind in ("pool", "env"):
        return AgentPool(players, **options) if kind == "pool" else UnityEnv(players[0], **options)
    return UnityVectorEnv(players, autoreset_mode=kind, **options)


def next_winds(env):
    if isinstance(env, AgentPool):
        env.reset()
        [steps] = env.recv().values()
        return {*steps.obs[steps.waiting, 1].tolist()}
    obs = env.reset()
    return {*np.atleast_2d(obs[0] if isinstance(obs, tuple) else obs)[:, 1].tolist()}


@settings(derandomize=True, deadline=None, database=None, max_examples=70, phases=[Phase.generate])
@given(st.data())
def test_each_case_is_the_episode_that_it_is_alone_and_the_parameters_come_back(data):
    draw = data.draw
    sb3 = ["sb3"] * bool(find_spec("stable_baselines3"))
    kind = draw(st.sampled_from(["env", "SAME_STEP", "NEXT_STEP", "DISABLED", *sb3, "pool"]))
    level, usual = draw(st.integers(0, 2)), draw(st.sampled_from([None, 7]))
    several = kind in ("SAME_STEP", "sb3", "pool") or (level == 2 and kind != "env")
    sizes = draw(st.lists(st.integers(1, 3 if several else 1), min_size=1, max_size=3))
    options = st.fixed_dictionaries({"wind": st.integers(2, 4)})
    case = st.fixed_dictionaries({"seed": st.integers(0, 99), "options": options | st.just({})})
    cases = draw(st.lists(case, min_size=1, max_size=6))

    with open_env(kind, [wind_player(*[3] * size, level=level) for size in sizes]) as env:
        if usual:
            env.set_parameters({"wind": usual})
        if draw(st.booleans()):
            evaluate(env, policy_for(env), 2, progress=False)
        result = evaluate(env, policy_for(env), cases=cases, progress=False)
        assert next_winds(env) == {usual or 1}

    assert result.returns.tolist() == [alone(each, level, usual or 1) for each in cases]
    assert all(info["seeded"] for info in result.infos) and not result.inexact


@pytest.mark.parametrize("kind", ["SAME_STEP", "NEXT_STEP", "DISABLED", "sb3", "pool"])
def test_with_the_package_cases_share_a_player(kind):
    cases = [{"options": {"wind": 4, "port": str(each["seed"])}} for each in CASES]
    player = wind_player(3, 3, 3, level=2)
    with open_env(kind, [player]) as env:
        env.set_parameters({"wind": 1})
        result = evaluate(env, policy_for(env), cases=cases)

    assert [info["end_label"] for info in result.infos] == [str(each["seed"]) for each in CASES]
    luck = np.array([info["report"]["luck"] for info in result.infos])
    assert result.returns / 3 - luck == pytest.approx([4] * 6, abs=1e-5)
    assert (len(player.logs), player.log.resets, player.log.count("action")) == (1, 1, 6 * 3)
    assert len({*luck}) == 6 and not result.inexact


class ParameterReader(ParkingWindAgent):
    """It has the package, and still reads its wind as an environment parameter."""

    conditions = WindAgent.conditions


@pytest.mark.parametrize("usual", [None, 9])
def test_cases_that_differ_in_a_number_do_not_share_a_player(usual):
    with UnityVectorEnv(FakePlayer(Scene(ParameterReader(), ParameterReader()))) as env:
        if usual:
            env.set_parameters({"wind": usual})
        result = evaluate(env, lambda obs, info: [[0], [0]], cases=[*CASES[:3], {}, *CASES[3:]])
        assert next_winds(env) == {usual or 1}

    assert result.returns.tolist() == [6, 9, 12, 3 * (usual or 1), 15, 18, 21]
    assert not result.notes and not result.inexact


@pytest.mark.parametrize("agent", [WindAgent, ParameterReader])
def test_a_seeded_case_draws_the_same_from_a_sampler_however_often_that_was_set(agent):
    sampler = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0, "max_value": 1}}
    cases, results = [{"seed": seed} for seed in (1, 2, 3)], []
    with UnityVectorEnv([FakePlayer(Scene(agent(), agent())) for _ in range(2)]) as env:
        for order, more in ((1, {}), (1, {}), (-1, {"tide": 2})):
            env.set_parameters({**more, "wind": sampler})
            result = evaluate(env, lambda obs, info: [[0]] * 4, cases=cases[::order])
            results.append(result.returns.tolist()[::order])

    assert results[0] == results[1] == results[2] and len({*results[0]}) == 3


class OneShot(ParkingWindAgent):
    """It plays one action, and is gone."""

    steps = 1

    def conditions(self):
        return self.episode.options.get("pay", [-1])[0], 0

    def arrive(self):
        self.destroy()


class Spawner(Scene):
    every = 1

    def fixed_update(self):
        if self.frame % self.every == 0:
            self.spawn(OneShot())


@pytest.mark.filterwarnings("ignore:The seed:unitybridge.BridgeWarning")
@pytest.mark.parametrize("every", [1, 2, 3])
@pytest.mark.parametrize("seeded", [False, True])
def test_where_agents_are_spawned_a_case_has_its_options_or_is_inexact(every, seeded):
    cases = [{"seed": pay if seeded else None, "options": {"pay": [pay]}} for pay in range(8)]
    with AgentPool(FakePlayer(Spawner(OneShot(), OneShot(), every=every))) as pool:
        result = evaluate(pool, policy_for(pool), cases=cases)

    wrong = {pay for pay, earned in enumerate(result.returns) if earned != pay}
    assert wrong <= result.inexact.keys() and len(result.inexact) < 8


def test_the_cases_of_an_agent_that_has_left_go_to_the_others():
    leave = {2: lambda scene: scene.agents[1].destroy()}
    player = FakePlayer(Scene(ParkingWindAgent(), ParkingWindAgent(), timeline=leave))
    cases = [{"seed": seed} for seed in range(6)]
    with AgentPool(player) as pool:
        evaluate(pool, policy_for(pool), 2)
        result = evaluate(pool, policy_for(pool), cases=cases)

    assert result.returns.tolist() == [alone(each, 2) for each in cases] and not result.inexact


def test_without_the_package_each_player_runs_one_case_at_a_time():
    players = [wind_player(3, 3), wind_player(3, 3)]
    with UnityVectorEnv(players) as env:
        evaluate(env, lucky, cases=CASES)

    assert [[log.seed for log in each.logs[1:4]] for each in players] == [
        [10, 12, 14],
        [11, 13, 15],
    ]


@pytest.mark.parametrize("kind", ["env", "SAME_STEP", "sb3", "pool"])
def test_cases_without_seeds_begin_cleanly_and_inherit_nothing(kind):
    cases = [{"options": {"wind": 5}}, {}, {"options": {"wind": 3}}, {"options": {"wind": 4}}, {}]
    with open_env(kind, [wind_player(3, take_actions_between_decisions=True)] * 2) as env:
        policy = (lambda s: lucky(s) * 0 + 1) if kind == "pool" else lambda o, i: o[..., :1] * 0 + 1
        result = evaluate(env, policy, cases=cases)

    assert result.returns.tolist() == [18, 6, 12, 15, 6] and not result.inexact


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("kind", ["env", "SAME_STEP", "sb3", "pool"])
def test_a_case_that_a_crash_cut_off_is_played_again(kind, level):
    class Fragile(LEVELS[level]):
        def on_action_received(self, actions):
            if self.wind == 4 and not crashed:
                crashed.append(self.scene.launch)
                self.scene.crash(1)
            super().on_action_received(actions)

    crashed = []
    agents = [Fragile() for _ in range(1 if kind == "env" else 2)]
    with open_env(kind, [FakePlayer(Scene(*agents))], relaunch=1) as env:
        with pytest.warns(BridgeWarning, match="Relaunch 1"):
            result = evaluate(env, policy_for(env), cases=CASES)
        assert next_winds(env) == {1}

    assert result.returns.tolist() == [alone(each, level) for each in CASES]


def test_parameters_come_back_after_an_error_and_on_the_users_own_channel():
    channel = EnvironmentParametersChannel()
    channel.set_uniform_sampler_parameters("wind", 20, 21, 0)
    with UnityEnv(wind_player(3, launch={"side_channels": [channel]})) as env:
        with pytest.raises(ZeroDivisionError):
            evaluate(env, lambda obs, info: 1 / 0, cases=CASES)

        assert 20 <= env.reset()[0][1] <= 21
        assert 20 <= env.reset(seed=1)[0][1] <= 21


@pytest.mark.parametrize("closes", [False, True])
def test_an_env_that_has_failed_or_was_closed_is_not_launched_again(closes):
    def policy(obs, info):
        if closes:
            env.close()
        return [0]

    player = FakePlayer(Scene(WindAgent(), timeline={2: lambda scene: scene.crash(1)}))
    with UnityEnv(player) as env, pytest.raises(UsageError if closes else PlayerError):
        evaluate(env, policy, cases=CASES)

    assert len(player.logs) == 2


def test_what_a_player_that_is_not_ours_cannot_honour_is_said():
    cases = [{"seed": 1, "options": {"wind": 5}}, {}, {"options": {"wind": 2}}]
    stock = FakeUnityEnvironment(WindAgent())
    with UnityEnv(stock) as env, pytest.warns(BridgeWarning) as caught:
        with pytest.raises(UsageError, match=r"cases\[3\].*\['port'\].*Nothing was played"):
            evaluate(env, lambda obs, info: [0], cases=[*cases, {"options": {"port": "Oslo"}}])
        result = evaluate(env, lambda obs, info: [0], cases=cases)
    said = " ".join(str(each.message) for each in caught)

    assert result.returns.tolist() == [15, 15, 6] and len(caught) == 2
    assert "seed was not applied" in said and "set_parameters()" in said
    assert result.inexact == {
        0: "the seed did not reach the game",
        1: "a parameter kept its value from an earlier case",
    }


def test_a_librarys_batch_of_single_envs():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    cases = [*CASES[:2], {"seed": 3}, {"seed": 4}]
    for kind in (gymnasium.vector.SyncVectorEnv, vec_env.DummyVecEnv):
        env = kind([lambda: gymnasium.wrappers.ClipAction(UnityEnv(wind_player(3)))] * 2)
        result = evaluate(env, lucky, cases=cases)
        assert next_winds(env) == {1}
        env.close()

        assert result.returns.tolist() == [alone(each, 0) for each in cases]


def test_options_that_could_not_be_restored_in_other_processes_are_refused():
    env = gymnasium.vector.AsyncVectorEnv([lambda: UnityEnv(wind_player(3))] * 2)
    try:
        with pytest.raises(UsageError, match=r"other processes.*UnityVectorEnv"):
            evaluate(env, lucky, cases=CASES)
        result = evaluate(env, lucky, cases=[{"seed": 4}, {"seed": 2}, {"seed": 4}])
    finally:
        env.close()

    assert result.returns.tolist() == [alone({"seed": seed}, 0) for seed in (4, 2, 4)]


class Regatta(EpisodeArena):
    """Each of its two teams earns the game's wind and luck, after two steps."""

    def __init__(self):
        super().__init__(*(ParkingWindAgent(steps=99, team_id=team) for team in (0, 0, 1, 1)))

    def on_episode_beginning(self, episode):
        if not episode.index:
            self.groups = [AgentGroup(self.academy), AgentGroup(self.academy)]
        for member in self.members:
            self.groups[member.team_id].register_agent(member)
        self.start_coroutine(
            self.race(episode.options.get("prize", [0])[0] + episode.random.random())
        )

    def race(self, prize):
        yield 2
        for group in self.groups:
            group.add_group_reward(prize)
        self.end()

    def on_episode_ended(self, episode):
        self.stop_all_coroutines()


def test_each_arena_takes_a_case_of_its_own():
    cases = [{"seed": seed, "options": {"prize": [100 * seed]}} for seed in range(1, 7)]
    results = []
    for arenas in (1, 3):
        player = FakePlayer(Scene(*(Regatta() for _ in range(arenas))))
        with UnityGroupEnv(player) as env:
            results.append(evaluate(env, lambda obs, info: obs["members"][..., :1], cases=cases))

    assert results[0].returns.tolist() == results[1].returns.tolist()
    assert (results[1].returns // 100).tolist() == [1, 2, 3, 4, 5, 6]
    assert len({info["arena"] for info in results[1].infos}) == 3


def test_where_agents_decide_apart_each_case_goes_to_the_same_agent():
    agents = (
        WindAgent(steps=1, decision_period=3),
        WindAgent(steps=2, decision_period=3, decision_step=1),
    )
    with AgentPool(FakePlayer(Scene(*agents))) as pool:
        result = evaluate(pool, policy_for(pool), cases=[CASES[0], CASES[1], CASES[0]])

    assert result.lengths.tolist() == [1, 1, 1] and result.returns[0] == result.returns[2]
