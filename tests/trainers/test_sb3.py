"""`UnityVecEnv`, against the game's log and under Stable-Baselines3 itself."""

import numpy as np
import pytest
from hypothesis import given

pytest.importorskip("stable_baselines3")
pytest.importorskip("sb3_contrib")

from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from support.agents import Countdown, Dice
from support.probe import probe_scene
from support.trainer_scenes import PICTURE, Watcher, few, players
from support.transcript import Transcript, first_launch_fails
from unitybridge import BridgeWarning, SceneError, UsageError
from unitybridge.sb3 import UnityVecEnv
from unitybridge.testing import FakePlayer, ImageSensor, Scene, scenes

TINY = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "seed": 0, "device": "cpu"}


def play(env, steps):
    transcript, slots, obs = Transcript(), range(env.num_envs), env.reset()
    for slot in slots:
        transcript.begin(slot, obs[slot], env.reset_infos[slot])
    for _ in range(steps):
        obs, rewards, dones, infos = env.step(np.array([transcript.act(slot) for slot in slots]))
        for slot, (done, info) in enumerate(zip(dones, infos, strict=True)):
            assert ("terminal_observation" in info) == done
            last, cut = info.get("terminal_observation", obs[slot]), info["TimeLimit.truncated"]
            transcript.outcome(slot, last, rewards[slot], done and not cut, cut, info)
            if done:
                transcript.begin(slot, obs[slot], env.reset_infos[slot])
    return transcript


@pytest.mark.parametrize("prefix", ["h2", "i2", "d3", "e"])
def test_transitions_equal_the_games_log(prefix):
    player = FakePlayer(probe_scene(prefix))
    with UnityVecEnv(player) as env:
        transcript = play(env, 25)
        transcript.check([player])

    assert transcript.count("terminated", "truncated") >= 2
    assert player.log.resets == 1


@pytest.mark.parametrize("prefix", ["h1", "i1", "j", "g4"])
def test_a_scene_that_does_not_fit_is_refused(prefix):
    options = {"behavior": "Probe?team=0", "others": {"Probe?team=1": lambda s: s.obs[:, :1]}}
    options["others"]["Late"] = lambda steps: [0] * len(steps)

    with (
        pytest.raises(SceneError, match=r"(?s)gents? .*\d.*AgentPool"),
        UnityVecEnv(FakePlayer(probe_scene(prefix)), **(options if prefix == "j" else {})) as env,
    ):
        play(env, 30)


@pytest.mark.filterwarnings("ignore::unitybridge.BridgeWarning")
@few
@given(players(in_step=True))
def test_transitions_equal_the_log_in_random_scenes(player):
    with UnityVecEnv(player, relaunch=1) as env:
        play(env, 20).check([player])

    assert {log.resets for log in player.logs} == {1}


def test_the_action_reaches_the_game_exactly():
    agent = Countdown(continuous_actions=2)
    with UnityVecEnv(FakePlayer(agent)) as env:
        env.reset()
        env.step(np.array([[0.25, -0.75]], np.float32))

        assert agent.calls == ["begin", ("act", 0.25, -0.75)]


@pytest.mark.parametrize("ending", [{"steps": 9, "max_step": 4}, {"steps": 4}], ids=str)
def test_ppo_bootstraps_at_a_time_limit_and_only_there(ending):
    with UnityVecEnv(FakePlayer(Countdown(**ending))) as env:
        model = PPO("MlpPolicy", env, learning_rate=0.0, **TINY).learn(8)

    last, _ = model.policy.obs_to_tensor(np.array([ending["steps"] - 4], np.float32))
    bonus = 0.99 * model.policy.predict_values(last).item() if "max_step" in ending else 0
    assert bonus or "max_step" not in ending
    assert model.rollout_buffer.rewards.ravel() == pytest.approx([1, 1, 1, 1 + bonus] * 2)


def test_a_relaunch_gives_one_aborted_row():
    player = FakePlayer(Scene(Countdown(steps=50), **first_launch_fails(3)))
    with UnityVecEnv(player, relaunch=1) as env, pytest.warns(BridgeWarning, match="Relaunch"):
        obs, done = env.reset(), [False]
        while not done[0]:
            before = obs
            obs, reward, done, [info] = env.step(np.ones((1, 1)))

    assert (info["aborted"], info["TimeLimit.truncated"], reward[0]) == (True, True, 0)
    assert info["terminal_observation"] == before[0] < obs[0] == 50


