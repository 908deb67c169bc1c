"""Dask's expressions to a plan, and a plan to tasks. All that is used of Dask's private API.

`merge` stands in for Dask's merge while the optimiser works, and `radix_merge` is the expression
behind `join`. `plan.route` says how either will run, and `graph` or `p2p_graph` makes its tasks. On
a worker, `frames` takes each partition apart, `exchange` moves the rows, and `radix` has `kernels`
match them.
"""
