"""An exported model, given Unity's own tensors, acts as its policy did in the env."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from support.sensing import STEPS, Sensing, play, sensing_env, stack
from unitybridge import AgentPool, BridgeWarning, UnityEnv, UnityVectorEnv, UsageError, demo, wrap
from unitybridge.testing import (
    Agent,
    BufferSensor,
    FakePlayer,
    ImageSensor,
    Scene,
    VectorSensor,
    scenes,
)

torch = pytest.importorskip("torch")
onnxruntime = pytest.importorskip("onnxruntime")

from torch import distributions, nn  # noqa: E402

from unitybridge import onnx  # noqa: E402
from unitybridge.torch import Encoder, epsilon_greedy, to_tensor  # noqa: E402

EPISODES = 91  # 1,001 observations, and a multiple of 7


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.onnx"


def closed_env(*args, **options):
    env, _ = sensing_env(*args, **options)
    env.close()
    return env


class Net(nn.Module):
    """The kit's encoder, a recurrent core if there is one, and a head for each kind of action."""

    def __init__(self, env, core=None, **encoder):
        super().__init__()
        space = env.action_space
        self.spaces = dict(space) if isinstance(space, gymnasium.spaces.Dict) else {"only": space}
        self.encoder = Encoder(env.observation_space, features=16, **encoder)
        self.core = core
        sizes = {key: gymnasium.spaces.flatdim(each) for key, each in self.spaces.items()}
        self.heads = nn.ModuleDict({key: nn.Linear(16, size) for key, size in sizes.items()})
        for head in self.heads.values():  # so that the observation decides, and not the bias
            nn.init.normal_(head.weight, std=3)

    def forward(self, obs, state=None):
        features = self.encoder(obs)
        if isinstance(self.core, nn.LSTM):
            features, state = self.core(features[None], tuple(part[None] for part in state))
            features, state = features[0], tuple(part[0] for part in state)
        elif self.core is not None:
            state = self.core(features, state)
            features = state[0] if isinstance(state, tuple) else state
        output = {key: head(features) for key, head in self.heads.items()}
        output = output.get("only", output)
        return output if state is None else (output, state)


def greedy(net, first=None):
    """The net as a user would run it in a UnityEnv."""
    state = None

    def act(output, space, info):
        if space.dtype.kind == "f":
            return output[0].numpy()
        return epsilon_greedy(output, space, epsilon=0, action_mask=info["action_mask"])[0].numpy()

    @torch.no_grad()
    def policy(obs, info):
        nonlocal state
        if first is None:
            output = net(obs)
        else:
            if "clean_start" in info:
                state = first[None] if torch.is_tensor(first) else tuple(x[None] for x in first)
            output, state = net(obs, state)
        if "only" in net.spaces:
            return act(output, net.spaces["only"], info)
        return {key: act(output[key], space, info) for key, space in net.spaces.items()}

    return policy


def run_as_unity(path, decisions, size, prefix="deterministic_"):
    """Each decision's outputs, with `size` episodes in a batch and plain onnxruntime."""
    session = onnxruntime.InferenceSession(str(path))
    names = [each.name for each in session.get_outputs()]
    results = {}
    for first in range(0, len(decisions), size * STEPS):
        memory = {
            each.name: np.zeros((size, *each.shape[1:]), np.float32)
            for each in session.get_inputs()
            if each.name == "recurrent_in"
        }
        for step in range(STEPS):
            rows = range(first + step, first + size * STEPS, STEPS)
            inputs = stack([decisions[row] for row in rows]) | memory
            outputs = dict(zip(names, session.run(None, inputs), strict=True))
            if memory:
                memory = {"recurrent_in": outputs["recurrent_out"]}
            for place, row in enumerate(rows):
                kinds = (f"{prefix}continuous_actions", f"{prefix}discrete_actions")
                results[row] = [outputs[k][place] if k in outputs else () for k in kinds]
    return [np.array([results[row][kind] for row in sorted(results)]) for kind in (0, 1)]


def assert_acts_as_the_game_saw(path, agent, episodes):
    count = episodes * STEPS
    received = agent.received[:count]
    assert len({(each.continuous, each.discrete) for each in received}) > 3
    for size, prefix in ((1, "deterministic_"), (7, "deterministic_"), (7, "")):
        continuous, discrete = run_as_unity(path, agent.inputs[:count], size, prefix)
        np.testing.assert_allclose(continuous, [each.continuous for each in received], atol=1e-4)
        assert discrete.tolist() == [list(each.discrete) for each in received]


