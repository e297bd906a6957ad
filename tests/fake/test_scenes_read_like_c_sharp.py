"""What a scene's author can rely on, beyond what the traces hold."""

import io
import uuid

import numpy as np
import pytest
from mlagents_envs.base_env import ActionTuple, ObservationType
from mlagents_envs.communicator_objects.unity_input_pb2 import UnityInputProto
from mlagents_envs.exception import (
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityTimeOutException,
)
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel
from PIL import Image

from support.probe import probe_scene
from unitybridge import PlayerError, SceneError, UsageError
from unitybridge.testing import (
    Agent,
    AgentGroup,
    BufferSensor,
    FakeCommunicator,
    FakePlayer,
    FakeUnityEnvironment,
    GameEpisode,
    ImageSensor,
    MonoBehaviour,
    Scene,
    VectorSensor,
)

NAME = "Counter?team=0"


class Counter(Agent):
    behavior_name = "Counter"
    observation_size = 1
    continuous_actions = 1
    length = 2
    count = 0

    def on_episode_begin(self):
        self.count = 0

    def collect_observations(self, sensor):
        sensor.add_observation(self.count)

    def on_action_received(self, actions):
        self.count += 1
        self.add_reward(actions.continuous[0])
        if self.count == self.length:
            self.end_episode()


def counter(**members):
    """A Counter with some fields or hooks replaced."""
    return type("Counter", (Counter,), members)()


def play(scene, actions=(), **options):
    with FakeUnityEnvironment(scene, **options) as env:
        env.reset()
        for action in actions:
            count = len(env.get_steps(NAME)[0])
            env.set_actions(NAME, ActionTuple(np.full((count, 1), action, np.float32)))
            env.step()
    return env


def first_observations(scene):
    communicator = FakeCommunicator(scene)
    communicator.initialize(UnityInputProto())
    output = communicator.exchange(UnityInputProto(rl_input={"command": 1}))
    communicator.close()
    return output.rl_output.agentInfos[NAME].value[0].observations


def test_the_log_shows_each_episode_as_the_game_played_it():
    agent = Counter()
    log = play(agent, [0.25, 0.5, 0.75]).log

    assert log.episodes(agent) == [
        GameEpisode(
            "Counter", "first_step", [[0], [1], [2]], [0, 0.25, 0.5], [[0.25], [0.5]], "end", True
        ),
        GameEpisode("Counter", "end", [[0], [1]], [0, 0.75], [[0.75]], None, False),
    ]
    assert (log.begins, log.resets, log.exit_code) == (2, 1, 0)


def test_an_episode_that_a_reset_abandons_is_marked(fake_unity_environment):
    env = fake_unity_environment(Counter())
    env.reset()
    env.reset()

    abandoned, new = env.log.episodes()
    assert (abandoned.ended, abandoned.reported) == ("reset", False)
    assert (new.cause, new.actions) == ("reset_command", [[0.0]])


@pytest.mark.parametrize("limit", [0, 25])
def test_the_log_is_bounded_and_its_counts_are_not(limit):
    log = play(Scene(Counter(), log_limit=limit), [1.0] * 200).log

    assert len(log.events) == limit
    assert (log.begins, log.count("action")) == (101, 200)
    if limit:
        assert [episode.actions for episode in log.episodes()[:-1]] == [[[1.0], [1.0]]] * 2
    else:
        with pytest.raises(UsageError, match="log_limit"):
            log.episodes()


def test_agents_get_names_of_their_own():
    agents = [Counter(length=1), Counter(length=3), Counter(name="Odd")]
    spawner = {1: lambda scene: scene.spawn(Counter())}
    log = play(Scene(*agents, timeline=spawner), [1.0] * 3).log

    assert [len(log.episodes(agent)) for agent in agents] == [4, 2, 2]
    assert {e.agent for e in log.episodes()} == {"Counter", "Counter (1)", "Odd", "Counter (2)"}
    with pytest.raises(UsageError, match="Odd"):
        log.episodes("Even")


def test_the_handshake_seeds_the_scene():
    def draws(seed):
        agent = counter(collect_observations=lambda a, s: s.add_observation(a.random.random()))
        log = play(agent, [0.0], seed=seed).log
        assert log.seed == seed
        return log.episodes()[0].observations

    assert draws(1) == draws(1) != draws(-2)
    assert draws(1)[0] != [pytest.approx(np.random.default_rng(1).random())]  # Gymnasium's stream


