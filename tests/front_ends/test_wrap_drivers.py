"""`wrap` under code that goes beyond the stock interface: subclasses, and readers of its state."""

import grpc
import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from support.agents import Countdown
from support.stock import stock_env
from unitybridge import AgentPool, UnityEnv, UsageError, wrap
from unitybridge._links.listener import METHOD
from unitybridge._protocol import replies
from unitybridge.testing import FakePlayer, FakeUnityEnvironment, Scene

NAME = "Countdown?team=0"


def push(value):
    return ActionTuple(np.float32([[value]]))


class Shaped(FakeUnityEnvironment):
    gain = 2

    def set_actions(self, name, action):
        super().set_actions(name, ActionTuple(action.continuous * self.gain))

    def get_steps(self, name):
        decisions, terminals = super().get_steps(name)
        terminals.reward = np.full_like(terminals.reward, 100)
        return decisions, terminals

    def step(self, repeat=1):
        for _ in range(repeat):
            super().step()
        return "stepped"

    def play(self, value):
        self.reset()
        self.set_actions(NAME, push(value))
        self.step()


def test_overrides_run_once_and_their_super_calls_are_exact():
    agent = Countdown(steps=1)
    with wrap(Shaped(agent)) as env:
        env.reset()
        env.set_actions(NAME, push(1))
        assert env.step(repeat=1) == "stepped"
        assert env.get_steps(NAME)[1].reward.tolist() == [100]
        env.gain = 3
        env.play(5)

        assert agent.calls == ["begin", ("act", 2), "begin", ("act", 15), "begin"]


@pytest.mark.parametrize("was_reset", [False, True])
def test_the_arguments_of_reset_reach_the_episode_that_it_returns(was_reset):
    class Climber(Countdown):
        def on_episode_begin(self):
            super().on_episode_begin()
            self.left = int(self.academy.environment_parameters.get_with_default("wall", 1))

    class Arenas(FakeUnityEnvironment):
        def reset(self, wall=None):
            if wall is not None:
                channel.set_float_parameter("wall", wall)
            super().reset()

    channel = EnvironmentParametersChannel()
    stock = Arenas(Climber(), side_channels=[channel])
    if was_reset:
        stock.reset()
    with wrap(stock) as env:
        for wall in (2, 4):
            env.reset(wall=wall)
            assert env.get_steps("Climber?team=0")[0].obs[0].item() == wall
        begins = stock.log.begins
        env.reset()
        assert stock.log.begins == begins
        env.reset(force=True)
        assert stock.log.begins > begins


def test_the_env_that_was_wrapped_is_exact_too():
    agent = Countdown(steps=1)
    stock = FakeUnityEnvironment(agent)
    with wrap(stock) as env:
        for value in (1, 2):
            stock.reset()
            UnityEnvironment.set_actions(stock, NAME, push(value))
            env.step()

        assert agent.calls == ["begin", ("act", 1), "begin", ("act", 2), "begin"]


@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_call_past_super_is_refused_and_costs_nothing(method):
    agent = Countdown()
    stock = FakeUnityEnvironment(agent)
    with wrap(stock) as env:
        env.reset()
        env.set_actions(NAME, push(4))
        with pytest.raises(UsageError, match=rf"call super\(\).{method}\(\)"):
            getattr(UnityEnvironment, method)(stock)
        env.step()

        assert agent.calls == ["begin", ("act", 4)]


@pytest.mark.parametrize("front_end", [UnityEnv, AgentPool])
def test_another_front_end_refuses_overrides_and_leaves_the_env_open(front_end):
    stock = Shaped(Countdown())
    with pytest.raises(UsageError, match=r"Shaped overrides step, get_steps, set_actions.*wrap"):
        front_end(stock)
    with wrap(stock) as env:
        env.reset()
        assert len(env.get_steps(NAME)[0]) == 1


def test_an_override_of_the_stock_internals_is_refused():
    class Deep(FakeUnityEnvironment):
        def _update_state(self, output):
            super()._update_state(output)

    with Deep(Countdown()) as stock, pytest.raises(UsageError, match=r"_update_state.*get_steps"):
        wrap(stock)


@pytest.mark.parametrize("source", [FakePlayer, FakeUnityEnvironment])
def test_the_stock_state_is_there_and_follows_the_steps(source):
    with wrap(source(Scene(Countdown(steps=1), Countdown(steps=2)))) as env:
        env.reset()
        assert env._env_specs == dict(env.behavior_specs)
        assert [len(steps) for steps in env._env_state[NAME]] == [2, 0]
        env.set_actions(NAME, ActionTuple(np.ones((2, 1))))
        env.step()
        assert [len(steps) for steps in env._env_state[NAME]] == [2, 1]


@pytest.mark.filterwarnings("ignore:.*real time")
def test_a_second_client_is_turned_away_whenever_it_calls(tmp_path):
    stock = stock_env(FakePlayer(Countdown(steps=1)).build(tmp_path / "Game"))
    with wrap(stock) as env, grpc.insecure_channel(f"127.0.0.1:{stock._port}") as channel:
        call, strays = channel.unary_unary(METHOD), []
        for _ in range(20):
            strays += [call.future(replies.OK, timeout=30) for _ in range(3)]
            env.reset()
            env.set_actions(NAME, push(1))
            env.step()
            assert len(env.get_steps(NAME)[1]) == 1

        assert {each.code() for each in strays} == {grpc.StatusCode.UNAVAILABLE}
