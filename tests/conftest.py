import os
import signal

import pytest

from support import loopback

loopback.isolate()
# The tests' networks are tiny, and several workers share the cores.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# A shell's background job inherits "ignore", and so would the scripts that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_seed_is_held():
    """An env that an earlier test left open would move this test's unseeded players off seed 0."""
    from unitybridge._engine import sources  # here, so that numpy sees the variables above

    sources._held.clear()
