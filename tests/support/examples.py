"""Runs the examples in this process, which spares each one the import of torch."""

import runpy
import sys
from pathlib import Path
from unittest import mock

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def run_example(command, *more):
    """Returns the example's variables. `command` is split at spaces, so paths go in `more`."""
    script, *flags = command.split()
    with mock.patch.object(sys, "argv", [script, *flags, *map(str, more)]):
        return runpy.run_path(str(EXAMPLES / script), run_name="__main__")
