# Every node of the allocation that this runs in: a worker to a GPU, or else to an MPI slot.
# infra/batch/mpi.sh asks Slurm for one.
name: join-on-mpi
cluster:
  provider: mpi
workload:
  rows_per_worker: 1e7
