# An array that grows with the workers:   joinbench sweep deployments/weak-scaling.yaml
name: weak-scaling
workload:
  kind: array
  array: {chunk_size: 32MB, chunks_per_worker: 10, chunking: temporal}
vary:
  cluster.workers: [1, 2, 4]
