"""`unitybridge.wrappers`, held to what the agents themselves have observed."""

import contextlib
import copy
import gc

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import vector

from support.transcript import first_launch_fails, probes
from unitybridge import (
    BridgeWarning,
    Entities,
    UnityEnv,
    UnityGroupEnv,
    UnityVectorEnv,
    UsageError,
    evaluate,
)
from unitybridge.testing import Agent, BufferSensor, FakePlayer, ImageSensor, Scene, scenes
from unitybridge.wrappers import FlattenObservation, NormalizeObservation

MODES = ["SAME_STEP", "NEXT_STEP", "DISABLED"]
each_mode = pytest.mark.parametrize("mode", MODES)


class Watcher(Agent):
    """Sees noise on each sensor, with a last observation that is far from the others."""

    def __init__(self, length):
        super().__init__(observation_size=2, continuous_actions=2)
        self.length = length
        self.buffer = BufferSensor(3, 2, name="a")  # Unity sorts it first, and Python last
        self.camera = ImageSensor((3, 4, 4))

    def on_episode_begin(self):
        self.steps = 0

    def collect_observations(self, sensor):
        sensor.add_observation(self.random.normal(50 * (self.steps == self.length), [1, 9]))
        self.camera.image = self.random.integers(256, size=(3, 4, 4))
        for row in self.random.normal(7, 2, (self.random.integers(4), 2)):
            self.buffer.append_observation(row)

    def on_action_received(self, actions):
        self.steps += 1
        self.add_reward(1)
        if self.steps == self.length:
            self.end_episode() if self.completed_episodes % 2 else self.episode_interrupted()


VECTOR = "VectorSensor_size2"


def watchers(mode="SAME_STEP"):
    """Three slots that end at different times, and share a player where the mode allows that."""
    players = [[2], [3], [5]] if mode == "NEXT_STEP" else [[2, 3], [5]]
    sources = [FakePlayer(Scene(*map(Watcher, lengths))) for lengths in players]
    return UnityVectorEnv(sources, autoreset_mode=mode)


def play(env, steps=12):
    """Every observation that the env shows, one by one, with repeated and partial resets."""
    shown = []

    def note(obs, info):
        for slot in range(env.num_envs):
            is_dict = isinstance(obs, dict)
            shown.append({key: obs[key][slot] for key in obs} if is_dict else obs[slot])
        shown.extend(each for each in info.get("final_obs", ()) if each is not None)

    note(*env.reset(seed=0))
    note(*env.reset())
    for step in range(steps):
        obs, _, terminated, truncated, info = env.step(np.zeros(env.action_space.shape))
        note(obs, info)
        ended = terminated | truncated
        if ended.any() and env.metadata["autoreset_mode"].name == "DISABLED":
            note(*env.reset(options={"reset_mask": ended}))
        if step in (4, 5, 7):
            note(*env.reset(options={"reset_mask": np.array([False, False, True])}))
    return shown


def distinct(shown):
    """No two observations are equal, unless one is shown again."""
    return list({each[VECTOR].tobytes(): each for each in shown}.values())


def assert_statistics(statistics, rows):
    assert statistics.count == pytest.approx(len(rows), abs=0.01)
    np.testing.assert_allclose(statistics.mean, np.mean(rows, 0), 1e-3, 1e-3)
    np.testing.assert_allclose(statistics.var, np.var(rows, 0), 1e-3, 1e-3)


@each_mode
def test_each_observation_counts_once_and_padding_never(mode):
    with watchers(mode) as plain, watchers(mode) as unity:
        real = distinct(play(plain))
        play(env := NormalizeObservation(unity))

    assert sum(each[VECTOR][0] > 40 for each in real) > 5
    for key in (VECTOR, "CameraSensor"):
        assert_statistics(env.obs_rms[key], [each[key] for each in real])
    assert_statistics(env.obs_rms["a"], [row for each in real for row in each["a"] if row.any()])


