#!/bin/bash
# Stands for gcloud, and for the programs of a Dataproc node, by the name that it is called with.
# Each call is recorded in $WORLD/calls, and any that starts with $FAIL fails.
set -euo pipefail
name=${0##*/}
printf '%s\0' "$name" "$@" $'\n' >>"$WORLD/calls"
[[ -z ${FAIL:-} || "$name $*" != "$FAIL"* ]] || exit "${FAIL_STATUS:-1}"

here() {
  case $1 in
    gs://*) echo "$WORLD/storage/${1#gs://}" ;;
    *-m:*) echo "$WORLD/master/${1#*:}" ;;
    *) echo "$1" ;;
  esac
}

last=${*: -1}
case "$name $*" in
  "gcloud dataproc clusters describe "*) cat "$WORLD/fields/${last#--format=}" ;;
  "gcloud storage cp "*)
    mkdir -p "$(here "$last")"
    for file in "${@:3:$#-3}"; do cp "$(here "$file")" "$(here "$last")"; done
    ;;
  "gcloud compute scp "*) cp "$(here "${*: -2:1}")" "$(here "$last")" ;;
  "gcloud compute ssh "*) cd "$WORLD/master" && bash -c "${last#--command=}" ;;
  "joinbench run "*) cat "$2" ;;
  "joinbench export "*) echo exported >"$last" ;;
  "get_metadata_value "*) cat "$WORLD/$1" ;;
  "python -m venv "*) mkdir -p "$last/bin" && ln -s "$0" "$last/bin/python" ;;
esac
