"""Importing this closes the process's Dask ports on loopback to the machine's other users.

It acts on import because Dask imports a preload before it listens, and calls `dask_setup` after.
"""

from joinbench.common.peers import is_admitted
from joinbench.internals.tornado import screen_connections

screen_connections(is_admitted)