def test_a_manager_sees_resets_before_the_agents_and_may_step_by_hand(fake_unity_environment):
    class Manager(Scene):
        automatic_stepping = False

        def on_environment_reset(self):
            self.record("rebuilt")

        def start(self):
            while True:
                yield 4
                yield self.academy.environment_step()
                yield self.academy.environment_step()
                self.record("stepped_twice")

    env = fake_unity_environment(Manager(Counter(length=9)))
    env.reset()
    env.step()
    env.step()

    wanted = {"rebuilt", "begin", "decision", "stepped_twice"}
    assert [(e.kind, e.frame) for e in env.log.events if e.kind in wanted] == [
        ("rebuilt", 4),
        ("begin", 4),
        ("decision", 4),
        ("decision", 4),
        ("stepped_twice", 4),
        ("decision", 8),
    ]


@pytest.mark.parametrize(("rate", "frames"), [(2, [1, 1, 2, 2]), (0.5, [2, 4, 6, 8])])
def test_each_fixed_update_runs_a_step(rate, frames):
    log = play(Scene(Counter(), fixed_updates_per_frame=rate), [0.0] * 3).log
    assert [event.frame for event in log.events if event.kind == "decision"][:4] == frames


@pytest.mark.parametrize(
    ("settings", "fields", "steps"),
    [
        ({"time_scale": 20.0}, {}, [1] * 3),
        ({"time_scale": 20.0, "capture_frame_rate": 60}, {}, [16, 17, 17]),
        ({"capture_frame_rate": 100}, {}, [0, 1, 0, 1]),
        ({"time_scale": 0.5, "capture_frame_rate": 25}, {}, [2] * 3),
        ({"time_scale": 20.0, "target_frame_rate": 250}, {}, [4] * 3),
        ({"capture_frame_rate": 0, "target_frame_rate": -1}, {}, [1] * 3),
        ({"capture_frame_rate": 10}, {"fixed_updates_per_frame": 2}, [2] * 3),
    ],
)
def test_pythons_frame_rate_sets_how_many_steps_pass_between_updates(settings, fields, steps):
    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(**settings)
    agent = counter(update=lambda a: a.record("update", at=a.academy.total_step_count))
    log = play(Scene(agent, **fields), [0.0] * 51, side_channels=[engine]).log

    seen = [event.data["at"] for event in log.events if event.kind == "update"]
    assert np.diff([0, *seen]).tolist()[: len(steps)] == steps


def test_scripts_run_in_their_execution_order_around_the_step():
    class Script(MonoBehaviour):
        def awake(self):
            self.record("awake")

        def fixed_update(self):
            self.record("fixed")

    scripts = [Script(name=str(order), execution_order=order) for order in (5, 0, -1, -50)]
    events = play(Scene(*scripts, Counter()), [0.0]).log.events

    assert [e.agent for e in events if e.kind == "awake"] == ["-50", "-1", "0", "5"]
    first_frame = [e.agent for e in events if e.frame == 1 and e.kind in ("fixed", "decision")]
    assert first_frame == ["-50", "-1", "Counter", "0", "5"]


def test_set_model_ends_the_old_behaviors_episode_and_begins_nothing(fake_unity_environment):
    agent = Counter(length=9, max_step=4)
    timeline = {
        1: lambda _: agent.set_model("Counter"),
        2: lambda _: agent.set_model("Other"),
        4: lambda _: agent.set_model("Counter", "a model"),  # just after Max Step
    }
    env = fake_unity_environment(Scene(agent, timeline=timeline))
    env.reset()
    rows = []
    for _ in range(4):
        env.step()
        steps = {name[0]: env.get_steps(name) for name in env.behavior_specs}
        rows.append({name: (list(ends), list(asks)) for name, (asks, ends) in steps.items()})

    assert rows == [
        {"C": ([], [0])},
        {"C": ([0], []), "O": ([], [0])},
        {"C": ([], []), "O": ([], [0])},
        {"C": ([], [0]), "O": ([0], [])},
    ]
    assert [(e.cause, e.observations, e.ended) for e in env.log.episodes()] == [
        ("first_step", [[0], [1], [2]], "set_model"),
        ("set_model", [[2], [3], [4]], "max_step"),
        ("max_step", [[0]], None),
    ]
    assert (env.log.begins, agent.completed_episodes) == (2, 1)


