"""What UCX knows of a connection, and ucxx does not tell. The link test pickles this by value."""

import ctypes
from typing import Any

_TRANSPORTS_FIELD = 1 << 3
_MOST_ENTRIES = 64


def transports_of(connection: Any) -> list[str]:
    """Those that UCX chose for one of Dask's connections. ucxx tells only those that it could."""

    class Attributes(ctypes.Structure):
        """`ucp_ep_attr_t`, as far as its `transports`."""

        _fields_ = (
            ("field_mask", ctypes.c_uint64),
            ("name_and_addresses", ctypes.c_char * (32 + 2 * 128)),
            ("entries", ctypes.POINTER(ctypes.c_char_p)),
            ("count", ctypes.c_uint),
            ("entry_size", ctypes.c_size_t),
        )

    # An entry is the names of a transport and of its device.
    entry_bytes = 2 * ctypes.sizeof(ctypes.c_char_p)
    names = (ctypes.c_char_p * (2 * _MOST_ENTRIES))()
    asked = Attributes(_TRANSPORTS_FIELD, b"", names, _MOST_ENTRIES, entry_bytes)
    endpoint = ctypes.c_void_p(connection.ep.ucp_endpoint)
    if ctypes.CDLL("libucp.so.0").ucp_ep_query(endpoint, ctypes.byref(asked)):
        return []
    # An entry without a device only set the connection up.
    entries = [(names[2 * at], names[2 * at + 1]) for at in range(asked.count)]
    return sorted({transport.decode() for transport, device in entries if transport and device})
