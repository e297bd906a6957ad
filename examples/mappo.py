"""MAPPO: every member of a group acts by one policy, and a central critic sees them all.

    python examples/mappo.py                 # one of three must be eaten, or the door stays shut
    python examples/mappo.py --build PATH --players 4

The critic values the group, so a member that drops out still gets credit for what the others go on
to earn. The policy sees only its own member, so it can run in Unity: it is saved as model.onnx.
"""

import numpy as np
import torch
from checkpoints import add_flags
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import nn
from torch.distributions import Categorical, Normal
from training_run import Run, flags, require

from unitybridge import UnityGroupEnv, onnx
from unitybridge.torch import Collector, Encoder, Rollouts

GAMMA, LAMBDA, CLIP = 0.97, 0.9, 0.2
LEARNING_RATE, EPOCHS, MINIBATCHES = 2e-3, 4, 2
HORIZON = 16  # transitions in a rollout, for each group
WIDTH = 64


def living(obs):
    """The observations of the members that are alive, with one batch axis."""
    members, alive = obs["members"], obs["alive"]
    if isinstance(members, dict):
        return {sensor: batch[alive] for sensor, batch in members.items()}
    return members[alive]


def by_place(rows, alive):
    """The reverse, with zeros in the empty places."""
    places = rows.new_zeros(*alive.shape, *rows.shape[1:])
    places[alive] = rows
    return places


class Actor(nn.Module):
    """One member's policy."""

    def __init__(self, env):
        super().__init__()
        space = env.member_action_space
        require(space, Discrete, MultiDiscrete, Box)
        self.shape, self.branches = space.shape, []
        if not isinstance(space, Box):
            self.branches = np.ravel(space.nvec if self.shape else space.n).tolist()
        self.encoder = Encoder(env.member_observation_space, features=WIDTH)
        self.head = nn.Linear(WIDTH, sum(self.branches) or self.shape[0])
        self.log_std = None if self.branches else nn.Parameter(torch.zeros(self.shape))
        for weights in self.head.parameters():
            nn.init.zeros_(weights)  # so that the first policy is a random one

    def forward(self, obs, action_mask=None):
        """A Normal, or a Categorical for each branch."""
        outputs = self.head(self.encoder(obs))
        if not self.branches:
            return Normal(outputs, self.log_std.exp())
        allowed = torch.as_tensor(action_mask, device=outputs.device)
        logits = outputs.masked_fill(~allowed, -1e8)
        return [Categorical(logits=branch) for branch in logits.split(self.branches, 1)]

    def choose(self, obs, mask, actions=None):
        """Draws actions, unless they are given. Returns them, log-probabilities and entropies."""
        policy = self(obs, mask)
        if not self.branches:
            actions = policy.sample() if actions is None else actions
            return actions, policy.log_prob(actions).sum(1), policy.entropy().sum(1)
        if actions is None:
            actions = torch.stack([branch.sample() for branch in policy], 1)
        picks = actions.reshape(len(actions), -1).T
        log_prob = sum(map(Categorical.log_prob, policy, picks))
        return actions.reshape(-1, *self.shape), log_prob, sum(map(Categorical.entropy, policy))

    def for_groups(self, obs, mask, actions=None):
        """The same for the living members of a batch of groups."""
        alive = obs["alive"]
        mask = None if mask is None else mask.reshape(*alive.shape, -1)[alive]
        return self.choose(living(obs), mask, None if actions is None else actions[alive])

    def act(self, obs, mask, state):
        actions, log_prob, _ = self.for_groups(obs, mask)
        return by_place(actions, obs["alive"]), by_place(log_prob, obs["alive"]), None


class Critic(nn.Module):
    """A group's value. It sums over the living members, so any number of them fits."""

    def __init__(self, env):
        super().__init__()
        self.encoder = Encoder(env.member_observation_space, features=WIDTH)
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, obs):
        members = by_place(self.encoder(living(obs)), obs["alive"])
        return self.head(members.mean(1)).squeeze(1)


class Learner:
    def __init__(self, env, run):
        self.run, self.device = run, run.args.device
        self.actor, self.critic = Actor(env).to(self.device), Critic(env).to(self.device)
        weights = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimizer = torch.optim.Adam(weights, eps=1e-5)
        self.parts = {"actor": self.actor, "critic": self.critic, "optimizer": self.optimizer}
        self.collector = Collector(env)
        self.rollouts = Rollouts(self.collector, self.actor.act, HORIZON * env.num_envs)

    def train(self):
        """Collect a rollout, learn from it unless the run is warming up, and return it."""
        rollout = self.rollouts.collect()
        self.run.count(rollout)
        if self.run.progress >= 0:
            self.optimizer.param_groups[0]["lr"] = LEARNING_RATE * max(0, 1 - self.run.progress)
            self.learn(rollout.to(self.device))
        return rollout

    def learn(self, rollout):
        with torch.no_grad():
            values, next_values = self.critic(rollout.obs), self.critic(rollout.next_obs)
        advantages = rollout.advantages(values, next_values, gamma=GAMMA, gae_lambda=LAMBDA)
        returns = values + advantages
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
        for _ in range(EPOCHS):
            for chosen in torch.randperm(len(rollout)).chunk(MINIBATCHES):
                rows = rollout[chosen]
                alive = rows.obs["alive"]
                _, log_prob, entropy = self.actor.for_groups(
                    rows.obs, rows.action_mask, rows.action
                )
                ratio = (log_prob - rows.log_prob[alive]).exp()
                shared = advantages[chosen, None].expand_as(alive)[alive]
                gain = torch.min(ratio * shared, ratio.clamp(1 - CLIP, 1 + CLIP) * shared)
                error = (self.critic(rows.obs) - returns[chosen]) ** 2
                self.optimizer.zero_grad()
                (0.5 * error.mean() - (gain + 0.01 * entropy).mean()).backward()
                nn.utils.clip_grad_norm_(self.optimizer.param_groups[0]["params"], 0.5)
                self.optimizer.step()

    def export(self, env):
        onnx.export(self.actor, env, self.run.out / "model.onnx")
        print(f"saved {self.run.out / 'model.onnx'}")


def main():
    parser = add_flags(flags(__doc__, steps=15_000, warmup=1000), every=5000)
    parser.add_argument("--players", type=int, default=1, help="run this many copies of the scene")
    parser.add_argument("--max-members", type=int, help="if groups grow after the first step")
    args = parser.parse_args()
    run = Run(args)
    with UnityGroupEnv([run.player("dungeon")] * args.players, max_members=args.max_members) as env:
        learner = Learner(env, run)
        run.checkpoints.keep(**learner.parts)
        learner.collector.reset()
        while run.progress < 1:
            learner.train()
            run.record(env)
    run.report()
    learner.export(env)


if __name__ == "__main__":
    main()
