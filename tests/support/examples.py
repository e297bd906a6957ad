"""Runs the examples in this process, which spares each one the import of torch."""

import runpy
import sys
import time
from pathlib import Path
from unittest import mock

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run_example(command, *more):
    """Returns the example's variables. `command` is split at spaces, so paths go in `more`."""
    script, *flags = command.split()
    with mock.patch.object(sys, "argv", [script, *flags, *map(str, more)]):
        return runpy.run_path(str(EXAMPLES / script), run_name="__main__")


def wait_for_a_new_log_name():
    """TensorBoard orders a folder's files by a name that counts seconds."""
    time.sleep(1.02 - time.time() % 1)