@pytest.mark.filterwarnings("ignore:This loop keeps resetting")
def test_a_seed_of_any_size_applies_to_one_reset():
    player = FakePlayer(Dice())
    with UnityVecEnv(player) as env:

        def start(seed=None):
            if seed is not None:
                env.seed(seed)
            obs = env.reset().item()
            env.step(np.ones((1, 1)))
            return obs

        first, launches = start(2**32 - 2), len(player.logs)
        assert env.reset_infos[0]["seeded"]
        assert start() != first
        assert len(player.logs) == launches
        assert start(2**32 - 2) == first != start(2**32 - 3)


def test_options_apply_to_one_reset_and_to_all_envs():
    player = FakePlayer(probe_scene("h2", side_channels=True))
    with UnityVecEnv(player) as env:
        with pytest.raises(UsageError, match="Pass one dict"):
            env.set_options([{"p": 1}, {"p": 2}, {"p": 3}])
        env.set_options({"p": 3})
        assert env.reset()[:, 4].tolist() == [3, 3, 3]
        env.reset()

    assert player.log.count("parameter") == 1


def test_evaluate_policy_begins_no_extra_episode():
    player = FakePlayer(Countdown())
    with UnityVecEnv(player) as env:
        model = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []}, device="cpu")
        for _ in range(2):
            assert evaluate_policy(model, VecMonitor(env), n_eval_episodes=4) == (3, 0)

    assert (player.log.begins, player.log.resets) == (9, 1)


@pytest.mark.parametrize("flatten", [False, True])
def test_maskable_ppo_never_sends_a_forbidden_action(flatten):
    player = FakePlayer(scenes.make("dials"))
    with UnityVecEnv(player, flatten_branches=flatten) as env:
        MaskablePPO("MlpPolicy", VecMonitor(env), **TINY | {"batch_size": 64}).learn(256)
        assert player.log.count("action") >= 256
        assert player.log.count("jam") == 0

        PPO("MlpPolicy", env, **TINY | {"batch_size": 64}).learn(64)
        assert player.log.count("jam") > 0


def test_maskable_ppo_plays_turns_against_a_fixed_opponent():
    sources = [FakePlayer(scenes.make("tictactoe")) for _ in range(2)]
    others = {"TicTacToe?team=1": lambda steps: steps.action_mask.argmax(axis=1)}
    with UnityVecEnv(sources, behavior="TicTacToe?team=0", others=others) as env:
        MaskablePPO("MlpPolicy", env, **TINY).learn(96)

        assert env.stats.finished > 10
        assert [each.log.count("forbidden") for each in sources] == [0, 0]


def test_masks_and_attributes_by_index():
    with UnityVecEnv([FakePlayer(probe_scene("k1"))] * 2) as env:
        with pytest.raises(UsageError, match="reset"):
            get_action_masks(env)
        env.reset()
        *_, infos = env.step(np.ones((2, len(env.action_space.nvec)), int))

        [mask] = env.env_method("action_masks", indices=1)
        assert mask.tolist() == infos[1]["action_mask"].tolist()
        assert mask[:2].tolist() == [True, False]
        assert env.get_attr("behavior", [0]) == ["Probe?team=0"]
        with pytest.raises(UsageError, match="set_options"):
            env.set_attr("gravity", 3)
    with UnityVecEnv(FakePlayer(Countdown())) as env:
        assert not is_masking_supported(env)


@pytest.mark.parametrize("png", [True, False])
@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_cnn_policy_reads_any_camera(png, layout):
    agent = Watcher({"Eye": png}, observation_size=0, max_step=2)
    with UnityVecEnv(FakePlayer(agent), image_layout=layout) as env:
        model = PPO("CnnPolicy", env, **TINY).learn(8)

    assert model.rollout_buffer.observations[0].tolist() == PICTURE.tolist()


@pytest.mark.parametrize("images", ["uint8", "float32"])
def test_sensors_with_any_name_reach_their_own_networks(images):
    agent = Watcher({"Eye.L": True, "Eye_L": False, "keys": False}, max_step=2)
    options = {"normalize_images": images == "uint8"}
    with UnityVecEnv(FakePlayer(agent), images=images) as env:
        model = PPO("MultiInputPolicy", env, policy_kwargs=options, **TINY).learn(8)
        obs = env.reset()

    assert env.observation_space.contains({key: part[0] for key, part in obs.items()})
    for key in ("Eye_L_", "Eye_L", "keys_"):
        assert isinstance(model.policy.features_extractor.extractors[key], NatureCNN)
        assert obs[key][0] == pytest.approx(PICTURE / (1 if images == "uint8" else 255))


