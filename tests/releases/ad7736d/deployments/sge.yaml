# Eight GPUs on two Grid Engine nodes. Your site has its own names for smp, gpu and mem_free.
# See what would be submitted: joinbench run deployments/sge.yaml --dry-run
name: join-on-sge
cluster:
  provider: sge
  device: gpu
  workers: 8
  memory_limit: 48GiB
  jobqueue:
    queue: gpu
    processes: 4  # GPUs to a job, and so two jobs
    walltime: '00:30:00'
    resource_spec: mem_free=48G
    job_extra_directives: [-pe smp 4]
workload:
  rows_per_worker: 1e8
deadlines:
  provision: 2h  # includes the wait in the queue
