"""PPO on any mix of image and vector sensors, with frame stacks or recurrence by flag.

    python examples/ppo.py                           # needs a camera and a vector together
    python examples/ppo.py --scene cue               # needs a memory, so this stays at chance
    python examples/ppo.py --scene cue --frames 4
    python examples/ppo.py --scene cue --recurrent

The collector starts each episode's frames and state, so this file never resets either by hand.
Actions may be continuous or discrete, but not both.
"""

import torch
from gymnasium.spaces import Box, Discrete
from torch import nn
from torch.distributions import Categorical, Independent, Normal
from training_run import Run, flags, require, start

from unitybridge import UnityVectorEnv
from unitybridge.torch import Collector, Encoder, Transitions

GAMMA, LAMBDA, CLIP, MAX_KL = 0.99, 0.95, 0.2, 0.03
LEARNING_RATE, EPOCHS, MINIBATCHES = 1e-3, 4, 4
HORIZON = 16  # steps of each agent in one rollout
WIDTH = 64

parser = flags(__doc__, steps=6000, warmup=1000)
parser.add_argument("--scene", choices=["signpost", "cue"], default="signpost", help="which fake")
parser.add_argument("--frames", type=int, default=1, help="stack this many observations")
parser.add_argument("--recurrent", action="store_true", help="give the policy a GRU")
args = parser.parse_args()


class ActorCritic(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        continuous = isinstance(action_space, Box)
        outputs = action_space.shape[0] if continuous else action_space.n
        self.encoder = Encoder(observation_space, features=WIDTH)
        self.gru = nn.GRUCell(WIDTH, WIDTH) if args.recurrent else None
        self.actor, self.critic = nn.Linear(WIDTH, outputs), nn.Linear(WIDTH, 1)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if continuous else None
        for weights in self.actor.parameters():
            nn.init.zeros_(weights)  # so that the first policy is a random one

    def forward(self, obs, mask, state, starts=None):
        """Rows go step by step, and agent by agent within a step. `starts` is (steps, agents)."""
        features = self.encoder(obs)
        if self.gru is not None and starts is None:
            features = state = self.gru(features, state)
        elif self.gru is not None:  # replay a rollout, forgetting wherever an episode began
            steps = zip(features.split(len(state)), starts, strict=True)
            features = torch.cat([state := self.gru(x, state * ~new[:, None]) for x, new in steps])

        if self.log_std is None:
            allowed = torch.as_tensor(mask, device=args.device)
            policy = Categorical(logits=self.actor(features).masked_fill(~allowed, -1e8))
        else:
            policy = Independent(Normal(self.actor(features), self.log_std.exp()), 1)
        return policy, self.critic(features).squeeze(1), state


@torch.no_grad()
def roll_out():
    """HORIZON steps of every agent, and each row's log-probability, value and advantage."""
    batches, log_probs, values, errors = [], [], [], []
    for _ in range(HORIZON):
        policy, value, state = model(collector.obs, collector.action_mask, collector.state)
        action = policy.sample()
        batch = collector.step(action, state=state)
        run.count(batch)
        batch = batch.to(args.device)
        # next_obs is the real final observation, so an episode that was cut short keeps its value.
        _, next_value, _ = model(batch.next_obs, batch.next_action_mask, state)
        errors.append(batch.reward + GAMMA * next_value * ~batch.terminated - value)
        batches.append(batch)
        log_probs.append(policy.log_prob(action))
        values.append(value)

    advantages = [0]
    for batch, error in zip(batches[::-1], errors[::-1], strict=True):
        goes_on = ~(batch.terminated | batch.truncated)
        advantages.insert(0, error + GAMMA * LAMBDA * goes_on * advantages[0])
    return Transitions.cat(batches), *map(torch.cat, (log_probs, values, advantages[:-1]))


def learn(first_state, rollout, log_probs, values, advantages):
    returns = values + advantages
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    grid = torch.arange(len(rollout)).reshape(HORIZON, -1)
    episodes = rollout.episode[grid]
    starts = episodes.diff(dim=0, prepend=episodes[:1]) != 0
    for _ in range(EPOCHS):
        # Whole agents make up a minibatch, so that a GRU gets its steps in order.
        for agents in torch.randperm(env.num_envs).chunk(MINIBATCHES):
            rows = grid[:, agents].flatten()
            batch, state = rollout[rows], first_state[agents] if args.recurrent else None
            policy, value, _ = model(batch.obs, batch.action_mask, state, starts[:, agents])
            ratio = (policy.log_prob(batch.action) - log_probs[rows]).exp()
            if (ratio - 1 - ratio.log()).mean() > MAX_KL:
                return  # the policy has moved too far for this rollout to say more
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            gain = torch.min(ratio * advantages[rows], clipped * advantages[rows])
            loss = 0.5 * (value - returns[rows]) ** 2 - gain - 0.01 * policy.entropy()
            optimizer.zero_grad()
            loss.mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()


# In the vector env's default mode, every step gives one transition for each agent, in order.
with UnityVectorEnv(start(args, args.scene), flatten_branches=True) as env:
    require(env.single_action_space, Discrete, Box)
    initial = torch.zeros(WIDTH, device=args.device) if args.recurrent else None
    collector = Collector(env, frames=args.frames, state=initial)
    model = ActorCritic(collector.observation_space, collector.action_space).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-5)
    run = Run(args)
    collector.reset()
    while run.progress < 1:
        first_state, rollout = collector.state, roll_out()
        if run.progress >= 0:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * max(0, 1 - run.progress)
            learn(first_state, *rollout)

run.report()
