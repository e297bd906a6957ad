"""rllib_ppo.py on a Ray cluster of two nodes on this machine, with an env runner on each.

Halfway through, one runner is killed. RLlib starts it again, with a new player.
"""

import contextlib
import os

import psutil
import ray
from ray.cluster_utils import Cluster
from rllib_ppo import configure, train_once
from training_run import flags, start

args = flags(__doc__, steps=40_000, warmup=None).parse_args()
config = configure(start(args, "balance"), runners=2, seed=args.seed)
node = {"num_cpus": 1, "object_store_memory": 100 * 2**20}


def find_runners(algorithm):
    """Print where the runners are, and return their process ids."""
    found = algorithm.env_runner_group.foreach_env_runner(
        lambda _: (os.getpid(), ray.get_runtime_context().get_node_id()), local_env_runner=False
    )
    for pid, node_id in found:
        print(f"runner {pid} is on node {node_id[:8]}")
    return [pid for pid, _ in found]


with contextlib.ExitStack() as cleanup:
    cluster = Cluster()
    cleanup.callback(cluster.shutdown)
    cluster.add_node(include_dashboard=False, **node)
    cluster.add_node(**node)
    cleanup.enter_context(ray.init(cluster.address))
    algorithm = config.build_algo()
    cleanup.callback(algorithm.stop)
    victim, _ = find_runners(algorithm)

    steps = 0
    while steps < args.steps / 2:
        steps += train_once(algorithm)[1]

    psutil.Process(victim).kill()
    print(f"killed runner {victim}")

    while steps < args.steps or algorithm.env_runner_group.num_remote_worker_restarts() < 1:
        steps += train_once(algorithm)[1]
    find_runners(algorithm)
