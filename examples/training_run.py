"""What the training examples share: their flags, a progress bar and a learning curve."""

import argparse
import functools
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
    add_game_flags(parser)
    parser.add_argument("--steps", type=int, default=steps, help="transitions to train on")
    if warmup is not None:
        parser.add_argument("--warmup", type=int, default=warmup, help="random transitions first")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="small networks gain from no more")
    parser.add_argument("--out", type=Path, default=Path("runs", Path(parser.prog).stem))
    return parser


def add_game_flags(parser):
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--build", metavar="PATH", help="train on this Unity build, not on a fake")
    where.add_argument("--editor", action="store_true", help="train in the Unity Editor")
    parser.add_argument("--arg", action="append", default=[], help="for the build: --arg=-name")
    parser.add_argument("--port", type=int, help="to listen on (the Editor's default: 5004)")
    parser.add_argument("--no-graphics", action="store_true", help="for a build without cameras")


def game(args, seed, /, **options):
    """The build or the Editor that the flags name, or None. `options` are `Player`'s."""
    if not (args.build or args.editor):
        return None
    if args.no_graphics:  # the lowest quality level lifts vSync, which caps even such a player
        options = {"quality_level": 0} | options | {"no_graphics": True}
    options["args"] = [*options.get("args", []), *args.arg]
    return Player(args.build, seed=seed, port=args.port, **options)


def start(args, scene, step=0, /, **options):
    """Seed torch, and return the game that the flags name, or else the fake scene.

    The game's seed moves with `step`, so that a resumed run does not replay its first episodes.
    """
    args.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(args.seed)
    torch.set_num_threads(args.threads)
    seed = args.seed + step
    return game(args, seed, **options) or FakePlayer(scenes.make(scene, arenas=16), seed=seed)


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
        self.random_steps = args.warmup
        self.open = {}  # by episode: the step at which it began, and its return so far
        saved = self.checkpoints.progress
        self.starts, self.ends, self.returns = saved.get("episodes", ([], [], []))

    def player(self, scene, **options):
        return start(self.args, scene, self.steps, **options)

    @property
    def total(self):
        return self.args.warmup + self.args.steps

    @functools.cached_property
    def bar(self):
        return tqdm(total=self.total, initial=min(self.checkpoints.step, self.total), unit="step")

    @property
    def progress(self):
        """Below 0 while warming up, then from 0 to 1."""
        return (self.steps - self.args.warmup) / max(1, self.args.steps)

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
            self.save()

    def save(self):
        self.checkpoints.save(self.steps, episodes=(self.starts, self.ends, self.returns))

    def close(self):
        self.bar.close()
        self.checkpoints.close()

    def report(self, random=None, trained=None):
        """Save the curve, and print two sets of returns.

        By default those are the warm-up's, and those of the last tenth of training.
        """
        self.close()
        ends, returns = np.array(self.ends), np.array(self.returns)
        if random is None:
            # By their start: those that also end within the warm-up are the short ones.
            random = returns[np.array(self.starts) <= self.random_steps]
            trained = returns[ends > self.steps - (self.steps - self.args.warmup) / 10]

        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.add_subplot(xlabel="transitions", ylabel="mean return", title=self.out.name)
        groups = np.array_split(np.arange(len(ends)), min(60, len(ends))) if len(ends) else []
        axes.plot([ends[each[-1]] for each in groups], [returns[each].mean() for each in groups])
        if len(random):
            axes.axhline(random.mean(), color="gray", linestyle="--", label="random policy")
            axes.legend()
        figure.savefig(self.out / "curve.png", dpi=120)
        print(f"saved {self.out / 'curve.png'}")
        print(f"mean return: {summary(random)} at random, {summary(trained)} trained")


def summary(returns):
    if len(returns) < 2:
        return "unknown (too few episodes ended)"
    return f"{returns.mean():.2f} +- {returns.std(ddof=1) / len(returns) ** 0.5:.2f}"
