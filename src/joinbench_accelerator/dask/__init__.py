"""Dask's expressions to a plan, and a plan to tasks. All that is used of Dask's private API."""