def camera(**options):
    return [ImageSensor((3, 6, 10), name="z", **options), 3]


LSTM_STATE = (torch.zeros(16), torch.zeros(16))
KINDS = {
    "continuous": ({"sensors": [5, 0, BufferSensor(2, 3)], "continuous": 3}, None, None),
    "multi_branch": ({"branches": (3, 2, 4)}, None, None),
    "flattened": ({"branches": (3, 2, 4), "flatten_branches": True}, None, None),
    "hybrid": ({"continuous": 2, "branches": (2, 3), "flatten_branches": True}, None, None),
    "visual": ({"sensors": camera(), "continuous": 2, "branches": (4,)}, None, None),
    "recurrent": ({"continuous": 2, "branches": (3,)}, nn.LSTM, LSTM_STATE),
}
VARIANTS = {
    "729_actions": ({"branches": (3,) * 6, "flatten_branches": True}, None, None),
    "declared_hwc": ({"sensors": camera(), "continuous": 2, "package": "2.0.1"}, None, None),
    "handed_out_hwc": ({"sensors": camera(), "continuous": 2, "image_layout": "hwc"}, None, None),
    "scrambled": ({"sensors": camera(png=False), "continuous": 2}, None, None),
    "twelve_sensors": ({"sensors": [2] * 12, "continuous": 2}, None, None),
    "lstm_cell": ({"continuous": 2}, nn.LSTMCell, LSTM_STATE),
    "gru_cell_from_a_learned_state": ({"continuous": 2}, nn.GRUCell, torch.linspace(-1, 1, 16)),
}


@pytest.mark.parametrize(
    ("kind", "episodes"),
    [(kind, 7) for kind in KINDS | VARIANTS]
    + [pytest.param(kind, EPISODES, marks=pytest.mark.slow) for kind in KINDS],
)
def test_the_model_gives_the_actions_that_the_game_got_from_the_policy(path, kind, episodes):
    options, core, first = (KINDS | VARIANTS)[kind]
    env, agent = sensing_env(**options)
    net = Net(env, core and core(16, 16), normalize=True)
    with env:
        net.encoder.update_statistics(stack(play(env, 1)["obs"]))
        del agent.inputs[:STEPS], agent.received[:]
        play(env, episodes, greedy(net, first))

    report = onnx.export(net, env, path, state=first)

    assert (report.ok, report.notes, report.opset, report.version) == (True, (), 9, 3)
    assert onnx.check(path, env) == report
    pytest.importorskip("onnx").checker.check_model(str(path), full_check=True)
    assert_acts_as_the_game_saw(path, agent, episodes)


def test_wrappers_that_change_observations_and_actions_go_into_the_model(path):
    inner, agent = sensing_env([3, BufferSensor(2, 2), 4], continuous=2)
    env = wrappers.FilterObservation(wrappers.TimeLimit(inner, 99), ["v2", "BufferSensor"])
    env = normalized = wrappers.NormalizeObservation(wrappers.FlattenObservation(env))
    env = wrappers.RescaleAction(env, np.float32([0, -3]), np.float32([2, 0.5]))
    env = wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(wrappers.ClipAction(env)))
    net = Net(env)
    with env:
        play(env, 1)
        del agent.inputs[:STEPS], agent.received[:]
        normalized.update_running_mean = False
        play(env, 7, greedy(net))
    onnx.export(net, env, path)
    assert_acts_as_the_game_saw(path, agent, 7)


def test_an_sb3_policy_takes_its_normalization_and_clipping_along(path):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    inner, agent = sensing_env([3, 2], continuous=2)
    env = VecNormalize(DummyVecEnv([lambda: inner]), clip_obs=1.5, training=False)
    env.obs_rms["v0"].mean += 1
    model = sb3.PPO("MultiInputPolicy", env, seed=0)
    nn.init.normal_(model.policy.action_net.weight)
    obs = env.reset()
    for _ in range(7 * STEPS):
        obs, *_ = env.step(model.predict(obs, deterministic=True)[0])
    env.close()
    onnx.export(lambda obs: model.policy(obs, deterministic=True)[0], env, path)
    assert_acts_as_the_game_saw(path, agent, 7)


