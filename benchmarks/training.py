"""How long until a policy is good? PPO on the PyTorch kit against mlagents-learn 1.1.0.

    python benchmarks/training.py

Both train the same fake build, the balance scene with 12 arenas and frames of 2.5 ms, with the same
networks and PPO settings. Those are ML-Agents' own for 3DBall, without normalization or schedules,
and with a buffer of 4,096 in place of 12,000, which halves the time for both.

The trainers take turns, each in a process of its own, and the game takes every figure. The clock
runs from the first action, so imports and launches count for neither, until the last 100 episodes
have the wanted mean return. A player waits while it is blocked on the trainer's reply. Our trainers
are "rollouts", which stops collecting while it learns, and "background", which goes on.
Each is compared with the faster of mlagents-learn's two modes, without and with `threaded`.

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
from learning import game
from load import stock
from speed import keep_to_loopback

from unitybridge.testing import FakePlayer

HERE = Path(__file__).resolve().parent
PINS = "mlagents==1.1.0", "torch==2.13.0", "setuptools<80"
WINDOW = 100  # episodes
BASELINE = "mlagents-learn"
TRAINERS = [BASELINE, "mlagents-learn-threaded", "rollouts", "background"]


class Result(NamedTuple):
    """`cpu` is in cores: the players', and the trainer's with its workers."""

    seconds: float
    steps: int
    waiting: float
    players_cpu: float
    trainer_cpu: float


def settings(args, threaded=False):
    """One behavior's part of mlagents-learn's configuration, which our learner reads too."""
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
    if not trainer.startswith(BASELINE):
        order = {"config": settings(args), "build": str(build), "players": players, "seed": seed}
        order["background"] = trainer == "background"
        return [sys.executable, HERE / "learning" / "ppo.py", json.dumps(order)]
    config = folder / "config.yaml"
    behaviors = {game.BEHAVIOR: settings(args, threaded=trainer != BASELINE)}
    config.write_text(json.dumps({"behaviors": behaviors}), encoding="utf-8")
    return [
        *(args.mlagents_python, "-m", "mlagents.trainers.learn", config, f"--env={build}"),
        *(f"--num-envs={players}", f"--seed={seed}", f"--results-dir={folder / 'results'}"),
        *("--no-graphics", "--torch-device=cpu"),
    ]


@contextlib.contextmanager
def running(command, folder):
    """Kills the trainer and its players at the end, so that neither spends time on saving."""
    variables = {game.FOLDER: str(folder), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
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


def trainer_seconds(process, folder):
    """The CPU time of the trainer's processes, which are all but those that write a log."""
    family = [process, *process.children(recursive=True)]
    own = [each for each in family if not (folder / f"{each.pid}.jsonl").exists()]
    return sum(sum(each.cpu_times()[:2]) for each in own)


def race(command, folder, args):
    """Train until the score is reached."""
    lines, read, since = [], defaultdict(int), None
    with running(command, folder) as process:
        deadline = time.time() + args.limit
        while (count := lines_to_score(lines, args.score)) is None:
            time.sleep(0.25)
            if process.poll() is not None or time.time() > deadline:
                output = (folder / "output.txt").read_text(errors="replace")[-3000:]
                sys.exit(f"The trainer ended, or passed --limit, short of the score.\n{output}")
            for path in folder.glob("*.jsonl"):
                with path.open("rb") as file:
                    file.seek(read[path])
                    whole = [text for text in file if text.endswith(b"\n")]
                read[path] += sum(map(len, whole))
                lines += [game.Line(*json.loads(text)) for text in whole]
            lines.sort(key=lambda line: line.end)
            if lines and since is None:
                since = time.time(), trainer_seconds(process, folder)
        cores = (trainer_seconds(process, folder) - since[1]) / (time.time() - since[0])
    return summarize(lines[:count], cores)


def lines_to_score(lines, score):
    """How many of the lines it took, or None while the score has not been reached."""
    latest = deque(maxlen=WINDOW)
    for count, line in enumerate(lines, start=1):
        latest.extend(line.returns)
        if len(latest) == WINDOW and sum(latest) >= score * WINDOW:
            return count
    return None


def summarize(lines, trainer_cpu):
    seconds = lines[-1].end - min(line.start for line in lines)
    waiting = sum(line.waited for line in lines) / sum(line.end - line.start for line in lines)
    steps, cpu = sum(line.steps for line in lines), sum(line.cpu for line in lines)
    return Result(seconds, steps, waiting, cpu / seconds, trainer_cpu)


def report(results):
    print(
        "\n| Players | Trainer | Agent steps/s | Seconds to the score (range) | Steps to it "
        "| Share of its best time (range) | Players wait | Cores: players, trainer |"
    )
    print("|---" * 8 + "|")
    for (players, trainer), runs in results.items():
        seconds = [run.seconds for run in runs]
        shares = [own / its for own, its in zip(seconds, baseline(results, players), strict=False)]
        cells = [
            *(players, trainer, f"{median(run.steps / run.seconds for run in runs):,.0f}"),
            *(spread(seconds, 1), f"{median(run.steps for run in runs):,.0f}", spread(shares, 2)),
            f"{fmean(run.waiting for run in runs):.0%}",
            f"{fmean(run.players_cpu for run in runs):.2f}, "
            f"{fmean(run.trainer_cpu for run in runs):.2f}",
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
    parser.add_argument("--players", nargs="+", type=int, default=[1, 4])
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
        args.mlagents_python = args.mlagents_python or set_up(HERE.parent / ".cache" / "mlagents")
        keep_to_loopback()
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        player = FakePlayer(game.TimedBalance())
        build = player.build(Path(scratch, "Balance"))
        for players in args.players:
            for seed in args.seeds:
                for trainer in args.trainers:
                    folder = Path(tempfile.mkdtemp(dir=scratch))
                    run = race(command(trainer, args, build, players, seed, folder), folder, args)
                    results[players, trainer].append(run)
                    outcome = f"{run.steps:,} steps in {run.seconds:.1f} s"
                    print(
                        f"{trainer}, {players} x {game.ARENAS}, seed {seed}: {outcome}", flush=True
                    )
    report(results)


if __name__ == "__main__":
    main()
