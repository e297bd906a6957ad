"""The balance scene with a stopwatch. Every figure is taken in the game, whoever trains it."""

import json
import os
import time
from pathlib import Path
from typing import NamedTuple

from unitybridge.testing import Scene, scenes

ARENAS, FRAME_SECONDS = 12, 0.0025
BEHAVIOR = "Balancer"
FOLDER = "UNITYBRIDGE_BENCHMARK_FOLDER"  # the variable that tells the players where to write
FRAMES_PER_LINE = 10


class Line(NamedTuple):
    """What one player has done since its previous line."""

    start: float
    end: float
    steps: int
    waited: float
    cpu: float
    returns: list[float]


class TimedBalancer(type(scenes.make("balance").agents[0])):
    behavior_name = BEHAVIOR
    earned = None

    def on_episode_begin(self):
        if self.earned is not None:
            self.scene.returns.append(self.earned)
        self.earned = None
        super().on_episode_begin()

    def add_reward(self, reward):
        self.earned = (self.earned or 0.0) + reward
        super().add_reward(reward)

    def collect_observations(self, sensor):
        super().collect_observations(sensor)
        self.scene.asked = off_cpu()

    def on_action_received(self, actions):
        self.scene.answered()
        super().on_action_received(actions)


class TimedBalance(Scene):
    frame_seconds, log_limit = FRAME_SECONDS, 0
    fixed_updates_per_frame = 1  # whichever frame rate a trainer asks for

    def __init__(self):
        super().__init__(*(TimedBalancer() for _ in range(ARENAS)))

    def awake(self):
        self.file = open(Path(os.environ[FOLDER], f"{os.getpid()}.jsonl"), "w", buffering=1)  # noqa: SIM115
        self.began = self.asked = None
        self.steps, self.waited, self.returns = 0, 0.0, []

    def answered(self):
        """A player waits from a frame's last observation to its first action, less its own work."""
        if self.began is None:
            self.began, self.cpu = time.time(), time.process_time()
        elif self.steps % ARENAS == 0:
            self.waited += off_cpu() - self.asked
        self.steps += 1

    def update(self):
        if self.began is not None and self.frame % FRAMES_PER_LINE == 0:
            assert self.steps <= ARENAS * FRAMES_PER_LINE, "each step must pay for a frame"
            now, cpu = time.time(), time.process_time()
            line = Line(self.began, now, self.steps, self.waited, cpu - self.cpu, self.returns)
            print(json.dumps(line), file=self.file)
            self.began, self.cpu, self.steps, self.waited, self.returns = now, cpu, 0, 0.0, []


def off_cpu():
    """A clock that runs only while this thread does not."""
    return time.perf_counter() - time.thread_time()