@pytest.mark.parametrize(("png", "layout"), [(False, "chw"), (True, "hwc")])
def test_the_sb3_adapter_takes_its_images_and_names_along(path, png, layout):
    sb3 = pytest.importorskip("stable_baselines3")
    from unitybridge.sb3 import UnityVecEnv

    agent = Sensing([ImageSensor((3, 36, 40), name="eye.left", png=png), VectorSensor(2)], 2, ())
    with UnityVecEnv(FakePlayer(Scene(agent)), image_layout=layout) as adapter:
        model = sb3.A2C("MultiInputPolicy", adapter, seed=0)
        nn.init.normal_(model.policy.action_net.weight, std=0.1)
        obs = (env := model.get_env()).reset()
        for _ in range(7 * STEPS):
            obs, *_ = env.step(model.predict(obs, deterministic=True)[0])
    onnx.export(lambda obs: model.policy(obs, deterministic=True)[0], env, path)
    assert_acts_as_the_game_saw(path, agent, 7)


def test_a_model_clips_where_its_trainer_did(path):
    sb3 = pytest.importorskip("stable_baselines3")
    env = closed_env(continuous=1)
    ppo = sb3.PPO("MlpPolicy", env, device="cpu")
    nn.init.constant_(ppo.policy.action_net.bias, 3)

    def sent(policy, env, **options):
        onnx.export(policy, env, path, **options)
        session = onnxruntime.InferenceSession(str(path))
        inputs = {"obs_0": np.zeros((1, 5), "f")}
        return session.run(["deterministic_continuous_actions"], inputs)[0].item()

    def of_sb3(obs):
        return ppo.policy.get_distribution(obs).distribution

    def of_ones_own(obs):
        return obs[:, :1] + 3

    assert sent(of_sb3, ppo.get_env()) == sent(of_sb3, env) == sent(of_ones_own, ppo.get_env()) == 1
    assert sent(of_sb3, ppo.get_env(), clip=False) == sent(of_ones_own, env) == 3
    assert sent(of_ones_own, env, clip=True) == 1


class OnGpu(torch.Tensor):
    """Says that it is on CUDA, and allows nothing but a copy to the CPU."""

    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device="cuda")
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.detach.default:
            return cls(args[0].held)
        assert function is torch.ops.aten._to_copy.default and kwargs["device"].type == "cpu"
        return args[0].held.clone()


def test_a_function_of_modules_on_a_gpu_gives_the_model_that_it_gives_on_the_cpu(path):
    env, net, scale = closed_env(continuous=2), nn.Linear(5, 2), torch.tensor([1.0, 2.0])
    onnx.export(lambda obs: net(obs) * scale + torch.ones(2), env, path)
    on_cpu = path.read_bytes()

    scale = OnGpu(scale)
    for name, weight in list(net.named_parameters()):
        setattr(net, name, nn.Parameter(OnGpu(weight.detach()), requires_grad=False))

    def policy(obs):
        return net(obs.to("cuda:0").cuda()) * scale + torch.ones(2, device=scale.device)

    onnx.export(policy, env, path)
    assert path.read_bytes() == on_cpu
    assert net.weight.is_cuda


def test_a_refusal_prints_nothing(path, capfd):
    with pytest.raises(UsageError, match="cumsum"):
        onnx.export(lambda obs: obs.cumsum(1), closed_env(continuous=5), path)
    assert capfd.readouterr() == ("", "")


def test_rllibs_env_takes_its_floats_and_flattened_branches_along(path):
    pytest.importorskip("ray.rllib")
    from unitybridge.rllib import UnityMultiAgentEnv

    agent = Sensing([ImageSensor((3, 2, 2))], 0, (2, 2))
    env = UnityMultiAgentEnv({"source": FakePlayer(Scene(agent)), "flatten_branches": True})
    obs, _ = env.reset()
    env.close()
    seen = []
    net = nn.Sequential(nn.Flatten(), nn.Linear(12, 4))
    net.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    onnx.export(net, env, path)

    assert all(each.dtype == torch.float32 and each.max() <= 1 for each in seen)
    best = net(torch.tensor(stack(list(obs.values())))).argmax().item()
    inputs = {"obs_0": agent.inputs[0]["obs_0"][None], "action_masks": np.ones((1, 4), "f")}
    (chosen,) = onnxruntime.InferenceSession(str(path)).run(["discrete_actions"], inputs)
    assert chosen.tolist() == [list(divmod(best, 2))]


