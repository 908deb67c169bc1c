#!/bin/bash
# PID 1 of the namespaces that with_slurm.sh creates: start SLURM, then run the arguments.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=settings.sh
source "$(dirname "$(realpath "$0")")/settings.sh"

(($$ == 1)) || die "only with_slurm.sh may start this, inside its namespaces"
log_dir=$TESTBED_SLURM_LOGS
state_dir=/run/slurm
munge_dir=/run/munge
host=$(hostname --short)

export PATH=$DEBIAN_DIR/usr/bin:$DEBIAN_DIR/usr/sbin:$PATH
export LD_LIBRARY_PATH=$PLUGIN_DIR:$LIBRARY_DIR${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
PERL5LIB=$(echo "$LIBRARY_DIR"/perl5/*):$DEBIAN_DIR/usr/share/perl5 # for qsub and its kin
export PERL5LIB
export SLURM_CONF=$state_dir/slurm.conf

export PATH=$MPI_DIR/bin:$PATH
export MPI4PY_LIBMPI=$MPI_DIR/lib/libmpi.so
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# The nodes share one address, which Open MPI's own transports take for a single node.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp

write_configuration() {
  cat >"$SLURM_CONF" <<END
ClusterName=testbed
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
PluginDir=$PLUGIN_DIR
AuthInfo=socket=$munge_dir/socket
StateSaveLocation=$state_dir/controller
SlurmctldPidFile=$state_dir/controller.pid
# %n is the node's name: two slurmd share this host.
SlurmdSpoolDir=$state_dir/%n
SlurmdPidFile=$state_dir/%n.pid
SlurmdLogFile=$log_dir/%n.log
# No cgroups are made, so cores are only counted. Memory is polled, as often as a job's
# --acctg-freq says, and a job that takes too much is killed.
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
# Share a node between jobs by core, memory and GPU.
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
# Believe the node sizes below, whatever the hardware is.
SlurmdParameters=config_overrides
# Start jobs at once.
SchedulerParameters=batch_sched_delay=0,sched_interval=1
# Listen only on the host's own address.
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ReturnToService=2
GresTypes=gpu
NodeName=node[1-2] NodeHostname=node[1-2] NodeAddr=127.0.0.1,127.0.0.1 Port=[17001-17002] CPUs=2 RealMemory=4000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=60 State=UP
${TESTBED_SLURM_EXTRA:-}
END

  # SLURM sets CUDA_VISIBLE_DEVICES only for GPUs with a device file. Copies of /dev/null do.
  mknod "$state_dir/gpu0" c 1 3
  mknod "$state_dir/gpu1" c 1 3
  echo "Name=gpu File=$state_dir/gpu[0-1]" >"$state_dir/gres.conf"
}

start_munge() {
  mungekey --create --keyfile "$munge_dir/key"
  munged --foreground \
    --key-file "$munge_dir/key" \
    --socket "$munge_dir/socket" \
    --pid-file "$munge_dir/pid" \
    --seed-file "$munge_dir/seed" &>"$log_dir/munged.out" &
  wait_until 10 munged test -S "$munge_dir/socket"
}

both_nodes_idle() {
  [[ $(timeout 3 sinfo --noheader --states idle --format '%D %t') == "2 idle" ]]
}

# Open MPI's daemons will not use loopback, and SLURM resolves with AI_ADDRCONFIG, which finds
# nothing if 127.0.0.1 is the only address.
make_private_network

# A private /run keeps sockets within the 108-character limit, whatever TESTBED_DIR is.
# munged also refuses a socket below a folder that not everyone may enter, such as a home.
mount -t tmpfs -o mode=755 tmpfs /run
mkdir --mode 755 "$munge_dir" "$state_dir" "$state_dir"/{controller,node1,node2}

# UCX finds interfaces in /sys, which still shows those outside this namespace.
mkdir /run/sys
mount -t sysfs -o ro sysfs /run/sys
for folder in class/net devices/virtual/net; do
  mount --bind "/run/sys/$folder" "/sys/$folder"
done

# Cancelled Dask workers leave files in TMPDIR. There, they go with the logs.
mkdir "$log_dir/tmp" /run/tmp
mount --bind "$log_dir/tmp" /run/tmp
export TMPDIR=/run/tmp

# Each node has a host name of its own, so that workers and MPI can tell them apart.
echo "127.0.0.1 localhost $host node1 node2" >"$state_dir/hosts"
mount --bind "$state_dir/hosts" /etc/hosts

write_configuration
start_munge
slurmctld -D &>"$log_dir/slurmctld.out" &
for node in node1 node2; do
  # shellcheck disable=SC2016
  unshare --uts sh -c 'hostname "$0" && exec slurmd -D -N "$0" -d "$1"' \
    "$node" "$DEBIAN_DIR/usr/sbin/slurmstepd" &>"$log_dir/$node.out" &
done
wait_until 30 "two idle nodes" both_nodes_idle
log "SLURM ready"

# Not exec: PID 1 must stay to reap the orphans of finished jobs.
"$@"
