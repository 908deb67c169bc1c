# Eight GPUs on two Slurm nodes.
# See what would be submitted: joinbench run deployments/slurm.yaml --dry-run
name: join-on-slurm
cluster:
  provider: slurm
  device: gpu
  workers: 8
  memory_limit: 48GiB
  jobqueue:
    queue: gpu
    processes: 4  # GPUs to a job, and so two jobs
    walltime: '00:30:00'
    job_extra_directives: [--exclusive]
workload:
  rows_per_worker: 1e8
deadlines:
  provision: 2h  # includes the wait in the queue
