"""Whether a player is still connected. grpcio does not say when a client goes between calls."""

from __future__ import annotations

import functools
import time
from typing import Any, Final

import psutil

_LOOKS_PER_SECOND: Final = 5


class ConnectionWatch:
    """Looks a connection up in the system's table. Make the watch once the player has spoken."""

    def __init__(self, port: int, peer_port: int | None = None) -> None:
        self._port = port
        self._peer_port = peer_port
        self._lost = False

    def lost(self) -> bool:
        # The table is not read atomically and can miss an entry, so a loss is looked for twice.
        recent = _shared_table(int(time.monotonic() * _LOOKS_PER_SECOND))
        self._lost = self._lost or (not self._is_in(recent) and self._is_missing(_table()))
        return self._lost

    def _is_missing(self, table: list[Any]) -> bool:
        # Some sandboxes hide the table, our own port included. There a loss shows as silence.
        visible = any(each.laddr and each.laddr.port == self._port for each in table)
        return visible and not self._is_in(table) and not self._is_in(_table())

    def _is_in(self, table: list[Any]) -> bool:
        clients = _clients(table, self._port)
        return bool(clients) if self._peer_port is None else self._peer_port in clients


def client_ports(port: int) -> set[int]:
    """The ports of those who are connected to this one of ours."""
    return _clients(_table(), port)


def _clients(table: list[Any], port: int) -> set[int]:
    return {
        each.raddr.port
        for each in table
        if each.status == psutil.CONN_ESTABLISHED
        and each.laddr
        and each.raddr
        and each.laddr.port == port
    }


@functools.lru_cache(maxsize=1)
def _shared_table(moment: int) -> list[Any]:
    """A read takes milliseconds, so all the players that are silent at one moment share it."""
    return _table()


def _table() -> list[Any]:
    try:
        return list(psutil.Process().net_connections("tcp"))
    except (psutil.Error, OSError):
        return []
