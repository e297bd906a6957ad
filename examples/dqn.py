"""Double DQN with masks, on six branches of three that are flattened to 729 actions.

Actions always have the shape (agents,), whether they explore or not and however many agents
there are. Masks rule both what is chosen and what the target's maximum may range over.
"""

import copy

import numpy as np
import torch
from checkpoints import add_flags
from gymnasium.spaces import Discrete
from torch import nn
from training_run import Run, flags, require

from unitybridge import UnityVectorEnv
from unitybridge.torch import Collector, Encoder, ReplayBuffer, epsilon_greedy

GAMMA = 0.5

args = add_flags(flags(__doc__, steps=30_000, warmup=2000), every=5000).parse_args()
run = Run(args)

with UnityVectorEnv(run.player("dials"), flatten_branches=True) as env:
    require(env.single_action_space, Discrete)
    collector = Collector(env)
    spaces = obs_space, action_space = collector.observation_space, collector.action_space
    # A narrow last layer leaves each of the many actions few weights of its own to learn.
    online = nn.Sequential(Encoder(obs_space), nn.Linear(128, 16), nn.Linear(16, action_space.n))
    target = copy.deepcopy(online.to(args.device))
    optimizer = torch.optim.Adam(online.parameters(), lr=3e-3)
    buffer = ReplayBuffer(5e4, *spaces, masks=True, seed=args.seed, device=args.device)
    buffer = run.checkpoints.keep_buffer(buffer, args.device)
    run.checkpoints.keep(online=online, target=target, optimizer=optimizer)

    @torch.no_grad()
    def choose(obs, action_mask, epsilon):
        return epsilon_greedy(online(obs), action_space, epsilon=epsilon, action_mask=action_mask)

    def learn(batch):
        best = choose(batch.next_obs, batch.next_action_mask, epsilon=0)
        future = target(batch.next_obs).detach().gather(1, best[:, None]).squeeze(1)
        goal = batch.reward + GAMMA * future * ~batch.terminated
        estimate = online(batch.obs).gather(1, batch.action[:, None]).squeeze(1)
        optimizer.zero_grad()
        nn.functional.smooth_l1_loss(estimate, goal).backward()
        optimizer.step()
        for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.02)

    collector.reset()
    while run.progress < 1:
        epsilon = np.interp(run.progress, [0, 0.8], [1, 0.02])
        transitions = collector.step(choose(collector.obs, collector.action_mask, epsilon))
        buffer.extend(transitions)
        run.count(transitions)
        if run.progress > 0:
            learn(buffer.sample(128))
        run.record(env)

run.report()
