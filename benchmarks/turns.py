"""What the speed benchmarks share: loops that take turns, each in a process of its own.

A worker prints a line when it is ready, and then one result for each order that it reads. A ratio
is taken within each round, so that a machine whose speed drifts favours neither side.
"""

import argparse
import contextlib
import json
import os
import runpy
import statistics
import subprocess
import sys
from pathlib import Path

import stock

HERE = Path(__file__).resolve().parent
CACHE = HERE.parent / ".cache"


class Worker(contextlib.AbstractContextManager):
    def __init__(self, python, module, *arguments, source=None):
        """`source` is a folder from which it takes unitybridge, in place of the installed one."""
        self.name = " ".join(arguments)
        path = {"PYTHONPATH": str(source)} if source else {}
        self.process = subprocess.Popen(
            [python, "-m", module, *arguments],
            cwd=HERE,
            # Idle BLAS threads spin, which would count as the loop's CPU time.
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.hear()

    def __exit__(self, error, *_):
        self.process.communicate()
        if self.process.returncode and not error:
            self.fail()

    def ask(self, order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return self.hear()

    def hear(self):
        return json.loads(self.process.stdout.readline() or self.fail())

    def fail(self):
        sys.exit(f"The loop {self.name} failed, so its figures do not count. See above.")


def take_turns(workers, options):
    """Each worker's rounds."""
    rounds = {worker: [] for worker in workers}
    for index in range(options.rounds):
        for worker in reversed(workers) if index % 2 else workers:
            rounds[worker].append(worker.ask(options.seconds))
    return list(rounds.values())


def median(rounds, key):
    return statistics.median(each[key] for each in rounds)


def print_heading(unit):
    print(f"| | Baseline, {unit} | Ours | Ratio (quartiles) | CPU µs for each, baseline / ours |")
    print("|---" * 5 + "|")


def print_row(label, base, ours):
    ratios = [own["rate"] / its["rate"] for own, its in zip(ours, base, strict=True)]
    low, ratio, high = statistics.quantiles(ratios, n=4, method="inclusive")
    rates = (f"{median(rounds, 'rate'):,.0f}" for rounds in (base, ours))
    cpu = " / ".join(f"{median(rounds, 'cpu') * 1e6:,.0f}" for rounds in (base, ours))
    print("|", " | ".join([label, *rates, f"{ratio:.2f} ({low:.2f}-{high:.2f})", cpu]), "|")


def parse_options(description, rows):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--rows", nargs="+", choices=rows, default=rows, metavar="ROW", help=" ".join(rows)
    )
    parser.add_argument("--rounds", type=int, default=11, help="turns for each loop (11)")
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn (0.6)")
    parser.add_argument("--stock-python", help="Python 3.10.12 with mlagents-envs 1.1.0, if ready")
    parser.add_argument(
        "--against", type=Path, metavar="SRC", help="another checkout's src, as the baseline"
    )
    options = parser.parse_args()
    if options.rounds < 2 or not 0 < options.seconds < 3600:
        parser.error("a spread needs --rounds of 2 or more, and --seconds between 0 and 3600")
    if options.against and not (options.against / "unitybridge").is_dir():
        parser.error(f"{options.against} has no unitybridge in it. Name a checkout's src folder.")
    options.against = options.against and options.against.resolve()
    # Not `resolve`: a virtual environment's interpreter is a link out of it.
    options.stock_python = os.path.abspath(options.stock_python or stock.set_up(CACHE))
    if not stock.is_stock(options.stock_python):
        parser.error(
            f"{options.stock_python} is not Python {stock.PYTHON} with mlagents-envs "
            f"{stock.RELEASE}. Leave --stock-python out to have that set up."
        )
    print(f"stock: {stock.describe(options.stock_python)}")
    print(f"unitybridge: {stock.describe(sys.executable)}")
    print(f"{os.cpu_count()} cores; {options.rounds} rounds of {options.seconds} s\n")
    return options


def keep_to_loopback():
    """The stock library listens on every interface, and a Unity player calls home."""
    loopback = runpy.run_path(str(HERE.parent / "tests" / "support" / "loopback.py"))
    loopback["isolate"]()
    return loopback["is_isolated"]()


def real_players():
    """The folder of real Unity players. From here on, only loopback is in reach."""
    builder = runpy.run_path(str(HERE.parent / "csharp" / "build_player.py"))
    try:
        players = builder["build"]()
    except builder["CannotBuild"] as error:
        sys.exit(str(error))
    if not keep_to_loopback():
        sys.exit("A Unity player calls home, so it needs a network namespace, and Linux gave none.")
    os.environ["XDG_CONFIG_HOME"] = str(players / "preferences")
    return players
