import itertools

import pytest

from support.stunts import Stunt


@pytest.fixture
def stunt(tmp_path):
    numbers = itertools.count()
    return lambda *plans: Stunt(tmp_path / f"build{next(numbers)}", *plans)
