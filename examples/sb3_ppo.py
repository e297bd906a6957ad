"""Stable-Baselines3's PPO on plates that each balance a ball.

With --masks it is MaskablePPO on six dials, some of whose turns are forbidden.
"""

import checkpoints
from gymnasium.spaces import Dict
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable import evaluation as masked
from stable_baselines3 import PPO
from stable_baselines3.common import evaluation as plain
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecMonitor
from training_run import flags, start

from unitybridge.sb3 import UnityVecEnv

parser = checkpoints.add_flags(flags(__doc__, steps=20_000, warmup=None), every=10_000)
parser.add_argument("--masks", action="store_true", help="use MaskablePPO")
args = parser.parse_args()
algorithm, evaluation = (MaskablePPO, masked) if args.masks else (PPO, plain)
saved = checkpoints.Checkpoints(args)
source = start(args, "dials" if args.masks else "balance", saved.step)


class Record(BaseCallback):
    """After each update it logs the env's metrics, and now and then it saves a checkpoint."""

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        step = self.model.num_timesteps
        saved.log(step, self.training_env)
        if saved.is_due(step) or step >= args.steps:
            saved.save(step)

    _on_training_end = _on_rollout_start


def score(model):
    # On an env of its own: a reset would cut the training episodes short.
    with UnityVecEnv(source) as env:
        env.seed(args.seed + 1000)
        mean, spread = evaluation.evaluate_policy(model, VecMonitor(env), 48, deterministic=False)
    return f"{mean:.2f} +- {spread / 48**0.5:.2f}"


with UnityVecEnv(source, episode_stats=True) as env:
    policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    settings = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.95}
    model = algorithm(policy, env, seed=args.seed + saved.step, device=args.device, **settings)
    untrained = score(model)
    saved.keep(policy=model.policy, optimizer=model.policy.optimizer)
    model.num_timesteps = saved.step
    model.learn(args.steps - saved.step, Record(), reset_num_timesteps=False)
saved.close()

print(f"mean return: {untrained} untrained, {score(model)} trained")
model.save(args.out / "model")
if args.masks and not args.build:
    jams, actions = (sum(log.count(kind) for log in source.logs) for kind in ("jam", "action"))
    print(f"forbidden actions: {jams} of {actions}")
