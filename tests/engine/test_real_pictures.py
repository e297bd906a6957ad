"""Pictures from ML-Agents 4.0.0 on the real engine, which scrambles those that it sends raw."""

import numpy as np
import pytest

from support import engine
from support.stock import stock_env
from unitybridge import SceneError, UnityEnv, wrap

pytestmark = [pytest.mark.engine, pytest.mark.filterwarnings("ignore:.*real time")]
DRAWN = np.tensordot([40, 10, 3], np.indices((3, 4, 5)), 1) / 255
STACKED = np.concatenate([0 * DRAWN, DRAWN])


def live():
    return stock_env(engine.build_path("Sensors"), no_graphics=True)


@pytest.mark.parametrize("source", [live, lambda: engine.player("Sensors")], ids=["live", "player"])
def test_wrap_shows_each_picture_as_it_was_drawn(source):
    with wrap(source()) as env:
        env.reset()
        [(name, spec)] = env.behavior_specs.items()
        names = [sensor.name for sensor in spec.observation_specs]
        obs = dict(zip(names, env.get_steps(name)[0].obs, strict=True))

    for kind in ("raw", "png"):
        np.testing.assert_allclose(obs[kind], [DRAWN], atol=1e-6)
        np.testing.assert_allclose(obs[f"StackingSensor_size2_{kind}"], [STACKED], atol=1e-6)


def test_a_live_env_has_its_version_from_the_build():
    with UnityEnv(live()) as env:
        np.testing.assert_allclose(env.reset()[0]["raw"], DRAWN, atol=1e-6)


@pytest.mark.parametrize("stack", [1, 2])
def test_a_camera_without_graphics_is_refused(stack):
    with pytest.raises(SceneError, match=r"CameraSensor.*without graphics"):
        UnityEnv(engine.player("Cameras", "--stack", stack))
