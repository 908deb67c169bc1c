"""`internals.ucx` fits UCX's header and ucxx's source. tests/testbeds/network has real links."""

import ctypes
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from joinbench.internals.ucx import transports_of

UCX = Path(sys.prefix, "ucx")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (UCX / "libucx").exists(), reason="make test-slow installs it on Linux"),
]
QUERY = """
#include <ucp/api/ucp.h>
ucs_status_t ucp_ep_query(ucp_ep_h endpoint, ucp_ep_attr_t *asked) {
  ucp_transports_t &found = asked->transports;
  if ((size_t)endpoint != 7 || asked->field_mask != UCP_EP_ATTR_FIELD_TRANSPORTS ||
      found.entry_size != sizeof(ucp_transport_entry_t) || found.num_entries < 3)
    return UCS_ERR_INVALID_PARAM;
  const char *names[][2] = {{"tcp", "eth0"}, {"rdmacm", nullptr}, {"rc_mlx5", "mlx5_0:1"}};
  for (found.num_entries = 0; found.num_entries < 3; found.num_entries++) {
    found.entries[found.num_entries].transport_name = names[found.num_entries][0];
    found.entries[found.num_entries].device_name = names[found.num_entries][1];
  }
  return UCS_OK;
}
"""


def connection(endpoint):
    return SimpleNamespace(ep=SimpleNamespace(ucp_endpoint=endpoint))


def test_the_query_is_laid_out_as_the_header_says(tmp_path, monkeypatch):
    library = tmp_path / "libucp.so"
    flags = "-shared", "-fPIC", f"-I{UCX / 'libucx/include'}", "-o", library
    subprocess.run(["g++", *flags, "-xc++", "-"], input=QUERY, text=True, check=True)
    monkeypatch.setattr(ctypes, "CDLL", {"libucp.so.0": ctypes.CDLL(library)}.get)
    assert transports_of(connection(7)) == ["rc_mlx5", "tcp"]
    assert transports_of(connection(8)) == []


def test_a_connection_still_leads_to_its_endpoint():
    assert "@property\n    def ep(self)" in (UCX / "distributed_ucxx/ucxx.py").read_text()
    endpoint = (UCX / "ucxx/_lib_async/endpoint.py").read_text()
    assert "@property\n    def ucp_endpoint(self)" in endpoint
