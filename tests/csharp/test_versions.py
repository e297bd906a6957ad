"""Version 1.0 of the episode channel, from the first release, with today's other side."""

import json
import os
import subprocess
import sys

import pytest

from support.arena_probe import arenas_of
from support.outside import ROOT
from support.package_probe import CSharpGame
from support.raw_client import RawClient
from support.released import FIRST_RELEASE, released_source
from unitybridge import Player, UnityEnv

OLD_CLIENT = """
import json, os, sys
from unitybridge import Player, UnityVectorEnv
from unitybridge._protocol import channel

assert channel.MINOR == 0
path, args, python_path = json.loads(sys.argv[1])
os.environ["PYTHONPATH"] = python_path  # a fake build runs today's code
with UnityVectorEnv(Player(path, args=args)) as env:
    for seed in (10, 20):
        _, first = env.reset(seed=seed, options={"x": 3})
        steps = [env.step([[1.0]] * 4) for _ in range(3)]
        ends = [(terminated | truncated).tolist() for _, _, terminated, truncated, _ in steps]
        labels = steps[1][4]["final_info"]["end_label"].tolist()
        options = steps[0][0][:, 5].tolist()
        print(json.dumps([first["episode_seed"].tolist(), options, ends, labels]))
"""
OLD_PLAYER = """
import sys
from unitybridge._protocol import channel
from support.package_probe import FakeGame, scene_of

assert channel.MINOR == 0
scene = scene_of(level=int(sys.argv[2]), shows_episode=True, end_after_actions=2, label="fell")
print(FakeGame(scene).source.build(sys.argv[1]))
"""


def run_released(code, *args):
    path = os.pathsep.join(map(str, [released_source(FIRST_RELEASE), ROOT / "tests"]))
    command = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path}, text=True)


@pytest.mark.parametrize("members", ["revive", "replace"])
def test_a_client_of_1_0_plays_arenas_that_report(game_of, tmp_path, members):
    agents = [{"arena": n // 2} for n in range(4)]
    shared = {"level": 2, "shows_episode": True, "reports": True}
    arenas = [{"max_step": steps, "members": members} for steps in (2, 3)]
    game = game_of(arenas_of(arenas, *agents, **shared))
    if isinstance(game, CSharpGame):
        launch = [str(game.source.path), game.arguments]
    else:
        launch = [str(game.source.build(tmp_path / "Fake")), []]
    lines = run_released(OLD_CLIENT, json.dumps([*launch, str(ROOT / "src")])).splitlines()

    ends = [[False] * 4, [True, True, False, False], [False, False, True, True]]
    for line, seed in zip(lines, (10, 20), strict=True):
        seeds, options, seen_ends, labels = json.loads(line)
        assert sorted(seeds) == [seed, seed, seed + 2, seed + 2]
        assert (options, seen_ends, labels) == ([3] * 4, ends, ["", "", None, None])


@pytest.mark.parametrize("level", [1, 2])
def test_a_player_of_1_0_is_played(tmp_path, level):
    build = run_released(OLD_PLAYER, tmp_path / "Old", level).strip()
    player = Player(build, env={"PYTHONPATH": str(released_source(FIRST_RELEASE))})
    with RawClient(player) as client:
        assert client.heard.notes[0].minor == 0
    with UnityEnv(player) as env:
        obs, first = env.reset(seed=7, options={"x": 3})
        env.step([1.0])
        *_, last = env.step([1.0])

    assert (first["episode_seed"], obs[5]) == (7, 3)
    assert last == {"agent_name": "Probe 0", "end_reason": "ended", "end_label": "fell"}
