"""How much of a step is the bridge? unitybridge against the stock mlagents-envs 1.1.0.

    python benchmarks/speed.py

Each loop runs in a process of its own, and the loops of a row take turns. All talk over gRPC to the
same load player, which replays prepared messages: about 2% of the agents end on each step, a third
of the rewards are zero, and ids vary in length. It simulates nothing, so a real scene gains less.

The baseline is stock's bare set_actions, step and get_steps, on Python 3.10.12 with its own pins.
For wrap(env) it is the mlagents-envs of this interpreter, and for two players it is one player.
A spread is the distance between the quartiles, and CPU time counts all of a loop's threads but not
the player. What each loop receives and sends is checked against the script.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

from load import report, stock
from load.rows import AT_MOST_A_TENTH_MORE, GROWTH, ROWS

HERE = Path(__file__).resolve().parent
CACHE = HERE.parent / ".cache"


class Worker(contextlib.AbstractContextManager):
    """Our end of `load.worker`."""

    def __init__(self, loop, scene, source, stock_python):
        self.loop = loop
        python = stock_python if loop.startswith("stock") else sys.executable
        scene = json.dumps(dataclasses.asdict(scene))
        path = {"PYTHONPATH": str(source)} if source else {}
        self.process = subprocess.Popen(
            [python, "-m", "load.worker", loop, scene, stock_python],
            cwd=HERE,
            # Idle BLAS threads spin, which would count as the loop's CPU time.
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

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
        sys.exit(f"The loop {self.loop!r} failed, so its figures do not count. See above.")


@contextlib.contextmanager
def started(loops, options):
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker(*each, options.stock_python)) for each in loops]
        for worker in workers:
            worker.hear()
        yield workers


def take_turns(workers, options):
    rounds = {worker: [] for worker in workers}
    for index in range(options.rounds):
        for worker in reversed(workers) if index % 2 else workers:
            rounds[worker].append(worker.ask(options.seconds))
    return list(rounds.values())


def measure(row, options):
    loops = {
        "base": (row.base, row.base_scene or row.scene, options.against),
        "ours": (row.ours, row.scene, None),
    } | ({"echo": ("echo", row.scene, None)} if row.echo else {})
    with started(loops.values(), options) as workers:
        return {
            part: [each | {"records": scene.records} for each in rounds]
            for (part, (_, scene, _)), rounds in zip(
                loops.items(), take_turns(workers, options), strict=True
            )
        }


def measure_growth(options):
    with started([("vector", scene, None) for scene in GROWTH], options) as workers:
        rounds = take_turns(workers, options)
        return {"rounds": rounds, "bytes": [worker.ask("memory") for worker in workers]}


def parse_options():
    names = [*ROWS, "growth"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--rows", nargs="+", choices=names, default=names, metavar="ROW", help=" ".join(names)
    )
    parser.add_argument("--rounds", type=int, default=11, help="turns for each loop (11)")
    parser.add_argument("--seconds", type=float, default=0.6, help="the length of a turn (0.6)")
    parser.add_argument("--stock-python", help="Python 3.10.12 with mlagents-envs 1.1.0, if ready")
    parser.add_argument(
        "--against", type=Path, metavar="SRC", help="another checkout's src, as the baseline"
    )
    parser.add_argument("--out", type=Path, default=CACHE / "speed", help="for chart and rounds")
    options = parser.parse_args()
    if options.rounds < 2 or not 0 < options.seconds < 3600:
        parser.error("a spread needs --rounds of 2 or more, and --seconds between 0 and 3600")
    if not importlib.util.find_spec("unitybridge"):
        parser.error("unitybridge is not installed here: pip install -e '.[plot]'")
    if options.against and not (options.against / "unitybridge").is_dir():
        parser.error(f"{options.against} has no unitybridge in it. Name a checkout's src folder.")
    options.against = options.against and options.against.resolve()
    given = options.stock_python
    # Not `resolve`: a virtual environment's interpreter is a link out of it.
    options.stock_python = os.path.abspath(given or stock.set_up(CACHE))
    if not stock.is_stock(options.stock_python):
        parser.error(
            f"{options.stock_python} is not Python {stock.PYTHON} with mlagents-envs "
            f"{stock.RELEASE}. Leave --stock-python out to have that set up."
        )
    return options


def keep_to_loopback():
    loopback = runpy.run_path(str(HERE.parent / "tests" / "support" / "loopback.py"))
    loopback["isolate"]()
    if not loopback["is_isolated"]():
        print("No network namespace here: the stock library will listen on every interface.")


def main():
    options = parse_options()
    keep_to_loopback()
    versions = {
        "stock": stock.describe(options.stock_python),
        "unitybridge": stock.describe(sys.executable),
    }
    for name, each in versions.items():
        print(f"{name}: {each}")
    print(f"{os.cpu_count()} cores; {options.rounds} rounds of {options.seconds} s\n")
    print(report.HEADING)
    results, growth = {}, None
    for name in filter(options.rows.__contains__, ROWS):
        row = ROWS[name]
        if options.against:
            same = {"base": row.ours, "base_scene": None, "echo": False}
            row = dataclasses.replace(row, target=AT_MOST_A_TENTH_MORE, **same)
        results[name] = measure(row, options)
        print(report.row_line(row, results[name]), flush=True)
    if "growth" in options.rows:
        growth = measure_growth(options)
        print(*report.growth_lines(growth), sep="\n")
    options.out.mkdir(parents=True, exist_ok=True)
    record = {"format": 1, "versions": versions, "rows": results, "growth": growth}
    (options.out / "rounds.json").write_text(json.dumps(record, indent=1))
    if not importlib.util.find_spec("matplotlib"):
        print("\nThe chart needs matplotlib: pip install -e '.[plot]'")
    elif results and not options.against:
        report.draw(results, options.out / "speed.png")
    print(f"\nThe results are in {options.out}")


if __name__ == "__main__":
    main()
