"""The radix join on GPUs: CuPy buffers and CUDA kernels, with cuDF frames converted at the edge.

One pass sorts every fixed-width column by bucket, through shared memory. Buckets are sized so that
one's part of the hash table should stay in the L2 cache. All of a slot's buckets share one
open-addressing table, so none can overflow, however skewed the keys.

Scattering and matching keep the order of rows, whatever order threads run in. Dask may build some
partitions from one run of a task, and the rest from another.
"""
