"""`UnityMultiAgentEnv`, against the game's log and under RLlib's env runner, without a cluster."""

import gc
import signal
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("ray.rllib")

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.rllib.utils.pre_checks.env import check_multiagent_environments

from support.agents import Countdown, Dice, Vanishing
from support.probe import probe_scene, scene_from
from support.trainer_scenes import PICTURE, Watcher, few, players
from support.transcript import Stubborn, Transcript, ctrl_c_in, lengths, probes
from unitybridge import SceneError, Steps, UsageError
from unitybridge.rllib import UnityMultiAgentEnv, log_returns
from unitybridge.testing import FakePlayer, Scene, scenes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
NEVER_AT_REST = {"agents": [{"period": 2}, {"period": 2, "offset": 1}]}


class Recorded(UnityMultiAgentEnv):
    """Keeps a transcript of Probes, whose observations name their episode, over all cuts."""

    def reset(self, *, seed=None, options=None):
        if seed is not None or not hasattr(self, "transcript"):
            self.transcript, self.transitions = Transcript(), Counter()
        obs, infos = super().reset(seed=seed, options=options)
        self.keys = {}
        for name in obs:
            self.join(name, obs[name], infos[name])
        return obs, infos

    def join(self, name, obs, info):
        assert name not in self.keys, "a name came back"
        assert name in self.possible_agents
        self.keys[name] = key = tuple(obs[:2])
        if info["continued"]:
            assert self.transcript.open[key].observations[-1] == obs.tolist()
        else:  # a discrete action is no number of its own, so the log cannot place it
            placed = info["clean_start"] and "action_mask" not in info
            self.transcript.begin(key, obs, {"clean_start": placed})

    def step(self, actions):
        for name, action in actions.items():
            self.transcript.open[self.keys[name]].actions.append(np.asarray(action).item())
        outcome = all_obs, rewards, terminateds, truncateds, infos = super().step(actions)
        for name, obs in all_obs.items():
            if name not in self.keys:
                assert rewards[name] == 0
                self.join(name, obs, infos[name])
                continue
            told, ended = self.transcript.open[self.keys[name]], terminateds[name]
            cut_short = not ended and (truncateds[name] or truncateds["__all__"])
            row = told.observations[-1], told.actions[-1], rewards[name], obs, ended, cut_short
            self.transitions[transition(*row)] += 1
            cut_short &= "cut" not in infos[name]
            self.transcript.outcome(self.keys[name], obs, *row[2::2], cut_short, infos[name])
        return outcome


def transition(obs, action, reward, next_obs, terminated, truncated):
    action = np.asarray(action).item()
    return tuple(obs), action, np.float32(reward), tuple(next_obs), terminated, truncated


def stored_in(episodes):
    """The transitions that RLlib would learn from."""
    found = Counter()
    for own in (own for episode in episodes for own in episode.agent_episodes.values()):
        for t in range(len(own)):
            last = t == len(own) - 1
            flags = last and own.is_terminated, last and own.is_truncated and not own.is_terminated
            obs, after = own.get_observations(t), own.get_observations(t + 1)
            found[transition(obs, own.get_actions(t), own.get_rewards(t), after, *flags)] += 1
    return found


def play(env, steps, choose=lambda name, obs, info: [0.5]):
    """As RLlib's runner would. Returns its episodes."""
    episodes = []
    for _ in range(steps):
        if not episodes or episodes[-1].is_done:
            obs, infos = env.reset()
            episodes.append(MultiAgentEpisode())
            episodes[-1].add_env_reset(observations=obs, infos=infos)
        due = sorted(episodes[-1].get_agents_to_act())
        actions = {name: choose(name, obs[name], infos[name]) for name in due}
        obs, rewards, ends, cuts, infos = env.step(actions)
        episodes[-1].add_env_step(obs, actions, rewards, infos, terminateds=ends, truncateds=cuts)
        assert episodes[-1].is_done == (ends["__all__"] or cuts["__all__"])
    return episodes


def make(scene, kind=UnityMultiAgentEnv, **config):
    player = FakePlayer(scene)
    return kind({"source": player, **config}), player


def config_for(player, policies, kind=UnityMultiAgentEnv, **env_config):
    class Env(kind):  # RLlib copies its env_config, and a copy of the player has its own logs
        def __init__(self, context):
            super().__init__(EnvContext({"source": player, **env_config}, context.worker_index))

    return (
        PPOConfig()
        .environment(Env, normalize_actions=False)
        .env_runners(num_env_runners=0)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[4]))
        .multi_agent(policies=set(policies), policy_mapping_fn=lambda n, *_, **__: n.split("_")[0])
    )


