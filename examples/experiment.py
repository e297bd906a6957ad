"""A whole experiment: Q-learning with a curriculum, a log, fixed cases, a video and --resume.

A hopper crosses a river on stepping stones, and earns something only on the far bank. With
`--lessons 12` it starts at the full width, and never gets there. Each line that is there for the
experiment, and not for the algorithm, says so in its comment. It needs the `video` extra too.
"""

import argparse
from pathlib import Path

import numpy as np
from earlier_runs import set_aside
from gymnasium.wrappers import RecordVideo
from torch.utils.tensorboard import SummaryWriter

from unitybridge import UnityEnv, UnityVectorEnv, evaluate
from unitybridge.testing import FakePlayer, scenes

GAMMA, RATE, PASS_MARK, EVERY = 0.9, 0.5, 0.8, 25
CASES = [{"seed": seed, "options": {"rows": rows}} for rows in (4, 8, 12) for seed in (1, 2)]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600, help="of all eight hoppers at once")
parser.add_argument("--lessons", type=int, nargs="+", default=[2, 4, 6, 8, 10, 12], help="widths")
parser.add_argument("--out", type=Path, default=Path("runs/experiment"))
parser.add_argument("--logdir", type=Path, help="for TensorBoard (default: --out)")
parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in --out")
args = parser.parse_args()
args.out.mkdir(parents=True, exist_ok=True)

q, lesson, done = np.zeros((13, 3)), 0, 0
if args.resume and (args.out / "checkpoint.npz").exists():  # resume
    q, lesson, done = (each[()] for each in np.load(args.out / "checkpoint.npz").values())  # resume
else:
    set_aside(args.out, args.logdir)
random = np.random.default_rng(done)


def state(obs):
    return obs["VectorSensor_size1"][..., 0].astype(int)


def policy(obs, info):
    """Greedy. It explores by breaking ties at random."""
    values = q[state(obs)]
    return (values + 1e-9 * random.random(values.shape)).argmax(-1)


log = SummaryWriter(args.logdir or args.out, purge_step=done + 1)  # log
with UnityVectorEnv(FakePlayer(scenes.make("stones"), seed=done)) as env, log:
    obs, info = env.reset()
    for step in range(done + EVERY, args.steps + 1, EVERY):
        env.set_parameters({"rows": args.lessons[lesson]})  # curriculum
        for _ in range(EVERY):
            before, action = state(obs), policy(obs, info)
            obs, reward, terminated, _, info = env.step(action)
            goal = reward + GAMMA * q[state(obs)].max(1) * ~terminated
            q[before, action] += RATE * (goal - q[before, action])
        for name, value in (metrics := env.metrics() | {"lesson": lesson}).items():  # log
            log.add_scalar(name, value, step)  # log
        log.flush()  # log
        if metrics["episode/return"] >= PASS_MARK:
            lesson = min(lesson + 1, len(args.lessons) - 1)
        np.savez(args.out / "new.npz", q, lesson, step)  # resume
        (args.out / "new.npz").replace(args.out / "checkpoint.npz")  # resume

one = UnityEnv(FakePlayer(scenes.make("stones", arenas=1)), render_mode="rgb_array")
with RecordVideo(one, args.out / "videos", lambda episode: episode == 5, fps=4) as film:  # video
    print(result := evaluate(film, policy, cases=CASES))  # evaluate
