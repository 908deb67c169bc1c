# joinbench with a UCX that can use InfiniBand and RoCE. PyPI's is built without them.
#
#   conda env create -f infra/ucx/environment.yaml
#   conda activate joinbench-ucx
#   pip install '.[ucx-cu12,hpc]'       # and gpu-cu12 for GPU workers
#   ucx_info -d | grep Transport        # on a node with an adapter, this must list rc_*
#
# A spec for UCX needs cluster.security: false, as in deployments/tcp-vs-ucx.yaml.
name: joinbench-ucx
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - ucx=1.22
  - rdma-core
variables:
  # Makes ucxx load this environment's UCX, and not the one that pip installs beside it.
  RAPIDS_LIBUCX_PREFER_SYSTEM_LIBRARY: "true"
