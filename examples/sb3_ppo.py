"""Stable-Baselines3's PPO on plates that each balance a ball.

With --masks it is MaskablePPO on six dials, some of whose turns are forbidden.
"""

from gymnasium.spaces import Dict
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable import evaluation as masked
from stable_baselines3 import PPO
from stable_baselines3.common import evaluation as plain
from stable_baselines3.common.vec_env import VecMonitor
from training_run import flags, start

from unitybridge.sb3 import UnityVecEnv

parser = flags(__doc__, steps=20_000, warmup=None)
parser.add_argument("--masks", action="store_true", help="use MaskablePPO")
args = parser.parse_args()
algorithm, evaluation = (MaskablePPO, masked) if args.masks else (PPO, plain)
source = start(args, "dials" if args.masks else "balance")


def score(model):
    # On an env of its own: a reset in mid-episode makes ML-Agents run an action of zeros.
    with UnityVecEnv(source) as env:
        env.seed(args.seed + 1000)
        mean, spread = evaluation.evaluate_policy(model, VecMonitor(env), 48, deterministic=False)
    return f"{mean:.2f} +- {spread / 48**0.5:.2f}"


with UnityVecEnv(source) as env:
    policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    settings = {"n_steps": 128, "batch_size": 256, "learning_rate": 1e-3, "gamma": 0.95}
    model = algorithm(policy, VecMonitor(env), seed=args.seed, device=args.device, **settings)
    untrained = score(model)
    model.learn(args.steps)

print(f"mean return: {untrained} untrained, {score(model)} trained")
model.save(args.out / "model")
if args.masks and not args.build:
    jams, actions = (sum(log.count(kind) for log in source.logs) for kind in ("jam", "action"))
    print(f"forbidden actions: {jams} of {actions}")
