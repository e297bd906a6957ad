"""Kills a player and all that it started, on request or when Python dies."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Final

if sys.platform == "win32":
    import win32api
    import win32con
    import win32job

    _DYING_SECONDS: Final = 5.0

    class Watchdog:
        """A Job Object. Windows kills its processes when its last handle closes, however we die."""

        def __init__(self, pid: int, folder: Path | None = None) -> None:
            self._job = win32job.CreateJobObject(None, "")
            kind = win32job.JobObjectExtendedLimitInformation
            limits = win32job.QueryInformationJobObject(self._job, kind)
            flags = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            limits["BasicLimitInformation"]["LimitFlags"] = flags
            win32job.SetInformationJobObject(self._job, kind, limits)
            with contextlib.suppress(win32api.error):  # the process has ended already
                rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
                process = win32api.OpenProcess(rights, False, pid)
                win32job.AssignProcessToJobObject(self._job, process)

        def kill(self) -> None:
            win32job.TerminateJobObject(self._job, 1)
            # That call does not wait, and a log cannot be removed while its writer lives.
            deadline = time.monotonic() + _DYING_SECONDS
            while self._count_processes() and time.monotonic() < deadline:
                time.sleep(0.005)

        def _count_processes(self) -> int:
            kind = win32job.JobObjectBasicAccountingInformation
            return int(win32job.QueryInformationJobObject(self._job, kind)["ActiveProcesses"])

else:
    _WATCH: Final = 'read _; kill -s KILL -- "-$1"; [ -z "$2" ] || rm -rf -- "$2"'
    _pipes: set[int] = set()

    class Watchdog:
        """A shell that kills a process group when our end of its pipe closes, however we die.

        Linux's parent-death signal would not do. It fires when the launching *thread* ends, and it
        misses the children of a launch script.

        Args:
            pid: the leader of the group.
            folder: to remove if Python dies.
        """

        def __init__(self, pid: int, folder: Path | None = None) -> None:
            self._group = pid
            theirs, self._pipe = os.pipe()
            try:
                self._shell = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCH, "unitybridge", str(pid), folder or ""],
                    stdin=theirs,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError:  # a minimal container has no shell, and its processes end with it
                os.close(self._pipe)
                self._pipe = -1
            else:
                _pipes.add(self._pipe)
            finally:
                os.close(theirs)

        def kill(self) -> None:
            if self._group:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._group, signal.SIGKILL)
            if self._pipe in _pipes:
                self._shell.kill()
                self._shell.wait()
                _pipes.remove(self._pipe)
                os.close(self._pipe)
            self._group, self._pipe = 0, -1  # the system gives both numbers out again

    def _close_inherited_pipes() -> None:
        # A forked worker that kept them open would keep its dead parent's players alive.
        while _pipes:
            os.close(_pipes.pop())

    os.register_at_fork(after_in_child=_close_inherited_pipes)
