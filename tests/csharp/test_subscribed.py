"""The package tells Python whether the scene listens for RESET."""

import pytest

from support.package_probe import scene_of
from support.raw_client import RawClient
from unitybridge._protocol.channel import Subscribed


@pytest.mark.parametrize("subscribes", [True, False])
def test_a_subscriber_is_reported_once_with_the_first_rows(game_of, subscribes):
    game = game_of({**scene_of(level=1), "subscribes": subscribes})
    with RawClient(game.source) as client:
        assert client.heard.of(Subscribed) == [Subscribed()] * subscribes
        assert client.say(reset=True).of(Subscribed) == []
