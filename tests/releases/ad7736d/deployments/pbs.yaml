# Eight GPUs on two PBS nodes.
# See what would be submitted: joinbench run deployments/pbs.yaml --dry-run
name: join-on-pbs
cluster:
  provider: pbs
  device: gpu
  workers: 8
  memory_limit: 48GiB
  jobqueue:
    queue: gpu
    processes: 4  # GPUs to a job, and so two jobs
    walltime: '00:30:00'
    job_extra_directives: [-l place=excl]
workload:
  rows_per_worker: 1e8
deadlines:
  provision: 2h  # includes the wait in the queue
