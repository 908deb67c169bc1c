"""Whose process is at the other end of a TCP connection on loopback.

Linux answers that through sock_diag(7). It is asked once for a connection, so data is not slowed.
"""

import os
import socket
import struct
from functools import cache
from ipaddress import ip_address

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_ANY, _LISTENING = 0xFFFFFFFF, 10
_HEADER = struct.Struct("=IHHII")
"""nlmsghdr: length, type, flags, sequence and port."""
_QUERY = struct.Struct("=BBxxI4s16s16s4xII")
"""inet_diag_req_v2: family, protocol, states, both ports, both addresses and a cookie."""
_REPLY = struct.Struct("=xB62xII")
"""Of inet_diag_msg: state, uid and inode."""


def peer_uid(connection: socket.socket) -> int | None:
    """None if the other end has been closed, or this system does not tell."""
    try:
        (host, port), (peer_host, peer_port) = (
            connection.getsockname()[:2],
            connection.getpeername()[:2],
        )
        ports = struct.pack("!HH", peer_port, port)
        hosts = ip_address(peer_host).packed, ip_address(host).packed
        query = _QUERY.pack(connection.family, socket.IPPROTO_TCP, _ANY, ports, *hosts, _ANY, _ANY)
        header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + query)
            reply = kernel.recv(4096, socket.MSG_DONTWAIT)
    except (AttributeError, OSError):
        return None
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # A closed socket reads as root's. For one that has gone, a listener on its port may be given.
    return uid if inode and state != _LISTENING else None


@cache
def can_tell_peers() -> bool:
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname()),
            listener.accept()[0] as connection,
        ):
            return peer_uid(connection) == os.geteuid()
    except OSError:
        return False


def is_admitted(connection: socket.socket) -> bool:
    """On loopback, only this user's are. Connections over a network are for TLS to judge."""
    is_local = ip_address(connection.getsockname()[0]).is_loopback
    return not is_local or peer_uid(connection) == os.geteuid()
