"""The scheduler's and the workers' pods: what they run, and what they ask for."""

import shlex
from typing import Any

from joinbench.clusters import cuda
from joinbench.clusters.comms import NO_DASHBOARD, tls_variables
from joinbench.clusters.environment import (
    KEEP_HEAP,
    SCHEDULER_ON_GPU,
    worker_environment,
    worker_flags,
)
from joinbench.clusters.kubernetes.layout import (
    CLIENT_PORT,
    CONTAINER,
    HTTP_PORT,
    RUN_LABEL,
    UCX_PORT,
    PodLayout,
)

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
TLS_FILE = "tls.pem"
_TLS_FOLDER = "/etc/joinbench"
_TLS_PATH = f"{_TLS_FOLDER}/{TLS_FILE}"
_HAS_WORKERS = "joinbench-workers"
_SMALL = {"cpu": "250m", "memory": "256Mi"}
# GKE mounts the driver there, and tells the loader nothing. `env` would replace the image's path.
_FIND_DRIVER = (
    'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"'
)

# The operator polls this route, and removes the cluster when the answer is idleTimeout old.
# Dask's own route comes with one that lets anyone retire workers, and it would call a cluster idle
# while its run waits for a node or for DuckDB.
_IDLE_ROUTE = """
from tornado.web import RequestHandler
def dask_setup(scheduler):
    heard = [scheduler.time_started]
    class Idle(RequestHandler):
        def get(self):
            runs = [c for name, c in scheduler.clients.items() if "Client-worker" not in name]
            heard[0] = max(heard + [client.last_seen for client in runs])
            self.write({"idle_since": heard[0]})
    scheduler.http_application.add_handlers(".*", [("/api/v1/check_idle", Idle)])
"""


def scheduler_pod(layout: PodLayout) -> Json:
    script = f"exec {_scheduler_command(layout)}"
    if layout.scheduler_has_workers:
        # Workers end when their scheduler does, and the container with them.
        script = f"{_scheduler_command(layout)} &\nexec {_worker_command(layout, '$(POD_IP)')}"
    pod = _pod(layout, script, layout.scheduler_has_workers, has_scheduler=True)
    (container,) = pod["spec"]["containers"]
    # The operator's schema takes a probe's port only by name.
    container["ports"] = [{"name": "http-dashboard", "containerPort": HTTP_PORT}]
    # Unlike a readiness probe, it does not go on during the join.
    container["startupProbe"] = {
        "httpGet": {"path": "/health", "port": "http-dashboard"},
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 3600,
    }
    return _patched(layout, pod)


def worker_pod(layout: PodLayout) -> Json:
    host = f"{layout.name}-scheduler"
    # Dask gives up after 30 s, and the scheduler's node may take minutes to pull the image.
    reach = f'import socket; socket.create_connection(("{host}", {HTTP_PORT}), 5)'
    script = (
        f"echo 'Waiting for {host} to answer'\n"
        f"until python -c '{reach}' 2>/dev/null; do sleep 1; done\n"
        "echo 'It answers'\n"
        f"exec {_worker_command(layout, host)}"
    )
    return _patched(layout, _pod(layout, script, has_workers=True, has_scheduler=False))


def small_pod(layout: PodLayout, script: str, labels: Json) -> Json:
    """One that is admitted and placed as the cluster's are. A label of None is taken away."""
    pod = _patched(layout, _pod(layout, script, has_workers=False, has_scheduler=False))
    for container in pod["spec"]["containers"]:
        if container["name"] == CONTAINER:
            container["resources"] = {kind: dict(_SMALL) for kind in ("requests", "limits")}
    return _merged(pod, {"metadata": {"labels": labels}})  # type: ignore[no-any-return]


def _scheduler_command(layout: PodLayout) -> str:
    protocols, ports = layout.client_scheme, str(CLIENT_PORT)
    if layout.spec.protocol == "ucx":
        protocols, ports = f"{protocols},ucx", f"{ports},{UCX_PORT}"
    return (
        f"dask scheduler --protocol {protocols} --port {ports} --no-dashboard "
        f"--dashboard-address :{HTTP_PORT} --preload {shlex.quote(_IDLE_ROUTE)}"
    )


def _worker_command(layout: PodLayout, host: str) -> str:
    spec, on_gpu = layout.spec, layout.device == "gpu"
    scheme, port = (
        ("ucx", UCX_PORT) if spec.protocol == "ucx" else (layout.client_scheme, CLIENT_PORT)
    )
    command = "dask cuda worker" if on_gpu else "dask worker"
    flags = worker_flags(spec, layout.worker_bytes)
    flags += cuda.worker_arguments(spec) if on_gpu else []
    return f"{command} {shlex.join([f'{scheme}://{host}:{port}', *flags])} {NO_DASHBOARD}"


