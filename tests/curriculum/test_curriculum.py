"""A curriculum changes lessons when `mlagents-learn` would, and the game gets their values."""

import gc
import io
import json
import weakref

import gymnasium
import numpy as np
import pytest

from support import engine
from support.fronts import ALL, Front
from support.parameter_agents import WindAgent, finished, wind_player
from support.reward_agents import FixedReward, fixed_rewards
from unitybridge import (
    AgentPool,
    Curriculum,
    UnityEnv,
    UnityGroupEnv,
    UnityVectorEnv,
    UsageError,
    evaluate,
)
from unitybridge.testing import FakePlayer, Scene

pytestmark = pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")


def course(*values, behavior="WindAgent", **criteria):
    """Each lesson has these criteria. A list gives each its own threshold."""
    thresholds = np.broadcast_to(criteria.pop("threshold", 0), len(values) - 1).tolist()
    ends = [{"behavior": behavior, "threshold": each, **criteria} for each in thresholds]
    lessons = zip(values, [*ends, None], strict=True)
    return {"curriculum": [{"value": v, "completion_criteria": end} for v, end in lessons]}


def play(env, steps, action=0.0):
    for _ in range(steps):
        env.step(np.full(env.action_space.shape, action))


def lessons_by_step(env, curriculum, actions):
    lessons = []
    for action in actions:
        play(env, 1, action)
        curriculum.update()
        lessons.append(env.metrics()["lesson/level"])
    return lessons


def winds(player):
    return [sum(each.rewards) for each in finished(player)]


@pytest.mark.parametrize("name", ALL)
def test_every_front_end_starts_in_the_first_lesson_and_climbs(name):
    player = wind_player(1)
    with Front(name, [player]) as front:
        block = {"wind": course(2, 3, 4, threshold=[1, 9], min_lesson_length=3), "other": 7}
        curriculum = Curriculum(front.env, block)
        for _ in range(14):
            front.play(1)
            assert curriculum.update() is False
        metrics = front.env.metrics()

    played = winds(player)
    # Unity has begun the fourth as the third ends, and a pool's loop has let it begin the fifth.
    assert played[:4] == [2] * 4 and {*played[5:]} == {3}
    assert metrics["lesson/wind"] == 1 and "lesson/other" not in metrics


@pytest.mark.parametrize("level", [0, 1, 2])
def test_require_reset_is_reported_once_and_the_reset_has_the_new_value(level):
    with UnityVectorEnv(wind_player(2, 5, level=level)) as env:
        behavior = env.behavior
        curriculum = Curriculum(env, {"wind": course(2, 3, behavior=behavior, require_reset=True)})
        assert env.reset()[0][:, 1].tolist() == [2, 2]
        play(env, 2)

        assert [curriculum.update(), curriculum.update()] == [True, False]
        assert env.reset()[0][:, 1].tolist() == [3, 3]


def test_the_mean_is_of_as_many_returns_as_the_longest_lesson_and_must_exceed_the_threshold():
    block = {"level": course(0, 1, 2, threshold=1.5, min_lesson_length=1, signal_smoothing=False)}
    block["level"]["curriculum"][1]["completion_criteria"]["min_lesson_length"] = 4
    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, block)
        env.reset()

        # The returns are 1, 1, 2, 2, 2, and then four of 2 again, since a lesson starts with none.
        lessons = lessons_by_step(env, curriculum, [0, 0, 1, 1, 1, 1, 1, 1, 1])

    assert lessons == [0, 0, 0, 0, 1, 1, 1, 1, 2]


def test_smoothing_runs_with_each_message_and_not_with_each_update():
    def lesson_after(steps, updates):
        with UnityVectorEnv(wind_player(10)) as env:
            curriculum = Curriculum(env, {"level": course(0, 1, threshold=9.5)})
            env.reset()
            play(env, steps)
            for _ in range(updates):
                curriculum.update()
            return env.metrics()["lesson/level"]

    # The return of 10 comes with step 10, and is smoothed to 7.5, 9.375 and 9.84.
    assert [lesson_after(11, updates=50), lesson_after(12, updates=1)] == [0, 1]


def test_a_lesson_that_was_passed_between_two_updates_counts_and_only_that_one():
    block = {"level": course(0, 1, 2, threshold=1.5, signal_smoothing=False)}
    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, block)
        env.reset()
        play(env, 5, action=1)
        play(env, 5, action=-1)

        assert lessons_by_step(env, curriculum, [-1, -1]) == [1, 1]


def test_a_new_lesson_of_one_parameter_clears_the_returns_for_all():
    block = {"level": course(0, 1, min_lesson_length=3), "other": course(0, 1, min_lesson_length=2)}
    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, block)
        env.reset()

        assert lessons_by_step(env, curriculum, [0] * 5) == [0, 0, 0, 0, 1]


