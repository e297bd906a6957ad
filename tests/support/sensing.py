"""An agent with any sensors and actions, for the tests of demos and models."""

from collections import defaultdict

import numpy as np

from unitybridge import UnityEnv
from unitybridge.testing import Agent, FakePlayer, ImageSensor, Scene, VectorSensor

STEPS = 11  # in every episode


class Sensing(Agent):
    """Sees noise, and forbids random choices. Every other episode is interrupted.

    Attributes:
        inputs: for each decision, the tensors that Unity would give a model.
        received: the actions.
    """

    def __init__(self, sensors, continuous, branches):
        super().__init__(continuous_actions=continuous, discrete_branches=branches)
        self.sensors = sensors
        self.inputs, self.received = [], []
        self.ending = False

    def on_episode_begin(self):
        self.steps, self.ending = 0, False

    def collect_observations(self, _):
        tensors = {}
        for index, sensor in enumerate(sorted(self.sensors, key=lambda each: each.name.lower())):
            if isinstance(sensor, ImageSensor):
                value = sensor.image = self.random.integers(256, size=sensor.shape) / 255
            elif isinstance(sensor, VectorSensor):
                sensor.add_observation(value := self.random.normal(1, 2, sensor.shape))
            else:
                for row in (value := self.random.normal(size=sensor.shape)):
                    sensor.append_observation(row)
            tensors[f"obs_{index}"] = value.astype(np.float32)
        if not self.ending:
            self.inputs.append(tensors)

    def write_discrete_action_mask(self, mask):
        allowed = []
        for branch, size in enumerate(self.discrete_branches):
            draws = self.random.random(size)
            allowed += (chosen := ((draws > 0.4) | (draws == draws.max())).tolist())
            for choice in np.flatnonzero(np.logical_not(chosen)).tolist():
                mask.set_action_enabled(branch, choice, False)
        self.inputs[-1]["action_masks"] = np.array(allowed, np.float32)

    def on_action_received(self, actions):
        self.received.append(actions)
        self.add_reward(self.random.normal())
        self.steps += 1
        if self.steps == STEPS:
            self.ending = True
            self.episode_interrupted() if self.completed_episodes % 2 else self.end_episode()


def sensing_env(sensors=None, *, continuous=0, branches=(), package="3.0.0", **options):
    """An env and its agent. A whole number among the sensors is a vector of that size."""
    sensors = [
        VectorSensor(each, name=f"v{index}") if isinstance(each, int) else each
        for index, each in enumerate(sensors or [5])
    ]
    agent = Sensing(sensors, continuous, branches)
    return UnityEnv(FakePlayer(Scene(agent, package_version=package)), **options), agent


def play(env, episodes, policy=None):
    """Whole episodes, as a dict of lists. The default policy is random, within the masks."""
    played = defaultdict(list)
    env.action_space.seed(0)
    for _ in range(episodes):
        obs, info = env.reset()
        done = False
        while not done:
            action = policy(obs, info) if policy else _allowed_sample(env.action_space, info)
            row = {"obs": obs, "action": action, "action_mask": info.get("action_mask")}
            obs, row["reward"], row["terminated"], row["truncated"], info = env.step(action)
            row.update(next_obs=obs, next_action_mask=info.get("action_mask"))
            for name, value in row.items():
                if value is not None:
                    played[name].append(value)
            done = row["terminated"] or row["truncated"]
    return dict(played)


def stack(rows):
    if isinstance(rows[0], dict):
        return {key: stack([row[key] for row in rows]) for key in rows[0]}
    return np.stack(rows)


def _allowed_sample(space, info):
    if hasattr(space, "keys"):
        return {key: _allowed_sample(part, info) for key, part in space.items()}
    if space.dtype.kind == "f":
        return space.sample()
    mask = info["action_mask"].astype(np.int8)
    return space.sample(tuple(np.split(mask, np.cumsum(space.nvec)[:-1])) if space.shape else mask)
