"""TorchRL's collector and PPO loss on plates that each balance a ball."""

import checkpoints
import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import RewardSum, TransformedEnv
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE
from training_run import flags, start

from unitybridge.torchrl import UnityTorchRLEnv

args = checkpoints.add_flags(flags(__doc__, steps=40_000, warmup=None), every=10_000).parse_args()
saved = checkpoints.Checkpoints(args)
step = saved.step

with UnityTorchRLEnv(start(args, "balance", step), device=args.device) as unity:
    env = TransformedEnv(unity, RewardSum())
    inputs, outputs = env.observation_spec["observation"].shape[-1], env.action_spec.shape[-1]
    body = nn.Sequential(MLP(inputs, 2 * outputs, num_cells=[64, 64]), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(body, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=TanhNormal,
        return_log_prob=True,
    ).to(args.device)
    critic = ValueOperator(MLP(inputs, 1, num_cells=[64, 64])).to(args.device)
    advantage = GAE(gamma=0.95, lmbda=0.95, value_network=critic, device=args.device)
    loss = ClipPPOLoss(actor, critic, normalize_advantage=True, entropy_bonus=False)
    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)
    saved.keep(actor=actor, critic=critic, optimizer=optimizer)

    size = 128 * env.batch_size.numel()
    batches = iter(Collector(env, actor, frames_per_batch=size))
    while step < args.steps:
        batch, step = next(batches), step + size
        with torch.no_grad():
            rows = advantage(batch).reshape(-1)
        for _ in range(6):
            for part in torch.randperm(len(rows)).split(256):
                losses = loss(rows[part])
                optimizer.zero_grad()
                (losses["loss_objective"] + losses["loss_critic"]).backward()
                optimizer.step()
        returns = rows["next", "episode_reward"][rows["next", "done"]]
        print(f"mean return: {returns.mean():.2f} over {len(returns)} episodes")
        saved.log(step, env)
        if saved.is_due(step) or step >= args.steps:
            saved.save(step)
saved.close()
