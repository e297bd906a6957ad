"""Python's codec and the fake's seeds against the file that the C# tests read too."""

import copy
import json
from pathlib import Path

import pytest

from unitybridge import PlayerError
from unitybridge._protocol import channel
from unitybridge.testing._package.episode import BeginOrder, Episode, Series

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text(encoding="utf-8"))


def cases(*sections):
    entries = [entry for section in sections for entry in GOLDEN[section]]
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.get("name"))


def message_of(entry):
    if entry["kind"] == "Begin":
        return channel.Begin(dict(entry["fields"]["seeds"]), entry["fields"]["options"])
    return entry["kind"] and getattr(channel, entry["kind"])(**entry["fields"])


def test_the_channel_has_the_golden_id():
    assert str(channel.CHANNEL_ID) == GOLDEN["channel"]


@cases("messages")
def test_a_message_encodes_to_its_bytes(entry):
    assert channel.encode(message_of(entry)).hex() == entry["hex"]


@cases("messages", "later_minor")
def test_bytes_decode_to_their_message(entry):
    assert channel.decode(bytes.fromhex(entry["hex"])) == message_of(entry)


@cases("messages")
def test_every_truncation_is_an_error_unless_it_leaves_a_whole_message_of_1_0(entry):
    whole = bytes.fromhex(entry["hex"])
    for length in {*range(len(whole))} - {entry.get("length_in_1.0")}:
        with pytest.raises(PlayerError, match="truncated"):
            channel.decode(whole[:length])


@cases("garbled")
def test_garbled_bytes_are_an_error(entry):
    with pytest.raises(PlayerError, match="garbled"):
        channel.decode(bytes.fromhex(entry["hex"]))


@cases("series")
def test_seeds_follow_the_golden_series(entry):
    series = Series(entry["scene_seed"], entry["place"])
    episodes = [
        series.next(channel.BeginCause.REQUESTED, BeginOrder(s, {})) for s in entry["given"]
    ]

    assert [episode.seed for episode in episodes] == entry["seeds"]


@cases("members")
def test_a_members_generator_makes_the_golden_draw(entry):
    episode = Series(0, 0).next_in(Episode(seed=entry["seed"]), "first", entry["place"])

    assert episode.random.random() == entry["double"]


def test_a_games_label_and_report_go_to_the_ends_of_that_game_alone():
    ends = [
        channel.Ended(0, 4, 0, "", True, "Pit", {"own": 1, "both": 1}),
        channel.Ended(1, 4, 0, "fell", True, "Pit"),
        channel.Ended(2, 3, 0, "", True, "Pit"),
        channel.Ended(3, 4, 0, "", True, "Pit (1)"),
    ]
    game = channel.GameEnded("Pit", 4, "won", {"both": 2})
    bodies = [*map(channel.encode, [ends[0], game, *ends[1:]]), b"\xc8"]

    assert [(end.label, end.report) for end in channel.read(bodies)] == [
        ("won", {"own": 1, "both": 1}),
        ("fell", {"both": 2}),
        ("", {}),
        ("", {}),
    ]


@cases("draws")
def test_an_episodes_generator_makes_the_golden_draws(entry):
    generator = Episode(seed=entry["seed"]).random

    assert generator.random() == entry["doubles"][0]
    for each in (copy.deepcopy(generator), generator):
        assert [each.random() for _ in entry["doubles"][1:]] == entry["doubles"][1:]
