"""Does a long run stay exact, and flat, while its players are killed and frozen at random?

    python benchmarks/soak.py

Plays fake builds over real gRPC through one `AgentPool` with `relaunch`. Each game logs every
action that it runs. At the end, each transition that was delivered is looked up in those logs.
A step is one agent's transition. Exits with 1 if anything does not hold.
"""

import argparse
import contextlib
import os
import random
import secrets
import statistics
import struct
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from unitybridge import AgentPool, Player, StepKind
from unitybridge.testing import Agent, FakePlayer, Scene

# pid, the agent's random tag, its count of actions before and after, action, reward, ended
TRANSITION = "<7f"
SAMPLES = 20
FLAT_MEGABYTES = 10
FLAT_DESCRIPTORS = 4


class Worker(Agent):
    observation_size = 3
    continuous_actions = 1
    folder = ""

    def awake(self):
        self.tag, self.count = secrets.randbits(24), 0
        self.diary = Path(self.folder, f"{os.getpid()}-{self.tag}.game").open("wb", buffering=0)  # noqa: SIM115

    def collect_observations(self, sensor):
        sensor.add_observation([os.getpid(), self.tag, self.count])

    def on_action_received(self, actions):
        reward, ended = self.random.integers(100), self.random.random() < 0.05
        self.count += 1
        facts = os.getpid(), self.tag, self.count - 1, self.count, actions.continuous[0]
        self.diary.write(struct.pack(TRANSITION, *facts, reward, ended))
        self.add_reward(reward)
        if ended:
            self.end_episode()


class Saboteur:
    """Kills or freezes a player at random steps, from a thread, so at any point of an exchange."""

    def __init__(self, faults, steps, seed):
        self.dice = random.Random(seed)
        self.due = sorted(self.dice.sample(range(steps), faults), reverse=True)
        self.done = Counter()
        self.struck = set()

    def consider(self, step, pid):
        if self.due and step >= self.due[-1] and (victim := self.fresh(pid)):
            self.due.pop()
            how = self.dice.choice(("kill", "suspend"))
            self.done[how] += 1
            self.struck.add(victim)
            threading.Timer(self.dice.uniform(0, 0.005), getattr(victim, how)).start()

    def fresh(self, pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return None if (victim := psutil.Process(pid)) in self.struck else victim


def holdings():
    me = psutil.Process()
    descriptors = me.num_handles() if sys.platform == "win32" else me.num_fds()
    return me.memory_info().rss / 2**20, descriptors, me.num_threads()


def play(pool, args, delivered):
    saboteur, dice = Saboteur(args.faults, args.steps, args.seed), np.random.default_rng(args.seed)
    acted, samples, step = {}, [], 0
    pool.reset()
    while step < args.steps or saboteur.due or pool.stats.relaunches < args.faults:
        [rows] = pool.recv().values()
        for episode, kind, obs, reward in zip(
            rows.episode.tolist(), rows.kind, rows.obs.tolist(), rows.reward, strict=True
        ):
            before = acted.pop(episode, None)
            if kind in (StepKind.MID, StepKind.LAST):
                (_, _, count), action = before
                ended = kind == StepKind.LAST
                delivered.write(
                    struct.pack(TRANSITION, *obs[:2], count, obs[2], action, reward, ended)
                )
                step += 1
        waiting = rows[rows.waiting]
        actions = dice.uniform(-1, 1, len(waiting))
        pairs = zip(waiting.obs.tolist(), actions, strict=True)
        acted.update(zip(waiting.episode.tolist(), pairs, strict=True))
        pool.send(waiting.episode, actions)
        if len(waiting):
            saboteur.consider(step, int(waiting.obs[0, 0]))
        if len(samples) < min(SAMPLES, SAMPLES * step // args.steps):
            samples.append(holdings())
            print(
                "{:>9,} steps {:7.1f} MB {:4} descriptors {:4} threads".format(step, *samples[-1])
            )
    return saboteur.done, samples, len(acted)


def transitions(path):
    data = path.read_bytes()
    return struct.iter_unpack(
        TRANSITION, data[: len(data) - len(data) % struct.calcsize(TRANSITION)]
    )


def judge(folder, stats, samples, still_open):
    delivered = Counter(transitions(folder / "delivered"))
    logged = {each for path in folder.glob("*.game") for each in transitions(path)}
    # Without the warm-up. Medians, since a player that is still starting has no connection yet.
    early, late = samples[SAMPLES // 4 : SAMPLES // 2], samples[-SAMPLES // 4 :]
    memory, descriptors = (
        [statistics.median(each[column] for each in part) for part in (early, late)]
        for column in (0, 1)
    )
    invented, twice = len(delivered.keys() - logged), delivered.total() - len(delivered)
    # An episode that is cut off loses its last action's outcome. On close, Unity runs zeros.
    lost = sum(bool(each[4]) for each in logged - delivered.keys())
    return {
        f"{delivered.total():,} transitions delivered, {invented} in no game's log": not invented,
        f"{twice} delivered twice": not twice,
        f"{lost} run and not delivered, for {stats.aborted} aborted and {still_open} open "
        "episodes": lost <= stats.aborted + still_open,
        "memory {:.1f} MB early, {:.1f} MB late".format(*memory): (
            memory[1] < memory[0] + FLAT_MEGABYTES
        ),
        "descriptors {:g} early, {:g} late".format(*descriptors): (
            descriptors[1] <= descriptors[0] + FLAT_DESCRIPTORS
        ),
        f"{len(psutil.Process().children())} processes left": not psutil.Process().children(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--players", type=int, default=4)
    parser.add_argument("--agents", type=int, default=4, help="in each player")
    parser.add_argument("--timeout", type=float, default=5, help="must cover a player's start")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Relaunch")
    start = time.monotonic()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fake = FakePlayer(Scene(*(Worker(folder=name) for _ in range(args.agents)), log_limit=0))
        player = Player(fake.build(folder / "Soak"))
        with (
            AgentPool([player] * args.players, relaunch=10 * args.faults) as pool,
            (folder / "delivered").open("wb") as delivered,
        ):
            player.timeout = args.timeout
            faults, samples, still_open = play(pool, args, delivered)
        verdicts = judge(folder, pool.stats, samples, still_open)

    print(
        f"{faults['kill']} kills and {faults['suspend']} hangs, "
        f"{pool.stats.relaunches} relaunches, {pool.stats.messages:,} messages, "
        f"{time.monotonic() - start:.0f} s"
    )
    for text, holds in verdicts.items():
        print("ok  " if holds else "FAIL", text)
    return int(not all(verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
