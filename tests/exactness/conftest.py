import warnings

import pytest

from unitybridge import BridgeWarning


@pytest.fixture
def warned():
    """Gives the texts of the BridgeWarnings so far."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(each.message) for each in caught if each.category is BridgeWarning]
