"""What the load player says in each message, and what it must be answered.

The player and the loops each build it from one seed, so a loop can check what it was given.
"""

from typing import NamedTuple

import numpy as np

CONTINUOUS = 4
BRANCHES = (3, 3, 3)
ACTION_CYCLE = 7
GROUP_REWARD = -0.25
_OTHER_IDS = 40_000


class Frame(NamedTuple):
    """One behavior in one message, by agent. An agent that ends also has its next first `obs`."""

    obs: list
    reward: np.ndarray
    ended: np.ndarray
    forbidden: np.ndarray | None


class Script:
    def __init__(self, scene):
        self.scene = scene
        self.names = [f"Load{index}?team=0" for index in range(scene.behaviors)]
        every = np.arange(scene.agents * scene.behaviors)
        # On the wire these take no bytes (0), one, two and three.
        every[len(every) // 2 + 1 :] += 200
        every[len(every) * 7 // 8 + 1 :] += 20_000
        self.ids = dict(zip(self.names, every.reshape(scene.behaviors, -1), strict=True))
        floats = len(every) * sum(int(np.prod(shape)) for shape in scene.sensors)
        self.length = min(max(3_000_000 // floats, 5), 100)
        self._random = np.random.RandomState(0)  # the one generator that every numpy agrees on
        self.first = {name: self._frame(np.zeros(scene.agents, bool)) for name in self.names}
        ends = {name: self._ends() for name in self.names}
        self.cycle = [
            {name: self._frame(ends[name][index]) for name in self.names}
            for index in range(self.length)
        ]
        for frame in self.cycle[0].values() if scene.staggered else ():
            frame.reward[:] = frame.ended[:] = 0  # the second set's first decisions are among these
        self.actions = [self._action() for _ in range(ACTION_CYCLE)]

    def frames(self, replies):
        """What the player says once it has had this many replies after the first RESET."""
        return self.cycle[(replies - 1) % self.length] if replies else self.first

    def ids_after(self, name, replies):
        """The ids of the agents that decide in that message."""
        return self.ids[name] + self.scene.staggered * (replies % 2) * _OTHER_IDS

    def _ends(self):
        together = self.scene.members or 1
        rows = self.length * self.scene.agents // together
        ends = self._random.permutation(rows) < round(self.scene.ending * rows)
        return ends.reshape(self.length, -1).repeat(together, 1)

    def _frame(self, ended):
        count, random = self.scene.agents, self._random
        obs = [
            np.stack([self._picture(*shape) for _ in range(count)])
            if len(shape) == 3
            else random.randn(count, *shape).astype(np.float32)
            for shape in self.scene.sensors
        ]
        reward = np.where(random.rand(count) < 0.3, 0, random.randn(count)).astype(np.float32)
        forbidden = None
        if self.scene.masks:
            forbidden = random.rand(count, sum(BRANCHES)) < 0.3
            forbidden[:, np.cumsum(BRANCHES) - 1] = False
        return Frame(obs, reward, ended, forbidden)

    def _picture(self, channels, height, width):
        """Like a simple render: a shaded sky, a grainy floor and some boxes."""
        random = self._random
        shade = np.linspace(0.4, 1, height)[:, None] * np.linspace(0.8, 1, width)
        picture = random.randint(60, 240, (channels, 1, 1)) * shade
        picture[:, height // 2 :] += random.randint(0, 8, (height - height // 2, width))
        for top, left, high, wide in random.randint(4, height, (6, 4)):
            box = np.s_[top : top + high // 3, left : left + wide // 3]
            picture[(slice(None), *box)] = random.randint(0, 255, (channels, 1, 1)) * shade[box]
        return picture.astype(np.uint8)

    def _action(self):
        if self.scene.masks:
            shape = self.scene.agents, len(BRANCHES)
            return self._random.randint(0, min(BRANCHES), shape).astype(np.int32)
        return self._random.uniform(-1, 1, (self.scene.agents, CONTINUOUS)).astype(np.float32)
