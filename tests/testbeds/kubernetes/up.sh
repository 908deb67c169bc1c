#!/bin/bash
# Usage: up.sh VENV
# Start a two-node cluster with the Dask operator. VENV is its users' environment.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=settings.sh
source "$(dirname "$(realpath "$0")")/settings.sh"

as_user() {
  "$SCRIPT_DIR/exec.sh" "$@"
}

# make_certificate NAME SUBJECT OPENSSL_OPTION...
make_certificate() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 \
    -keyout "$PKI_DIR/$1.key" \
    -out "$PKI_DIR/$1.crt" \
    -subj "$2" \
    "${@:3}" 2>>"$LOG_DIR/openssl.log"
}

make_credentials() {
  local signed=(-CA "$PKI_DIR/ca.crt" -CAkey "$PKI_DIR/ca.key" -addext basicConstraints=CA:FALSE)
  local api_names=IP:$CONTROL_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc
  make_certificate ca /CN=testbed-ca -addext keyUsage=keyCertSign
  make_certificate api /CN=api "${signed[@]}" -addext "subjectAltName=$api_names"
  make_certificate admin /O=system:masters/CN=admin "${signed[@]}"
  kubectl config set-cluster testbed --embed-certs \
    --server "https://$CONTROL_IP:6443" \
    --certificate-authority "$PKI_DIR/ca.crt"
  kubectl config set-credentials admin --embed-certs \
    --client-certificate "$PKI_DIR/admin.crt" \
    --client-key "$PKI_DIR/admin.key"
  kubectl config set-context testbed --cluster testbed --user admin --namespace default
  kubectl config use-context testbed
}

add_netns() {
  ip netns add "$1"
  echo "$1" >>"$RUN_DIR/namespaces"
  ip -n "$1" link set lo up
}

# The bridge is in a namespace too, and neither it nor a node has a default route.
make_control_network() {
  add_netns "$CONTROL_NETNS"
  ip -n "$CONTROL_NETNS" link add br0 type bridge
  ip -n "$CONTROL_NETNS" address add "$CONTROL_IP/24" dev br0
  ip -n "$CONTROL_NETNS" link set br0 up
  echo "nameserver $CONTROL_IP" >"$RUN_DIR/resolv.conf"
}

make_node_network() {
  local number=$1
  local netns=$NAME_PREFIX-node$number
  local other
  add_netns "$netns"
  ip -n "$CONTROL_NETNS" link add "veth$number" type veth peer name eth0 netns "$netns"
  ip -n "$CONTROL_NETNS" link set "veth$number" master br0 up
  ip -n "$CONTROL_NETNS" route add "$(node_pod_cidr "$number")" via "$(node_ip "$number")"
  ip -n "$netns" address add "$(node_ip "$number")/24" dev eth0
  ip -n "$netns" link set eth0 up
  # A service address needs some route before kube-proxy's rules get to rewrite it.
  ip -n "$netns" route add "$SERVICE_CIDR" dev eth0
  for other in "${NODE_NUMBERS[@]}"; do
    if ((other != number)); then
      ip -n "$netns" route add "$(node_pod_cidr "$other")" via "$(node_ip "$other")"
    fi
  done
  # Both belong to the namespace. The second makes services work between pods of one node.
  ip netns exec "$netns" sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

record_process() {
  echo "$1 $(process_identity "$1")" >>"$RUN_DIR/processes"
}

start_control_plane() {
  setsid "$SCRIPT_DIR/exec.sh" \
    unshare --pid --fork --kill-child --mount-proc \
    "$SCRIPT_DIR/control_plane.sh" &>"$LOG_DIR/control-plane.log" </dev/null &
  record_process $!
}

# Children of the caller's own cgroups, so that the caller's limits still bind the pods.
enter_new_cgroups() {
  local name=$1
  local controllers path parent
  while read -r controllers path; do
    parent=/sys/fs/cgroup/${controllers#name=}${path%/}
    mkdir "$parent/$name"
    echo "$parent/$name" >>"$RUN_DIR/cgroups"
    if [[ $controllers == cpuset ]]; then
      # A new cpuset is empty, and refuses processes until it is filled.
      cat "$parent/cpuset.cpus" >"$parent/$name/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$parent/$name/cpuset.mems"
    fi
    echo "$BASHPID" >"$parent/$name/cgroup.procs"
  done <<<"$(own_cgroups)"
}

start_node() {
  local number=$1
  (
    enter_new_cgroups "$NAME_PREFIX-node$number"
    exec setsid ip netns exec "$NAME_PREFIX-node$number" \
      env -i "PATH=$TOOL_PATH" "HOME=$RUN_DIR/home" "TESTBED_DIR=$TESTBED_DIR" \
      unshare --pid --fork --kill-child --mount --mount-proc --uts --ipc --cgroup \
      "$SCRIPT_DIR/node.sh" "$number"
  ) &>"$LOG_DIR/node$number.log" </dev/null &
  record_process $!
}

wait_for_node() {
  wait_until 300 "$1" as_user kubectl wait "node/$1" --for condition=Ready --timeout 5s
}

# Only a number for the scheduler to count: a pod that is granted it sees no device.
advertise_gpu() {
  as_user kubectl patch node "$1" --subresource=status --type merge \
    --patch '{"status": {"capacity": {"nvidia.com/gpu": "1"}}}'
}

# The kubelet copies capacity to allocatable only with its next status report.
wait_for_gpu() {
  as_user kubectl wait "node/$1" --timeout 60s \
    --for 'jsonpath={.status.allocatable.nvidia\.com/gpu}=1'
}

install_operator() {
  as_user "$SCRIPT_DIR/../../../infra/kubernetes/install-operator.sh" \
    --set image.name=localhost/operator \
    --set-string image.tag=1 \
    --set livenessProbe.timeoutSeconds=60 \
    --timeout 180s &>"$LOG_DIR/helm.log"
}

(($# == 1)) || die "usage: up.sh VENV"
require_root
require_cgroup_v1
[[ -f $INSTALLED_FILE ]] || die "nothing is installed in $WORK_DIR; run install.sh first"
[[ ! -e $RUN_DIR ]] || die "$RUN_DIR exists; run down.sh first"
PATH=$TOOL_PATH
require_tools ip mount openssl setsid sysctl tar unshare kubectl helm containerd

venv=$(realpath --canonicalize-missing -- "$1")

mkdir --mode 700 "$RUN_DIR"
trap 'echo "up.sh failed: read $LOG_DIR, then run down.sh" >&2' EXIT
mkdir "$LOG_DIR" "$PKI_DIR" "$RUN_DIR/home" "$RUN_DIR/tmp"
touch "$RUN_DIR/processes" "$RUN_DIR/namespaces" "$RUN_DIR/cgroups"
ln --symbolic "$venv" "$RUN_DIR/venv"

"$venv/bin/python" "$SCRIPT_DIR/make_images.py" "$IMAGE_DIR" "$venv" "$RUN_DIR/images"
log "images built"

make_credentials >/dev/null
make_control_network
start_control_plane
for number in "${NODE_NUMBERS[@]}"; do
  make_node_network "$number"
  start_node "$number"
done
wait_until 90 "the API server" as_user kubectl get --raw /readyz
log "API server ready"

for number in "${NODE_NUMBERS[@]}"; do
  wait_for_node "node$number"
  advertise_gpu "node$number" >/dev/null
done
log "nodes ready"

install_operator
for number in "${NODE_NUMBERS[@]}"; do
  wait_for_gpu "node$number" >/dev/null
done
trap - EXIT
log "operator and GPUs ready; logs are in $LOG_DIR"