@each_mode
def test_every_observation_is_standardized_alike_and_in_its_space(mode):
    with watchers(mode) as plain, watchers(mode) as trained, watchers(mode) as unity:
        play(first := NormalizeObservation(trained))
        env = NormalizeObservation(unity, clip=1.5)
        env.obs_rms, env.update_running_mean = copy.deepcopy(first.obs_rms), False
        pairs = list(zip(play(plain), play(env), strict=True))

    space = env.single_observation_space
    assert list(space) == list(unity.single_observation_space) != sorted(space)
    assert isinstance(space["a"], Entities)
    for raw, found in pairs:
        assert found in space
        for key, statistics in first.obs_rms.items():
            expected = ((raw[key] - statistics.mean) / statistics.var**0.5).clip(-1.5, 1.5)
            if key == "a":
                expected[~raw[key].any(1)] = 0
            np.testing.assert_allclose(found[key], expected, atol=1e-6)


def test_an_entity_that_equals_the_mean_does_not_become_padding():
    with watchers() as plain, watchers() as unity:
        raw, env = plain.reset(seed=0)[0]["a"], NormalizeObservation(unity)
        env.obs_rms["a"].mean, env.update_running_mean = raw[raw.any(2)][0], False
        assert np.array_equal(env.reset(seed=0)[0]["a"].any(2), raw.any(2))


@each_mode
def test_flattening_joins_the_sensors_in_unitys_order(mode):
    with watchers(mode) as plain, watchers(mode) as unity:
        env = FlattenObservation(unity)
        gc.collect()
        pairs = list(zip(play(plain), play(env), strict=True))

    assert env.metadata["autoreset_mode"].name == mode
    for raw, found in pairs:
        assert found in env.single_observation_space
        assert found.tolist() == [*raw["a"].flat, *raw["CameraSensor"].flat, *raw[VECTOR]]


def test_it_agrees_with_gymnasiums_own_where_that_works():
    shown = []
    for wrapper in (NormalizeObservation, vector.NormalizeObservation):
        env = wrapper(FlattenObservation(gymnasium.make_vec("CartPole-v1", 3, "sync")))
        with contextlib.closing(env):
            shown.append([env.reset(seed=0)[0], *(env.step([0, 1, 1])[0] for _ in range(30))])
    np.testing.assert_allclose(*shown, atol=1e-3)


@each_mode
def test_the_observation_that_a_relaunch_repeats_is_not_counted_again(mode):
    player = probes(fields=first_launch_fails(37, "crash"))
    with UnityVectorEnv(player, autoreset_mode=mode, relaunch=1) as unity:
        env, steps, ended = NormalizeObservation(unity), 0, False
        env.reset()
        with pytest.warns(BridgeWarning, match="Relaunch 1 of 1"):
            while not ended:
                steps, ended = steps + 1, env.step([[0.0]])[3][0]
    assert round(env.obs_rms.count) == steps + (mode == "SAME_STEP")


def test_a_value_that_is_not_finite_is_refused_and_spoils_nothing():
    inner = gymnasium.make_vec("CartPole-v1", 2, "sync")
    env = NormalizeObservation(vector.TransformObservation(inner, lambda obs: obs * np.inf))
    with contextlib.closing(env), pytest.raises(UsageError, match="NaN or an infinity"):
        env.reset(seed=0)
    assert not env.obs_rms.mean.any()


@pytest.mark.parametrize("wrapper", [FlattenObservation, NormalizeObservation])
def test_an_env_that_does_not_fit_is_refused_with_the_cure_and_stays_open(wrapper):
    with UnityEnv(probes()) as env, pytest.raises(UsageError, match=r"gymnasium\.wrappers\."):
        wrapper(env)
    with UnityGroupEnv(FakePlayer(scenes.make("dungeon"))) as env:
        with pytest.raises(UsageError, match="Encoder"):
            wrapper(env)
        gc.collect()
        env.reset()
    with watchers() as env, pytest.raises(UsageError, match="Put it on last"):
        wrapper(vector.ClipAction(vector.DictInfoToList(env)))


