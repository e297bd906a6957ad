"""The lines of docs/recipes/cleanrl.md run, in a loop that has the names which they use."""

import re
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from support.outside import ROOT
from unitybridge import UnityVectorEnv, onnx
from unitybridge.testing import Agent, FakePlayer, Scene

pytest.importorskip("onnxruntime")

PAGE = (ROOT / "docs" / "recipes" / "cleanrl.md").read_text(encoding="utf-8")
BLOCKS = [re.sub(r"(?m)^\+", "", each) for each in re.findall(r"```diff\n(.*?)```", PAGE, re.S)]


class Counter(Agent):
    """Sees its steps. After three, it ends its episode or is cut off."""

    def __init__(self, cut_off):
        super().__init__(observation_size=1, continuous_actions=1)
        self.cut_off = cut_off

    def on_episode_begin(self):
        self.steps = 0

    def collect_observations(self, sensor):
        sensor.add_observation(100 + self.steps)

    def on_action_received(self, actions):
        self.steps += 1
        self.add_reward(actions.continuous[0])
        if self.steps == 3:
            self.episode_interrupted() if self.cut_off else self.end_episode()


def test_the_port_has_the_nine_lines_that_the_page_says():
    assert "Nine lines" in PAGE
    assert len("".join(BLOCKS).splitlines()) == 9


@pytest.mark.filterwarnings("error::unitybridge.BridgeWarning")
def test_the_lines_log_the_games_returns_bootstrap_time_limits_and_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    imports, setup, on_ends, export = BLOCKS
    player, actor = FakePlayer(Scene(Counter(False), Counter(True))), nn.Linear(1, 1, bias=False)
    nn.init.ones_(actor.weight)
    names = {"gym": gymnasium, "np": np, "torch": torch, "device": "cpu", "logged": []}
    names["args"] = SimpleNamespace(env_id=player, gamma=0.5)
    names["agent"] = SimpleNamespace(actor_mean=actor, get_value=lambda obs: 8 * obs)
    bonus = names["rewards"] = torch.zeros(30, 2)
    exec(imports + setup, names)
    with names["envs"].unwrapped:
        names["envs"].reset(seed=0)
        for step in range(30):
            _, reward, _, truncations, infos = names["envs"].step(np.full((2, 1), 5.0))
            assert 0 < reward.min() <= reward.max() <= 10
            names.update(step=step, truncations=truncations, infos=infos)
            if "final_info" in infos:
                exec(on_ends + "    logged.append(info['episode'])", names)
        exec(export, names)

    assert names["logged"] == [{"r": 3, "l": 3}] * 20  # each action was clipped to 1
    assert bonus.nonzero().tolist() == [[step, 1] for step in range(2, 30, 3)]
    assert bonus[-1, 1] == pytest.approx(0.5 * 8 * 1.5 / 1.25**0.5, rel=0.05)  # 103 of 100 to 103
    with UnityVectorEnv(player) as env:
        model, (_, info) = onnx.Policy("Agent.onnx", env), env.reset()
        actions = model(np.float32([[102], [200]]), info)
    np.testing.assert_allclose(actions, [[0.5 / 1.25**0.5], [1]], atol=0.05)
