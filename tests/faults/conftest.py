import itertools
import sys

import pytest

from support.stunts import Stunt


@pytest.fixture
def stunt(tmp_path):
    if sys.platform == "win32":
        pytest.skip("these builds are shell scripts, and these tests send POSIX signals")
    numbers = itertools.count()
    return lambda *plans: Stunt(tmp_path / f"build{next(numbers)}", *plans)
