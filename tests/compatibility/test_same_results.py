"""A program written against the release gets the same results after the upgrade steps.

Drawn scenes and calls go through every front end, on the released commit and on the working tree.
Run this with `-m slow`, and set UNITYBRIDGE_CASES to play more cases than CI does.
"""

import copy
import functools
import json
import math
import os
import shutil
import subprocess
import sys

import pytest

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
def play(source, fronts, count, calls="drawn"):
    path = os.pathsep.join(map(str, [source, ROOT / "tests"]))
    command = [sys.executable, "-m", "compatibility.play", str(count), calls, *fronts]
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
    return {"warnings": 0} | old | {"text": ""}, new | {"text": "", "warnings": warnings}


def compare(released, today):
    """Each case's first difference, and how many calls were equal."""
    differences, equal = [], 0
    for number, (old, new) in enumerate(zip(released, today, strict=True)):
        for at, pair in enumerate(zip(old, new, strict=False)):
            if where := difference(*comparable(*pair)):
                differences.append(f"case {number}, call {at} ({old[at]['call']}): {where}")
                break
            equal += 1
    return differences, equal


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release with today's fake, so that both runs play the same game."""
    source = shutil.copytree(released_source(), tmp_path_factory.mktemp("release") / "src")
    today, package = ROOT / "src" / "unitybridge", source / "unitybridge"
    shutil.copytree(today / "testing", package / "testing", dirs_exist_ok=True)
    shutil.copy(today / "_protocol" / "channel.py", package / "_protocol")
    return source


@pytest.mark.parametrize("fronts", FRONT_ENDS, ids="-".join)
@pytest.mark.parametrize("calls", ["drawn", "plain"])
def test_the_release_and_the_working_tree_agree(release, fronts, calls):
    for library in FRONT_ENDS[fronts]:
        need_pettingzoo() if library == "pettingzoo" else pytest.importorskip(library)
    count = CASES // 3 if "sb3" in fronts else CASES

    differences, equal = compare(
        *(play(each, fronts, count, calls) for each in (release, ROOT / "src"))
    )

    assert not differences, "\n".join(differences)
    assert equal > 15 * count * len(fronts), "most cases should play most of their 32 calls"


def test_a_lost_truncation_would_be_found(release):
    released = play(release, ("env",), 10)
    changed = copy.deepcopy(released)
    steps = [each for case in changed for each in case if len(each.get("returned", ())) == 5]
    next(each for each in steps if each["returned"][3])["returned"][3] = False

    [found], _ = compare(released, changed)

    assert "True became False" in found
