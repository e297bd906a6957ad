"""PPO for any mix of sensors and actions. It ends with a model for Unity, and that model's score.

    python examples/ppo.py --build PATH --players 2 --config trainer.yaml
    python examples/ppo.py                           # a fake that needs a camera and a vector
    python examples/ppo.py --scene cue               # needs a memory, so this stays at chance
    python examples/ppo.py --scene cue --recurrent
    python examples/ppo.py --scene cue --frames 4    # no model, since Unity would not stack them

No player waits for another, and agents may decide at any time, come and go, or switch behavior.
One policy plays all behaviors. The settings and the actor's loss are those of mlagents-learn's PPO.
"""

import contextlib
import dataclasses

import torch
from action_head import ActionHead, entropy, log_probs, sample
from gymnasium.spaces import Dict
from ppo_run import PPORun, parse, ppo_flags
from torch import nn
from torch.nn.functional import mse_loss
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

from unitybridge import AgentPool
from unitybridge.torch import Collector, Encoder, Rollouts


def encoder(space, settings):
    """On vectors alone, tanh learns in fewer steps. With a camera, ReLU does."""
    sensors = space.values() if isinstance(space, Dict) else [space]
    return Encoder(
        space,
        features=settings.hidden_units,
        layers=settings.num_layers,
        activation="tanh" if all(len(sensor.shape) == 1 for sensor in sensors) else "relu",
        normalize=settings.normalize,
    )


class ActorCritic(nn.Module):
    def __init__(self, observation_space, action_space, settings):
        super().__init__()
        width, memory = settings.hidden_units, settings.memory_size // 2  # each of h and c
        self.encoder = encoder(observation_space, settings)
        self.lstm = nn.LSTM(width, memory) if memory else None
        self.actor = ActionHead(memory or width, action_space)
        self.own = None if settings.shared_critic else encoder(observation_space, settings)
        self.critic = nn.Linear((memory or width) if self.own is None else width + memory, 1)

    def features(self, obs, state, lengths=None):
        """With `lengths`, the rows are that many steps of one sequence after another."""
        features = self.encoder(obs)
        if self.lstm is None:
            return features, None
        if lengths is None:
            _, (h, c) = self.lstm(features[None], (state[0][None], state[1][None]))
            return h[0], (h[0], c[0])
        sequences = pack_sequence(features.split(lengths.tolist()), enforce_sorted=False)
        firsts = lengths.cumsum(0) - lengths  # each is replayed from the state of its first row
        outputs, _ = self.lstm(sequences, (state[0][None, firsts], state[1][None, firsts]))
        return torch.cat(unpack_sequence(outputs)), None

    def value(self, obs, features):
        """A critic with an encoder of its own reads the actor's memory, but does not train it."""
        if self.own is not None:
            own = self.own(obs)
            features = own if self.lstm is None else torch.cat([own, features.detach()], 1)
        return self.critic(features).squeeze(1)

    def update_statistics(self, obs):
        for each in filter(None, (self.encoder, self.own)):
            each.update_statistics(obs)

    def estimate(self, obs, state):
        reads_actor = self.own is None or self.lstm is not None
        return self.value(obs, self.features(obs, state)[0] if reads_actor else None)

    def act(self, obs, mask, state):
        features, state = self.features(obs, state)
        policy = self.actor(features, mask)
        actions = sample(policy)
        return actions, log_probs(policy, actions), state

    def forward(self, obs, state=None, action_mask=None):
        """What Unity runs."""
        features, state = self.features(obs, state)
        policy = self.actor(features, action_mask)
        return policy if state is None else (policy, state)