def _pod(layout: PodLayout, script: str, has_workers: bool, has_scheduler: bool) -> Json:
    wanted = layout.spec.kubernetes
    if layout.device == "gpu":
        script = f"{_FIND_DRIVER}\n{script}"
    container: Json = {
        "name": CONTAINER,
        "image": layout.image,
        # Not `command`: the stock images' entry points set up conda and install extra packages.
        "args": ["sh", "-c", script + "\n"],
        "env": _environment(layout, has_workers, has_scheduler),
        "resources": _resources(layout, has_workers, has_scheduler),
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
    }
    shm = {"medium": "Memory", "sizeLimit": _quantity(wanted.shm_size)}
    volumes: list[Json] = [{"name": "shm", "emptyDir": shm}]
    if layout.protection == "tls":
        volumes.append({"name": "tls", "secret": {"secretName": layout.name}})
        container["volumeMounts"].append({"name": "tls", "mountPath": _TLS_FOLDER})
    if has_workers and wanted.rdma:
        container["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    gpu_nodes = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
    optional = {
        "imagePullSecrets": [{"name": name} for name in wanted.image_pull_secrets],
        "runtimeClassName": wanted.runtime_class,
        "nodeSelector": wanted.node_selector,
        "tolerations": [*(gpu_nodes if layout.gpus else ()), *wanted.tolerations],
        "affinity": has_workers and _spreading(layout),
    }
    return {
        "metadata": {
            "labels": {_HAS_WORKERS: "true"} if has_workers else {},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        },
        "spec": {
            "containers": [container],
            "volumes": volumes,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # By then the results are stored, and nothing in a pod is worth saving.
            "terminationGracePeriodSeconds": 1,
            **{key: value for key, value in optional.items() if value},
        },
    }


def _environment(layout: PodLayout, has_workers: bool, has_scheduler: bool) -> list[Json]:
    values = {
        name: value
        for name, value in worker_environment(layout.spec, layout.device).items()
        if has_workers or name not in KEEP_HEAP
    }
    if has_scheduler:
        values["DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES"] = '["distributed.http.health"]'
        if layout.spec.protocol == "ucx" and layout.device == "gpu":
            values |= SCHEDULER_ON_GPU
    if layout.protection == "tls":
        values = tls_variables(_TLS_PATH, _TLS_PATH) | values
    fields = {"JOINBENCH_NODE": "spec.nodeName", "POD_IP": "status.podIP"}
    return [
        *(
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": at}}}
            for name, at in fields.items()
        ),
        *({"name": name, "value": value} for name, value in values.items()),
    ]


def _resources(layout: PodLayout, has_workers: bool, has_scheduler: bool) -> Json:
    wanted = layout.spec.kubernetes
    memory = _quantity(
        has_workers * layout.container_bytes + has_scheduler * wanted.scheduler_memory
    )
    threads = has_workers * layout.workers_each * layout.spec.threads_per_worker
    millicores = 1000 * threads + 500 * has_scheduler
    devices = {GPU: layout.gpus, **wanted.rdma} if has_workers else {}
    return {
        "requests": {"cpu": f"{millicores}m", "memory": memory},
        # No limit on CPU: throttling would stall the threads that move data, and be timed.
        "limits": {"memory": memory, **{name: str(n) for name, n in devices.items() if n}},
    }


def _spreading(layout: PodLayout) -> Json | None:
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {RUN_LABEL: layout.run_id, _HAS_WORKERS: "true"}},
    }
    rules: dict[str, Json] = {
        "require": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]},
        "prefer": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "podAffinityTerm": apart}
            ]
        },
    }
    rule = rules.get(layout.spec.kubernetes.spread)
    return {"podAntiAffinity": rule} if rule else None


def _quantity(size_bytes: int) -> str:
    return f"{-(-size_bytes // 2**20)}Mi"


def _patched(layout: PodLayout, pod: Json) -> Json:
    patched: Json = _with_text(_merged(pod, layout.spec.kubernetes.pod_patch))
    # Last, since teardown finds pods by these.
    return _merged(patched, {"metadata": {"labels": layout.labels}})  # type: ignore[no-any-return]


def _merged(base: Any, patch: Any) -> Any:
    """Maps merge, and null removes a key. Lists of named things merge by name; others replace."""
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = base | {key: _merged(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if _are_named(base) and _are_named(patch):
        by_name = [{item["name"]: item for item in items} for items in (base, patch)]
        return list(_merged(*by_name).values())
    return patch


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(
        isinstance(item, dict) and isinstance(item.get("name"), str) for item in items
    )


def _with_text(value: Any, is_text: bool = False) -> Any:
    """Kubernetes takes only text in these places, where YAML invites numbers and truth values."""
    if isinstance(value, dict):
        places = ("value", "labels", "annotations", "nodeSelector", "limits", "requests", "args")
        return {key: _with_text(item, is_text or key in places) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item, is_text) for item in value]
    return str(value).lower() if is_text and isinstance(value, int | float) else value
