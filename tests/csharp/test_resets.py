"""One begin for each reset, with its seed and options."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pytest

from support.package_probe import scene_of, traced_scene
from unitybridge import UnityEnv
from unitybridge.testing import Episode

SCENES = [
    "a_single",
    "a3",
    "b1",
    "b2",
    "c1",
    "c2",
    "c3",
    "c4",
    "c5",
    "c7",
    "d1",
    "d3",
    "e",
    "f1",
    "g1",
]
ONE_DECISION = ("a_single", "b1", "b2", "c2", "c5")
SEEDS = [5, 6, 7, 5, 8, 6, 5]
CUT_SHORT = (2, 4)
BEGINS, STEPS, DRAW, X = 1, 2, 4, 5  # places in a frame of the probe's vector
FRAME = 6


@dataclass
class Played:
    info: dict
    frames: list
    actions: list = field(default_factory=list)
    rewards: list = field(default_factory=list)
    last_info: dict | None = None

    def story(self):
        """All but the count of begins, which no two episodes share."""
        return [np.delete(frames, BEGINS, axis=1).tolist() for frames in self.frames], self.rewards


def play(env, *, steps=100, base=0, **reset):
    observation, info = env.reset(**reset)
    played = Played(info, [observation.reshape(-1, FRAME)])
    while played.last_info is None and len(played.actions) < steps:
        played.actions.append(base + len(played.actions) + 1)
        observation, reward, terminated, truncated, info = env.step([played.actions[-1]])
        played.frames.append(observation.reshape(-1, FRAME))
        played.rewards.append(reward)
        played.last_info = info if terminated or truncated else None
    return played


def seven_resets(env, prefix, seeded):
    for number, seed in enumerate(SEEDS):
        steps = 100 if number not in CUT_SHORT else 0 if prefix in ONE_DECISION else 1
        reset = {"seed": seed, "options": {"x": seed / 2}} if seeded else {}
        yield play(env, steps=steps, base=10 * seed, **reset)


def assert_clean(played, seen, scene):
    """Nothing came before Python's first action, and nothing came between its actions."""
    *stacked, first = played.frames[0]
    assert not np.any(stacked) and first[STEPS] == 0
    assert played.info["clean_start"] and played.info["reward_before_start"] == 0
    assert [action for action, _ in itertools.groupby(seen)] == played.actions
    if played.last_info is not None:
        earned = sum(100 + action for action in seen) + scene["agents"][0]["end_reward"]
        drip = sum(entry["value"] for entry in scene["timeline"]) * (len(seen) - 1)
        assert sum(played.rewards) == earned + drip


@pytest.mark.parametrize("prefix", SCENES)
def test_seven_resets_give_seven_begins_and_seven_clean_episodes(game_of, prefix):
    game = game_of(scene := traced_scene(prefix, level=2, shows_episode=True))
    with UnityEnv(game.source) as env:
        seeded = list(seven_resets(env, prefix, seeded=True))
        assert len(game.episodes()) == 7
        plain = list(seven_resets(env, prefix, seeded=False))
        seen = game.episodes()
        assert len(game.events("environment_reset")) == 1 and game.complaints() == []

    for number, (played, actions) in enumerate(zip(seeded + plain, seen, strict=True)):
        assert_clean(played, actions, scene)
        assert (played.last_info is None) == (number % 7 in CUT_SHORT)
    for played, seed in zip(seeded, SEEDS, strict=True):
        assert played.info["episode_seed"] == seed
        assert played.frames[0][-1, DRAW] == np.float32(Episode(seed=seed).random.random())
        assert played.frames[0][-1, X] == seed / 2
    assert seeded[0].story() == seeded[3].story() == seeded[6].story()
    assert seeded[1].story() == seeded[5].story()
    assert {played.frames[0][-1, X] for played in plain} == {-1}
    assert len({played.info["episode_seed"] for played in plain}) == 7


@pytest.mark.parametrize("level", [1, 2])
def test_a_seed_decides_every_episode_after_it(game_of, level):
    game = game_of(scene_of(level=level, shows_episode=True, end_after_actions=2))
    with UnityEnv(game.source) as env:
        runs = [[play(env, seed=seed), play(env), play(env)] for seed in (1, 1, 2)]
    one, again, two = ([played.story() for played in run] for run in runs)

    assert one == again
    assert len({str(story) for story in one + two}) == 6


def test_hooks_alone_give_clean_restarts_at_the_cost_of_unplayed_begins(game_of):
    game = game_of(scene := traced_scene("f1", level=1, shows_episode=True))
    with UnityEnv(game.source) as env:
        episodes = [play(env), play(env, steps=2, options={"x": 3}), play(env, base=10)]
        seen = game.episodes()

    assert [played.frames[0][-1, X] for played in episodes] == [-1, 3, -1]
    assert_clean(episodes[2], seen[-2], scene)
    # A restart's reply must carry an action, which an ordinary Agent runs in the old episode.
    assert seen == [[1, 2, 3, 4, 5, 6], [0], [1, 2, 0], [11, 12, 13, 14, 15, 16], []]


def test_three_end_conditions_in_one_action_are_one_end_and_one_begin(game_of):
    scene = scene_of(level=2, shows_episode=True, end_after_actions=1, end_calls=3, end_reward=7)
    game = game_of(scene)
    with UnityEnv(game.source) as env:
        episodes = [play(env) for _ in range(100)]
        assert game.episodes() == [[1]] * 100 and len(game.events("hook_end")) == 100

    assert {(p.info["reward_before_start"], *p.rewards) for p in episodes} == {(0, 108)}


def test_episodes_shorter_than_the_period_each_get_their_decision(game_of):
    ends = [{"frame": frame, "op": "end", "agent": 0} for frame in (7, 9, 11, 20)]
    game = game_of(scene_of(level=2, shows_episode=True, period=5, timeline=ends))
    with UnityEnv(game.source) as env:
        for _ in ends:
            play(env)

        assert game.episodes() == [[1] * 5 + [2], [1], [1], [1] * 5 + [2] * 3]


def test_a_scene_reset_reaches_an_episode_agent_without_a_zero_action(game_of):
    game = game_of(scene := traced_scene("c2", level=2, shows_episode=True))
    with UnityEnv(game.source, scene_reset=True) as env:
        episodes = [play(env, steps=steps, seed=3) for steps in (1, 0, 1, 1)]
        seen = game.episodes()
        assert len(game.events("environment_reset")) == 4

    for played, actions in zip(episodes, seen, strict=True):
        assert_clean(played, actions, scene)


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize(
    ("parameters", "reason", "label"),
    [
        ({"max_step": 2}, "max_step", ""),
        ({"max_step": 2, "end_after_actions": 2}, "ended", ""),
        (
            {"end_after_actions": 1, "end_kind": "interrupt", "label": "結果"},
            "interrupted",
            "سقط 🤸",
        ),
    ],
)
def test_the_end_says_why_and_words_in_any_script_arrive_whole(
    game_of, level, parameters, reason, label
):
    game = game_of(scene_of(level=level, shows_episode=True, name="Рука ①", **parameters))
    with UnityEnv(game.source) as env:
        played = play(env, options={"結果": "سقط 🤸"})

    assert played.info["agent_name"] == played.last_info["agent_name"] == "Рука ①"
    assert (played.last_info["end_reason"], played.last_info["end_label"]) == (reason, label)
