# What do cold links cost?   joinbench sweep deployments/warmup-on-off.yaml --rounds 5
# Only a run's first join meets them, so read the column "first time".
name: warmup-on-off
workload:
  engines: [dask-tasks]
repeats: 3
vary:
  warmup.enabled: [false, true]
