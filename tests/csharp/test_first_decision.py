"""With EpisodeHooks, no action runs between a begin and its first decision."""

import pytest

from support.package_probe import scene_of
from support.raw_client import RawClient

ON_DEMAND = {"period": 0, "request_on_begin": True, "request_on_action": True}


@pytest.mark.parametrize("delay", [0, 2])
def test_the_default_requester_plays_only_what_was_decided(game_of, delay):
    game = game_of(scene_of(level=1, period=5, end_after_actions=1, end_delay_frames=delay))
    with RawClient(game.source) as client:
        for action in (1, 2, 3):
            client.say(action=action)
            client.say()  # the terminal comes alone

        assert game.episodes() == [*([action] * (delay + 1) for action in (1, 2, 3)), []]


@pytest.mark.parametrize("deciding", [{"period": 1}, ON_DEMAND], ids=["period_1", "on_demand"])
def test_a_reset_runs_no_zero_action_and_costs_no_later_one(game_of, deciding):
    game = game_of(scene_of(level=1, **deciding))
    with RawClient(game.source) as client:
        client.say(action=1)
        client.say(reset=True)
        client.say(action=2)

        assert game.episodes() == [[1], [2]]


def test_an_agent_that_another_ends_in_the_same_step_waits_for_its_decision(game_of):
    first = {"end_after_actions": 1, "ends_group": True}
    game = game_of(scene_of(first, {}, level=1, group=0, **ON_DEMAND))
    with RawClient(game.source) as client:
        for step in range(3):
            client.say(action=step + 1)

        assert game.episodes(1) == [[]] * 4
