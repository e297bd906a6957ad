"""How long until a policy is good? `run.py train` against mlagents-learn 1.1.0.

    python run.py engine --collect-only   # once, to build the players
    python benchmarks/training.py

Both train 12 balls on a real Unity player, from the same YAML. Its PPO settings are ML-Agents' own
for 3DBall, without normalization or schedules, and with a buffer of 4,096 in place of 12,000.

The trainers take turns, each in a process of its own, and the game takes every figure. The clock
runs from the first action, so imports and launches count for neither, until the last 100 episodes
have the wanted mean return. A second clock runs from the command's start. Both trainers run without
and with `threaded`, and each is compared with the faster of mlagents-learn's two modes.

The first run installs mlagents on Python 3.10.12 in .cache/mlagents, which takes several GB.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from collections import defaultdict, deque
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import psutil
import stock
import turns

HERE = Path(__file__).resolve().parent
PINS = "mlagents==1.1.0", "torch==2.13.0", "setuptools<80"
ARENAS, BEHAVIOR = 12, "Ball"
WINDOW = 100  # episodes
BASELINE = "mlagents-learn"
TRAINERS = [BASELINE, "mlagents-learn-threaded", "train", "train-threaded"]


class Result(NamedTuple):
    seconds: float
    steps: int
    start_up: float


def settings(args, threaded=False):
    """One behavior's part of the YAML."""
    schedules = {f"{name}_schedule": "constant" for name in ("learning_rate", "beta", "epsilon")}
    sizes = {"batch_size": args.batch_size, "buffer_size": args.buffer_size, "num_epoch": 3}
    rates = {"learning_rate": 0.0003, "beta": 0.001, "epsilon": 0.2, "lambd": 0.99}
    return {
        "trainer_type": "ppo",
        "hyperparameters": sizes | rates | schedules,
        "network_settings": {"normalize": False, "hidden_units": 128, "num_layers": 2},
        "reward_signals": {"extrinsic": {"gamma": 0.99, "strength": 1.0}},
        "time_horizon": 1000,
        "threaded": threaded,
        # No summary or export falls within a run.
        **dict.fromkeys(("max_steps", "summary_freq", "checkpoint_interval"), 10**9),
    }


def command(trainer, args, build, players, seed, folder):
    game = ["--copies", str(ARENAS), "--events", str(folder)]
    config = {
        "behaviors": {BEHAVIOR: settings(args, threaded=trainer.endswith("threaded"))},
        "env_settings": {"env_path": str(build), "env_args": game, "num_envs": players},
        "engine_settings": {"quality_level": args.quality_level, "no_graphics": True},
        "torch_settings": {"device": "cpu"},
    }
    path, out = folder / "config.yaml", folder / "results"
    path.write_text(json.dumps(config), encoding="utf-8")
    if trainer.startswith(BASELINE):
        program = [args.mlagents_python, "-m", "mlagents.trainers.learn", path, "--results-dir"]
    else:
        program = [sys.executable, HERE.parent / "examples" / "train.py", "--config", path, "--out"]
    return [*program, out, f"--seed={seed}"]


@contextlib.contextmanager
def running(command, folder):
    """Kills the trainer and its players at the end, so that neither spends time on saving."""
    variables = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with (folder / "output.txt").open("wb") as output:
        process = psutil.Popen(command, env=os.environ | variables, stdout=output, stderr=output)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def race(command, folder, args):
    """Train until the score is reached."""
    with running(command, folder) as process:
        began = time.time()
        while (result := time_to_score(timed_events(folder), args.score, began)) is None:
            time.sleep(1)
            if process.poll() is not None or time.time() > began + args.limit:
                output = (folder / "output.txt").read_text(errors="replace")[-3000:]
                sys.exit(f"The trainer ended, or passed --limit, short of the score.\n{output}")
    return result