def test_options_and_spaces_that_cannot_be_used_are_refused():
    with contextlib.closing(gymnasium.make_vec("FrozenLake-v1", 2)) as env:
        for options in ({"clip": 0}, {"clip": None}, {"clip": True}, {"epsilon": np.nan}):
            with pytest.raises(UsageError, match="above 0"):
                NormalizeObservation(env, **options)
        with pytest.raises(UsageError, match="FlattenObservation on first"):
            NormalizeObservation(env)
        assert NormalizeObservation(FlattenObservation(env)).reset()[0].shape == (2, 16)


def normalized(kind):
    player = FakePlayer(Scene(Watcher(3)))
    if kind == "ours":
        env = NormalizeObservation(FlattenObservation(UnityVectorEnv(player)))
    elif kind == "gymnasium":
        flat = gymnasium.wrappers.FlattenObservation(UnityEnv(player))
        env = gymnasium.wrappers.NormalizeObservation(flat)
    else:
        sb3 = pytest.importorskip("stable_baselines3.common.vec_env")
        flat = gymnasium.wrappers.FlattenObservation(UnityEnv(player))
        env = sb3.VecNormalize(sb3.DummyVecEnv([lambda: flat]))
    return contextlib.closing(env)


@pytest.mark.parametrize("kind", ["ours", "gymnasium", "sb3"])
def test_the_statistics_are_frozen_for_just_an_evaluation(kind):
    with normalized(kind) as env:
        counts = []

        def policy(obs, info):
            counts.append(env.obs_rms.count)
            return np.zeros((*obs.shape[:-1], 2))

        [note] = evaluate(env, policy, 1).notes
        assert "no statistics yet" in note
        env.reset()
        before, counts = copy.deepcopy(env.obs_rms), []
        result = evaluate(env, policy, 2)
        assert (result.returns.tolist(), result.notes) == ([3, 3], [])
        assert set(counts) == {before.count}
        assert np.array_equal(env.obs_rms.mean, before.mean)
        env.reset()
        env.step(policy(np.zeros(1 if kind == "gymnasium" else (1, 1)), {}))
        assert env.obs_rms.count > before.count


@each_mode
def test_a_collector_gets_standardized_last_observations(mode):
    pytest.importorskip("torch")
    from unitybridge.torch import Collector

    with watchers(mode) as unity:
        env = NormalizeObservation(FlattenObservation(unity))
        collector, lasts = Collector(env), []
        collector.reset(seed=0)
        for _ in range(30):
            found = collector.step(np.zeros((len(collector.obs), 2)))
            lasts += found.next_obs[found.terminated | found.truncated, -2].tolist()
    assert len(lasts) > 15
    assert 1 < min(lasts) <= max(lasts) < 4


@pytest.mark.parametrize("order", ["N", "F", "FN", "NF"])
def test_an_exported_model_takes_raw_sensors_and_acts_as_the_policy_does(order, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxruntime")
    from unitybridge import onnx
    from unitybridge.torch import Encoder

    with watchers() as plain, watchers() as unity:
        env, normalizer = unity, None
        for letter in order:
            if letter == "N":
                env = normalizer = NormalizeObservation(env, clip=1.5)
            else:
                env = FlattenObservation(env)
        play(env)
        if normalizer is not None:
            normalizer.update_running_mean = False
        torch.manual_seed(0)
        policy = torch.nn.Sequential(Encoder(env.single_observation_space), torch.nn.Linear(128, 2))
        onnx.export(policy, env, tmp_path / "model.onnx")
        model = onnx.Policy(tmp_path / "model.onnx", plain)
        for seed in range(2):
            expected = policy(env.reset(seed=seed)[0]).detach()
            np.testing.assert_allclose(model(*plain.reset(seed=seed)), expected, 1e-3, 1e-4)
    assert isinstance(env.single_observation_space, spaces.Box) == ("F" in order)
