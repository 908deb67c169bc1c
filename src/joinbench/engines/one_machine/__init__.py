"""DuckDB and Polars on one worker's machine: the baseline that a cluster has to beat.

Each sample has a process of its own, with the threads and memory of all that machine's workers.
`engines` has the worker's side of it, and `library` what that process does.
"""
