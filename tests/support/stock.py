"""The stock `UnityEnvironment` over real gRPC."""

import socket

import mlagents_envs
from mlagents_envs.environment import UnityEnvironment

from support.loopback import is_isolated
from support.outside import missing

# The Unity package whose images the installed stock library can read.
STOCK_PACKAGE = "2.1.0" if mlagents_envs.__version__.startswith("0.") else "4.0.2"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def stock_env(build, **options):
    """Its server listens on every interface, so it is started only where loopback is the one."""
    if not is_isolated():
        missing("the stock server needs a network namespace, which this system does not offer")
    return UnityEnvironment(str(build), base_port=free_port(), **options)
