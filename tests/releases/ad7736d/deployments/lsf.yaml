# Eight GPUs on two LSF nodes.
# See what would be submitted: joinbench run deployments/lsf.yaml --dry-run
name: join-on-lsf
cluster:
  provider: lsf
  device: gpu
  workers: 8
  memory_limit: 48GiB
  jobqueue:
    queue: gpu
    processes: 4  # GPUs to a job, and so two jobs
    walltime: '00:30'
    lsf_units: mb  # LSF_UNIT_FOR_LIMITS at your site
    job_extra_directives: [-x]
workload:
  rows_per_worker: 1e8
deadlines:
  provision: 2h  # includes the wait in the queue
