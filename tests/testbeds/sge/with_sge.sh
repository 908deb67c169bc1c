#!/bin/bash
# Usage: with_sge.sh COMMAND...
# Run COMMAND beside Debian's Grid Engine, on one node with 16 slots and a private network.
set -euo pipefail
script=$(realpath "$0")
# shellcheck source-path=SCRIPTDIR source=../common.sh
source "${script%/*}/../common.sh"

debian=$TESTBED_DIR/sge/debian
packages=(gridengine-{common,client,master,exec} libdb5.3 libhwloc15 libjemalloc2 libmunge2)

if (($$ != 1)); then
  (($# > 0)) || die "usage: with_sge.sh COMMAND..."
  require_root
  require_tools apt-get dpkg hostname ip mount setpriv unshare
  if [[ $(cat "$debian.installed" 2>/dev/null) != "${packages[*]}" ]]; then
    unpack_debs "$debian" "${packages[@]}"
    echo "${packages[*]}" >"$debian.installed"
  fi
  in_namespaces "$script" "$@"
  exit
fi

# The rest runs as PID 1 of the namespaces, where the packages seem to be installed.
mount -t overlay -o "lowerdir=$debian/usr:/usr" overlay /usr
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/spool
make_private_network
hostname node1
printf '127.0.0.1 localhost\n10.78.0.1 node1\n' >/run/hosts
mount --bind /run/hosts /etc/hosts

export SGE_ROOT=/run/gridengine SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445
export TESTBED_SGE=$SGE_ROOT
spool=/var/spool/gridengine
cp -a "$debian/var/lib/gridengine" "$SGE_ROOT"
mkdir -p "$SGE_ROOT/default/common" "$spool"/{spooldb,qmaster,execd}
sed s/sgeadmin/none/ /usr/share/gridengine/default-bootstrap >"$SGE_ROOT/default/common/bootstrap"
echo node1 >"$SGE_ROOT/default/common/act_qmaster"
/usr/share/gridengine/scripts/init_cluster "$SGE_ROOT" default "$spool/spooldb" root >/dev/null

# configure SHOW_FLAG LOAD_FLAG FILE SED_SCRIPT
configure() {
  # shellcheck disable=SC2086
  qconf $1 | sed -E "$4" >"/run/$3"
  qconf "$2" "/run/$3"
}

sge_qmaster
wait_until 30 sge_qmaster qconf -sh
# Jobs may be root's, and do not run this machine's profile.
configure -sconf -Mconf global 's/^(min_[ug]id).*/\1 0/; s/^(load_report_time).*/\1 2/
  s|^(mailer).*|\1 /bin/true|; s/^(login_shells).*/\1 none/'
configure -ssconf -Msconf scheduler 's/^(schedule_interval).*/\1 0:0:1/
  s/^(flush_(submit|finish)_sec).*/\1 1/; s/^(schedd_job_info).*/\1 true/'
configure -sc -Mc complexes '$a gpu gpu INT <= YES YES 0 0'
qconf -as node1
cat >/run/smp <<END
pe_name smp
slots 999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule \$pe_slots
control_slaves FALSE
job_is_first_task TRUE
urgency_slots min
accounting_summary FALSE
qsort_args NONE
END
qconf -Ap /run/smp
configure -sq -Aq queue 's/^(qname).*/\1 gpu/; s/^(hostlist).*/\1 node1/; s/^(slots).*/\1 16/
  s/^(pe_list).*/\1 smp/; s/^(load_thresholds).*/\1 NONE/'
sge_execd

node_is_up() {
  qstat -f | grep -E '^gpu@node1 .* lx-\S+ *$'
}
wait_until 60 "the node" node_is_up
qconf -mattr exechost complex_values gpu=16 node1
log "Grid Engine ready"

# Not exec: PID 1 must stay to reap the orphans of finished jobs.
"$@"
