"""RLlib's PPO on plates that each balance a ball. Each env runner launches a player of its own.

It starts Ray on this machine, or with --address joins a cluster whose nodes all have the build.
"""

import shutil

import checkpoints
import ray
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from training_run import flags, start

from unitybridge.rllib import make_config


def configure(source, *, runners, seed):
    return (
        make_config(source)
        .env_runners(num_env_runners=runners)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], free_log_std=True))
        # The batch counts steps of the whole scene, and a minibatch those of single agents.
        .training(train_batch_size_per_learner=128, minibatch_size=128, num_epochs=5)
        .training(lr=1e-3, gamma=0.95, lambda_=0.95)
        .fault_tolerance(restart_failed_env_runners=True, delay_between_env_runner_restarts_s=0)
        .debugging(seed=seed)
    )


def train_once(algorithm):
    """Print one iteration's returns, and return them with its count of transitions."""
    result = algorithm.train()
    sampled = result.get("env_runners", {})
    returns = sampled.get("module_episode_returns_mean", {})
    healthy = algorithm.env_runner_group.num_healthy_remote_workers()
    shown = ", ".join(f"{name} {mean:.2f}" for name, mean in returns.items())
    print(f"iteration {result['training_iteration']}: {healthy} runners, mean return: {shown}")
    return returns, sum(sampled.get("num_module_steps_sampled", {}).values())


def save(algorithm, saved, steps):
    """RLlib writes a folder, and the checkpoint names it only once it is whole."""
    before, out = saved.step, saved.path.parent.resolve()
    algorithm.save_to_path(out / f"rllib-{steps}")
    saved.save(steps)
    shutil.rmtree(out / f"rllib-{before}", ignore_errors=True)


if __name__ == "__main__":
    parser = checkpoints.add_flags(flags(__doc__, steps=40_000, warmup=None), every=10_000)
    parser.add_argument("--runners", type=int, default=2)
    parser.add_argument("--address", help="of a running Ray cluster")
    args = parser.parse_args()
    saved = checkpoints.Checkpoints(args)
    steps = saved.step
    config = configure(start(args, "balance"), runners=args.runners, seed=args.seed + steps)

    with ray.init(args.address or "local", include_dashboard=False):
        algorithm = config.build_algo()
        try:
            if steps:
                algorithm.restore_from_path(args.out.resolve() / f"rllib-{steps}")
            while steps < args.steps:
                returns, count = train_once(algorithm)
                steps += int(count)  # a checkpoint takes no numpy numbers
                for name, mean in returns.items() if saved.writer else ():
                    saved.writer.add_scalar(f"episode/return/{name}", mean, steps)
                if saved.is_due(steps) or steps >= args.steps:
                    save(algorithm, saved, steps)
        finally:
            saved.close()
            algorithm.stop()
