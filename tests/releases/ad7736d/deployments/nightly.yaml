# A fixed join to run every night. Keep the size fixed, so that nights can be compared.
name: nightly-join
track: true
cluster:
  workers: 2
workload:
  rows: 2e7
  engines: [dask-tasks, dask-p2p]
repeats: 7
