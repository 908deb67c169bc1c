# Would RDMA help?   joinbench sweep deployments/tcp-vs-ucx.yaml
# Add your cluster's provider and settings. Set `interface` to the fabric's, so that TCP runs over
# InfiniBand too and only the protocol differs.
name: tcp-vs-ucx
cluster:
  # UCX has no TLS and listens on every interface: while this runs, anyone on the network can run
  # code as you. TCP goes without TLS too, so that encrypting is not what differs.
  security: false
  # interface: ib0
workload:
  rows_per_worker: 5e6
  engines: [dask-tasks]
vary:
  cluster.protocol: [tcp, ucx]
