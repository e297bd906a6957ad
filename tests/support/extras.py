"""Skips for the tests that need one of the package's extras."""

import pytest


def adapter(name):
    """The module for a training library. The test skips where that is not installed."""
    return pytest.importorskip(f"unitybridge.{name}", exc_type=ImportError)


def need_pettingzoo():
    """The test skips without PettingZoo, or with the old one that mlagents-envs 1.1.0 installs."""
    pytest.importorskip("pettingzoo", minversion="1.24", exc_type=ImportError)


def need_examples(*more):
    """The test skips without what the training examples import, or without any of `more`."""
    for library in ("torch", "matplotlib", "tensorboard", "tqdm", *more):
        pytest.importorskip(library)
