# Two GPUs on YARN, as infra/dataproc/create.sh makes them by default.
# See what would be submitted: joinbench run deployments/yarn.yaml --dry-run
name: join-on-yarn
cluster:
  provider: yarn
  workers: 2
  memory_limit: 16GiB
  yarn:
    queue: default
    gpus: 1  # to a container
    # If the nodes lack this Python environment, pack it with conda-pack or venv-pack:
    # environment: hdfs:///user/me/joinbench.tar.gz
workload:
  rows_per_worker: 5e7
deadlines:
  provision: 20m  # includes the wait in the queue
