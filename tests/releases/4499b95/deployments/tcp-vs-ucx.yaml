# Would RDMA help?   joinbench sweep deployments/tcp-vs-ucx.yaml
# Add your cluster's provider and settings. Set `interface` to the fabric's, so that TCP runs over
# InfiniBand too and only the protocol differs.
name: tcp-vs-ucx
cluster:
  # interface: ib0
workload:
  rows_per_worker: 5e6
  engines: [dask-tasks]
vary:
  cluster.protocol: [tcp, ucx]
