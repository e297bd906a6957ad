"""Whether a player is still connected. grpcio does not say when a client goes between calls."""

from __future__ import annotations

import psutil


class ConnectionWatch:
    """Looks a connection up in the system's table. Make the watch while that one is open."""

    def __init__(self, port: int, peer_port: int | None = None) -> None:
        self._port = port
        self._peer_port = peer_port
        # Some sandboxes hide the table. There, a loss must show as silence instead.
        self._visible = self._established() is True

    def lost(self) -> bool:
        return self._visible and self._established() is False and self._established() is False

    def _established(self) -> bool | None:
        # The table is not read atomically and can miss an entry, so `lost` looks twice.
        try:
            connections = psutil.Process().net_connections("tcp")
        except (psutil.Error, OSError):
            return None
        return any(
            each.status == psutil.CONN_ESTABLISHED
            and each.laddr
            and each.raddr
            and each.laddr.port == self._port
            and self._peer_port in (None, each.raddr.port)
            for each in connections
        )
