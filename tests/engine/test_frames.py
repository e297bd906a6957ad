"""How a sped-up game's frames go."""

import time

import pytest

from support import engine
from support.dotnet import read_events
from unitybridge import UnityEnv

pytestmark = pytest.mark.engine


def episode_lengths(pause):
    """The task takes three frames, so its steps tell how much game time a frame holds."""
    lengths = []
    with UnityEnv(engine.player("Seed", "--period", 5, "--between", "no", seed=1)) as env:
        for _ in range(3):
            env.reset()
            lengths.append(1)
            while not env.step([1, 1])[2] and lengths[-1] < 30:
                time.sleep(pause)
                lengths[-1] += 1
    return lengths


def test_a_slow_learner_does_not_change_the_game():
    quick = episode_lengths(pause=0)

    assert episode_lengths(pause=0.03) == quick
    assert max(quick) <= 14  # at most four frames of 17 steps, at period 5


@pytest.mark.parametrize(
    ("package", "time_scale", "v_sync"), [("yes", 20, 0), ("yes", 1, 1), ("no", 20, 1)]
)
def test_the_package_turns_vsync_off_in_a_sped_up_game(tmp_path, package, time_scale, v_sync):
    log = tmp_path / "events"
    player = engine.player("Seed", "--hooks", package, "--events", log, time_scale=time_scale)
    with UnityEnv(player, single_step=True) as env:
        for _ in range(3):
            env.reset()
            env.step([1, 1])

    assert [each["v_sync"] for each in read_events(log) if each["e"] == "action"][2] == v_sync
