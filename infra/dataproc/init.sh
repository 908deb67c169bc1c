#!/bin/bash
# The initialization action, which Dataproc runs as root on every node. It installs RAPIDS and
# joinbench in /opt/joinbench, and has YARN schedule GPUs. Google's action has run before it, and
# has installed the driver and set up the cgroups that keep containers to their own GPUs.
set -euo pipefail
# Containers run as another user.
umask 022

# Set only to try this script on a folder that stands for a node.
root=${JOINBENCH_NODE_ROOT:-}
prefix=$root/opt/joinbench
settings=$root/etc/hadoop/conf

attribute() {
  "$root/usr/share/google/get_metadata_value" "attributes/$1"
}

# set_property FILE NAME VALUE
set_property() {
  [[ -f $settings/$1 ]] || echo '<configuration/>' >"$settings/$1"
  "$root/usr/local/bin/bdconfig" set_property \
    --configuration_file "$settings/$1" --name "$2" --value "$3" --clobber
}

role=$(attribute dataproc-role)
staged=$(attribute joinbench-staged)
rapids=$(attribute joinbench-rapids)
cuda=$(attribute cuda-version)
cuda=cu${cuda%%.*}

if [[ $role != Master ]] && ! nvidia-smi --list-gpus; then
  echo "This worker has no working GPU. See the log of the action that installs the driver." >&2
  exit 1
fi

# The master gets RAPIDS too, so that it has the same Dask as the workers.
source=$(mktemp -d)
trap 'rm -rf -- "$source"' EXIT
gcloud storage cp "$staged/source.tar.gz" "$source/"
tar -xzf "$source/source.tar.gz" -C "$source"
touch "$source/constraints.txt"
"$root/opt/conda/default/bin/python" -m venv "$prefix"
"$prefix/bin/python" -m pip install --no-cache-dir --retries 10 \
  --constraint "$source/constraints.txt" \
  "${source}[yarn,gcs,s3,gpu-$cuda,ucx-$cuda]" "cudf-$cuda==$rapids.*" "dask-cuda==$rapids.*"
ln -sf "$prefix/bin/joinbench" "$root/usr/local/bin/joinbench"

set_property resource-types.xml yarn.resource-types yarn.io/gpu
set_property capacity-scheduler.xml yarn.scheduler.capacity.resource-calculator \
  org.apache.hadoop.yarn.util.resource.DominantResourceCalculator
if [[ $role == Master ]]; then
  daemon=resourcemanager
else
  daemon=nodemanager
  set_property yarn-site.xml yarn.nodemanager.resource-plugins yarn.io/gpu
  # CUDA reserves far more address space than it uses.
  set_property yarn-site.xml yarn.nodemanager.vmem-check-enabled false
fi
# One that Dataproc has yet to start is left to it.
systemctl try-restart "hadoop-yarn-$daemon.service"
