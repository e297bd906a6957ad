"""Moves this process into a network of its own that has only loopback, where Linux allows it.

The stock `UnityEnvironment` listens on every interface, and Ray probes a public address.
"""

import contextlib
import ctypes
import os
import socket
import struct
import sys
from pathlib import Path

NEW_NETWORK, NEW_USER = 0x40000000, 0x10000000
SET_FLAGS, UP_AND_RUNNING = 0x8914, 0x41


def isolate():
    """Call it before any thread starts. Child processes inherit the network."""
    if sys.platform != "linux":
        return
    import fcntl

    unshare, uid, gid = ctypes.CDLL(None).unshare, os.getuid(), os.getgid()
    if unshare(NEW_NETWORK) != 0:
        # Some distributions grant a user namespace and then no rights in it, so try in a child.
        if (child := os.fork()) == 0:
            with contextlib.suppress(OSError):
                if unshare(NEW_USER | NEW_NETWORK) == 0:
                    _stay_the_same_user(uid, gid)
                    _raise_loopback(fcntl)
                    os._exit(0)
            os._exit(1)
        if os.waitpid(child, 0)[1] != 0 or unshare(NEW_USER | NEW_NETWORK) != 0:
            return
        _stay_the_same_user(uid, gid)
    _raise_loopback(fcntl)


def is_isolated():
    import psutil

    return [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]


def _stay_the_same_user(uid, gid):
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        Path("/proc/self", name).write_text(text)


def _raise_loopback(fcntl):
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
