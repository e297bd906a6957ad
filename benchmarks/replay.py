"""What does sampling 256 rows cost, as a replay memory grows?

    python benchmarks/replay.py

Times `ReplayBuffer.sample` at ten thousand and a million rows, and the usual hand-made memory: a
list of rows of tensors, sampled with `random.sample` and joined with `torch.cat`. The contestants
take turns, and each figure is the median of its rounds, in CPU time.
"""

import argparse
import random
import statistics
import time

import numpy as np
import torch
from gymnasium.spaces import Box

from unitybridge.torch import ReplayBuffer, Transitions

BATCH, OBS, ACTION = 256, 24, 4


def columns(rows):
    return {
        "obs": torch.randn(rows, OBS),
        "action": torch.randn(rows, ACTION),
        "reward": torch.randn(rows),
        "next_obs": torch.randn(rows, OBS),
        "terminated": torch.rand(rows) < 0.1,
        "truncated": torch.rand(rows) < 0.1,
    }


def buffer_of(rows):
    buffer = ReplayBuffer(rows, Box(-np.inf, np.inf, (OBS,)), Box(-1, 1, (ACTION,)), seed=0)
    buffer.extend(Transitions(**columns(rows)))
    return lambda: buffer.sample(BATCH)


def list_of(rows):
    memory = list(zip(*(column.split(1) for column in columns(rows).values()), strict=True))
    return lambda: [torch.cat(field) for field in zip(*random.sample(memory, BATCH), strict=True)]


def microseconds(sample, seconds=0.1):
    calls, start = 0, time.process_time()
    while (spent := time.process_time() - start) < seconds:
        sample()
        calls += 1
    return 1e6 * spent / calls


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument(
        "--list-rows",
        type=int,
        default=10_000,
        help="the list's length; a longer list is slower still, and a million takes gigabytes",
    )
    args = parser.parse_args()
    torch.set_num_threads(1)

    contestants = {
        "ReplayBuffer, 10,000 rows": buffer_of(10_000),
        "ReplayBuffer, 1,000,000 rows": buffer_of(1_000_000),
        f"list and torch.cat, {args.list_rows:,} rows": list_of(args.list_rows),
    }
    rounds = [[microseconds(each) for each in contestants.values()] for _ in range(args.rounds)]
    small, large, listed = costs = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for name, cost in zip(contestants, costs, strict=True):
        print(f"{name:<36}{cost:8.1f} us")
    print(f"a million / ten thousand: {large / small:.2f} (target: at most 3)")
    print(f"a million / the list:     {large / listed:.2f} (target: at most 0.2)")


if __name__ == "__main__":
    main()
