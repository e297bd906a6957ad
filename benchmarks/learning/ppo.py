"""PPO on the PyTorch kit, with the networks and losses that mlagents-learn has for these settings.

Those are an actor and a critic with SiLU layers of their own, a spread that no state affects,
actions divided by 3, a ratio for each action value, and a clipped value loss. It never stops.
"""

import contextlib
import json
import math
import sys

import torch
from torch import nn

from unitybridge import AgentPool, Player
from unitybridge.torch import Collector, Rollouts

SCALE = 3


def network(inputs, outputs, width, layers, gain):
    hidden = [nn.Linear(size, width) for size in [inputs] + [width] * (layers - 1)]
    head = nn.Linear(width, outputs)
    for layer in (*hidden, head):
        nn.init.normal_(layer.weight, std=(gain if layer is head else 1) / layer.in_features**0.5)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*(part for layer in hidden for part in (layer, nn.SiLU())), head)


class Actor(nn.Module):
    def __init__(self, mean, outputs):
        super().__init__()
        self.mean, self.log_std = mean, nn.Parameter(torch.zeros(outputs))

    def forward(self, obs, action_mask, state):
        mean = self.mean(torch.from_numpy(obs))
        noise = torch.randn_like(mean)
        # The game clips its actions, so the rollout can keep the ones that were drawn.
        return (mean + noise * self.log_std.exp()) / SCALE, self.log_density(noise), None

    def log_prob(self, obs, action):
        return self.log_density((SCALE * action - self.mean(obs)) / self.log_std.exp())

    def log_density(self, noise):
        return -0.5 * noise.square() - self.log_std  # but for a constant, which a ratio cancels


def learn(rollout, actor, critic, optimizer, settings, gamma):
    epsilon, size = settings["epsilon"], settings["batch_size"]
    with torch.no_grad():
        values, next_values = critic(rollout.obs)[:, 0], critic(rollout.next_obs)[:, 0]
        log_prob = actor.log_prob(rollout.obs, rollout.action)
    # Rows that an older version chose are weighted for that, and the others get a weight of 1.
    weights = (log_prob - rollout.log_prob).exp().clamp(max=2)
    advantages = rollout.advantages(values, next_values, gamma=gamma, gae_lambda=settings["lambd"])
    scaled = (advantages - advantages.mean()) / (advantages.std() + 1e-10)
    columns = rollout.obs, rollout.action, log_prob, weights * scaled[:, None]
    columns += values[:, None], (values + advantages)[:, None]
    for _ in range(settings["num_epoch"]):
        order = torch.randperm(len(rollout))[: len(rollout) // size * size]
        batches = zip(*(column[order].split(size) for column in columns), strict=True)
        for obs, action, old_log_prob, advantage, old_value, target in batches:
            ratio = (actor.log_prob(obs, action) - old_log_prob).exp()
            gain = torch.min(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
            value = critic(obs)
            near = value.clamp(old_value - epsilon, old_value + epsilon)
            error = torch.max((value - target).square(), (near - target).square())
            entropy = actor.log_std.mean() + 0.5 * math.log(2 * math.pi * math.e)
            optimizer.zero_grad()
            (0.5 * error.mean() - gain.mean() - settings["beta"] * entropy).backward()
            optimizer.step()


def main(config, player, players, seed, background):
    settings, shape = config["hyperparameters"], config["network_settings"]
    gamma = config["reward_signals"]["extrinsic"]["gamma"]
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    with AgentPool([Player(**player, seed=seed, no_graphics=True)] * players) as pool:
        collector = Collector(pool)
        (inputs,), (outputs,) = collector.observation_space.shape, collector.action_space.shape
        layers = shape["hidden_units"], shape["num_layers"]
        actor = Actor(network(inputs, outputs, *layers, gain=0.2), outputs)
        critic = network(inputs, 1, *layers, gain=2**0.5)
        weights = [*actor.parameters(), *critic.parameters()]
        optimizer = torch.optim.Adam(weights, settings["learning_rate"], fused=True)
        rollouts = Rollouts(collector, actor, settings["buffer_size"])
        collector.reset()
        while True:
            rollout = rollouts.collect()
            with rollouts.in_background() if background else contextlib.nullcontext():
                learn(rollout, actor, critic, optimizer, settings, gamma)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
