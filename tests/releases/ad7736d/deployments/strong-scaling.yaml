# The same join on more workers:   joinbench sweep deployments/strong-scaling.yaml
name: strong-scaling
workload:
  rows: 1e7
vary:
  cluster.workers: [1, 2, 4]
