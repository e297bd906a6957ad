"""What is read from a real player's log."""

import pytest

from support import engine
from unitybridge import PlayerError, UnityEnv

pytestmark = pytest.mark.engine


def test_an_error_quotes_none_of_a_real_players_noise(tmp_path):
    player = engine.player("Sensors", "--fault", "quit", log_dir=tmp_path)
    with UnityEnv(player) as env, pytest.raises(PlayerError) as caught:
        env.reset()
        while True:
            env.step([0, 0])

    for noise in ("Fallback handler", "Mono path", "(Filename:", "UnloadTime", "side channel"):
        assert noise in (tmp_path / "player-1.log").read_text() and noise not in str(caught.value)


def test_a_real_games_exceptions_are_heard_of(warned):
    with UnityEnv(engine.player("Sensors", "--fault", "throw")) as env:
        env.reset()
        for _ in range(12):
            env.step([0, 0])

    [warning] = warned()
    assert "NullReferenceException" in warning and ".OnActionReceived)" in warning
    assert env.stats.exceptions == 10  # from the third action on