def test_progress_passes_every_lesson_that_is_due_but_waits_for_a_minimum_length():
    block = {
        "wind": course(2, 3, 4, 5, measure="progress", threshold=[0.1, 0.2, 0.5]),
        "level": course(0, 1, measure="progress", threshold=0.1, min_lesson_length=2),
    }
    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, block)
        curriculum.update(progress=0.5)
        assert env.metrics() == {"lesson/wind": 2, "lesson/level": 0}
        assert env.reset()[0][0, 1] == 4
        play(env, 2)
        curriculum.update(progress={env.behavior: 0.5})

        assert env.metrics()["lesson/level"] == 1


@pytest.mark.parametrize("progress", [None, {}, {"Other": 0.5}, 5000, -0.1, float("nan"), "0.5"])
def test_progress_that_is_missing_or_no_share_is_refused(progress):
    with UnityEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, {"wind": course(2, 3, measure="progress")})
        with pytest.raises(UsageError, match="step / max_steps"):
            curriculum.update(progress)
        assert env.reset()[0][1] == 2


@pytest.mark.parametrize("kind", [UnityVectorEnv, UnityGroupEnv])
@pytest.mark.parametrize(("threshold", "lesson"), [(0.9, 1), (1.1, 0)])
def test_only_the_agents_own_reward_counts(kind, threshold, lesson):
    block = {"level": course(0, 1, behavior="FixedReward", threshold=threshold)}
    with kind(fixed_rewards(1, group_pay=5)) as env:
        curriculum = Curriculum(env, block)
        env.reset()

        assert lessons_by_step(env, curriculum, [0] * 6)[-1] == lesson


def test_wrappers_and_a_batch_of_single_envs_pass_the_games_own_rewards_on():
    players = [wind_player(1), wind_player(1)]
    batch = gymnasium.vector.SyncVectorEnv([lambda each=each: UnityEnv(each) for each in players])
    env = gymnasium.wrappers.vector.TransformReward(batch, lambda reward: reward * 0)
    curriculum = Curriculum(env, {"wind": course(2, 3, threshold=1, min_lesson_length=2)})
    env.reset()
    play(env, 1)
    curriculum.update()

    assert env.reset()[0][:, 1].tolist() == [3, 3]
    env.close()


def test_the_episodes_of_evaluate_do_not_count():
    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, {"wind": course(2, 3, threshold=2.5)})
        result = evaluate(env, lambda obs, info: np.ones((1, 1)), 10, progress=False)
        env.reset()
        curriculum.update()
        assert result.returns.tolist() == [3] * 10 and env.metrics() == {"lesson/wind": 0}

        play(env, 3, action=1)
        curriculum.update()
        assert env.metrics()["lesson/wind"] == 1


def test_a_team_that_others_plays_does_not_count():
    scene = Scene(FixedReward(steps=1, pay=0), FixedReward(steps=1, pay=9, team_id=1))
    others = {"FixedReward?team=1": lambda steps: np.zeros((len(steps), 1))}
    with UnityVectorEnv(FakePlayer(scene), others=others) as env:
        curriculum = Curriculum(env, {"level": course(0, 1, behavior="FixedReward", threshold=1)})
        env.reset()

        assert lessons_by_step(env, curriculum, [0] * 4) == [0] * 4


def test_a_sampler_and_numbers_that_yaml_reads_as_text_reach_the_game():
    sampler = {
        "sampler_type": "uniform",
        "sampler_parameters": {"min_value": "2e0", "max_value": 3},
    }
    with UnityVectorEnv(wind_player(*[1] * 8)) as env:
        Curriculum(env, {"wind": sampler, "drag": "1e-3"})
        obs, info = env.reset()

    assert all(obs[:, 1] >= 2) and all(obs[:, 1] <= 3) and len({*obs[:, 1]}) == 8
    assert info["parameters"]["drag"][0] == 0.001


@pytest.mark.parametrize("stop", range(1, 12))
def test_a_resumed_curriculum_goes_on_as_if_it_had_never_stopped(stop):
    block = {"level": course(0, 1, 2, threshold=0.98, min_lesson_length=3)}
    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, block)
        env.reset()
        lessons_by_step(env, curriculum, [0] * (stop - 1))
        play(env, 1)
        saved = json.dumps(curriculum.state_dict())
        curriculum.update()
        expected = lessons_by_step(env, curriculum, [0] * 8)

    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, block)
        curriculum.load_state_dict(json.loads(saved))
        assert env.reset()[1]["parameters"]["level"][0] == json.loads(saved)["lessons"]["level"]
        curriculum.update()

        assert lessons_by_step(env, curriculum, [0] * 8) == expected and expected[-1] == 2


def test_the_state_loads_as_weights_only():
    torch = pytest.importorskip("torch")
    with UnityVectorEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, {"wind": course(2, 3, threshold=9)})
        env.reset()
        play(env, 2)
    torch.save(curriculum.state_dict(), file := io.BytesIO())

    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == curriculum.state_dict()


STATE = {"format": 1, "lessons": {"wind": 1}, "smoothed": {}, "passed": [], "returns": {}}


