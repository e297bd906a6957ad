"""The `Collector`, TorchRL and ONNX on a `UnityGroupEnv`, each held to the env's own steps."""

import itertools

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from groups.log_check import play
from support.transcript import first_launch_fails
from support.unity_examples import GROUP_EXAMPLES, Member
from unitybridge import BridgeWarning, UnityGroupEnv
from unitybridge.testing import FakePlayer, scenes
from unitybridge.torch import Collector

STEPS = 60


def dungeon(**fields):
    return FakePlayer(GROUP_EXAMPLES["DungeonEscape"](3, **fields), seed=1)


@pytest.fixture(scope="module")
def told():
    with UnityGroupEnv(dungeon()) as env:
        told = play(env, STEPS)
    assert not all(each.obs["alive"].any(1).all() for each in told), "no group stood empty"
    return told


def after(result, slot):
    ended = result.terminated[slot] or result.truncated[slot]
    return result.info["final_obs"][slot] if ended else {k: v[slot] for k, v in result.obs.items()}


def test_the_collector_makes_a_transition_of_each_group_that_plays(told):
    with UnityGroupEnv(dungeon()) as env:
        collector = Collector(env)
        collector.reset()
        for before, result in itertools.pairwise(told):
            playing = np.flatnonzero(before.obs["alive"].any(1))
            np.testing.assert_equal(collector.obs, {k: v[playing] for k, v in before.obs.items()})
            assert collector.action_mask.shape == (len(playing), 3 * 7)

            rows = collector.step(before.actions[playing])

            assert rows.reward.tolist() == result.reward[playing].tolist()
            assert rows.terminated.tolist() == result.terminated[playing].tolist()
            assert rows.truncated.tolist() == result.truncated[playing].tolist()
            for key, column in rows.next_obs.items():
                assert column.tolist() == [after(result, slot)[key].tolist() for slot in playing]
            assert collector.steps.group_reward.sum() == result.info["group_reward"].sum()


def test_the_collector_keeps_the_masks_of_several_branches(monkeypatch):
    def forbid(self, mask):
        mask.set_action_enabled(1, self.member, False)

    monkeypatch.setattr(Member, "discrete_branches", (2, 3))
    monkeypatch.setattr(Member, "write_discrete_action_mask", forbid)
    with UnityGroupEnv(dungeon()) as env:
        collector = Collector(env)
        collector.reset()
        rows = collector.step(np.zeros((3, 3, 2), int))

    assert (~rows.action_mask.reshape(3, 3, 5)).nonzero()[:3].tolist() == [
        [0, member, 2 + member] for member in range(3)
    ]


def test_a_game_that_a_relaunch_cuts_off_makes_no_transition():
    with UnityGroupEnv(dungeon(**first_launch_fails(7)), relaunch=1) as env:
        collector = Collector(env)
        collector.reset()
        with pytest.warns(BridgeWarning, match="Relaunch 1"):
            counts = [len(collector.step(np.zeros((3, 3), int))) for _ in range(3)]

    assert counts == [3, 0, 3]


def test_torchrl_gets_the_same_steps_under_its_agents_key(told):
    pytest.importorskip("torchrl.envs")
    from tensordict.nn import TensorDictModule

    from unitybridge.torchrl import UnityTorchRLEnv

    actions = iter(torch.as_tensor(each.actions) for each in told)
    with UnityTorchRLEnv(dungeon(), groups=True) as env:
        policy = TensorDictModule(lambda: next(actions), [], [env.action_key])
        rows = env.rollout(STEPS, policy, break_when_any_done=False)

    assert env.action_key == ("agents", "action") and rows["agents"].shape == (3, STEPS, 3)
    for at, (before, result) in enumerate(itertools.pairwise(told)):
        now, then = rows[:, at], rows[:, at]["next"]
        for ours, theirs in (("members", "observation"), ("alive", "mask")):
            assert now["agents", theirs].tolist() == before.obs[ours].tolist()
            assert then["agents", theirs].tolist() == [
                after(result, s)[ours].tolist() for s in range(3)
            ]
        assert (
            then["agents", "member_reward"][..., 0].tolist()
            == result.info["member_reward"].tolist()
        )
        for key in ("reward", "terminated", "truncated"):
            assert then[key][:, 0].tolist() == getattr(result, key).tolist()


@pytest.mark.filterwarnings("ignore:reset.. came in the middle")
def test_torchrls_checker_and_collector_take_groups():
    collectors = pytest.importorskip("torchrl.collectors")
    from torchrl.envs import check_env_specs

    from unitybridge.torchrl import UnityTorchRLEnv

    with UnityTorchRLEnv(FakePlayer(scenes.make("duel", arenas=2)), groups=True) as env:
        check_env_specs(env)
        kind = getattr(collectors, "Collector", None) or collectors.SyncDataCollector
        [batch] = kind(env, None, frames_per_batch=4 * 30, total_frames=4 * 30)
        assert 1 < env.metrics()["episode/length"] <= 12

    assert batch["next", "done"].sum() >= 8 and batch["agents", "mask"].all()


def test_an_exported_policy_acts_for_each_living_member_with_its_own_memory(tmp_path):
    pytest.importorskip("onnxruntime")
    from unitybridge import onnx

    class Counter(torch.nn.Module):
        """Its action is the number of its episode's earlier decisions, up to 6."""

        def forward(self, obs, state):
            return 0 * obs[:, :1] - (torch.arange(7.0) - state).abs(), state + 1

    with UnityGroupEnv(dungeon()) as env:
        onnx.export(Counter(), env, tmp_path / "model.onnx", state=torch.zeros(1))
        policy, decisions = onnx.Policy(tmp_path / "model.onnx", env), np.zeros((3, 3), int)
        obs, info = env.reset()
        for _ in range(STEPS):
            decisions = np.where(info["joined"], 0, decisions + 1)
            actions = policy(obs, info)
            assert actions.tolist() == (decisions.clip(0, 6) * obs["alive"]).tolist()
            obs, *_, info = env.step(actions)
