"""Lets processes take turns at a file, or find out that another one has it."""

from __future__ import annotations

import hashlib
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock


def lock_for(path: Path) -> BaseFileLock:
    """The lock's own file is in the temporary folder, so that none is left among the user's."""
    from filelock import FileLock  # slow to import, and most runs need no lock

    key = hashlib.sha256(os.fsencode(os.path.normcase(path.resolve()))).hexdigest()[:32]
    return FileLock(Path(tempfile.gettempdir(), f"unitybridge-{key}.lock"), thread_local=False)
