"""The source of the released commits, which the tests of compatibility run beside today's."""

import atexit
import functools
import io
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from support.outside import missing

FIRST_RELEASE = "c18ce90e0edfe455459234224f673033322db485"
RELEASE = "b6b36523a98abdee33d8844f2e6714c47f3628e5"
ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def released_source(release=RELEASE):
    """A folder to put on `PYTHONPATH`, in which `unitybridge` is the released package."""
    archive = _git("archive", "--format=zip", release, "src")
    folder = tempfile.mkdtemp(prefix="unitybridge-released-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return Path(folder) / "src"


def released_text(path):
    """One file of the released commit, by its path from the repository's root."""
    return _git("show", f"{RELEASE}:{path}").decode()


def _git(*arguments):
    command = ["git", "-C", ROOT, *arguments]
    output = shutil.which("git") and subprocess.run(command, capture_output=True).stdout
    if not output:
        missing("The released commits are not here. They need git and a full clone.")
    return output
