"""Models run against our envs."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from support.extras import need_pettingzoo
from support.model_files import assemble, buffer_reader, counter, declare, node, saved
from support.outside import data_file
from support.sensing import STEPS, Sensing, play, sensing_env, stack
from unitybridge import AgentPool, UnityEnv, UnityVectorEnv, UsageError, demo, wrap
from unitybridge.onnx import Policy
from unitybridge.testing import Agent, BufferSensor, FakePlayer, ImageSensor, Scene, VectorSensor

REAL = {
    "3dball_continuous": lambda: {"sensors": [8], "continuous": 2},
    "basic_discrete": lambda: {"sensors": [20], "branches": (3,)},
    "hallway_recurrent": lambda: {"sensors": [105, 3], "branches": (5,)},
    "hybrid_lstm": lambda: {"sensors": [8], "continuous": 2, "branches": (2, 3)},
    "maze_visual": lambda: {"sensors": [ImageSensor((3, 21, 21))], "branches": (5,)},
    "asteroids_mla4": lambda: {"sensors": [244, 6], "branches": (2, 3, 2)},
    "gridfood_hybrid_v2": lambda: {
        "sensors": [ImageSensor((5, 40, 40))],
        "continuous": 3,
        "branches": (2,),
    },
}


def run(name, *, options=None, episodes=2, **settings):
    env, agent = sensing_env(**REAL[name](), **(options or {}))
    with env:
        play(env, episodes, Policy(data_file(f"{name}.onnx"), env, **settings))
    return agent.inputs[: episodes * STEPS], agent.received[: episodes * STEPS]


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("name", [name for name in REAL if name != "3dball_continuous"])
def test_a_real_model_never_takes_a_forbidden_action(name, deterministic):
    options = {"flatten_branches": deterministic}
    inputs, received = run(name, options=options, deterministic=deterministic, seed=0)
    offsets = np.cumsum([0, *REAL[name]()["branches"][:-1]])
    masks = stack(inputs)["action_masks"]
    chosen = np.array([each.discrete for each in received]) + offsets
    assert np.take_along_axis(masks, chosen, 1).all()
    assert not masks.all()


@pytest.mark.parametrize("name", ["3dball_continuous", "basic_discrete", "asteroids_mla4"])
def test_the_game_gets_what_the_model_gives_for_unitys_own_tensors(name):
    inputs, received = run(name, deterministic=True)
    kind = "continuous" if "continuous" in name else "discrete"
    session = pytest.importorskip("onnxruntime").InferenceSession(str(data_file(f"{name}.onnx")))
    (wanted,) = session.run([f"deterministic_{kind}_actions"], stack(inputs))
    np.testing.assert_allclose([getattr(each, kind) for each in received], wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["3dball_continuous", "hybrid_lstm", "gridfood_hybrid_v2"])
def test_a_seed_fixes_the_draws_and_deterministic_has_none(name):
    def actions(**settings):
        return run(name, episodes=1, **settings)[1]

    assert actions(seed=1) == actions(seed=1) != actions(seed=2)
    assert actions(seed=1, deterministic=True) == actions(seed=2, deterministic=True)


@pytest.mark.parametrize("options", [{}, {"package": "2.0.1"}, {"image_layout": "hwc"}])
def test_an_image_reaches_the_model_channel_first_and_from_0_to_1(tmp_path, options):
    model = assemble(
        [node("Flatten", ["obs_1"], ["continuous_actions"])],
        [declare("obs_0", "batch", 0), declare("obs_1", "batch", 3, 2, 4)],
        [declare("continuous_actions", "batch", 24)],
        {"version_number": [3], "memory_size": [0], "continuous_action_output_shape": [24]},
    )
    env, agent = sensing_env([0, ImageSensor((3, 2, 4), name="z")], continuous=24, **options)
    with env:
        play(env, 1, Policy(saved(model, tmp_path), env))
    for seen, acted in zip(agent.inputs[:STEPS], agent.received, strict=False):
        np.testing.assert_allclose(acted.continuous, seen["obs_1"].ravel(), atol=1e-6)


def test_the_oldest_contract_joins_vectors_and_gives_scores(tmp_path):
    constants = {"is_continuous_control": [0], "action_output_shape": [5]}
    model = assemble(
        [node("Identity", ["vector_observation"], ["action"])],
        [declare("vector_observation", "batch", 5), declare("action_masks", "batch", 5)],
        [declare("action", "batch", 5)],
        {"version_number": [2], "memory_size": [0], **constants},
    )
    env, agent = sensing_env([1, 4], branches=(3, 2))
    with env:
        play(env, 1, Policy(saved(model, tmp_path), env, deterministic=True))
    for seen, acted in zip(agent.inputs[:STEPS], agent.received, strict=False):
        scores = np.where(seen["action_masks"], np.hstack([seen["obs_0"], seen["obs_1"]]), -np.inf)
        assert acted.discrete == (scores[:3].argmax(), scores[3:].argmax())


def test_the_real_recurrent_model_remembers_within_an_episode_and_not_beyond():
    recording = demo.read(data_file("hallway.demo"))
    policy = Policy(data_file("hallway_recurrent.onnx"), recording, deterministic=True)

    def actions(episode, starts):
        rows = np.flatnonzero(recording.episode == episode)
        return [
            policy(
                {key: part[row] for key, part in recording.obs.items()},
                {"clean_start": True} if starts(row - rows[0]) else {},
            )
            for row in rows
        ]

    fresh = [actions(episode, lambda step: step == 0) for episode in range(6)]
    assert fresh[::-1] == [actions(episode, lambda step: step == 0) for episode in range(5, -1, -1)]
    assert fresh != [actions(episode, lambda step: True) for episode in range(6)]
    assert fresh != [actions(episode, lambda step: False) for episode in range(6)]


def assert_each_episode_counts_from_one(player, lengths):
    episodes = [each for each in player.log.episodes() if each.ended]
    assert {len(each.actions) for each in episodes} >= set(lengths)
    for episode in episodes:
        counts = [action[0] for action in episode.actions]
        assert counts == list(range(1, len(counts) + 1))


class Ending(Agent):
    observation_size = 1
    continuous_actions = 1
    length = 3

    def collect_observations(self, sensor):
        sensor.add_observation(0.0)

    def on_episode_begin(self):
        self.left = self.length

    def on_action_received(self, actions):
        self.left -= 1
        if not self.left:
            self.end_episode()


@pytest.fixture
def counting(tmp_path):
    return saved(counter(1), tmp_path)


def test_memory_restarts_with_each_episode_of_an_env(counting):
    with UnityEnv(player := FakePlayer(Scene(Ending()))) as env:
        play(env, 3, Policy(counting, gymnasium.wrappers.TimeLimit(env, 9)))
    assert_each_episode_counts_from_one(player, [3])


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_memory_restarts_for_each_slot_alone(counting, mode):
    players = [FakePlayer(Scene(Ending(length=length))) for length in (2, 5)]
    with UnityVectorEnv(players, autoreset_mode=mode) as env:
        policy = Policy(counting, env)
        obs, info = env.reset()
        for _ in range(20):
            obs, _, _, _, info = env.step(policy(obs, info))
    for player, length in zip(players, (2, 5), strict=True):
        assert_each_episode_counts_from_one(player, [length])


def test_a_model_that_takes_one_agent_at_a_time_serves_many(tmp_path):
    model = counter(1)
    model.graph.input[1].CopyFrom(declare("recurrent_in", 1, 1, 1))
    with UnityVectorEnv(player := FakePlayer(Scene(Ending(), Ending(length=4)))) as env:
        policy = Policy(saved(model, tmp_path), env)
        obs, info = env.reset()
        for _ in range(9):
            obs, _, _, _, info = env.step(policy(obs, info))
    assert_each_episode_counts_from_one(player, [3, 4])


@pytest.mark.parametrize("new_ids", [False, True])
def test_memory_follows_each_agent_of_a_pool(counting, new_ids):
    between = {"take_actions_between_decisions": False}
    agents = Ending(length=2, decision_period=3, **between), Ending(length=5), Ending(length=3)
    with AgentPool(player := FakePlayer(Scene(*agents, new_id_each_episode=new_ids))) as pool:
        policy = Policy(counting, pool)
        pool.reset()
        for _ in range(40):
            for steps in pool.recv().values():
                pool.send(steps.episode[steps.waiting], policy(steps))
    assert_each_episode_counts_from_one(player, [2, 3, 5])


def test_a_model_can_play_the_other_team(counting):
    player = FakePlayer(Scene(Ending(length=2), Ending(length=5, team_id=1)))
    others = {"Ending?team=1": Policy(counting)}
    with UnityEnv(player, behavior="Ending?team=0", others=others) as env:
        play(env, 8, Policy(counting, env))
    assert_each_episode_counts_from_one(player, [2, 5])


def passing_on():
    """Its three actions are its two sensors, end to end."""
    return assemble(
        [node("Concat", ["obs_0", "obs_1"], ["continuous_actions"], axis=1)],
        [declare("obs_0", "batch", 1), declare("obs_1", "batch", 2)],
        [declare("continuous_actions", "batch", 3)],
        {"version_number": [3], "memory_size": [0], "continuous_action_output_shape": [3]},
    )


def assert_passed_on(agent):
    assert len(agent.received) >= 5
    for seen, acted in zip(agent.inputs[:5], agent.received, strict=False):
        np.testing.assert_allclose(acted.continuous, [*seen["obs_0"], *seen["obs_1"]])


@pytest.mark.parametrize("knows_the_env", [False, True])
def test_one_policy_plays_teams_whose_sensors_differ_in_name(tmp_path, knows_the_env):
    teams = [
        Sensing([VectorSensor(1, name=f"{colour}A"), VectorSensor(2, name=f"{colour}B")], 3, ())
        for colour in ("Blue", "Purple")
    ]
    teams[1].team_id = 1
    with AgentPool(FakePlayer(Scene(*teams))) as pool:
        policy = Policy(saved(passing_on(), tmp_path), pool if knows_the_env else None)
        pool.reset()
        for _ in range(8):
            for steps in pool.recv().values():
                pool.send(steps.episode[steps.waiting], policy(steps))
    for agent in teams:
        assert_passed_on(agent)
    if knows_the_env:
        assert policy({"PurpleB": [2, 3], "PurpleA": [1]}).tolist() == [1, 2, 3]


def drive(env, policy, steps):
    for _ in range(steps):
        for name in env.behavior_specs:
            env.set_actions(name, policy(env.get_steps(name)[0]))
        env.step()


def test_memory_follows_the_episodes_of_wrap_through_ends_and_resets(counting):
    with wrap(player := FakePlayer(Scene(Ending(length=2), Ending(length=5, team_id=1)))) as env:
        env.reset()
        policy = Policy(counting, env)
        drive(env, policy, 7)
        env.reset()
        drive(env, policy, 7)
        with pytest.raises(UsageError, match=r"Policy\(path, env\)"):
            Policy(counting)(env.get_steps("Ending?team=0")[0])
    for episode in player.log.episodes():
        counts = [action[0] for action in episode.actions if action[0]]  # RESET runs one of zeros
        assert counts == list(range(1, len(counts) + 1))
    assert {len(each.actions) for each in player.log.episodes() if each.ended} >= {2, 5}


@pytest.mark.parametrize("options", [{}, {"image_layout": "hwc"}])
def test_the_decision_steps_of_wrap_bring_their_images_and_masks(tmp_path, options):
    model = assemble(
        [
            node("Flatten", ["obs_1"], ["continuous_actions"]),
            node("ArgMax", ["action_masks"], ["discrete_actions"], axis=1),
        ],
        [
            declare("obs_0", "batch", 0),
            declare("obs_1", "batch", 3, 2, 4),
            declare("action_masks", "batch", 9),
        ],
        [
            declare("continuous_actions", "batch", 24),
            declare("discrete_actions", "batch", 1, dtype=7),
        ],
        {
            "version_number": [3],
            "memory_size": [0],
            "continuous_action_output_shape": [24],
            "discrete_action_output_shape": [[9]],
        },
    )
    agent = Sensing([VectorSensor(0, name="a"), ImageSensor((3, 2, 4), name="z")], 24, (9,))
    with wrap(FakePlayer(Scene(agent)), **options) as env:
        env.reset()
        drive(env, Policy(saved(model, tmp_path), env), STEPS)
    assert len({each.discrete for each in agent.received}) > 1
    for seen, acted in zip(agent.inputs[:STEPS], agent.received[:STEPS], strict=True):
        np.testing.assert_allclose(acted.continuous, seen["obs_1"].ravel(), atol=1e-6)
        assert acted.discrete == (seen["action_masks"].argmax(),)


@pytest.mark.parametrize("reorders", [False, True])
def test_a_buffer_sensor_reaches_a_model_as_in_the_package_that_it_is_for(tmp_path, reorders):
    env, agent = sensing_env([BufferSensor(2, 3)], continuous=6)
    with env:
        play(env, 1, Policy(saved(buffer_reader(reorders=reorders), tmp_path), env))
    for seen, acted in zip(agent.inputs[:STEPS], agent.received, strict=False):
        np.testing.assert_allclose(acted.continuous, seen["obs_0"].ravel())


def test_a_pettingzoo_agent_gets_its_masks_honoured():
    need_pettingzoo()
    from unitybridge import UnityParallelEnv

    agent = Sensing([VectorSensor(8)], 2, (2, 3))
    with UnityParallelEnv(FakePlayer(Scene(agent))) as env:
        policy = Policy(data_file("hybrid_lstm.onnx"), env, seed=0)
        obs, infos = env.reset()
        while env.agents:
            obs, *_, infos = env.step({name: policy(obs[name], infos[name]) for name in env.agents})
    assert len(agent.received) >= STEPS
    for seen, acted in zip(agent.inputs[:STEPS], agent.received, strict=False):
        assert seen["action_masks"][np.add(acted.discrete, [0, 2])].all()


def test_a_wrong_call_is_refused(counting, tmp_path):
    with UnityEnv(FakePlayer(Scene(Ending()))) as env, sensing_env(continuous=1)[0] as other:
        obs, info = env.reset()
    for call, named in [
        (lambda: Policy(counting, other), r"another behavior.*takes \(1,\)"),
        (lambda: Policy(counting, gymnasium.wrappers.ClipAction(env)), "wrapper ClipAction"),
        (lambda: Policy(counting)(obs, info), r"Policy\(path, env\)"),
        (lambda: Policy(counting, env)(obs), "needs info"),
        (lambda: Policy(counting, env)(obs[None], [info]), "as a UnityEnv or a UnityVectorEnv"),
        (lambda: Policy(counting, env)(np.zeros(4), info), r"obs has shape \(4,\)"),
        (lambda: Policy(counting, env)((obs, info), info), "not a regular array"),
    ]:
        with pytest.raises(UsageError, match=named):
            call()
    model = counter()
    del model.graph.output[2]
    with pytest.raises(UsageError, match="lacks the version_number"):
        Policy(saved(model, tmp_path))


def test_checking_and_running_need_no_torch(counting):
    code = (
        "import sys; from unitybridge import onnx; onnx.check(sys.argv[1]); "
        "onnx.Policy(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, counting], check=True)
