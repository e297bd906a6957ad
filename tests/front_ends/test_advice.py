"""Advice is short, fits the front end, and cures. A healthy scene gets none."""

import uuid

import numpy as np
import pytest
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

import unitybridge
from support.agents import Countdown, Vanishing
from support.extras import need_pettingzoo
from support.transcript import first_launch_fails, probes
from unitybridge import (
    AgentPool,
    BridgeWarning,
    PlayerError,
    SceneError,
    UnityEnv,
    UnityVectorEnv,
    UsageError,
    wrap,
)
from unitybridge.testing import FakePlayer, Scene, scenes

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "error::unitybridge.BridgeWarning"
)
STEPS = 40


def play_wrap(source, **options):
    with wrap(source, **options) as env:
        env.reset()
        for _ in range(STEPS):
            for name, spec in env.behavior_specs.items():
                env.set_actions(name, spec.action_spec.random_action(len(env.get_steps(name)[0])))
            env.step()
        return env.stats, env.metrics()


def play_env(source, **options):
    with UnityEnv(source, **options) as env:
        env.reset(seed=0)
        for _ in range(STEPS):
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
        return env.stats, env.metrics()


def play_vector(source, kind=UnityVectorEnv, **options):
    with kind(source, **options) as env:
        env.reset(seed=0)
        for _ in range(STEPS):
            env.step(env.action_space.sample())
        return env.stats, env.metrics()


def play_groups(source, **options):
    return play_vector(source, unitybridge.UnityGroupEnv, **options)


def play_pool(source, **options):
    with AgentPool(source, **options) as pool:
        pool.reset(seed=0)
        for _ in range(STEPS):
            for name, steps in pool.recv().items():
                for episode in steps.episode[steps.waiting]:
                    action = pool.action_space(name).sample()
                    one = {k: [v] for k, v in action.items()} if type(action) is dict else [action]
                    pool.send([episode], one)
        return pool.stats, pool.metrics()


def play_parallel(source, **options):
    need_pettingzoo()
    with unitybridge.UnityParallelEnv(source, **options) as env:
        for _ in range(STEPS):
            if not env.agents:
                env.reset()
            env.step({name: env.action_space(name).sample() for name in env.agents})
        return env.stats, env.metrics()


def play_aec(source, **options):
    need_pettingzoo()
    with unitybridge.UnityAECEnv(source, **options) as env:
        for turn in range(STEPS):
            if not env.agents:
                env.reset()
            ended, space = any(env.last()[2:4]), env.action_spaces[env.agent_selection]
            space.seed(turn)
            env.step(None if ended else space.sample())
        return env.stats, env.metrics()


def play_sb3(source, **options):
    pytest.importorskip("stable_baselines3")
    with unitybridge.sb3.UnityVecEnv(source, **options) as env:
        env.reset()
        for _ in range(STEPS):
            env.step(np.array([env.action_space.sample() for _ in range(env.num_envs)]))
        return env.stats, env.metrics()


def play_torchrl(source, **options):
    pytest.importorskip("torchrl")
    with unitybridge.torchrl.UnityTorchRLEnv(source, **options) as env:
        env.rollout(STEPS, break_when_any_done=False)
        return env.stats, env.metrics()


def play_rllib(source, **options):
    pytest.importorskip("ray.rllib")
    with unitybridge.rllib.UnityMultiAgentEnv({"source": source, **options}) as env:
        waiting = []
        for _ in range(STEPS):
            waiting = waiting or list(env.reset()[0])
            obs, _, ended, cut, _ = env.step({n: env.action_spaces[n].sample() for n in waiting})
            over = ended["__all__"] or cut["__all__"]
            waiting = [name for name in obs if not (over or ended[name] or cut[name])]
        return env.stats, env.metrics()


ANY_SCENE = [play_wrap, play_pool, play_aec, play_rllib]
PLAYS = [*ANY_SCENE, play_parallel, play_env, play_vector, play_sb3, play_torchrl]


WITH_GROUPS = ("dungeon", "duel")


def fitting(name):
    if name in WITH_GROUPS:
        return [*ANY_SCENE, play_parallel, play_groups]
    return ANY_SCENE if name == "tictactoe" else PLAYS


@pytest.mark.parametrize(("name", "play"), [(n, p) for n in scenes.names() for p in fitting(n)])
def test_a_built_in_scene_gives_no_warning(name, play):
    options = {"single_step": True} if name == "arm" else {}
    if play is play_rllib and name == "tictactoe":
        options["late_behaviors"] = ["TicTacToe?team=1"]
    scene = scenes.make(name, **{"arenas": 1} if name != "arm" else {})

    assert play(FakePlayer(scene, seed=0), **options)[0].messages >= STEPS / 4