@torch.no_grad()
def judge(rollout, model, settings):
    """The critic's target for each row, and the row's advantage."""
    if settings.normalize:
        model.update_statistics(rollout.obs)
    chunks = [rollout[rows] for rows in torch.arange(len(rollout)).split(1024)]  # to spare memory
    values = torch.cat([model.estimate(rows.obs, rows.state) for rows in chunks])
    next_values = torch.cat([model.estimate(rows.next_obs, rows.next_state) for rows in chunks])
    # Where the count of steps starts again, the sum stops and the critic's estimate takes over.
    step, reward = rollout.step % settings.time_horizon, settings.strength * rollout.reward
    cut = dataclasses.replace(rollout, step=step, reward=reward)
    advantages = cut.advantages(
        values, next_values, gamma=settings.gamma, gae_lambda=settings.lambd
    )
    scaled = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    return values + advantages, scaled


def minibatches(rollout, settings):
    """The rows of each, and the lengths of its sequences. Without a memory, each row is one."""
    starts = rollout.step.cpu() % (settings.sequence_length if settings.memory_size else 1) == 0
    starts[1:] |= rollout.episode.cpu().diff() != 0
    sequence = starts.cumsum(0)
    count = max(1, len(rollout) // settings.batch_size)
    batch_of_row = torch.randperm(sequence[-1] + 1)[sequence] % count
    for batch in batch_of_row.unique():
        rows = (batch_of_row == batch).nonzero()[:, 0]
        yield rows, sequence[rows].unique_consecutive(return_counts=True)[1]


def actor_loss(policy, actions, old_log_probs, advantages, settings):
    """Each action value has a ratio of its own, so that many of them do not slow the learning."""
    ratios = (log_probs(policy, actions) - old_log_probs).exp()
    clipped = ratios.clamp(1 - settings.epsilon, 1 + settings.epsilon)
    gains = torch.min(ratios * advantages[:, None], clipped * advantages[:, None])
    return -gains.mean() - settings.beta * entropy(policy)


def learn(rollout, model, optimizer, settings):
    targets, advantages = judge(rollout, model, settings)
    optimizer.param_groups[0]["lr"] = settings.learning_rate
    for _ in range(settings.num_epoch):
        for rows, lengths in minibatches(rollout, settings):
            batch = rollout[rows]
            features, _ = model.features(batch.obs, batch.state, lengths)
            policy = model.actor(features, batch.action_mask)
            value = model.value(batch.obs, features)
            loss = actor_loss(policy, batch.action, batch.log_prob, advantages[rows], settings)
            loss += 0.5 * mse_loss(value, targets[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def adam(model):
    return torch.optim.Adam(model.parameters(), fused=torch.__version__ >= "2.4")


if __name__ == "__main__":
    parser = ppo_flags(__doc__)
    add = parser.add_argument
    add("--scene", choices=["signpost", "cue"], default="signpost", help="which fake")
    add("--frames", type=int, default=1, help="stack this many observations")
    add("--recurrent", action="store_true", help="give the policy an LSTM")
    add("--background", action="store_true", help="keep collecting while it learns")
    add("--min-rows", type=int, help="act on batches of this size, as a GPU prefers")
    args, config = parse(parser, fake_steps=6000)
    if args.frames > 1:
        args.export = None
    run = PPORun(args, config)

    with AgentPool(run.players(args.scene), **run.env_options) as pool:
        settings = run.configure(pool, pool.behaviors, slots=pool.stats.begun)
        if args.recurrent and not settings.memory_size:
            settings = dataclasses.replace(settings, memory_size=128)
        zeros = torch.zeros(settings.memory_size // 2, device=args.device)
        state = (zeros, zeros) if settings.memory_size else None
        options = {"frames": args.frames, "min_rows": args.min_rows}
        collector = Collector(pool, state=state, share_policy=True, **options)
        model = ActorCritic(collector.observation_space, collector.action_space, settings)
        optimizer = adam(model.to(args.device))
        rollouts = Rollouts(collector, model.act, settings.buffer_size)
        background = args.background or settings.threaded

        with run.training(collector, model, state, model=model, optimizer=optimizer):
            while run.progress < 1:
                rollout = rollouts.collect()
                run.count(rollout)
                if run.progress >= 0:
                    with rollouts.in_background() if background else contextlib.nullcontext():
                        learn(rollout.to(args.device), model, optimizer, run.decayed(settings))
                run.record(pool)
