"""PPO on any mix of image and vector sensors, with frame stacks or recurrence by flag.

    python examples/ppo.py                           # needs a camera and a vector together
    python examples/ppo.py --scene cue               # needs a memory, so this stays at chance
    python examples/ppo.py --scene cue --frames 4
    python examples/ppo.py --scene cue --recurrent
    python examples/ppo.py --build PATH --players 4 --background

No player waits for another, and agents may decide at any time, come and go, or switch behavior.
One policy plays all behaviors. Actions may be continuous or discrete, but not both.
"""

import contextlib

import numpy as np
import torch
from checkpoints import add_flags
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import nn
from torch.distributions import Categorical, Independent, Normal
from torch.nn.utils.rnn import pack_sequence, pad_sequence, unpack_sequence
from training_run import Run, flags, require

from unitybridge import AgentPool
from unitybridge.torch import Collector, Encoder, Rollouts

GAMMA, LAMBDA, CLIP, MAX_KL = 0.99, 0.95, 0.2, 0.03
LEARNING_RATE, EPOCHS, MINIBATCHES = 1e-3, 4, 4
HORIZON = 16  # transitions in a rollout, for each agent that the scene starts with
WIDTH = 64

parser = add_flags(flags(__doc__, steps=6000, warmup=1000), every=2000)
parser.add_argument("--scene", choices=["signpost", "cue"], default="signpost", help="which fake")
parser.add_argument("--frames", type=int, default=1, help="stack this many observations")
parser.add_argument("--recurrent", action="store_true", help="give the policy a GRU")
parser.add_argument("--players", type=int, default=1, help="run this many copies of the scene")
parser.add_argument("--background", action="store_true", help="keep collecting while it learns")
parser.add_argument("--rollout", type=int, help="transitions for each update")
parser.add_argument("--min-rows", type=int, help="act on batches of this size, as a GPU prefers")
args = parser.parse_args()


class ActorCritic(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.shape, self.branches = action_space.shape, []
        if not isinstance(action_space, Box):
            self.branches = np.ravel(action_space.nvec if self.shape else action_space.n).tolist()
        outputs = sum(self.branches) or self.shape[0]
        self.encoder = Encoder(observation_space, features=WIDTH)
        self.gru = nn.GRU(WIDTH, WIDTH) if args.recurrent else None
        self.actor, self.critic = nn.Linear(WIDTH, outputs), nn.Linear(WIDTH, 1)
        self.log_std = None if self.branches else nn.Parameter(torch.zeros(outputs))
        for weights in self.actor.parameters():
            nn.init.zeros_(weights)  # so that the first policy is a random one

    def forward(self, obs, mask, state, lengths=None):
        """With `lengths`, the rows are that many steps of one episode after another."""
        features = self.encoder(obs)
        if self.gru is not None and lengths is None:
            features = state = self.gru(features[None], state[None])[0][0]
        elif self.gru is not None:  # each episode is replayed from the state of its first row
            episodes = pack_sequence(features.split(lengths.tolist()), enforce_sorted=False)
            outputs, _ = self.gru(episodes, state[None, lengths.cumsum(0) - lengths])
            features = torch.cat(unpack_sequence(outputs))

        if self.branches:
            allowed = torch.as_tensor(mask, device=args.device)
            branches = self.actor(features).masked_fill(~allowed, -1e8).T.split(self.branches)
            policy = Categorical(logits=pad_sequence(branches, padding_value=-1e8).permute(2, 1, 0))
        else:
            policy = Normal(self.actor(features), self.log_std.exp())
        return Independent(policy, 1), self.critic(features).squeeze(1), state

    def act(self, obs, mask, state):
        policy, _, state = self(obs, mask, state)
        action = policy.sample()
        return action.reshape(-1, *self.shape), policy.log_prob(action), state


def minibatches(rollout):
    """The rows of each. A GRU needs an episode's rows together, and otherwise they are mixed."""
    units = rollout.episode if args.recurrent else torch.arange(len(rollout))
    _, unit_of_row = units.cpu().unique_consecutive(return_inverse=True)
    batch_of_row = torch.randperm(unit_of_row[-1] + 1)[unit_of_row] % MINIBATCHES
    return [batch_of_row == batch for batch in batch_of_row.unique()]


def replay(rows):
    """What the model now makes of a rollout's rows: log-probabilities, entropies and values."""
    _, lengths = rows.episode.unique_consecutive(return_counts=True)
    policy, values, _ = model(rows.obs, rows.action_mask, rows.state, lengths)
    return policy.log_prob(rows.action.reshape(len(rows), -1)), policy.entropy(), values


def learn(rollout):
    with torch.no_grad():
        log_probs, _, values = replay(rollout)
        _, next_values, _ = model(rollout.next_obs, rollout.next_action_mask, rollout.next_state)
    advantages = rollout.advantages(values, next_values, gamma=GAMMA, gae_lambda=LAMBDA)
    returns = values + advantages
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    # With --background an older version chose some rows. This weights them, and leaves the rest.
    advantages *= (log_probs - rollout.log_prob).exp().clamp(max=2)
    for _ in range(EPOCHS):
        for rows in minibatches(rollout):
            log_prob, entropy, value = replay(rollout[rows])
            ratio = (log_prob - log_probs[rows]).exp()
            if (ratio - 1 - ratio.log()).mean() > MAX_KL:
                return  # the policy has moved too far for this rollout to say more
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            gain = torch.min(ratio * advantages[rows], clipped * advantages[rows])
            loss = 0.5 * (value - returns[rows]) ** 2 - gain - 0.01 * entropy
            optimizer.zero_grad()
            loss.mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()


run = Run(args)
with AgentPool([run.player(args.scene)] * args.players) as pool:
    initial = torch.zeros(WIDTH, device=args.device) if args.recurrent else None
    options = {"share_policy": True, "min_rows": args.min_rows}
    collector = Collector(pool, frames=args.frames, state=initial, **options)
    require(collector.action_space, Discrete, MultiDiscrete, Box)
    model = ActorCritic(collector.observation_space, collector.action_space).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-5)
    run.checkpoints.keep(model=model, optimizer=optimizer)
    rollouts = Rollouts(collector, model.act, args.rollout or HORIZON * pool.stats.begun)
    collector.reset()
    while run.progress < 1:
        rollout = rollouts.collect()
        run.count(rollout)
        if run.progress >= 0:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * max(0, 1 - run.progress)
            with rollouts.in_background() if args.background else contextlib.nullcontext():
                learn(rollout.to(args.device))
        run.record(pool)

run.report()