@pytest.mark.parametrize("prefix", ["h1", "h2", "i1", "i2", "j", "g4"])
def test_rllibs_runner_stores_what_the_game_logged(prefix):
    player = FakePlayer(probe_scene(prefix))
    late = ["Late"] if prefix == "j" else []
    options = {"late_behaviors": late, "horizon": 9, "group_reward_weight": 0}  # as in the log
    config = config_for(player, ["Probe", *late], Recorded, **options)
    runner = MultiAgentEnvRunner(config.debugging(seed=1).environment(disable_env_checking=True))
    env = runner.env.envs[0].unwrapped

    episodes = [each for _ in range(9) for each in runner.sample(num_timesteps=7)]

    assert stored_in(episodes) == env.transitions
    assert len({each.id_ for each in episodes}) >= 3
    assert env.transcript.count("terminated", "truncated") >= 2
    env.transcript.check([SimpleNamespace(logs=[player.log])])
    assert player.log.resets == 1
    runner.stop()


@pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")
@few
@given(st.booleans().flatmap(lambda each: players(in_step=each)), st.integers(4, 12))
def test_transitions_equal_the_log_in_random_scenes(player, horizon):
    numbers = iter(range(1, 1000))
    with Recorded({"source": player, "horizon": horizon, "relaunch": 1}) as env:
        episodes = play(env, 30, lambda *_: [float(next(numbers))])

        env.transcript.check([player])
    assert stored_in(episodes) == env.transitions
    assert {log.resets for log in player.logs} == {1}


def test_the_action_reaches_the_game_exactly():
    env, _ = make(agent := Countdown(continuous_actions=2))
    with env:
        play(env, 1, lambda *_: np.array([0.25, -0.75], np.float32))

        assert agent.calls == ["begin", ("act", 0.25, -0.75)]


def test_names_and_memory_stay_bounded():
    scene = Scene(*(Countdown(steps=n) for n in (2, 3, 10**9)), new_id_each_episode=True)
    env, player = make(scene, max_agents=16)

    def rows_alive():
        return sum(type(each) is Steps for each in gc.get_objects())

    with env:
        before = rows_alive()
        episodes = play(env, 300)

        assert rows_alive() - before <= 3
    assert max(len(each.agent_ids) for each in episodes) <= 16 == len(env.possible_agents)
    infos = [i for each in episodes for own in each.agent_episodes.values() for i in own.infos]
    totals = Counter(tuple(info["episode"].values()) for info in infos if "episode" in info)
    assert totals == {(2, 2): 150, (3, 3): 100}
    assert (player.log.begins, player.log.resets) == (253, 1)


@pytest.mark.parametrize("bound", [{"horizon": 2}, {"max_agents": 4}], ids=str)
def test_a_scene_that_never_rests_is_refused(bound):
    env, _ = make(
        scene_from({"agents": [*NEVER_AT_REST["agents"], {"end_after_actions": 3}]}), **bound
    )
    [option] = bound

    with env, pytest.raises(SceneError, match=rf"{option}=\d.*agents \[\d\].*lossy_cuts"):
        play(env, 60)


def test_a_lossy_cut_flags_the_one_row_that_is_no_transition():
    env, player = make(scene_from(NEVER_AT_REST), horizon=1, lossy_cuts=True)
    with env:
        episodes = play(env, 40)

    for episode in filter(lambda each: each.is_done, episodes):
        [own] = [each for each in episode.agent_episodes.values() if "aborted" in each.infos[-1]]
        assert (own.is_truncated, own.is_terminated, own.get_rewards(-1)) == (True, False, 0)
        assert own.get_observations(-1).tolist() == own.get_observations(-2).tolist()
    assert (len(episodes), player.log.resets) == (4, 1)


def test_turns_with_masks_and_a_team_that_speaks_late():
    late = ["TicTacToe?team=1"]
    env, player = make(scenes.make("tictactoe"), late_behaviors=late, mask_in_observation=True)

    def choose(name, obs, info):
        assert env.get_observation_space(name).contains(obs)
        return obs["action_mask"].argmax()

    with env:
        games = play(env, 30, choose)[1:-1]  # the first began before RLlib did

    assert len(games) >= 2
    for game in games:
        returns = {name: own.get_return() for name, own in game.agent_episodes.items()}
        assert returns == {"TicTacToe_team0_0": 1, "TicTacToe_team1_0": -1}
    assert (player.log.count("forbidden"), player.log.resets) == (0, 1)


def test_rllibs_masking_module_sends_no_forbidden_action():
    player = FakePlayer(scenes.make("dials", arenas=4))
    config = config_for(player, ["Dials"], mask_in_observation=True, flatten_branches=True)
    module = RLModuleSpec(ActionMaskingTorchRLModule)
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs={"Dials": module}))
    runner = MultiAgentEnvRunner(config.environment(disable_env_checking=True))

    runner.sample(num_timesteps=20)

    assert (player.log.count("action"), player.log.count("jam")) == (80, 0)
    runner.stop()


