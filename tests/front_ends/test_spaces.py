"""Spaces, the actions that are taken and refused, and images."""

import numpy as np
import pytest
from gymnasium import spaces
from mlagents_envs.base_env import ActionTuple

from support.agents import Countdown
from support.probe import probe_scene, scene_from
from unitybridge import AgentPool, UnityEnv, UsageError, wrap
from unitybridge.testing import Scene

BOX = spaces.Box(-1, 1, (2,), np.float32)


def acting(fake_player, continuous, branches, **options):
    agent = Countdown(continuous_actions=continuous, discrete_branches=branches)
    env = UnityEnv(fake_player(agent), **options)
    env.reset()
    return agent, env


@pytest.mark.parametrize(
    ("continuous", "branches", "space"),
    [
        (2, (), BOX),
        (0, (3,), spaces.Discrete(3)),
        (0, (3, 2), spaces.MultiDiscrete([3, 2])),
        (2, (3,), spaces.Dict(continuous=BOX, discrete=spaces.Discrete(3))),
    ],
)
def test_action_spaces(fake_player, continuous, branches, space):
    assert acting(fake_player, continuous, branches)[1].action_space == space


def test_several_sensors_are_a_dict_by_name(fake_player):
    scene = scene_from({"agents": [{"buffer": True}]})

    assert dict(UnityEnv(fake_player(scene)).observation_space) == {
        "Buffer": spaces.Box(-np.inf, np.inf, (3, 2), np.float32),
        "VectorSensor_size4": spaces.Box(-np.inf, np.inf, (4,), np.float32),
    }


@pytest.mark.parametrize(
    ("continuous", "branches", "action", "logged"),
    [
        (2, (), [0.25, -0.75], (0.25, -0.75)),
        (2, (), np.array([[0.25, -0.75]], np.float64), (0.25, -0.75)),
        (2, (), np.array([0.25, 0, -0.75], np.float16)[::2], (0.25, -0.75)),
        (2, (), (7, -(2.0**100)), (7, -(2.0**100))),
        (1, (), 0.5, (0.5,)),
        (0, (3,), 2, (2,)),
        (0, (3,), np.array([2.0]), (2,)),
        (0, (300, 20_000), [[128, 19_999]], (128, 19_999)),
        (1, (3, 2), {"continuous": [0.5], "discrete": [2, 1]}, (0.5, 2, 1)),
    ],
    ids=str,
)
def test_actions_reach_the_game_exactly(fake_player, continuous, branches, action, logged):
    agent, env = acting(fake_player, continuous, branches)

    env.step(action)

    assert agent.calls[-1] == ("act", *logged)


def test_tensors_are_taken_as_they_come_from_a_network(fake_player):
    torch = pytest.importorskip("torch")
    agent, env = acting(fake_player, 2, ())
    action = torch.tensor([0.25, -0.75], requires_grad=True)

    for form in (action[None], action.bfloat16(), list(action)):
        env.step(form)

    assert agent.calls[1:4] == [("act", 0.25, -0.75)] * 3


def test_the_pool_and_wrap_send_the_same_action(fake_player, fake_unity_environment):
    pooled, wrapped = (Countdown(continuous_actions=2) for _ in range(2))
    pool, env = AgentPool(fake_player(pooled)), wrap(fake_unity_environment(wrapped))
    pool.reset()
    env.reset()

    pool.send(pool.recv()["Countdown?team=0"].episode, [[0.25, -0.75]])
    pool.recv()
    env.set_actions("Countdown?team=0", ActionTuple(np.array([[0.25, -0.75]])))
    env.step()

    assert pooled.calls == wrapped.calls == ["begin", ("act", 0.25, -0.75)]