@pytest.mark.parametrize(
    ("switch", "frames"),
    [
        (lambda script: None, [0, 1, 4, 5]),
        (lambda script: setattr(script, "enabled", False), [0, 1, 4, 5]),
        (lambda script: script.set_active(False), [0, 1]),
        (lambda script: script.stop_all_coroutines(), [0, 1]),
        (lambda script: script.destroy(), [0, 1]),
    ],
    ids=["left", "disabled", "inactive", "stopped", "destroyed"],
)
def test_a_coroutine_counts_frames_and_stops_as_in_unity(switch, frames):
    class Clock(MonoBehaviour):
        def start(self):
            self.frames = []
            for wait in (None, 3, self.nested()):
                self.frames.append(self.scene.frame)
                yield wait
            self.frames.append(self.scene.frame)

        def nested(self):
            yield

    clock = Clock()
    play(Scene(Counter(), clock, timeline={2: lambda scene: switch(clock)}), [0.0] * 6)
    assert clock.frames == frames


def test_old_packages_give_each_episode_a_new_id():
    log = play(Scene(Counter(length=1), new_id_each_episode=True), [1.0, 2.0]).log

    rows = [(e.kind, e.data["id"]) for e in log.events if e.kind in ("decision", "terminal")]
    assert rows[:5] == [(kind, i) for i in range(3) for kind in ("decision", "terminal")][:5]
    assert [episode.actions for episode in log.episodes()] == [[[1.0]], [[2.0]], []]


def test_a_newcomer_takes_the_place_in_its_group_that_was_left():
    class Team(Scene):
        def start(self):
            self.group = AgentGroup(self.academy)
            for agent in self.agents[:3]:
                self.group.register_agent(agent)
            self.agents[0].set_active(False)
            self.group.register_agent(self.agents[3])
            self.order = [agent.name for agent in self.group.agents]

    assert play(Team(*(Counter(name=name) for name in "abcd"))).scene.order == ["d", "b", "c"]


PICTURE = np.arange(24).reshape(3, 2, 4)


@pytest.mark.parametrize(
    ("version", "shape", "axes"),
    [
        ("2.3.0-exp.3", [2, 4, 3], (1, 2, 0)),
        ("3.0.0-exp.1", [3, 2, 4], (1, 2, 0)),
        ("4.0.0", [3, 2, 4], (1, 2, 0)),
        ("4.0.1", [3, 2, 4], (0, 1, 2)),
    ],
)
def test_each_generation_writes_raw_images_its_own_way(version, shape, axes):
    agent = Counter()
    agent.camera = ImageSensor((3, 2, 4), png=False)
    agent.camera.image = PICTURE

    image, _ = first_observations(Scene(agent, package_version=version))

    assert list(image.shape) == shape
    assert list(image.float_data.data) == PICTURE.transpose(axes).ravel().tolist()


def test_a_gray_png_takes_floats_and_fills_all_three_planes():
    agent = Counter()
    agent.camera = ImageSensor((1, 2, 4))
    agent.camera.image = PICTURE[:1] / 255

    image, _ = first_observations(agent)

    pixels = np.array(Image.open(io.BytesIO(image.compressed_data)))
    assert pixels.transpose(2, 0, 1).tolist() == [PICTURE[0].tolist()] * 3


def test_sensors_are_sorted_as_dotnet_sorts_their_names():
    agent = Counter()
    agent.extras = [BufferSensor(1, 1, name=name) for name in ["b", "B", "a2", "a_z", "Z", ""]]

    names = [observation.name for observation in first_observations(agent)]

    assert names == ["", "a_z", "a2", "b", "B", "VectorSensor_size1", "Z"]


@pytest.mark.parametrize("version", ["2.0.1", "3.0.0"])
def test_a_goal_sensor_is_declared_as_one(version):
    class Seeker(Counter):
        def initialize(self):
            self.goal = VectorSensor(3, name="Goal", goal=True)

        def collect_observations(self, sensor):
            super().collect_observations(sensor)
            self.goal.add_one_hot_observation(self.count, 3)

    env = play(Scene(Seeker(), package_version=version), [0.0, 0.0])

    goal, _ = env.behavior_specs[NAME].observation_specs
    assert goal.observation_type == ObservationType.GOAL_SIGNAL
    # 2.0.1 does not clear the sensor before a terminal, so it sends the goal of the step before.
    last = [0, 1, 0, 2] if version == "2.0.1" else [0, 0, 1, 2]
    assert env.log.episodes()[0].observations == [[1, 0, 0, 0], [0, 1, 0, 1], last]


