"""Play from Python, as files that we and ML-Agents can read."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from mlagents_envs.rpc_utils import behavior_spec_from_proto, steps_from_proto

from support.demo_files import parse
from support.sensing import STEPS, Sensing, play, sensing_env, stack
from support.stock import STOCK_PACKAGE
from unitybridge import UnityVectorEnv, UsageError, demo, wrap
from unitybridge.testing import BufferSensor, FakePlayer, ImageSensor, Scene, scenes

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def pictures():
    pngs = [ImageSensor((channels, 4, 6), name=f"png{channels}") for channels in (1, 3, 5, 6)]
    return [*pngs, ImageSensor((3, 4, 6), name="raw", png=False), BufferSensor(3, 2), 0, 2]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "Длинное_имя_для_записи.demo"


@pytest.fixture
def played():
    env, _ = sensing_env(continuous=2, branches=(2, 3))
    with env:
        return play(env, 2), env


@pytest.mark.parametrize("action_record", ["next", "same"])
@pytest.mark.parametrize(
    ("sensors", "actions", "options"),
    [
        (list, {"continuous": 2}, {}),
        (list, {"branches": (4,)}, {}),
        (list, {"branches": (2, 3, 2)}, {"flatten_branches": True}),
        (pictures, {"continuous": 1, "branches": (2, 3), "package": "2.0.1"}, {}),
        (pictures, {"branches": (2, 3), "package": "3.0.0"}, {"image_layout": "hwc"}),
        (pictures, {"continuous": 1, "package": "4.0.2"}, {}),
    ],
)
def test_writing_and_reading_gives_what_the_env_gave(
    path, sensors, actions, options, action_record
):
    env, _ = sensing_env(sensors(), **actions, **options)
    with env:
        played = play(env, 2)
    demo.write(path, played, env, action_record=action_record)
    found = demo.read(path, action_record=action_record, **options)

    assert (found.observation_space, found.action_space) == (
        env.observation_space,
        env.action_space,
    )
    assert found.behavior == env.behavior
    assert (found.terminated.sum(), found.truncated.sum()) == (1, 1)
    for name, rows in played.items():
        np.testing.assert_equal(getattr(found, name), stack(rows), err_msg=name)
    assert str(found.action) == str(stack(played["action"]))  # dtypes and order too


def test_the_stock_library_sees_in_a_file_what_it_would_see_live(path):
    env, agent = sensing_env(pictures(), continuous=2, branches=(2, 3), package=STOCK_PACKAGE)
    with env:
        demo.write(path, play(env, 2), env, action_record="same")
    header, brain, records, _ = parse(path.read_bytes())
    assert (header.api_version, header.number_steps) == (1, 2 * STEPS + 2)
    assert (header.number_episodes, header.demonstration_name) == (2, "Длинное_им")
    spec = behavior_spec_from_proto(brain, records[0].agent_info)
    assert tuple(spec.action_spec) == (2, (2, 3))

    decisions = [each for each in records if not each.agent_info.done]
    assert len(decisions) == 2 * STEPS
    for pair, seen, acted in zip(decisions, agent.inputs, agent.received, strict=False):
        steps, _ = steps_from_proto([pair.agent_info], spec)
        for index, (values,) in enumerate(steps.obs):
            last = values.ndim == 3 and STOCK_PACKAGE.startswith("2.")
            first = values.transpose(2, 0, 1) if last else values
            np.testing.assert_allclose(first, seen[f"obs_{index}"], atol=1e-6)
        assert np.array_equal(~np.hstack(steps.action_mask)[0], seen["action_masks"])
        assert tuple(pair.action_info.continuous_actions) == acted.continuous
        assert tuple(pair.action_info.discrete_actions) == acted.discrete


def test_by_default_each_action_is_where_the_trainer_looks_for_it(path, played):
    demo.write(path, *played)
    first = parse(path.read_bytes())[2][0]
    assert list(first.agent_info.observations[0].float_data.data) == played[0]["obs"][0].tolist()
    assert list(first.action_info.discrete_actions) == played[0]["action"][0]["discrete"].tolist()


def test_a_file_can_be_paired_as_unity_records(path, played):
    demo.write(path, *played, action_record="next")
    first, second = parse(path.read_bytes())[2][:2]
    assert list(first.action_info.continuous_actions) == [0, 0]
    assert list(second.action_info.discrete_actions) == played[0]["action"][0]["discrete"].tolist()


@pytest.mark.parametrize("told", [{}, {"action_record": "next"}, {"action_record": "same"}])
def test_each_file_of_ours_is_read_as_it_was_written(tmp_path, played, told):
    for pairing in ("next", "same"):
        demo.write(tmp_path / f"{pairing}.demo", *played, action_record=pairing)
    found = demo.read(tmp_path, **told)
    assert found.action["discrete"].tolist() == stack(played[0]["action"] * 2)["discrete"].tolist()


def test_a_file_is_replaced_only_on_request(path, played):
    path.parent.mkdir()
    path.write_bytes(b"an hour of play")
    with pytest.raises(UsageError, match="overwrite=True"):
        demo.write(path, *played)
    assert path.read_bytes() == b"an hour of play"

    demo.write(path, *played, overwrite=True)
    assert len(demo.read(path)) == 2 * STEPS


def test_play_through_wrap_is_written_as_the_pngs_that_unity_sent(path):
    with wrap(FakePlayer(Scene(Sensing([ImageSensor((3, 2, 4))], 1, ())))) as env:
        env.reset()
        (name,) = env.behavior_specs
        (obs,) = env.get_steps(name)[0].obs
    once = {"action": [[0.5]], "reward": [1], "terminated": [True], "truncated": [False]}
    demo.write(path, {"obs": obs, "next_obs": obs, **once}, env)
    found = demo.read(path).obs
    assert found.dtype == np.uint8
    np.testing.assert_allclose(found / 255, obs, atol=1e-6)


def test_interleaved_and_unfinished_episodes_are_sorted_out_by_their_ids(path):
    pytest.importorskip("torch")
    from unitybridge.torch import Collector, Transitions

    with UnityVectorEnv(FakePlayer(scenes.make("walker", arenas=3))) as env:
        env.action_space.seed(0)
        collector = Collector(env)
        collector.reset()
        rows = Transitions.cat([collector.step(env.action_space.sample()) for _ in range(30)])
    demo.write(path, rows, env)
    found = demo.read(path)

    ids = rows.episode.tolist()
    order = sorted(range(len(ids)), key=lambda row: ids.index(ids[row]))
    assert len(found.returns) == len(set(ids)) > 3
    for name in ("obs", "action", "reward", "next_obs", "terminated", "truncated"):
        assert np.array_equal(getattr(found, name), getattr(rows, name)[order])


@pytest.mark.filterwarnings("ignore:Creating an ndarray from ragged")
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda rows: rows.pop("next_obs"), "has no next_obs"),
        (lambda rows: rows["obs"].pop(), "obs has 21 rows, and reward has 22"),
        (lambda rows: rows["obs"].reverse(), "Row 0 does not end its episode"),
        (lambda rows: rows["obs"].append(np.zeros(2)), "not a regular array"),
        (lambda rows: rows["reward"].__setitem__(3, np.nan), "reward holds a NaN"),
        (lambda rows: rows["action"][4].update(discrete=[0, 3]), "branch 1 of row 4 is 3"),
        (lambda rows: rows["action"][4].pop("discrete"), "Not every row of action"),
        (lambda rows: rows.update(action_mask=np.ones((22, 6))), r"Pass shape \(22, 5\)"),
        (lambda rows: [each.clear() for each in rows.values()], "no transitions"),
    ],
)
def test_transitions_that_do_not_fit_are_refused_and_the_old_file_stays(
    path, played, change, named
):
    rows, env = played
    demo.write(path, rows, env)
    before = path.read_bytes()
    change(rows)
    with pytest.raises(UsageError, match=named):
        demo.write(path, rows, env, overwrite=True)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_the_env_must_be_there_and_show_what_unity_sees(path, played):
    rows, env = played
    demo.write(path, rows, gymnasium.wrappers.TimeLimit(env, 50))
    for wrong, named in [
        (None, "Pass their env too"),
        (gymnasium.wrappers.NormalizeObservation(env), "wrapper NormalizeObservation"),
        (gymnasium.make("CartPole-v1"), "CartPoleEnv"),
    ]:
        with pytest.raises(UsageError, match=named):
            demo.write(path, rows, wrong, overwrite=True)
    with pytest.raises(UsageError, match="cannot be written"):
        demo.write(path.parent, rows, env)


def test_demos_need_no_torch():
    code = "import sys, unitybridge.demo; sys.exit('torch' in sys.modules or 'onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_vector_envs_stacked_steps_are_refused_with_the_cure(path):
    with UnityVectorEnv(FakePlayer(scenes.make("walker", arenas=3))) as env:
        obs, _ = env.reset()
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
    step = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs}
    step.update(terminated=terminated, truncated=truncated)

    with pytest.raises(UsageError, match=r"\(1, 3\), like a vector env's.*add `episode`"):
        demo.write(path, {name: [value] for name, value in step.items()}, env)
    demo.write(path, dict(step, episode=[0, 1, 2]), env)
    assert len(demo.read(path)) == 3
