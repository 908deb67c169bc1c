#!/usr/bin/env bash
# Create a Dataproc cluster with GPUs, RAPIDS and this checkout of joinbench.
#
#   create.sh CLUSTER --region REGION --bucket BUCKET [OPTION VALUE]... [-- GCLOUD_FLAG...]
#
#   --bucket               a Cloud Storage bucket, for the initialization action and the source
#   --zone                 default: Dataproc chooses
#   --image                2.2 or 2.3; default: 2.2-debian12
#   --workers              default: 2
#   --master-machine-type  default: n1-standard-4
#   --worker-machine-type  default: n1-standard-8
#   --accelerator          not an A100, H100 or V100; default: nvidia-tesla-t4
#   --accelerator-count    of each worker; default: 1
#   --local-ssds           of each worker; default: 1
#   --cuda                 default: 12.6
#   --rapids               default: 26.10
#   --components           such as JUPYTER,ZEPPELIN; default: none
#   --gateway              true or false; default: true if there are components
#   --public-ip            false needs Cloud NAT, to reach PyPI and NVIDIA; default: true
#   --max-idle             then the cluster deletes itself; default: 30m
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$here/common.sh"

TESTED_RAPIDS=26.10
cluster='' region='' bucket='' zone='' image=2.2-debian12 workers=2
master_machine_type=n1-standard-4 worker_machine_type=n1-standard-8
accelerator=nvidia-tesla-t4 accelerator_count=1 local_ssds=1
cuda=12.6 rapids=$TESTED_RAPIDS components='' gateway='' public_ip=true max_idle=30m
read_arguments cluster "region bucket zone image workers master-machine-type worker-machine-type \
accelerator accelerator-count local-ssds cuda rapids components gateway public-ip max-idle" "$@"

bucket=${bucket#gs://} bucket=${bucket%/}
components=$(tr '[:lower:]' '[:upper:]' <<<"${components// /}")
expect bucket '[a-z0-9][a-z0-9._-]+' "the name of a bucket of yours, as --bucket NAME"
expect zone "($region-[a-z0-9]+)?" "a zone of $region"
# Earlier images have too old a Python, and Google's install_gpu_driver.sh knows no later one.
expect image '2\.[23](\.[0-9]+)?(-(debian12|ubuntu22|rocky9))?' "2.2 or 2.3, such as 2.3-debian12"
expect workers '[2-9]|[1-9][0-9]{1,3}' "from 2 to 9999"
expect master_machine_type '[a-z0-9-]+' "a machine type, such as n1-standard-4"
expect worker_machine_type '[a-z0-9-]+' "a machine type, such as n1-standard-8"
expect accelerator '[a-z0-9-]+' "a type, such as nvidia-l4"
expect accelerator_count '1|2|4|8|16' "1, 2, 4, 8 or 16"
expect local_ssds '[1-9]?[0-9]' "a number"
# The releases that RAPIDS takes, and that Google's action has a driver and an installer for.
expect cuda '12\.([23](\.[0-2])?|[4589](\.[01])?|6(\.[0-3])?)|13\.(0(\.[0-2])?|1(\.[01])?)' \
  "12.2 to 12.6, 12.8, 12.9, 13.0 or 13.1"
expect rapids '26\.1[0-2]|(2[7-9]|[3-9][0-9])\.[01][0-9]' "26.10 or later"
expect components '([A-Z_]+(,[A-Z_]+)*)?' "names with commas between, such as JUPYTER,ZEPPELIN"
expect gateway '(true|false)?' "true or false"
expect public_ip 'true|false' "true or false"
expect max_idle '[1-9][0-9]*[smhd]' "a number and a unit, such as 30m or 2h"
# Machines of the types a2 and a3 come with such GPUs.
for given in "$accelerator" "$worker_machine_type" "$master_machine_type"; do
  [[ ! $given =~ [pvah]100|^a[23]- ]] ||
    refuse "Google's driver action tries to turn MIG on for $given, and then fails or leaves no \
usable GPU. Use another, such as nvidia-l4."
done
[[ ! $accelerator =~ -(p4|k80)(-|$) ]] || refuse "$accelerator is too old for RAPIDS."

# A folder for each attempt, since a cluster of this name may exist and still need its files.
staged=gs://$bucket/joinbench/$cluster-$(date -u +%Y%m%d-%H%M%S)
flags=(
  --region="$region"
  --image-version="$image"
  --labels="$OWNER_LABEL=joinbench"
  --num-workers="$workers"
  --master-machine-type="$master_machine_type"
  --worker-machine-type="$worker_machine_type"
  --master-boot-disk-size=200GB
  --worker-boot-disk-size=200GB
  --worker-accelerator="type=$accelerator,count=$accelerator_count"
  --num-worker-local-ssds="$local_ssds"
  --delete-max-idle="$max_idle"
  # Google's action builds the driver, which is then unsigned.
  --no-shielded-secure-boot
  --initialization-actions="gs://goog-dataproc-initialization-actions-$region/gpu/install_gpu_driver.sh,$staged/init.sh"
  --initialization-action-timeout=60m
  # Google's monitoring agent would poll the GPUs while they are timed.
  --metadata="cuda-version=$cuda,install-gpu-agent=false,joinbench-rapids=$rapids,joinbench-staged=$staged"
)
[[ -z $zone ]] || flags+=(--zone="$zone")
[[ -z $components ]] || flags+=(--optional-components="$components")
[[ ${gateway:-${components:+true}} != true ]] || flags+=(--enable-component-gateway)
if [[ $public_ip == true ]]; then flags+=(--public-ip-address); else flags+=(--no-address); fi

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
files=(pyproject.toml README.md LICENSE src)
# Each release of RAPIDS pins a Dask of its own.
[[ $rapids != "$TESTED_RAPIDS" ]] || files+=(constraints.txt)
# -h: flows and tasks are links in src.
tar -czhf "$scratch/source.tar.gz" --exclude __pycache__ -C "$here/../.." "${files[@]}"
gcloud storage cp "$here/init.sh" "$scratch/source.tar.gz" "$staged/"

if ! gcloud dataproc clusters create "$cluster" "${flags[@]}" ${passed_on[@]+"${passed_on[@]}"}; then
  echo "A cluster that failed to start keeps its machines, and they are billed. If there is one:" >&2
  echo "  $here/delete.sh $cluster --region $region" >&2
  echo "The uploaded files are in $staged" >&2
  exit 1
fi
echo "$cluster deletes itself after $max_idle with no YARN application. To use it:"
echo "  $here/run.sh $cluster SPEC --region $region"
