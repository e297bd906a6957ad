"""Clone an expert's behavior from a demonstration, and export it as a model for Unity.

    python examples/clone_demo.py                 # record a scripted expert on a fake scene first
    python examples/clone_demo.py Expert.demo     # a file, or a folder of them, recorded in Unity

The network learns to give the action that the expert took for each observation. Any sensors and
actions will do. Drop the model on the agent's Behavior Parameters to run it.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from earlier_runs import set_aside
from gymnasium import spaces
from torch import nn
from tqdm import trange

from unitybridge import BridgeError, UnityEnv, demo, evaluate, onnx
from unitybridge.testing import FakePlayer, scenes
from unitybridge.torch import Encoder, ReplayBuffer


def walker(seed):
    return UnityEnv(FakePlayer(scenes.make("walker", arenas=1), seed=seed))


def expert(obs, info):
    """The walker sees its (x, y) and the goal's, and can go up, right, down or left."""
    dx, dy = obs[2:] - obs[:2]
    return int(np.argmax([dy, dx, -dy, -dx]))


def play(env, policy, episodes):
    """The transitions of some episodes, as a dict of lists."""
    played = defaultdict(list)
    for _ in range(episodes):
        obs, info = env.reset()
        done = False
        while not done:
            played["obs"].append(obs)
            played["action"].append(policy(obs, info))
            obs, reward, terminated, truncated, info = env.step(played["action"][-1])
            played["next_obs"].append(obs)
            played["reward"].append(reward)
            played["terminated"].append(terminated)
            played["truncated"].append(truncated)
            done = terminated or truncated
    return played


class Clone(nn.Module):
    """Continuous actions, and a score for each discrete choice, as `onnx.export` takes them."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.sizes = {}
        parts = action_space.values() if isinstance(action_space, spaces.Dict) else [action_space]
        for space in parts:
            if isinstance(space, spaces.Box):
                self.sizes["continuous"] = list(space.shape)
            else:
                self.sizes["discrete"] = space.nvec.tolist() if space.shape else [int(space.n)]
        sensors = observation_space
        sensors = sensors.values() if isinstance(sensors, spaces.Dict) else [sensors]
        self.normalizes = any(len(sensor.shape) < 3 for sensor in sensors)
        self.encoder = Encoder(observation_space, normalize=self.normalizes)
        self.heads = nn.ModuleDict({k: nn.Linear(128, sum(n)) for k, n in self.sizes.items()})

    def forward(self, obs):
        features = self.encoder(obs)
        return {kind: head(features) for kind, head in self.heads.items()}

    def loss(self, batch):
        total = 0
        for kind, output in self(batch.obs).items():
            action = batch.action[kind] if isinstance(batch.action, dict) else batch.action
            if kind == "continuous":
                total += nn.functional.mse_loss(output, action)
            else:
                branches = output.split(self.sizes[kind], dim=1)
                chosen = action.reshape(len(action), -1).T
                total += sum(map(nn.functional.cross_entropy, branches, chosen))
        return total


def train(recording, args):
    shapes = recording.observation_space, recording.action_space
    buffer = ReplayBuffer(len(recording), *shapes, seed=args.seed)
    buffer.extend(recording)
    clone = Clone(*shapes)
    if clone.normalizes:
        clone.encoder.update_statistics(recording.obs)
    optimizer = torch.optim.Adam(clone.parameters(), lr=1e-3)
    losses = []
    for _ in (bar := trange(args.steps, unit="batch")):
        loss = clone.loss(buffer.sample(64))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        bar.set_postfix(loss=f"{np.mean(losses[-20:]):.3f}", refresh=False)
    print(f"training loss: {losses[0]:.3f} at first, {np.mean(losses[-20:]):.3f} at last")
    return clone


def main(args):
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)  # the network is too small to gain from more
    set_aside(args.out, keep=args.demo)
    path = args.demo or args.out / "expert.demo"
    if args.demo is None:
        with walker(args.seed) as env:
            demo.write(path, play(env, expert, 300), env)

    recording = demo.read(path, action_record=args.action_record)
    print(f"{path}: {len(recording)} transitions in {len(recording.returns)} episodes")
    if not len(recording):
        raise SystemExit("There is nothing to learn from. Record for longer.")
    model = args.out / "clone.onnx"
    onnx.export(train(recording, args), recording, model)
    print(f"saved {model}")

    if args.demo is None:  # there is a scene to try the exported model on, with new episodes
        with walker(args.seed + 1) as env:
            env.action_space.seed(args.seed)
            policies = {
                "random": lambda obs, info: env.action_space.sample(),
                "expert": expert,
                "model": onnx.Policy(model, env),
            }
            for name, policy in policies.items():
                print(f"mean return, {name}: {evaluate(env, policy).mean:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("demo", nargs="?", type=Path, help="a .demo file, or a folder of them")
    parser.add_argument(
        "--action-record",
        choices=["next", "same"],
        default="next",
        help="'same' for files that Unity converted in 2019",
    )
    parser.add_argument("--steps", type=int, default=1000, help="batches to train on")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/clone_demo"))
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        main(args)
    except BridgeError as error:
        raise SystemExit(error) from None
