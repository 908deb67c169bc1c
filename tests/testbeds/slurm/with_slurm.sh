#!/bin/bash
# Usage: with_slurm.sh COMMAND...
# Run COMMAND beside a two-node SLURM, on a private network with no route out.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=settings.sh
source "$(dirname "$(realpath "$0")")/settings.sh"

(($# > 0)) || die "usage: with_slurm.sh COMMAND..."
require_root
require_cgroup_v1
require_tools hostname ip mount setpriv unshare
[[ -f $INSTALLED_FILE ]] || die "nothing is installed in $WORK_DIR; run install.sh first"

TESTBED_SLURM_LOGS=$(mktemp --directory "$WORK_DIR/logs.XXXXXX")
export TESTBED_SLURM_LOGS

status=0
in_namespaces "$SCRIPT_DIR/cluster.sh" "$@" || status=$?

if ((status == 0)); then
  rm -rf -- "$TESTBED_SLURM_LOGS"
else
  log "exit status $status; logs are in $TESTBED_SLURM_LOGS"
fi
exit "$status"