@pytest.mark.parametrize(
    ("continuous", "branches", "action", "text"),
    [
        (2, (), [1], r"shape \(1,\)\. Pass shape \(2,\)"),
        (2, (), [[1], [2]], r"shape \(2, 1\)"),
        (2, (), [0, np.nan], "action 1 is nan"),
        (2, (), [-np.inf, 0], "not finite"),
        (2, (), [1e39, 0], "not finite as float32"),
        (2, (), ["1", "2"], "not a regular array of numbers"),
        (2, (), [[1], [2, 3]], "not a regular array of numbers"),
        (2, (), None, "not a regular array of numbers"),
        (2, (), [1j, 0], "not a regular array of numbers"),
        (2, (), {"discrete": [1]}, "Pass an array"),
        (0, (3,), 3, "from 0 to 2"),
        (0, (3,), -1, "from 0 to 2"),
        (0, (3,), 1.9, "fractional"),
        (0, (3,), np.nan, "fractional"),
        (0, (3,), 2**32, "from 0 to 2"),
        (0, (3, 2), [2, 2], "branch 1 is 2"),
        (1, (3,), [0.5, 1], "keys 'continuous' and 'discrete'"),
        (1, (3,), {"continuous": [0.5]}, "keys 'continuous' and 'discrete'"),
    ],
    ids=str,
)
def test_a_bad_action_is_refused_and_the_episode_goes_on(
    fake_player, continuous, branches, action, text
):
    agent, env = acting(fake_player, continuous, branches)

    with pytest.raises(UsageError, match=text):
        env.step(action)
    obs, *_ = env.step({"continuous": [1] * continuous, "discrete": [1] * len(branches)})

    assert agent.calls == ["begin", ("act", *[1] * (continuous + len(branches)))]
    assert obs.tolist() == [2]


def test_the_mask_is_flat_and_true_for_allowed(fake_player):
    _, info = UnityEnv(fake_player(probe_scene("k1"))).reset()

    assert info["action_mask"].tolist() == [0, 1, 1, 1, 0, 1, 1, 0, 1]


def test_flattened_branches_keep_actions_and_masks_in_step(fake_player):
    player = fake_player(probe_scene("k1"))
    env = UnityEnv(player, flatten_branches=True)
    _, info = env.reset()

    env.step(19)

    combinations = [(a, b, c) for a in range(3) for b in range(2) for c in range(4)]
    assert env.action_space == spaces.Discrete(24)
    assert info["action_mask"].tolist() == [
        a != 0 and b != 1 and c != 2 for a, b, c in combinations
    ]
    assert player.log.episodes()[0].actions == [list(combinations[19])]


def camera(channels, *, png, version):
    image = {"name": "Camera", "shape": [channels, 2, 5], "png": png, "png_planes": 0}
    if channels == 1:
        image["mapping"] = [0, -1, -1]
    return scene_from({"agents": [{"images": [image]}]}, package_version=version)


def picture(channels):
    c, y, x = np.indices((channels, 2, 5))
    return 40 * c + 10 * y + 3 * x


@pytest.mark.parametrize("channels", [1, 3, 5, 6])
@pytest.mark.parametrize("png", [True, False], ids=["png", "raw"])
@pytest.mark.parametrize("version", ["2.0.1", "3.0.0-exp.1", "3.0.0", "4.0.0", "4.0.1", "4.1.0"])
def test_one_picture_is_equal_from_every_package(fake_player, version, png, channels):
    scene = camera(channels, png=png, version=version)

    first = UnityEnv(fake_player(scene)).reset()[0]["Camera"]
    last = UnityEnv(fake_player(scene), image_layout="hwc").reset()[0]["Camera"]

    assert first.dtype == last.dtype == (np.uint8 if png else np.float32)
    assert first.flags.c_contiguous
    assert first.tolist() == last.transpose(2, 0, 1).tolist() == picture(channels).tolist()


def test_the_raw_order_can_be_overridden(fake_player):
    env = UnityEnv(fake_player(camera(3, png=False, version="3.0.0")), raw_order="chw")

    assert (
        env.reset()[0]["Camera"].ravel().tolist() == picture(3).transpose(1, 2, 0).ravel().tolist()
    )


@pytest.mark.parametrize(("version", "axes"), [("2.0.1", (1, 2, 0)), ("3.0.0", (0, 1, 2))])
def test_wrap_reads_both_generations_pngs_as_declared_floats(fake_unity_environment, version, axes):
    env = wrap(fake_unity_environment(camera(5, png=True, version=version)))
    env.reset()

    [image] = env.get_steps("Probe?team=0")[0].obs[0]

    np.testing.assert_array_equal(image, picture(5).astype(np.float32).transpose(axes) / 255)
    assert image.shape == env.behavior_specs["Probe?team=0"].observation_specs[0].shape


def test_an_agent_without_actions_or_observations_still_steps(fake_player):
    class Clock(Countdown):
        def collect_observations(self, sensor):
            pass

    env = UnityEnv(fake_player(Scene(Clock(observation_size=0, continuous_actions=0, max_step=1))))

    assert env.reset()[0] == {}
    assert env.step([])[3] is True