def test_an_image_that_uint8_would_spoil_is_refused_with_the_cure():
    bright = FakePlayer(Watcher({"Depth": False}, gain=2))
    with UnityVecEnv(bright) as env, pytest.raises(SceneError, match=r"Depth.*0 to 2.*float32"):
        env.reset()
    with UnityVecEnv(bright, images="float32") as env:
        assert env.reset()["Depth"].max() == 2

    deep = Countdown()
    deep.grid = ImageSensor((6, 4, 5), name="Grid")
    with pytest.raises(SceneError, match=r"Grid.*shortest axis.*float32"):
        UnityVecEnv(FakePlayer(deep))


def filming(image):
    agent = Watcher({}, observation_size=0)
    agent.camera = ImageSensor(image.shape, name="Depth", png=False)
    agent.camera.image = image
    return FakePlayer(agent)


def test_depths_are_rounded_to_bytes_only_on_request():
    depths = np.linspace(0, 0.004, 64, dtype=np.float32).reshape(1, 8, 8)
    with UnityVecEnv(filming(depths)) as env, pytest.raises(SceneError, match=r"finer.*float32"):
        env.reset()
    with UnityVecEnv(filming(depths), images="float32") as env:
        assert env.reset().tolist() == [depths.tolist()]
    with UnityVecEnv(filming(depths), images="uint8") as env:
        assert np.unique(env.reset()).tolist() == [0, 1]


def test_an_uncompressed_grey_camera_gives_the_bytes_of_its_png():
    sums = np.arange(766, dtype=np.float32).reshape(1, 2, -1)  # of red, green and blue
    with UnityVecEnv(filming(sums / 3 / 255)) as env:
        assert env.reset().tolist() == [np.rint(sums / 3).tolist()]


def test_env_method_finds_what_was_set_on_the_env_or_its_class():
    class Goals(UnityVecEnv):
        def distance(self, achieved, desired):
            return abs(achieved - desired)

    with Goals([FakePlayer(Countdown())] * 2) as env:
        env.compute_reward, env.goal = lambda achieved, desired, info: achieved - desired, 3
        wrapped = VecMonitor(env)

        assert wrapped.env_method("compute_reward", 5, 3, [{}], indices=[0]) == [2]
        assert wrapped.env_method("distance", 1, desired=4) == wrapped.get_attr("goal") == [3, 3]
        assert not wrapped.has_attr("compute_truncated")
        with pytest.raises(AttributeError, match="Call it on the VecEnv"):
            wrapped.env_method("reset", indices=[0])


def test_hybrid_actions_are_refused_and_the_player_is_stopped():
    player = FakePlayer(probe_scene("k2"))

    with pytest.raises(SceneError, match=r"both continuous and discrete.*rllib"):
        UnityVecEnv(player)

    assert player.log.count("disconnect") == 1


@pytest.mark.parametrize(
    ("algorithm", "scene"), [(DQN, "walker"), (DQN, "dials"), (SAC, "balance")]
)
def test_off_policy_algorithms_and_wrappers_take_it(algorithm, scene):
    with UnityVecEnv(FakePlayer(scenes.make(scene, arenas=4)), flatten_branches=True) as env:
        wrapped = VecNormalize(VecFrameStack(VecMonitor(env), 2))
        model = algorithm("MlpPolicy", wrapped, buffer_size=400, learning_starts=190, seed=0)
        model.learn(200)

        assert model.replay_buffer.dones.sum() == env.stats.finished > 0


def test_wrong_calls_name_the_cure():
    with pytest.raises(UsageError, match="uint8"):
        UnityVecEnv(FakePlayer(Countdown()), images="png")
    with pytest.raises(UsageError, match="Leave autoreset_mode out"):
        UnityVecEnv(FakePlayer(Countdown()), autoreset_mode="DISABLED")
    with UnityVecEnv(FakePlayer(Countdown())) as env:
        env.reset()
        with pytest.raises(UsageError, match="step_async"):
            env.step_wait()
        with pytest.raises(UsageError, match="not finite"):
            env.step(np.full((1, 1), np.nan))
        assert env.step(np.ones((1, 1)))[0].item() == 2
