"""Deep SARSA with a replay memory, for scenes with discrete actions.

The target is the value of the action that was really taken next. The collector pairs each
transition with that action, and the buffer checks every row as it comes in.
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

GAMMA = 0.9

args = add_flags(flags(__doc__, steps=20_000, warmup=2000), every=5000).parse_args()
run = Run(args)

with UnityVectorEnv(run.player("walker"), flatten_branches=True) as env:
    require(env.single_action_space, Discrete)
    spaces = obs_space, action_space = env.single_observation_space, env.single_action_space
    q = nn.Sequential(Encoder(obs_space), nn.Linear(128, action_space.n)).to(args.device)
    target_q = copy.deepcopy(q)
    optimizer = torch.optim.Adam(q.parameters(), lr=2e-3)
    # Small, because SARSA learns the value of whichever policy filled the memory.
    buffer = ReplayBuffer(4000, *spaces, next_actions=True, seed=args.seed, device=args.device)
    buffer = run.checkpoints.keep_buffer(buffer, args.device)
    run.checkpoints.keep(q=q, target_q=target_q, optimizer=optimizer)

    @torch.no_grad()
    def policy(obs, action_mask):
        epsilon = np.interp(run.progress, [0, 0.5], [1, 0.05])
        return epsilon_greedy(q(obs), action_space, epsilon=epsilon, action_mask=action_mask)

    def value(network, obs, action):
        return network(obs).gather(1, action[:, None]).squeeze(1)

    def learn(batch):
        with torch.no_grad():
            # Only termination makes the future worthless. Truncation does not.
            future = value(target_q, batch.next_obs, batch.next_action) * ~batch.terminated
        loss = nn.functional.mse_loss(
            value(q, batch.obs, batch.action), batch.reward + GAMMA * future
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(target_q.parameters(), q.parameters(), strict=True):
            slow.data.lerp_(fast.data, 0.05)

    # An episode that is cut short takes no next action, so there the collector asks the policy.
    collector = Collector(env, sarsa_policy=policy)
    collector.reset()
    while run.progress < 1:
        transitions = collector.step(policy(collector.obs, collector.action_mask))
        buffer.extend(transitions)
        run.count(transitions)
        if run.progress > 0:
            learn(buffer.sample(128))
        run.record(env)

run.report()
