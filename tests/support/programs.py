"""Small Python programs that stand where a build would, on every system."""

import shlex
import sys

import pytest

from unitybridge.testing._players.fake_build import windows_program

WINDOWS = sys.platform == "win32"
SUFFIX = ".exe" if WINDOWS else ".x86_64"
needs_fork = pytest.mark.skipif(WINDOWS, reason="Windows has no fork")


def write_program(path, code):
    """An executable that runs `code`, which finds its arguments in `sys.argv[1:]`."""
    path = path.with_suffix(SUFFIX)
    if WINDOWS:
        path.write_bytes(windows_program(code))
    else:
        path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-c", code])} "$@"\n')
        path.chmod(0o755)
    return path


def write_launcher(path, script, argument):
    """An executable that runs a Python file, with `argument` ahead of its own."""
    code = (
        f"import runpy, sys; sys.argv.insert(1, {str(argument)!r}); "
        f"runpy.run_path({str(script)!r}, run_name='__main__')"
    )
    return write_program(path, code)


def write_idler(path):
    """A build that never connects."""
    return write_program(path, "import time; time.sleep(100)")
