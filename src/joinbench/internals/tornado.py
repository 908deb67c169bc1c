"""Where Tornado, which is under all of Dask's TCP, TLS and HTTP servers, takes a connection."""

import socket
from collections.abc import Callable
from typing import Any

from tornado.tcpserver import TCPServer


def screen_connections(is_admitted: Callable[[socket.socket], bool]) -> None:
    """Servers that this process opens from now on close any other before a byte is exchanged."""
    serve = TCPServer._handle_connection

    def screen(self: TCPServer, connection: socket.socket, address: Any) -> None:
        if connection.family == socket.AF_UNIX or is_admitted(connection):
            serve(self, connection, address)
        else:
            connection.close()

    TCPServer._handle_connection = screen  # type: ignore[method-assign]