def timed_events(folder):
    """Each player's first action and its episodes' ends, in the order in which they happened."""
    events = [
        json.loads(line) | {"player": path.stem}
        for path in folder.glob("*.jsonl")
        for line in path.read_text(encoding="utf-8").split("\n")[:-1]  # the last is unfinished
    ]
    looked = {each["player"] for each in events if each["e"] == "quit"}  # `train`'s first look
    timed = [each for each in events if "time" in each and each["player"] not in looked]
    return sorted(timed, key=lambda each: each["time"])


def time_to_score(events, score, began):
    """None while the score has not been reached."""
    returns, decisions = deque(maxlen=WINDOW), {}
    for end in (each for each in events if each["e"] == "end"):
        returns.append(end["return"])
        decisions[end["player"]] = end["decisions"]
        if len(returns) == WINDOW and fmean(returns) >= score:
            first = events[0]["time"]
            return Result(end["time"] - first, sum(decisions.values()), first - began)
    return None


def report(results):
    print(
        "\n| Players | Trainer | Agent steps/s | Seconds to the score (range) | Steps to it "
        "| Share of its best time (range) | Seconds before the first action |"
    )
    print("|---" * 7 + "|")
    for (players, trainer), runs in results.items():
        seconds = [run.seconds for run in runs]
        shares = [own / its for own, its in zip(seconds, baseline(results, players), strict=False)]
        cells = [
            *(players, trainer, f"{median(run.steps / run.seconds for run in runs):,.0f}"),
            *(spread(seconds, 1), f"{median(run.steps for run in runs):,.0f}", spread(shares, 2)),
            f"{median(run.start_up for run in runs):.1f}",
        ]
        print("|", " | ".join(map(str, cells)), "|")


def baseline(results, players):
    """For each seed, the seconds of mlagents-learn in whichever of its two modes was faster."""
    modes = [runs for (n, name), runs in results.items() if n == players and BASELINE in name]
    return min(([run.seconds for run in runs] for runs in modes), key=median, default=[])


def spread(values, digits):
    if not values:
        return ""
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def set_up(folder):
    """The interpreter of an environment with mlagents, which is made if it is not there."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    probe = "from importlib.metadata import version; print('mlagents==' + version('mlagents'))"
    if stock._output(python, "-c", probe) != PINS[0]:
        print(f"Installing {PINS[0]} on Python {stock.PYTHON} in {folder}", flush=True)
        base = stock._base_python(folder.with_name(f"python-{stock.PYTHON}"))
        stock._run(base, "-m", "venv", "--clear", folder)
        stock._run(python, "-m", "pip", "install", "--quiet", *PINS)
    return python


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=TRAINERS)
    parser.add_argument("--players", nargs="+", type=int, default=[1, 2])
    parser.add_argument(
        "--quality-level", type=int, default=0, help="0 turns vSync off; the project's own is 5"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--score", type=float, default=9.0, help="of a possible 10")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--buffer-size", type=int, default=4096)
    parser.add_argument("--limit", type=float, default=300, help="the most seconds for one run")
    parser.add_argument("--mlagents-python", help="a ready interpreter, in place of .cache's")
    return parser.parse_args()


def main():
    args = parse()
    if any(trainer.startswith(BASELINE) for trainer in args.trainers):
        args.mlagents_python = args.mlagents_python or set_up(turns.CACHE / "mlagents")
    build = turns.real_players() / "Balls.x86_64"
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for players in args.players:
            for seed in args.seeds:
                for trainer in args.trainers:
                    folder = Path(tempfile.mkdtemp(dir=scratch))
                    run = race(command(trainer, args, build, players, seed, folder), folder, args)
                    results[players, trainer].append(run)
                    outcome = f"{run.steps:,} steps in {run.seconds:.1f} s"
                    print(f"{trainer}, {players} x {ARENAS}, seed {seed}: {outcome}", flush=True)
    report(results)


if __name__ == "__main__":
    main()