def test_a_wrapper_that_cannot_go_into_the_model_is_refused_by_name(path):
    class Negated(gymnasium.Wrapper):
        def step(self, action):
            return super().step(-action)

    env = closed_env(continuous=2)
    for wrapped in (Negated(env), wrappers.FrameStackObservation(env, 2)):
        with pytest.raises(UsageError, match=f"wrapper {type(wrapped).__name__} may change"):
            onnx.export(nn.Linear(5, 2), wrapped, path)


def test_distributions_are_drawn_from_and_never_against_a_mask(path):
    env = closed_env(continuous=1, branches=(3, 2))
    logits = torch.tensor([[0.0, 50.0, 1.0, -torch.inf, 0.0]])

    def policy(obs):
        branches = (logits + 0 * obs).split([3, 2], 1)
        return {
            "continuous": distributions.Normal(obs[:, :1], torch.tensor([0.5])),
            "discrete": [distributions.Categorical(logits=each) for each in branches],
        }

    onnx.export(policy, env, path)
    inputs = {"obs_0": np.ones((4000, 5), "f"), "action_masks": np.tile([1, 0, 1, 1, 1], (4000, 1))}
    names = ["continuous_actions", "discrete_actions", "deterministic_discrete_actions"]
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(str(path))
    continuous, drawn, best = session.run(names, {k: v.astype("f") for k, v in inputs.items()})
    assert (continuous.mean(), continuous.std()) == pytest.approx((1, 0.5), abs=0.04)
    assert np.unique(drawn, axis=0).tolist() == [[0, 1], [2, 1]]
    assert np.mean(drawn[:, 0] == 2) == pytest.approx(np.e / (1 + np.e), abs=0.04)
    assert np.unique(best, axis=0).tolist() == [[2, 1]]


def test_a_policy_may_take_the_mask_and_choose_by_itself(path):
    env, agent = sensing_env(branches=(2, 3), flatten_branches=True)
    layer = nn.Linear(5, 6)

    def choose(obs, action_mask):
        return layer(obs).masked_fill(~action_mask, -1e9).argmax(1)

    with env:
        play(
            env,
            7,
            lambda obs, info: choose(
                to_tensor(obs, env.observation_space), torch.tensor(info["action_mask"])
            ),
        )
    onnx.export(choose, env, path)
    assert_acts_as_the_game_saw(path, agent, 7)
    with pytest.warns(BridgeWarning, match="without seeing the masks"):
        onnx.export(lambda obs: layer(obs).argmax(1), env, path)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_is_refused_by_name(path):
    with pytest.raises(UsageError, match="TorchScript"):
        onnx.export(torch.jit.script(nn.Linear(5, 2)), closed_env(continuous=2), path)


def test_inputs_that_the_policy_ignores_are_kept(path):
    report = onnx.export(lambda obs: obs["v1"], closed_env([3, 2, 4], continuous=2), path)
    assert list(report.inputs) == ["obs_0", "obs_1", "obs_2"]


@pytest.mark.parametrize("as_function", [False, True])
def test_the_policy_runs_in_eval_mode_and_is_left_as_it_was(path, as_function):
    net = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.LayerNorm(8))
    net[3].eval()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    chance = torch.get_rng_state()
    onnx.export((lambda obs: net(obs)) if as_function else net, closed_env(continuous=8), path)

    assert [each.training for each in net.modules()] == [True, True, True, True, False]
    assert all(each.requires_grad for each in net.parameters())
    torch.testing.assert_close(dict(net.state_dict()), before)
    assert torch.equal(torch.get_rng_state(), chance)


def test_every_front_end_and_a_demo_give_the_same_model(path, tmp_path):
    def walkers(count):
        return FakePlayer(scenes.make("walker", arenas=count))

    net, models = nn.Linear(4, 4), set()
    with gymnasium.make("unitybridge/Unity-v0", source=walkers(1)) as env:
        demo.write(tmp_path / "walk.demo", play(env, 1), env)
    with (
        wrap(walkers(1)) as stock,
        AgentPool(walkers(2)) as pool,
        UnityVectorEnv(walkers(2)) as many,
    ):
        stock.reset()
        counted = wrappers.vector.RecordEpisodeStatistics(many)
        for each in (env, demo.read(tmp_path / "walk.demo"), stock, pool, counted):
            onnx.export(net, each, path)
            models.add(path.read_bytes())
    assert len(models) == 1


