"""What another user of this machine is told by the ports of a cluster that a test started."""

import json
import os
import subprocess
import sys

import psutil
import pytest

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

_CALLER = """
import encodings.idna, json, os, socket, sys
os.setuid(int(sys.argv[1]))
heard = {}
for port in sys.argv[2:]:
    try:
        with socket.create_connection(("127.0.0.1", int(port)), 30) as call:
            call.settimeout(1)
            try:
                said = call.recv(64)  # Dask speaks first.
            except TimeoutError:
                call.settimeout(30)
                call.sendall(b"GET /api/admin/settings HTTP/1.0\\r\\n\\r\\n")
                said = call.recv(64)
    except ConnectionError:
        said = b""
    heard[port] = said.decode("latin-1")
print(json.dumps(heard))
"""


def ports_of(processes):
    found = [c for each in processes for c in each.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in found} == {"127.0.0.1"}
    return sorted({connection.laddr.port for connection in found})


def family(pid):
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def answers(ports, uid=NOBODY):
    """The start of each answer, by port. A port that hangs up is left out."""
    command = [sys.executable, "-c", _CALLER, *map(str, (uid, *ports))]
    heard = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {int(port): said for port, said in heard.items() if said}
