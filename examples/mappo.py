"""MAPPO: every member of a group acts by one policy, and a central critic sees them all.

    python examples/mappo.py                 # one of three must be eaten, or the door stays shut
    python examples/mappo.py --build PATH --players 4 --config trainer.yaml

The critic values the group, so a member that drops out still gets credit for what the others go on
to earn. The policy sees only its own member, so it can run in Unity: it is saved as model.onnx.
The losses are those of ppo.py.
"""

from action_head import ActionHead, log_probs, sample
from ppo import actor_loss, adam, encoder, judge, minibatches
from ppo_run import PPORun, parse, ppo_flags
from torch import nn
from torch.nn.functional import mse_loss

from unitybridge import UnityGroupEnv, UsageError
from unitybridge.torch import Collector, Rollouts


def living(places, alive):
    """The rows of the members that are alive, with one batch axis."""
    if isinstance(places, dict):
        return {key: part[alive] for key, part in places.items()}
    return places[alive]


def by_place(rows, alive):
    """The reverse, with zeros in the empty places."""
    if isinstance(rows, dict):
        return {key: by_place(part, alive) for key, part in rows.items()}
    places = rows.new_zeros(*alive.shape, *rows.shape[1:])
    places[alive] = rows
    return places


class Actor(nn.Module):
    """One member's policy."""

    def __init__(self, env, settings):
        super().__init__()
        self.encoder = encoder(env.member_observation_space, settings)
        self.head = ActionHead(settings.hidden_units, env.member_action_space)

    def forward(self, obs, action_mask=None):
        return self.head(self.encoder(obs), action_mask)

    def for_groups(self, obs, mask):
        """The same for the living members of a batch of groups."""
        alive = obs["alive"]
        mask = None if mask is None else mask.reshape(*alive.shape, -1)[alive]
        return self(living(obs["members"], alive), mask)

    def act(self, obs, mask, state):
        policy, alive = self.for_groups(obs, mask), obs["alive"]
        actions = sample(policy)
        return by_place(actions, alive), by_place(log_probs(policy, actions), alive), None


class GroupActorCritic(nn.Module):
    def __init__(self, env, settings):
        super().__init__()
        width = settings.hidden_units
        self.actor = Actor(env, settings)
        self.encoder = encoder(env.member_observation_space, settings)
        self.critic = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def update_statistics(self, obs):
        for each in (self.actor.encoder, self.encoder):
            each.update_statistics(living(obs["members"], obs["alive"]))

    def estimate(self, obs, state):
        """A group's value. It sums over the living members, so any number of them fits."""
        members = by_place(self.encoder(living(obs["members"], obs["alive"])), obs["alive"])
        return self.critic(members.mean(1)).squeeze(1)


class Learner:
    def __init__(self, env, run):
        self.run, self.device = run, run.args.device
        self.settings = run.configure(
            env, [env.behavior], slots=env.num_envs, members=env.max_members
        )
        if self.settings.memory_size:
            raise UsageError("Groups are trained without a memory. Take `memory` out of the file.")
        self.model = GroupActorCritic(env, self.settings).to(self.device)
        self.actor, self.optimizer = self.model.actor, adam(self.model)
        self.collector = Collector(env)
        self.rollouts = Rollouts(self.collector, self.actor.act, self.settings.buffer_size)

    def training(self, **more):
        parts = {"model": self.model, "optimizer": self.optimizer}
        return self.run.training(self.collector, self.actor, **parts, **more)

    def train(self):
        """Collect a rollout, learn from it unless the run is warming up, and return it."""
        rollout = self.rollouts.collect()
        self.run.count(rollout)
        if self.run.progress >= 0:
            self.learn(rollout.to(self.device), self.run.decayed(self.settings))
        return rollout

    def learn(self, rollout, settings):
        targets, advantages = judge(rollout, self.model, settings)
        self.optimizer.param_groups[0]["lr"] = settings.learning_rate
        for _ in range(settings.num_epoch):
            for rows, _ in minibatches(rollout, settings):
                batch = rollout[rows]
                alive = batch.obs["alive"]
                policy = self.actor.for_groups(batch.obs, batch.action_mask)
                actions, old_log_probs = living(batch.action, alive), batch.log_prob[alive]
                shared = advantages[rows, None].expand_as(alive)[alive]
                value = self.model.estimate(batch.obs, None)
                loss = actor_loss(policy, actions, old_log_probs, shared, settings)
                loss += 0.5 * mse_loss(value, targets[rows])
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()


def group_flags(doc):
    parser = ppo_flags(doc)
    parser.add_argument("--max-members", type=int, help="if groups grow after the first step")
    return parser


if __name__ == "__main__":
    args, config = parse(group_flags(__doc__), fake_steps=15_000)
    run = PPORun(args, config)
    options = {"max_members": args.max_members, **run.env_options}
    with UnityGroupEnv(run.players("dungeon"), **options) as env:
        learner = Learner(env, run)
        with learner.training():
            while run.progress < 1:
                learner.train()
                run.record(env)