def test_a_state_of_format_1_loads_although_a_parameter_has_been_added():
    with UnityEnv(wind_player(1)) as env:
        Curriculum(env, {"wind": course(2, 3), "level": course(5, 6)}).load_state_dict(STATE)

        assert env.reset()[1]["parameters"] == {"wind": 3, "level": 5}


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (None, "not a curriculum's state"),
        (STATE | {"format": 2}, "upgrade"),
        (STATE | {"returns": None}, "damaged"),
        (STATE | {"lessons": {"wind": 2}}, "'wind' in lesson 2"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(state, cause):
    with UnityEnv(wind_player(1)) as env:
        curriculum = Curriculum(env, {"wind": course(2, 3)})
        with pytest.raises(UsageError, match=cause):
            curriculum.load_state_dict(state)

        assert env.reset()[0][1] == 2 and env.metrics() == {"lesson/wind": 0}


def test_a_behavior_that_the_env_does_not_serve_is_refused_before_anything_is_sent():
    with UnityEnv(wind_player(1)) as env:
        with pytest.raises(UsageError, match=r"\['Wind'\], but this env serves \['WindAgent'\]"):
            Curriculum(env, {"wind": course(2, 3, behavior="Wind")})

        assert env.reset()[0][1] == 1


def test_a_pool_refuses_it_once_an_episode_has_ended_unless_progress_names_it():
    with Front("pool", [wind_player(2)]) as front:
        curriculum = Curriculum(front.env, {"wind": course(2, 3, behavior="Late")})
        curriculum.update()
        front.play(3)

        assert curriculum.update({"Late": 0}) is False
        with pytest.raises(UsageError, match="If it joins later"):
            curriculum.update(0.5)


def test_each_behavior_of_a_pool_has_its_own_returns_and_progress():
    scene = Scene(WindAgent(steps=1), FixedReward(steps=1, pay=0))
    block = {
        "paid": course(0, 1, threshold=0.5),
        "unpaid": course(0, 1, behavior="FixedReward", threshold=0.5),
        "early": course(0, 1, measure="progress", threshold=0.5),
        "late": course(0, 1, behavior="FixedReward", measure="progress", threshold=0.5),
    }
    with Front("pool", [FakePlayer(scene)]) as front:
        curriculum = Curriculum(front.env, block)
        front.play(3)
        curriculum.update({"WindAgent": 0.1, "FixedReward?team=0": 0.9})
        metrics = front.env.metrics()

    assert [metrics[f"lesson/{name}"] for name in block] == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        ("strong", "wind is 'strong'"),
        (float("inf"), "finite"),
        ({"curiculum": []}, "Did you mean curriculum?"),
        ({"curriculum": []}, "at least 1"),
        ({"curriculum": [{"value": 1}, {"value": 2}]}, "Lesson 0 would never end"),
        ({"curriculum": [{"name": "easy"}]}, "curriculum.0.value is missing"),
        ({"curriculum": [{"value": 1, "threshold": 2}]}, "threshold belongs at another level"),
        (course(1, 2, treshold=3), "treshold is unknown"),
        (course(1, 2, measure="elo"), "'reward' or 'progress'"),
        (course(1, 2, measure="progress", threshold=50), "from 0 to 1"),
        (course(1, 2, min_lesson_length=-1), "min_lesson_length is -1"),
        (course(1, 2, min_lesson_length=10**30), "min_lesson_length is 1000"),
        (course(1, {"sampler_type": "uniform", "sampler_parameters": {"mean": 2}}), "takes"),
    ],
)
def test_a_bad_block_is_refused_with_its_cause(parameter, cause):
    with pytest.raises(UsageError) as error:
        Curriculum.check({"wind": parameter})

    assert cause in str(error.value)


def test_an_env_of_another_library_is_refused():
    with pytest.raises(UsageError, match="one of unitybridge's envs"):
        Curriculum(gymnasium.make("CartPole-v1"), {})


def test_an_env_that_had_a_curriculum_is_freed_as_soon_as_both_are_dropped():
    gc.disable()
    try:
        env = AgentPool(wind_player(1))
        curriculum, pool = Curriculum(env, {"wind": course(2, 3)}), weakref.ref(env._pool)
        del env, curriculum
        assert pool() is None
    finally:
        gc.enable()


@pytest.mark.engine
def test_a_real_game_plays_each_lesson_from_its_first_episode_on():
    criteria = {"behavior": "Sensors", "threshold": 2, "min_lesson_length": 2}
    with UnityEnv(engine.player("Sensors"), blank_cameras=True) as env:
        curriculum, seen = Curriculum(env, {"p": course(5, 6, 7, **criteria)}), []
        for _ in range(6):
            seen.append(env.reset()[0]["VectorSensor_size2"][0])
            while not env.step(env.action_space.sample())[2]:
                pass
            curriculum.update()

        assert seen == [5, 5, 6, 6, 7, 7] and env.metrics()["lesson/p"] == 2