def test_a_step_that_ctrl_c_cut_short_can_be_tried_again(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    player = probes(*lengths(2, 3), fields=ctrl_c_in([3, 4, 7]))
    with UnityMultiAgentEnv({"source": probes(*lengths(2, 3))}) as env:
        control = stored_in(play(env, 10))
    with UnityMultiAgentEnv({"source": player}) as env:
        stubborn = Stubborn(env)

        assert stored_in(play(stubborn, 10)) == control
        assert stubborn.interrupts == 3


def test_an_unannounced_behavior_and_a_crowd_name_their_cures():
    env, _ = make(scenes.make("tictactoe"))
    with env, pytest.raises(SceneError, match=r"'late_behaviors': \['TicTacToe\?team=1'\]"):
        play(env, 2, lambda *_: 0)
    env, _ = make(scenes.make("balance"), max_agents=5)
    with env, pytest.raises(SceneError, match="Raise max_agents"):
        env.reset()


def test_group_rewards_are_added_by_their_weight():
    def total(**config):
        env, _ = make(probe_scene("j", continuous=1, branches=[], behavior="Probe"), **config)
        with env:
            episodes = play(env, 12)
        infos = [i for each in episodes for own in each.agent_episodes.values() for i in own.infos]
        return sum(e.get_return() for e in episodes), sum(i.get("group_reward", 0) for i in infos)

    (own, group), (both, _) = total(group_reward_weight=0), total(group_reward_weight=0.5)

    assert group and both == pytest.approx(own + group / 2)


def test_rllibs_check_passes_in_the_middle_of_a_game():
    env, player = make(probe_scene("j"), late_behaviors=["Late"])
    with env:
        check_multiagent_environments(env)
        _, infos = env.reset()

    assert {info["continued"] for info in infos.values()} >= {True}
    assert (len(player.logs), player.log.resets) == (1, 1)


def first_draws(runner, seed=None):
    player = FakePlayer(Dice())
    with UnityMultiAgentEnv(EnvContext({"source": player}, worker_index=runner)) as env:
        check_multiagent_environments(env)
        obs, _ = env.reset(seed=seed)
        assert (len(player.logs), player.log.resets) == (1 if seed is None else 2, 1)
    return next(iter(obs.values())).item()


def test_each_env_has_a_seed_of_its_own_after_rllibs_check(real_draws):
    assert len({first_draws(runner) for runner in (1, 1, 2)}) == 3
    assert first_draws(1, seed=42) == first_draws(1, seed=42) != first_draws(2, seed=42)


def test_a_reset_in_mid_episode_restarts_and_scene_reset_is_honoured():
    env, player = make(Countdown(steps=9))
    with env:
        play(env, 2)
        [info] = env.reset()[1].values()
        assert (info["continued"], info["clean_start"], player.log.begins) == (False, True, 2)
    env, player = make(Vanishing(), scene_reset=True)
    with env:
        assert [each.is_terminated for each in play(env, 3, lambda *_: [1])] == [True] * 3


def test_default_models_read_images_and_flattened_dicts_and_choose_hybrid_actions():
    player = FakePlayer(Watcher({"Eye": True}, observation_size=0, behavior_name="A"))
    model = DefaultModelConfig(conv_filters=[[2, 8, 8]])
    runner = MultiAgentEnvRunner(config_for(player, "A").rl_module(model_config=model))
    [own] = runner.sample(num_episodes=1)[0].agent_episodes.values()
    assert own.get_observations(0) == pytest.approx(PICTURE.transpose(1, 2, 0) / 255)
    runner.stop()

    player = FakePlayer(probe_scene("k2"))
    config = config_for(player, ["Probe"]).env_runners(
        env_to_module_connector=lambda *_, **__: FlattenObservations(multi_agent=True)
    )
    runner = MultiAgentEnvRunner(config)
    assert sum(map(len, runner.sample(num_timesteps=6))) == 6
    runner.stop()


def test_log_returns_reports_whole_episodes_across_cuts():
    player = FakePlayer(Scene(*(Countdown(steps=n, behavior_name="A") for n in (5, 10**9))))
    config = config_for(player, "A", horizon=3).callbacks(on_episode_step=log_returns)
    runner = MultiAgentEnvRunner(config)

    runner.sample(num_timesteps=20)

    assert runner.metrics.peek(("unity_return_mean", "A_team0")) == 5
    runner.stop()


def test_wrong_calls_send_nothing():
    env, _ = make(Scene(first := Countdown(), Countdown()))
    with env:
        with pytest.raises(UsageError, match="reset"):
            env.step({})
        one, two = env.reset()[0]
        for actions in ({one: [1]}, {one: [1], two: [1], "x": [1]}, {one: [1], two: [np.nan]}, 3):
            with pytest.raises(UsageError, match=two):
                env.step(actions)
        env.step({two: [2], one: [1]})

        assert first.calls == ["begin", ("act", 1)]


@pytest.mark.parametrize(
    "config",
    [
        {"source": ["a", "b"]},
        {"horizon": 0},
        {"max_agents": 2.5},
        {"late_behaviors": "Late"},
        {"lossy_cuts": "no"},
        {"group_reward_weight": np.nan},
        {"path": "a"},
    ],
    ids=str,
)
def test_a_wrong_config_is_refused_before_any_launch(config):
    player = FakePlayer(Countdown())

    with pytest.raises(UsageError, match=next(iter(config))):
        UnityMultiAgentEnv({"source": player, **config})

    assert not player.logs
