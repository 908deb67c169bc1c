name: nightly-join
site: north
track: true
repeats: 2
labels: {commit: abc123}
limits: {min_workers: 2, min_throughput: 1kB/s}
cluster: {workers: 2, device: cpu, memory_limit: 2GiB, price: {worker_hour: 0.5}}
workload: {rows: 20000, partitions: 2, engines: [dask-tasks, radix]}