@pytest.mark.parametrize(
    ("method", "arguments", "low", "high"),
    [
        ("set_uniform_sampler_parameters", (2, 3), 2, 3),
        ("set_gaussian_sampler_parameters", (50, 1), 40, 60),
        ("set_multirangeuniform_sampler_parameters", ([(4, 5), (6, 7)],), 4, 7),
    ],
)
def test_a_sampled_parameter_is_drawn_anew_for_each_read(method, arguments, low, high):
    def observe(agent, sensor):
        sensor.add_observation(agent.academy.environment_parameters.get_with_default("x", -1))

    channel = EnvironmentParametersChannel()
    getattr(channel, method)("x", *arguments, seed=5)
    log = play(counter(collect_observations=observe), [0.0] * 2, side_channels=[channel]).log

    values = {x for [x] in log.episodes()[0].observations}
    assert len(values) == 3
    assert all(low <= x <= high for x in values)


@pytest.mark.parametrize(
    ("method", "arguments", "share_below_2"),
    [
        ("set_uniform_sampler_parameters", (5, 1), 0.25),
        ("set_uniform_sampler_parameters", (1, 1), 1),
        ("set_gaussian_sampler_parameters", (3, -1), 0.16),
        ("set_multirangeuniform_sampler_parameters", ([(0, 1), (7, 10)],), 0.25),
        ("set_multirangeuniform_sampler_parameters", ([(1, 1), (7, 7)],), 1),
    ],
)
def test_a_sampler_draws_as_ml_agents_does_whatever_its_bounds(method, arguments, share_below_2):
    def draws(seed):
        channel = EnvironmentParametersChannel()
        getattr(channel, method)("x", *arguments, seed=seed)
        parameters = play(Counter(), side_channels=[channel]).scene.academy.environment_parameters
        return np.array([parameters.get_with_default("x", np.nan) for _ in range(1000)])

    assert np.mean(draws(1) < 2) == pytest.approx(share_below_2, abs=0.04)
    assert np.array_equal(draws(1), draws(1).astype(np.float32))
    assert np.array_equal(draws(1), draws(2)) == (share_below_2 == 1)


def test_a_callback_hears_each_later_number_and_no_sampler(fake_unity_environment):
    heard, channel = [], EnvironmentParametersChannel()
    channel.set_float_parameter("x", 1)  # this arrives with the handshake, before any awake
    env = fake_unity_environment(Counter(length=9), side_channels=[channel])
    env.reset()
    parameters = env.scene.academy.environment_parameters
    parameters.register_callback("x", lambda value: heard.append("replaced"))
    parameters.register_callback("x", heard.append)

    channel.set_float_parameter("x", 2)
    env.step()
    channel.set_uniform_sampler_parameters("x", 7, 7, seed=0)
    env.step()

    assert (heard, parameters.get_with_default("x", 0), env.log.begins) == ([2], 7, 1)


def test_the_scenes_channels_hear_the_first_message():
    ours, theirs = RawBytesChannel(uuid.UUID(int=1)), RawBytesChannel(uuid.UUID(int=1))
    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(time_scale=7.0)
    ours.send_raw_data(b"ping")
    theirs.send_raw_data(b"pong")

    env = play(Scene(Counter(), side_channels=[theirs]), side_channels=[ours, engine])

    assert theirs.get_and_clear_received_messages() == [b"ping"]
    assert ours.get_and_clear_received_messages() == [b"pong"]
    assert env.log.time_scale == 7.0


@pytest.mark.parametrize(
    ("scene", "error", "words"),
    [
        (Scene(Counter(), connects=False), UnityTimeOutException, "never connects"),
        (Scene(Counter(decision_period=0)), UnityTimeOutException, "in 10000 frames"),
        (Scene(Counter(), timeline={2: Scene.hang}), UnityTimeOutException, "hang.. in frame 2"),
        (Scene(Counter(), timeline={2: Scene.quit}), UnityCommunicatorStoppedException, "exited"),
        (Scene(Counter(), timeline={2: lambda s: s.crash(3)}), UnityEnvironmentException, "code 3"),
    ],
    ids=["never_connects", "silent", "hangs", "quits", "crashes"],
)
def test_a_fault_raises_what_the_stock_library_would(scene, error, words):
    with pytest.raises(error, match=words):
        play(scene, [0.0] * 3)


def test_slow_frames_run_into_the_stock_timeout():
    scene = Scene(Counter(decision_period=0), frame_seconds=0.005)
    with pytest.raises(UnityTimeOutException, match="silent for"):
        play(scene, timeout_wait=0.05)
    assert scene.frame <= 11


def test_an_exception_in_the_scene_reaches_the_test():
    with pytest.raises(ZeroDivisionError):
        play(counter(on_action_received=lambda agent, actions: 1 / 0), [0.0])


def with_sensor(sensor, use):
    def observe(agent, own):
        own.add_observation(0)
        use(agent.sensor)

    return counter(initialize=lambda a: setattr(a, "sensor", sensor), collect_observations=observe)


