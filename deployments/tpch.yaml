# How does this cluster do on TPC-H's queries, and would one machine do? See docs/reference/workloads.md.
# The engine polars needs joinbench's extra of that name.
name: tpch
cluster:
  workers: 2
  memory_limit: 4GB
workload:
  engines: [dask, radix, duckdb, polars]
  tpch:
    scale: 10
    path: tpch-data  # 3.6 GB, kept for the next run
repeats: 3
