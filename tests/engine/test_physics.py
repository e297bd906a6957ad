"""What rays find in an episode's first observation. Each begin moves a wall one further away."""

import numpy as np
import pytest

from support import engine
from unitybridge import UnityEnv

pytestmark = pytest.mark.engine


def first_observations(*args):
    """Where the wall was put, and where a 3D and a 2D ray found it."""
    seen = []
    with UnityEnv(engine.player("Walls", *args, time_scale=1), single_step=True) as env:
        for _ in range(5):
            seen.append(env.reset()[0])
            env.step([0, 0])
    return np.transpose(seen)


@pytest.mark.parametrize("old", [[], ["--old", "hide"]], ids=["moved", "replaced"])
@pytest.mark.parametrize("by", ["hooks", "agent", "arena"])
def test_a_first_observation_sees_the_physics_of_its_own_episode(by, old):
    put, in_3d, in_2d = first_observations("--by", by, *old)

    assert put.tolist() == [1.5, 2.5, 3.5, 4.5, 5.5]
    assert in_3d == pytest.approx(put, abs=1e-3)
    assert in_2d == pytest.approx(put, abs=0.02)  # Box2D gives a shape a skin


def test_what_reset_code_destroys_is_still_there_unless_it_was_deactivated():
    """The manual warns of this."""
    put, in_3d, _ = first_observations("--by", "agent", "--old", "destroy")

    assert in_3d[1:] == pytest.approx(put[:-1], abs=1e-3)
