# The flows of `joinbench serve`, for work pools. This is Prefect's file, not a spec.
#
#   prefect work-pool create joinbench-process --type process
#   prefect work-pool set-concurrency-limit joinbench-process 1    # so that no two runs overlap
#   prefect deploy --prefect-file deployments/prefect.yaml --name '*-process'
#   JOINBENCH_DB=postgresql://... prefect worker start --pool joinbench-process
#
# Likewise with kubernetes in place of process. Prefect shows job variables, so there JOINBENCH_DB
# comes from a Secret. In the pool's base job template (Edit, then Advanced), give the container:
#
#   "envFrom": [{"secretRef": {"name": "joinbench"}}]
name: joinbench

# Makes two automations: one ends a run that has gone silent, and one alerts of a crashed night.
# They go by the tags below. Allow for a pod's start, and for the heartbeat, which takes 180 s.
build:
  - joinbench.orchestration.pools.watch:
      silence_s: 1200

# joinbench is installed where the flows run, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /tmp

definitions:
  every_night: &every_night
    tags: [joinbench-pool, joinbench-nightly]
    schedules:
      - cron: 0 2 * * *
        timezone: UTC

  process: &process
    tags: [joinbench-pool]
    work_pool:
      name: joinbench-process
    parameters:
      spec:
        name: nightly-join
        cluster: {workers: 2}
        workload: {rows: 20000000}
        repeats: 7

  kubernetes: &kubernetes
    tags: [joinbench-pool]
    work_pool:
      name: joinbench-kubernetes
      job_variables:
        # Your build of infra/Dockerfile.
        image: &image registry.example.com/joinbench:cpu
        namespace: bench
        service_account_name: joinbench  # infra/kubernetes/account.yaml
        finished_job_ttl: 86400
        # A pod that asks for nothing is the first to be evicted.
        cpu_request: 250m
        memory_request: 2Gi
        # Or the pod would be given the worker's, which it cannot use.
        env: {PREFECT_HOME: /tmp/prefect}
    parameters:
      spec:
        name: nightly-join
        cluster:
          provider: kubernetes
          workers: 2
          kubernetes: {image: *image}
        workload: {rows: 20000000}
        repeats: 7

deployments:
  - name: nightly-process
    entrypoint: joinbench.flows.deployments.nightly
    <<: [*every_night, *process]
  - name: ad-hoc-process
    entrypoint: joinbench.flows.deployments.ad_hoc
    <<: *process
  - name: sweep-process
    entrypoint: joinbench.flows.deployments.sweep
    <<: *process

  - name: nightly-kubernetes
    entrypoint: joinbench.flows.deployments.nightly
    <<: [*every_night, *kubernetes]
  - name: ad-hoc-kubernetes
    entrypoint: joinbench.flows.deployments.ad_hoc
    <<: *kubernetes
  - name: sweep-kubernetes
    entrypoint: joinbench.flows.deployments.sweep
    <<: *kubernetes
