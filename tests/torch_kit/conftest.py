import pytest


def pytest_pycollect_makemodule():
    """Every test in this folder needs torch."""
    pytest.importorskip("torch")
