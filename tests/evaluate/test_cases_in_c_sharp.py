"""The compiled Unity package takes a seed and options for each slot in one reset."""

import pytest

from support.package_probe import CSharpGame, scene_of
from unitybridge import UnityVectorEnv, evaluate


@pytest.mark.parametrize("level", [1, 2])
def test_cases_share_a_player_and_each_gets_its_own_seed_and_options(tmp_path, level):
    xs = [1, 1, 1, 2, 2, 2]
    cases = [
        {"seed": (at + 1) % 3, "options": {"x": x, "name": str(at)}} for at, x in enumerate(xs)
    ]
    scene = scene_of({}, {}, {}, level=level, shows_episode=True, end_after_actions=1)
    with UnityVectorEnv(CSharpGame(scene, tmp_path / "game").source) as env:
        result = evaluate(env, lambda obs, info: obs[:, 4:5] + obs[:, 5:6], cases=cases)
    draws = result.returns - 100 - xs

    assert [info["episode_seed"] for info in result.infos] == [1, 2, 0] * 2
    assert draws[:3] == pytest.approx(draws[3:], abs=1e-4) and all((draws > 0) & (draws < 1))
    assert len({info["agent_name"] for info in result.infos}) == 3 and env.stats.resets == 1
