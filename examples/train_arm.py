"""Teach an arm to reach a target, with one action in each episode.

    python examples/train_arm.py                  # on the built-in fake scene, without Unity
    python examples/train_arm.py --build PATH     # on your build
    python examples/train_arm.py --editor         # on the Editor: run this, then press Play
    python examples/train_arm.py --export         # and write a model for the Unity package's sample

A critic learns what reward an action earns, and an actor climbs the critic. Gaussian noise on the
actions does the exploring. Any scene will do that has continuous actions and one-action episodes.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from checkpoints import Checkpoints, add_flags
from gymnasium import spaces
from matplotlib.figure import Figure
from torch import nn
from tqdm import trange
from training_run import add_game_flags, game

from unitybridge import BridgeError, UnityEnv
from unitybridge.testing import FakePlayer
from unitybridge.testing.scenes.arm import arm_scene, joint_positions
from unitybridge.torch import Encoder, ReplayBuffer

TRIALS = 200  # episodes to score a policy on
BATCH = 128

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
add_game_flags(parser)
parser.add_argument("--episodes", "--steps", type=int, default=2000, help="how many to train for")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, default=Path("runs/train_arm"), help="folder for results")
parser.add_argument(
    "--export",
    nargs="?",
    const=True,
    type=Path,
    metavar="ONNX",
    help="write the actor as a model that Unity runs (default: arm.onnx among the results)",
)
args = add_flags(parser, every=500).parse_args()
if args.episodes < 1:
    parser.error("--episodes must be at least 1")
model = args.out / "arm.onnx" if args.export is True else args.export
if model:  # before training, so that neither a wrong name nor a missing extra loses the run
    if model.suffix.lower() != ".onnx":
        parser.error("--export needs a name that ends in .onnx")
    try:
        from unitybridge.onnx import export
    except ImportError as error:
        parser.error(str(error))
checkpoints = Checkpoints(args)

torch.manual_seed(args.seed)
torch.set_num_threads(1)  # the networks are too small to gain from more
fake = not (args.build or args.editor)
seed = args.seed + checkpoints.step  # a resumed run should not replay its first episodes
player = FakePlayer(arm_scene(), seed=seed) if fake else game(args, seed)

try:
    # single_step: one action is one episode, even if the scene ends it some frames later.
    env = UnityEnv(player, single_step=True)
except BridgeError as error:
    raise SystemExit(str(error)) from None

with env:
    if not isinstance(env.action_space, spaces.Box):
        raise SystemExit(f"This needs continuous actions, and the scene has {env.action_space}.")
    joints = env.action_space.shape[0]
    buffer = ReplayBuffer(100_000, env.observation_space, env.action_space, seed=args.seed)
    buffer = checkpoints.keep_buffer(buffer)

    def play(policy):
        """One whole episode. Unity begins it once, and its reward is this action's alone."""
        obs, _ = env.reset()
        with torch.no_grad():
            action = policy(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        buffer.add(
            obs=obs,
            action=action,
            reward=reward,
            next_obs=next_obs,
            terminated=terminated,
            truncated=truncated,
        )
        return float(reward)

    actor = nn.Sequential(Encoder(env.observation_space), nn.Linear(128, joints), nn.Tanh())
    critic = nn.Sequential(
        Encoder(spaces.Tuple([env.observation_space, env.action_space])), nn.Linear(128, 1)
    )
    actor_optimizer = torch.optim.Adam(actor.parameters(), lr=5e-4)
    critic_optimizer = torch.optim.Adam(critic.parameters(), lr=3e-3)
    checkpoints.keep(
        actor=actor,
        critic=critic,
        actor_optimizer=actor_optimizer,
        critic_optimizer=critic_optimizer,
    )

    def descend(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    # Random actions first: they are the score to beat, and the critic's first lessons.
    trials = checkpoints.progress.get("trials") or [
        play(lambda _: 2 * torch.rand(joints) - 1) for _ in range(TRIALS)
    ]
    random_reward, rewards = np.mean(trials), checkpoints.progress.get("rewards", [])

    bar = trange(
        len(rewards), args.episodes, initial=len(rewards), total=args.episodes, unit="episode"
    )
    for episode in bar:
        noise = np.interp(episode, [0, args.episodes], [0.4, 0.05]) * torch.randn(joints)
        rewards.append(play(lambda obs, noise=noise: (actor(obs) + noise).clamp(-1, 1)))
        bar.set_postfix(reward=f"{np.mean(rewards[-100:]):.3f}", refresh=False)

        # Nothing follows an episode's only action, so its value is simply its reward.
        batch = buffer.sample(BATCH)
        value = critic((batch.obs, batch.action)).squeeze(1)
        descend(critic_optimizer, nn.functional.mse_loss(value, batch.reward))
        descend(actor_optimizer, -critic((batch.obs, actor(batch.obs))).mean())

        step = episode + 1
        if step % 10 == 0 or step == args.episodes:
            checkpoints.log(step, env)
        if checkpoints.is_due(step) or step == args.episodes:
            checkpoints.save(step, trials=trials, rewards=rewards)
    checkpoints.close()

    trained_reward = np.mean([play(actor) for _ in range(TRIALS)])
    stats = env.stats
    # Only a fake game can be asked. Unity begins the next episode as it ends one, hence one more.
    begins = f"{player.log.begins} begins" if fake else f"{stats.begun} first observations"

score, sign = ("miss", -1) if fake else ("reward", 1)  # the fake arm's reward is minus its miss
print(f"{stats.finished} episodes, {begins}, {stats.resets} RESET")

figure = Figure(figsize=(11 if fake else 6, 4.5), layout="constrained")
curve = figure.add_subplot(1, 2 if fake else 1, 1, xlabel="episode", ylabel=score)
window = min(50, len(rewards))
smooth = np.convolve(rewards, np.ones(window) / window, "valid")
curve.plot(np.arange(window, len(rewards) + 1), sign * smooth, label="training, with noise")
curve.axhline(sign * random_reward, color="gray", linestyle="--", label="random policy")
curve.axhline(sign * trained_reward, color="C2", linestyle=":", label="trained, without noise")
curve.set_title("Learning curve")
curve.legend()
if fake:
    reach = figure.add_subplot(1, 2, 2, aspect="equal", title="The trained arm and its targets")
    for target in buffer.sample(6).obs:
        (arm,) = reach.plot(*joint_positions(actor(target).detach()).T, "o-", linewidth=3)
        reach.plot(*target, "o", color=arm.get_color(), fillstyle="none", markersize=18)
figure.savefig(args.out / "arm.png", dpi=120)
print(f"saved {args.out / 'arm.png'}")
if model:
    export(actor, env, model)
    print(f"saved {model}; in Unity, drop it on the agent's Behavior Parameters")
print(f"mean {score}: {sign * random_reward:.3f} at random, {sign * trained_reward:.3f} trained")
