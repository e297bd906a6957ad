"""What the training examples share: their flags, a progress bar and a learning curve."""

import argparse
from pathlib import Path

import numpy as np
import torch
from checkpoints import Checkpoints
from matplotlib.figure import Figure
from tqdm import tqdm

from unitybridge import Player
from unitybridge.testing import FakePlayer, scenes


def flags(doc, *, steps, warmup):
    """A parser with the common flags."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--build", metavar="PATH", help="train on this Unity build, not on a fake")
    parser.add_argument("--steps", type=int, default=steps, help="transitions to train on")
    if warmup is not None:
        parser.add_argument("--warmup", type=int, default=warmup, help="random transitions first")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="small networks gain from no more")
    parser.add_argument("--out", type=Path, default=Path("runs", Path(parser.prog).stem))
    return parser


def start(args, scene, step=0):
    """Seed torch, and return the build that the flags name, or else the fake scene.

    The game's seed moves with `step`, so that a resumed run does not replay its first episodes.
    """
    args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.threads)
    if args.build:
        return Player(args.build, seed=args.seed + step)
    return FakePlayer(scenes.make(scene, arenas=16), seed=args.seed + step)


def require(action_space, *kinds):
    if not isinstance(action_space, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise SystemExit(f"This example needs {names} actions, and the scene has {action_space}.")


class Run:
    """Adds up each episode's rewards. The first `warmup` transitions are a random policy's.

    It needs the flags of `checkpoints.add_flags` too.
    """

    def __init__(self, args):
        self.args, self.out, self.checkpoints = args, args.out, Checkpoints(args)
        self.steps = self.logged = self.checkpoints.step
        self.warmup, self.total = args.warmup, args.warmup + args.steps
        self.bar = tqdm(total=self.total, initial=min(self.steps, self.total), unit="step")
        self.open = {}  # by episode: the step at which it began, and its return so far
        saved = self.checkpoints.progress
        self.starts, self.ends, self.returns = saved.get("episodes", ([], [], []))

    def player(self, scene):
        return start(self.args, scene, self.steps)

    @property
    def progress(self):
        """Below 0 while warming up, then from 0 to 1."""
        return (self.steps - self.warmup) / max(1, self.total - self.warmup)

    def count(self, transitions):
        ended = transitions.terminated | transitions.truncated
        columns = (transitions.episode.tolist(), transitions.reward.tolist(), ended.tolist())
        for episode, reward, is_last in zip(*columns, strict=True):
            self.steps += 1
            start, earned = self.open.pop(episode, (self.steps, 0.0))
            if is_last:
                self.starts.append(start)
                self.ends.append(self.steps)
                self.returns.append(earned + reward)
            else:
                self.open[episode] = start, earned + reward
        if self.returns:
            self.bar.set_postfix_str(f"return {np.mean(self.returns[-100:]):.2f}", refresh=False)
        self.bar.update(min(self.steps, self.total) - self.bar.n)

    def record(self, env):
        """Call this between updates. Now and then, and at the end, it logs and saves."""
        done = self.progress >= 1
        if done or self.steps >= self.logged + self.total / 200:
            self.checkpoints.log(self.steps, env)
            self.logged = self.steps
        if done or self.checkpoints.is_due(self.steps):
            self.checkpoints.save(self.steps, episodes=(self.starts, self.ends, self.returns))

    def report(self):
        """Print the returns of the warm-up and of the last tenth of training; save the curve."""
        self.bar.close()
        self.checkpoints.close()
        ends, returns = np.array(self.ends), np.array(self.returns)
        # By their start: those that also end within the warm-up are the short ones.
        random = returns[np.array(self.starts) <= self.warmup]
        trained = returns[ends > self.steps - (self.steps - self.warmup) / 10]
        print(f"mean return: {summary(random)} at random, {summary(trained)} trained")

        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="transitions", ylabel="mean return", title=self.out.name)
        groups = np.array_split(np.arange(len(ends)), min(60, len(ends))) if len(ends) else []
        axes.plot([ends[each[-1]] for each in groups], [returns[each].mean() for each in groups])
        if len(random):
            axes.axhline(random.mean(), color="gray", linestyle="--", label="random policy")
            axes.legend()
        figure.savefig(self.out / "curve.png", dpi=120)
        print(f"saved {self.out / 'curve.png'}")


def summary(returns):
    if len(returns) < 2:
        return "unknown (too few episodes ended)"
    return f"{returns.mean():.2f} +- {returns.std(ddof=1) / len(returns) ** 0.5:.2f}"
