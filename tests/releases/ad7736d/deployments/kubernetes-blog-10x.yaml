# Ten times the join of kubernetes-blog.yaml, 1e10 x 1e8 rows, on four nodes of 8 GPUs, over UCX.
# It holds 162 GB of input and about 480 GB of result: use GPUs of 40 GB or more.
name: blog-2019-10x
cluster:
  provider: kubernetes
  device: gpu
  workers: 32
  memory_limit: 48GiB
  protocol: ucx
  # UCX has no TLS. Whoever the NetworkPolicy does not keep out can run code in these pods.
  security: false
  kubernetes:
    protection: network-policy
    gpus_per_pod: 8
    spread: require
    shm_size: 8GiB
    scheduler_memory: 8GiB
    # For InfiniBand, name your RDMA device plug-in's resource:
    # rdma: {rdma/hca: 1}
workload:
  dataset: blog
  rows: 1e10
  engines: [dask-tasks]
deadlines:
  provision: 20m
