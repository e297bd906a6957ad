"""One loop of speed.py. Each imports its own library, since stock's Python has no other.

A loop is a generator that takes a step and yields how many decisions it answered.
"""

import contextlib
import json
import os
import sys
import time

import numpy as np

SETTINGS = {"time_scale": 20, "capture_frame_rate": 60}
WARM_UP_SECONDS = 1
ACTIONS = np.random.default_rng(0).uniform(-0.1, 0.1, (4096, 2)).astype(np.float32)


def stock(build, args, quality_level):
    from mlagents_envs.environment import UnityEnvironment
    from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

    channel = EngineConfigurationChannel()
    channel.set_configuration_parameters(quality_level=quality_level, **SETTINGS)
    options = {"no_graphics": True, "additional_args": args, "side_channels": [channel]}
    return stock_loop(UnityEnvironment(build, **options))


def wrap(**game):
    import unitybridge

    return stock_loop(unitybridge.wrap(player(**game)))


def stock_loop(env):
    from mlagents_envs.base_env import ActionTuple

    with contextlib.closing(env):
        env.reset()
        [behavior] = env.behavior_specs
        while True:
            decisions = len(env.get_steps(behavior)[0])
            env.set_actions(behavior, ActionTuple(ACTIONS[:decisions]))
            env.step()
            yield decisions


def vector(**game):
    import unitybridge

    with unitybridge.UnityVectorEnv(player(**game)) as env:
        env.reset()
        while True:
            env.step(ACTIONS[: env.num_envs])
            yield env.num_envs


def episodes(**game):
    import unitybridge

    with unitybridge.UnityEnv(player(**game), single_step=True) as env:
        while True:
            env.reset()
            env.step(ACTIONS[0])
            yield 1


def player(build, **options):
    import unitybridge

    return unitybridge.Player(build, no_graphics=True, seed=0, **options, **SETTINGS)


def timed_round(loop, seconds):
    decisions, began, cpu = 0, time.perf_counter(), time.process_time()
    while not decisions or time.perf_counter() < began + seconds:
        decisions += next(loop)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    return {"rate": decisions / seconds, "cpu": cpu / decisions}


def main():
    name, game = sys.argv[1:]
    loops = {"stock": stock, "wrap": wrap, "vector": vector, "episodes": episodes}
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the stock library lets its player write there
    with contextlib.closing(loops[name](**json.loads(game))) as loop:
        next(loop)
        print(json.dumps(timed_round(loop, WARM_UP_SECONDS)), file=results)
        for line in sys.stdin:
            print(json.dumps(timed_round(loop, json.loads(line))), file=results)


if __name__ == "__main__":
    main()
