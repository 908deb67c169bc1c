#!/bin/bash
# Usage: with_kubernetes.sh VENV COMMAND...
# Install and start the cluster, run COMMAND through exec.sh, and remove the cluster whatever happens.
# With no arguments, only install.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=settings.sh
source "$(dirname "$(realpath "$0")")/settings.sh"

(($# != 1)) || die "usage: with_kubernetes.sh VENV COMMAND..."
mkdir -p "$WORK_DIR"
exec 7>"$WORK_DIR/lock"
flock 7

finish() {
  local status=$?
  if ((status != 0)) && [[ -d $LOG_DIR ]]; then
    rm -rf -- "$WORK_DIR/last-failure"
    cp -r "$LOG_DIR" "$WORK_DIR/last-failure"
    log "the cluster's logs are kept in $WORK_DIR/last-failure"
  fi
  "$SCRIPT_DIR/down.sh"
}

# Under the lock, a cluster that is there can only be one that a killed run left.
[[ ! -e $RUN_DIR ]] || "$SCRIPT_DIR/down.sh"
"$SCRIPT_DIR/install.sh"
"$SCRIPT_DIR/build_image.sh"
(($# > 0)) || exit 0
trap finish EXIT
"$SCRIPT_DIR/up.sh" "$1" 7>&-
# In a pid namespace, so that nothing which COMMAND started outlives it.
"$SCRIPT_DIR/exec.sh" unshare --pid --fork --kill-child --mount-proc sh -c '"$@"; exit' sh "${@:2}" 7>&-