@pytest.mark.parametrize("play", PLAYS)
def test_a_crash_advises_relaunch_only_where_that_is_taken_and_off(play):
    def player():
        return probes(end_after_actions=3, fields=first_launch_fails(5))

    with pytest.raises(PlayerError) as caught:
        play(player())

    assert ("relaunch" in str(caught.value)) == (play is not play_wrap)
    if play is not play_wrap:
        with pytest.warns(BridgeWarning, match="Relaunch 1 of 1") as warned:
            assert play(player(), relaunch=1)[0].finished > 3
        assert "relaunch=" not in str(warned[0].message)


class Leaving(Vanishing):
    """Its agent is disabled after any action but that of zeros."""

    def update(self):
        [agent] = self.agents
        if self.due:
            agent.set_active(False)
        self.due = any(call[0] == "act" and call[1] for call in agent.calls)
        agent.calls.clear()


@pytest.mark.parametrize("play", [play_env, play_vector, play_parallel, play_sb3, play_rllib])
def test_a_scene_that_needs_its_reset_is_cured_by_the_option_that_is_advised(play):
    with pytest.raises(PlayerError, match="pass scene_reset=True"):
        play(FakePlayer(Leaving()))

    assert play(FakePlayer(Leaving()), scene_reset=True)[0].finished == STEPS


class Chatter(Countdown):
    pass


@pytest.mark.parametrize("option", ["timeout", "timeout_wait"])
def test_the_timeout_is_named_as_the_source_spells_it(option, fake_unity_environment):
    scene = Scene(Countdown(decision_period=10**9), Chatter())
    make = FakePlayer if option == "timeout" else fake_unity_environment
    others = {"Chatter": lambda steps: steps.obs}
    with UnityEnv(make(scene, **{option: 1}), behavior="Countdown", others=others) as env:
        env.reset()
        with pytest.raises(SceneError, match=f"raise (its )?`{option}`"):
            env.step([0])


def test_a_message_that_goes_one_step_earlier_costs_no_episode():
    class Reader(Countdown):
        steps = 1

        def on_episode_begin(self):
            super().on_episode_begin()
            [channel] = self.scene.side_channels
            self.calls += [each[0] for each in channel.get_and_clear_received_messages()]

    def run(early):
        channel, agent = RawBytesChannel(uuid.UUID(int=1)), Reader()
        scene = Scene(agent, side_channels=[RawBytesChannel(uuid.UUID(int=1))])
        with UnityEnv(FakePlayer(scene, side_channels=[channel])) as env:
            env.reset()
            for level in range(5):
                if early:
                    channel.send_raw_data(bytearray([level]))
                env.step([0])
                if not early:
                    channel.send_raw_data(bytearray([level]))
                env.reset()
                assert level in agent.calls
            return agent.calls.count("begin")

    assert (run(early=False), run(early=True)) == (11, 6)


def test_wrap_lists_only_the_options_that_it_takes():
    with pytest.raises(UsageError, match="no option singlestep") as caught:
        wrap(probes(), singlestep=True)
    listed = str(caught.value).split("wrap takes ")[1].split(".")[0].split(", ")
    values = {"image_layout": "hwc", "raw_order": "hwc", "single_step": True, "scene_reset": True}
    values |= {"quick_reset": True, "actions_between_decisions": False, "blank_cameras": True}

    assert len(listed) == 10
    wrap(probes(), **{name: values.get(name, 2**20) for name in listed}).close()


def test_the_aec_env_does_not_advise_itself():
    need_pettingzoo()
    with pytest.raises(SceneError, match="possible_agents= with every name") as caught:
        play_aec(FakePlayer(scenes.make("tictactoe")), possible_agents=["TicTacToe_team0_0"])

    assert "UnityAECEnv" not in str(caught.value)


HUGE = [list(range(20_000)), "x" * 100_000]


@pytest.mark.parametrize("huge", HUGE, ids=["list", "text"])
@pytest.mark.parametrize(
    ("play", "argument"),
    [
        *((play_vector, name) for name in ("others", "behavior", "autoreset_mode", "render_mode")),
        (play_parallel, "possible_agents"),
        (play_sb3, "images"),
        *((play_rllib, name) for name in ("horizon", "late_behaviors", "lossy_cuts")),
    ],
)
def test_an_error_about_a_huge_argument_stays_short(play, argument, huge):
    with pytest.raises(UsageError) as caught:
        play(probes(), **{argument: huge})

    assert len(str(caught.value)) < 600


def test_so_does_one_about_a_huge_source_mask_or_set_of_options():
    with UnityVectorEnv(probes()) as env, AgentPool(probes()) as pool:
        for call in (
            lambda: UnityEnv(set(HUGE[0])),
            lambda: env.reset(options={"reset_mask": HUGE[0]}),
            lambda: env.reset(options=dict.fromkeys(map(str, HUGE[0]), "text")),
            lambda: pool.reset(players=HUGE[0]),
            lambda: wrap(probes(), **{HUGE[1]: 1}),
        ):
            with pytest.raises((UsageError, BridgeWarning)) as caught:
                call()
            assert len(str(caught.value)) < 600