def waits(agent, actions):
    yield


MISTAKES = {
    "Did you mean 'max_step'": lambda: Counter(max_steps=3),
    "Name it on_episode_begin": lambda: counter(OnEpisodeBegin=lambda agent: None),
    "Pass an instance": lambda: Counter,
    "one to an argument": lambda: Scene([Counter()]),
    "in a scene already": lambda: Scene(*[Counter()] * 2),
    "Counter is in .* given twice": lambda: Scene(*[Counter()] * 3),
    "Unpack them": lambda: [Counter(), Counter()],
    "pass scenes.make": lambda: "arm",
    "not in a running scene": lambda: Counter().add_reward(1),
    "hides the method start": lambda: Counter(start=(0, 0)),
    "package_version is 3": lambda: Scene(package_version=3),
    "frame_seconds is -1": lambda: Scene(frame_seconds=-1),
    "timeline is": lambda: Scene(timeline={3: "crash"}),
    "observation_size is 1.5": lambda: Counter(observation_size=1.5),
    "discrete_branches is 3": lambda: Counter(discrete_branches=3),
    "would never decide": lambda: Counter(decision_period=2, decision_step=2),
    "added 1 values to a vector sensor of size 2": lambda: Counter(observation_size=2),
    "observation_size is 0": lambda: Counter(observation_size=0),
    "gave 'a' to": lambda: counter(collect_observations=lambda a, s: s.add_observation("a")),
    "gave .1, None.": lambda: counter(
        collect_observations=lambda a, s: s.add_observation([1, None])
    ),
    "reward None": lambda: counter(on_action_received=lambda a, _: a.add_reward(None)),
    "has a yield": lambda: counter(on_action_received=waits),
    "Pass a call": lambda: counter(start=lambda a: a.start_coroutine(waits)),
    "counts frames": lambda: counter(start=lambda a: (wait for wait in [0.5])),
    "may yield only": lambda: counter(update=lambda a: waits(a, None)),
    "not yielded": lambda: counter(update=lambda a: a.academy.environment_step()),
    "inside an Academy step": lambda: counter(
        on_action_received=lambda a, _: a.academy.environment_step()
    ),
    "inside on_episode_begin": lambda: counter(on_episode_begin=lambda a: a.end_episode()),
    "before it was initialized": lambda: counter(initialize=lambda a: a.end_episode()),
    "called set_model before": lambda: counter(initialize=lambda a: a.set_model("Other")),
    "execution_order is 'early'": lambda: Counter(execution_order="early"),
    "logs events of the kind 'begin'": lambda: counter(start=lambda a: a.record("begin")),
    "masked action 2 of branch 0": lambda: counter(
        discrete_branches=[2],
        write_discrete_action_mask=lambda a, mask: mask.set_action_enabled(0, 2, False),
    ),
    "differ in their actions": lambda: Scene(Counter(), Counter(continuous_actions=2)),
    "other sensors": lambda: Scene(Counter(), Counter(stacked_vectors=2)),
    "whose rows have 2": lambda: with_sensor(BufferSensor(3, 2), lambda s: s.append_observation(1)),
    "channels, height, width": lambda: with_sensor(
        ImageSensor((3, 2, 4)), lambda s: setattr(s, "image", np.zeros((2, 4, 3)))
    ),
    "floats from 0 to 1": lambda: with_sensor(
        ImageSensor((3, 2, 4)), lambda s: setattr(s, "image", PICTURE * 1.0)
    ),
    "already registered": lambda: Scene(side_channels=[EngineConfigurationChannel()]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_in_a_scene_is_named(words):
    with pytest.raises(SceneError, match=words):
        play(MISTAKES[words](), [0.0] * 2)


def test_a_scenes_field_given_to_the_player_is_redirected():
    with pytest.raises(UsageError, match=r"Scene\(agent, package_version"):
        FakePlayer(Counter(), package_version="2.0.1")


@pytest.mark.parametrize("sizes", [[1, 1], [1, 2, 1]], ids=["too_few", "too_long"])
def test_a_reply_that_unity_would_throw_on_is_refused(sizes):
    communicator = FakeCommunicator(probe_scene("h2"))
    communicator.initialize(UnityInputProto())
    communicator.exchange(UnityInputProto(rl_input={"command": 1}))
    reply = UnityInputProto()
    for size in sizes:
        reply.rl_input.agent_actions["Probe?team=0"].value.add(continuous_actions=[1.0] * size)

    with pytest.raises(PlayerError, match="Unity would throw"):
        communicator.exchange(reply)
