"""A radix hash join, run as ordinary Dask tasks. docs/radix.md says how it works.

The modules here make its decisions. `cpu` and `gpu` supply what `backend` asks of a device.
"""
