import gc
import itertools
import os
import signal
import sys
import warnings
from unittest import mock

import pytest

from support import loopback

loopback.isolate()
# The tests' networks are tiny, and several workers share the cores.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# A shell's background job inherits "ignore", and so would the scripts that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Container images often set this, and then every child process compiles the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spares the garbage collector the objects of torch, Ray and the other imported libraries."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def drawn_seeds_are_0(request):
    """So that tests repeat. One that is about the draws asks for `real_draws`."""
    if "real_draws" in request.fixturenames:
        yield
        return
    with mock.patch("unitybridge._values.seeds.draw_seed", return_value=0):
        yield


@pytest.fixture
def real_draws():
    """Sources without a seed draw theirs at random, as they do for users."""


@pytest.fixture
def warned():
    """Gives the texts of the BridgeWarnings so far."""
    from unitybridge import BridgeWarning

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(each.message) for each in caught if each.category is BridgeWarning]


@pytest.fixture
def faulty_build(tmp_path):
    """Makes builds that follow plans, as `support.faulty_builds` explains."""
    from support.faulty_builds import FaultyBuild

    numbers = itertools.count()
    return lambda *plans: FaultyBuild(tmp_path / f"build{next(numbers)}", *plans)
