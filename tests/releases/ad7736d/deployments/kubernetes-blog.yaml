# The join of blog.dask.org/2019/01/29/cudf-joins, 1e9 x 1e7 rows on 8 GPUs, here on two nodes.
# It holds 16 GB of input and about 48 GB of result: use GPUs of 16 GB or more.
name: blog-2019
cluster:
  provider: kubernetes
  device: gpu
  workers: 8
  memory_limit: 24GiB
  kubernetes:
    gpus_per_pod: 4
    spread: require
    # TLS would be most of what is timed.
    protection: network-policy
workload:
  dataset: blog
  rows: 1e9
  engines: [dask-tasks]
deadlines:
  # The RAPIDS image is several gigabytes.
  provision: 20m
