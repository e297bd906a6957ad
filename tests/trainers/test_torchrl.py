"""TorchRL's collector sees every episode, through `GymWrapper` and through our own env."""

import numpy as np
import pytest

pytest.importorskip("torchrl")

import torch
from torchrl import collectors
from torchrl.envs import ActionMask, GymWrapper, StepCounter, TransformedEnv, check_env_specs

from support.agents import Countdown, Dice
from support.probe import probe_scene
from support.trainer_scenes import PICTURE, Watcher
from support.transcript import Transcript, first_launch_fails
from unitybridge import BridgeWarning, UnityEnv, UnityVectorEnv, UsageError
from unitybridge.testing import FakePlayer, Scene, scenes
from unitybridge.torchrl import UnityTorchRLEnv

Collector = getattr(collectors, "Collector", None) or collectors.SyncDataCollector
ONE_AGENT = {
    "GymWrapper": lambda player: GymWrapper(UnityEnv(player)),
    "GymWrapper of a vector": lambda player: GymWrapper(
        UnityVectorEnv(player, autoreset_mode="DISABLED")
    ),
    "ours": UnityTorchRLEnv,
}


def collect(env, steps):
    """With random actions, in two batches. The env stays open."""
    frames = steps * env.batch_size.numel()
    collector = Collector(env, None, frames_per_batch=frames // 2, total_frames=frames)
    return torch.cat([batch.clone() for batch in collector], dim=-1)


def transcript_of(batch):
    transcript = Transcript()
    for row, steps in enumerate(batch.reshape(-1, batch.shape[-1])):
        for step in steps.unbind(0):
            if row not in transcript.open:
                transcript.begin(row, step["observation"], {"clean_start": True})
            told, after = transcript.open[row], step["next"]
            assert step["observation"].tolist() == told.observations[-1]
            told.actions.append(step["action"].item())
            outcome = (after[key].item() for key in ("reward", "terminated", "truncated"))
            transcript.outcome(row, after["observation"], *outcome, {})
    return transcript


@pytest.mark.parametrize("make", ONE_AGENT.values(), ids=ONE_AGENT)
def test_a_collector_sees_episodes_1_2_3(make, fake_player):
    player = fake_player(probe_scene("a3"))

    batch = collect(make(player), 10)

    assert batch["observation"][..., 1].flatten().tolist() == [1, 1, 1, 2, 2, 2, 3, 3, 3, 4]
    assert (player.log.begins, player.log.resets) == (4, 1)
    transcript_of(batch).check([player])


@pytest.mark.parametrize("prefix", ["h2", "i2", "d3", "a"])
def test_transitions_equal_the_games_log(prefix):
    player = FakePlayer(probe_scene(prefix))
    with UnityTorchRLEnv(player) as env:
        transcript = transcript_of(collect(env, 16))
        transcript.check([player])

    assert transcript.count("terminated", "truncated") >= 2
    assert player.log.resets == 1


@pytest.mark.parametrize("prefix", ["h2", "d3"])
def test_gymwrapper_takes_arenas_that_share_a_player(prefix):
    player = FakePlayer(probe_scene(prefix))
    with UnityVectorEnv(player, autoreset_mode="DISABLED") as unity:
        transcript = transcript_of(collect(GymWrapper(unity), 16))
        transcript.check([player])

    assert transcript.count("terminated", "truncated") >= 2
    assert player.log.resets == 1


@pytest.mark.parametrize("make", ONE_AGENT.values(), ids=ONE_AGENT)
def test_the_action_reaches_the_game_exactly(make, fake_player):
    agent = Countdown(continuous_actions=2)
    env = make(fake_player(agent))

    env.step(env.reset().set("action", torch.tensor([0.25, -0.75]).expand(*env.batch_size, 2)))

    assert agent.calls == ["begin", ("act", 0.25, -0.75)]


@pytest.mark.parametrize("prefix", ["h2", "walker", "k1", "k2", "k3"])
def test_the_specs_pass_torchrls_check(prefix):
    scene = scenes.make("walker") if prefix == "walker" else probe_scene(prefix)
    with UnityTorchRLEnv([FakePlayer(scene)] * 2) as env:
        check_env_specs(env, break_when_any_done="both")


def test_a_last_observation_survives_in_a_dict_with_an_image():
    with UnityTorchRLEnv(FakePlayer(Scene(Watcher({"Eye": True}, steps=2)))) as env:
        seen = env.rollout(4, break_when_any_done=False)["next", "observation"]

    [vector] = set(seen.keys()) - {"Eye"}
    assert seen[vector].flatten().tolist() == [1, 0, 1, 0]
    assert seen["Eye"].dtype == torch.uint8
    assert seen["Eye"][0, 1].tolist() == PICTURE.tolist()


def test_masks_keep_a_random_policy_to_allowed_actions():
    player = FakePlayer(scenes.make("dials", arenas=4))
    with UnityTorchRLEnv(player, flatten_branches=True) as env:
        TransformedEnv(env, ActionMask()).rollout(12, break_when_any_done=False)

        assert (player.log.count("action"), player.log.count("jam")) == (48, 0)


def test_a_seed_applies_to_one_reset():
    with UnityTorchRLEnv(FakePlayer(Dice())) as env:

        def starts(seed):
            env.set_seed(seed)
            return env.rollout(6, break_when_any_done=False)["observation"][0, ::5, 0].tolist()

        first = starts(2**32 - 1)
        assert first[0] != first[1]
        assert starts(2**32 - 1) == first != starts(7)


def test_a_step_limit_restarts_one_player_and_leaves_the_other():
    short, long = FakePlayer(Countdown(steps=2)), FakePlayer(Countdown(steps=9))
    with UnityTorchRLEnv([short, long]) as env:
        rollout = TransformedEnv(env, StepCounter(3)).rollout(5, break_when_any_done=False)

    assert rollout["observation"][0].flatten().tolist() == [2, 1, 2, 1, 2]
    assert rollout["observation"][1].flatten().tolist() == [9, 8, 7, 9, 8]
    assert (short.log.resets, long.log.resets, long.log.begins) == (1, 1, 2)


def test_a_relaunch_is_flagged():
    player = FakePlayer(Scene(Countdown(steps=50), **first_launch_fails(3)))
    with UnityTorchRLEnv(player, relaunch=1) as env, pytest.warns(BridgeWarning):
        after = env.rollout(6, break_when_any_done=False)["next"]

    assert after["aborted"].sum() == 1
    assert np.array_equal(after["aborted"], after["truncated"])


def test_an_action_for_an_ended_row_is_refused():
    agent = Countdown(steps=1)
    with UnityTorchRLEnv(FakePlayer(agent)) as env:
        ended = env.rollout(1)[:, 0]
        with pytest.raises(UsageError, match=r"rows \[0\] have ended"):
            env.step(ended.exclude("next"))

        assert len(agent.calls) == 3