def test_a_pool_with_several_behaviors_must_name_one(path):
    agents = [Sensing([VectorSensor(4)], 4, ()) for _ in "AB"]
    agents[0].behavior_name, agents[1].behavior_name = "AB"
    with AgentPool(FakePlayer(Scene(*agents))) as pool:
        with pytest.raises(UsageError, match=r"Pass one of \['A\?team=0', 'B\?team=0'\]"):
            onnx.export(nn.Linear(4, 4), pool, path)
        assert onnx.export(nn.Linear(4, 4), pool, path, behavior="B").ok


GRU = nn.GRU(5, 5)


@pytest.mark.parametrize(
    ("policy", "named"),
    [
        (lambda obs: GRU(obs[None])[0][0], "Unity has no GRU operator. Use torch.nn.GRUCell"),
        (nn.GELU(), r"2\.x \(Barracuda\) has no Erf operator"),
        (lambda obs: obs.cumsum(1), "opset 9.*cumsum"),
        (lambda obs: obs if obs.mean() > 0 else -obs, "does not act as the policy does"),
        (lambda obs: obs + torch.tensor(np.tanh(obs.numpy())), "batch of 1"),
        (
            lambda obs: distributions.Normal(obs, obs.abs().max().item()),
            "a batch of .*continuous_actions is off",
        ),
        (lambda obs: obs + torch.randn_like(obs), "draws random numbers"),
        (lambda obs: obs.view(len(obs), -1), r"batch of 1.* len\(obs\)"),
        (lambda obs: obs * torch.nan, "NaN or infinity for every observation"),
        (lambda obs: (obs, obs.sum(1)), r"returned \(float32\[3, 5\], float32\[3\]\)"),
        (nn.Linear(4, 5), r"raised RuntimeError.*with float32\[3, 5\]"),
        (lambda obs, state: obs, "A recurrent policy needs state="),
        ("policy.pt", "policy is a str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_policy_that_unity_could_not_repeat_is_refused_and_nothing_is_written(
    path, policy, named
):
    path.write_text("the last good model")
    with pytest.raises(UsageError, match=named):
        onnx.export(policy, closed_env(continuous=5), path)
    assert path.read_text() == "the last good model"


def test_a_branch_on_a_value_is_found_in_scores_too(path):
    with pytest.raises(UsageError, match="not the allowed action with the policy's highest score"):
        onnx.export(lambda obs: obs if obs.mean() > 0 else -obs, closed_env(branches=(5,)), path)


def test_a_later_package_has_more_operators(path):
    env = closed_env(continuous=5)
    onnx.export(nn.GELU(), env, path, oldest_package=3)
    assert not onnx.check(path).ok
    assert onnx.export(nn.GELU(approximate="tanh"), env, path).ok


def test_a_policy_that_takes_only_real_observations_is_tried_on_those(path):
    env, table = closed_env([1], continuous=2), nn.Embedding(4, 2)

    def policy(obs):
        return table(obs[:, 0].long())

    with pytest.raises(UsageError, match="needs observations="):
        onnx.export(policy, env, path)
    assert onnx.export(policy, env, path, observations=np.arange(4.0)[:, None]).ok


def test_an_error_advises_only_what_could_cure_it(path):
    env, real = closed_env(continuous=5), np.ones((2, 5))

    def error(policy, **options):
        with pytest.raises(UsageError) as caught:
            onnx.export(policy, env, path, **options)
        return str(caught.value)

    def failing(*_):
        raise ValueError("x" * 10**6)

    def with_value(obs):
        return {"action": obs, "value": obs.sum(1)}

    assert "state=" in error(failing) and "observations=" in error(failing)
    assert len(error(failing)) < 1000
    assert "state=" not in error(failing, state=torch.zeros(1))
    assert "observations=" not in error(failing, observations=real)
    assert "observations=" not in error(lambda obs: obs * torch.nan, observations=real)
    assert "lambda" not in error(nn.Linear(5, 4))
    assert len(error(lambda obs: dict.fromkeys(range(10**5), obs))) < 1000
    assert "lambda obs: policy(obs)['action']" in error(with_value)
    assert onnx.export(lambda obs: with_value(obs)["action"], env, path).ok


def counting(obs, state):
    """Its action counts the decisions of the episode, and would be NaN after a terminal's zeros."""
    state = state + 1 + 0 / obs.abs().sum(1, keepdim=True)
    return state, state


def actions_in_unity(path, observations):
    """Each is a number, or None for a terminal that Unity runs in a step of its own."""
    session, memory, actions = onnxruntime.InferenceSession(str(path)), 0, []
    for obs in observations:
        inputs = {"obs_0": [[obs or 0]], "recurrent_in": [[[0 if obs is None else memory]]]}
        inputs = {name: np.float32(value) for name, value in inputs.items()}
        outputs = session.run(["continuous_actions", "recurrent_out"], inputs)
        action, memory = (each.item() for each in outputs)
        actions += [] if obs is None else [action]
    return actions


@pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
@pytest.mark.parametrize("first", [0, 10])
def test_in_unity_an_episode_starts_from_the_first_state_after_a_terminal(path, first):
    env, state = closed_env([1], continuous=1), torch.tensor([float(first)])
    assert onnx.export(counting, env, path, state=state).notes == ()
    counts = np.subtract(actions_in_unity(path, [3, 3, None, -2, 3, 3, None, 3]), first)
    assert counts.tolist() == [1, 2, 1, 2, 3, 1]


def remembering(obs, count):
    return count + 1, count + 1


def test_zeros_in_mid_episode_are_remembered(path):
    env = closed_env([1], continuous=1)
    onnx.export(remembering, env, path, state=torch.zeros(1))
    assert actions_in_unity(path, [3, 0, 0, None, 0, 0, 0]) == [1, 2, 3, 1, 2, 3]

    onnx.export(lambda obs, n: (n, (n + 1) * (obs.abs() < 0.5)), env, path, state=torch.zeros(1))
    assert actions_in_unity(path, [3, 0, 0, 0]) == pytest.approx([0, 0, 1, 2])


class Clock(Agent):
    """Sees the number of its step, counted from `first`."""

    observation_size = continuous_actions = 1
    first = 0

    def on_episode_begin(self):
        self.now = self.first

    def collect_observations(self, sensor):
        sensor.add_observation(float(self.now))

    def on_action_received(self, actions):
        self.now += 1
        if self.now == 3:
            self.end_episode()


@pytest.mark.parametrize("evidence", ["env", "demo", "observations"])
def test_a_model_that_would_forget_a_first_observation_of_zeros_is_refused(path, evidence):
    def export(policy, first):
        with UnityEnv(FakePlayer(Clock(first=first))) as env:
            played = play(env, 2)
        options = {}
        if evidence == "demo":
            file = path.with_suffix(".demo")
            demo.write(file, played, env, overwrite=True)
            env = demo.read(file)
        elif evidence == "observations":
            env, options = closed_env([1], continuous=1), {"observations": played["obs"]}
        return onnx.export(policy, env, path, state=torch.zeros(1), **options)

    with pytest.raises(UsageError, match="an observation that is never zero"):
        export(remembering, first=0)
    assert not path.exists()
    assert export(remembering, first=1 if evidence == "observations" else -1).ok
    assert export(lambda obs, total: (total, total + obs), first=0).ok


def test_a_wrong_call_is_refused(path):
    env, cell = closed_env(continuous=5), nn.GRUCell(5, 5)

    def joint(obs):
        return distributions.Categorical(logits=obs)

    for arguments, options, named in [
        ((nn.Tanh(), env, path.with_suffix(".pt")), {}, r"end in \.onnx"),
        ((nn.Tanh(), env, path), {"oldest_package": "3.0"}, "major version"),
        ((cell, env, path), {"state": 5}, "Pass one agent's first state"),
        ((cell, env, path), {"state": torch.zeros(5)}, r"must return \(output, state\)"),
        ((nn.Tanh(), closed_env(continuous=2, branches=(3,)), path), {}, "'continuous' and"),
        ((joint, closed_env(branches=(2, 3)), path), {}, "Categorical for each branch"),
        ((nn.Tanh(), env, "x" * 10**6), {}, "^.{,100}not its content"),
        ((nn.Tanh(), env.observation_space, path), {}, "env is a Box"),
    ]:
        with pytest.raises(UsageError, match=named):
            onnx.export(*arguments, **options)
    assert not list(path.parent.iterdir())


def test_a_whole_sb3_trainer_is_refused_with_the_part_to_pass(path):
    sb3 = pytest.importorskip("stable_baselines3")
    with sensing_env(continuous=1)[0] as env, pytest.raises(UsageError, match="get_distribution"):
        onnx.export(sb3.PPO("MlpPolicy", env, device="cpu"), env, path)
