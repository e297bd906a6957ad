"""A program written against the release gets the same results, and its game sees the same.

Drawn scenes and calls go through every front end, on the released commit and on the working tree.
Run this with `-m slow`, and set UNITYBRIDGE_CASES to play more cases than CI does.
"""

import functools
import json
import math
import os
import shutil
import subprocess
import sys

import pytest

from compatibility.cases import draw_case
from compatibility.corrections import CORRECTIONS
from support.extras import need_pettingzoo
from support.released import ROOT, released_source

pytestmark = pytest.mark.slow
CASES = int(os.environ.get("UNITYBRIDGE_CASES", "30"))
# Those of one line share their processes, since importing their libraries takes longest.
FRONT_ENDS = {
    ("env", "vector", "pool", "wrap"): (),
    ("parallel", "aec"): ("pettingzoo",),
    ("sb3", "torchrl", "rllib"): ("stable_baselines3", "torchrl", "ray"),
}


@functools.cache
def play(source, fronts, count):
    path = os.pathsep.join(map(str, [source, ROOT / "tests"]))
    command = [sys.executable, "-m", "compatibility.play", str(count), *fronts]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path})
    return list(map(json.loads, output.splitlines()))


def difference(old, new):
    """Where two values first differ, or None. Sums of floats may differ in their last bits."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        parts = [(key, old[key], new[key]) for key in old]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        parts = zip(range(len(old)), old, new, strict=True)
    elif type(old) is type(new) and (
        old == new or (isinstance(old, float) and math.isclose(old, new, rel_tol=1e-6))
    ):
        return None
    else:
        return f": {str(old)[:300]} became {str(new)[:300]}"
    found = ((key, difference(*pair)) for key, *pair in parts)
    return next((f"[{key!r}]{where}" for key, where in found if where), None)


def comparable(old, new):
    """An error may be worded anew, and a warning may be added. None may go."""
    warnings = min(old.get("warnings", 0), new.get("warnings", 0))
    ignored = {"text": "", "early_decisions": 0}
    return {"warnings": 0} | old | ignored, new | ignored | {"warnings": warnings}


def compare(source, fronts, count):
    """The differences that no correction explains, and how many calls were equal."""
    cases = [draw_case(front, number) for front in fronts for number in range(count)]
    runs = play(released_source(), fronts, count), play(source, fronts, count)
    unexplained, equal = [], 0
    for case, old, new in zip(cases, *runs, strict=True):
        for at, pair in enumerate(zip(old, new, strict=False)):
            if where := difference(*comparable(*pair)):
                if not any(each(case, old[: at + 1], new[: at + 1]) for each in CORRECTIONS):
                    call = f"call {at} ({old[at]['call']})"
                    unexplained.append(f"{case['front']} {case['number']}, {call}: {where}")
                break
            equal += 1
    return unexplained, equal


@pytest.mark.parametrize("fronts", FRONT_ENDS, ids="-".join)
def test_the_release_and_the_working_tree_agree(fronts):
    for library in FRONT_ENDS[fronts]:
        need_pettingzoo() if library == "pettingzoo" else pytest.importorskip(library)
    count = CASES // 3 if "sb3" in fronts else CASES

    unexplained, equal = compare(ROOT / "src", fronts, count)

    assert not unexplained, "\n".join(unexplained)
    assert equal > 15 * count * len(fronts), "most cases should play most of their 32 calls"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("rows.interrupted & rows.done", "rows.interrupted & ~rows.done"),
        ("(DRAINING,  NOTHING),", "(FRESH,     FIRST),"),
    ],
    ids=["a_lost_truncation", "a_spoilt_episode_handed_out"],
)
def test_a_planted_fault_is_found(right, wrong, tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    [path] = [each for each in tmp_path.rglob("*.py") if right in each.read_text(encoding="utf-8")]
    path.write_text(path.read_text(encoding="utf-8").replace(right, wrong, 1), encoding="utf-8")

    unexplained, _ = compare(tmp_path / "src", ("env",), 40)

    assert unexplained
