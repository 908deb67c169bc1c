"""The testbed as its administrator sees it, and clusters that joinbench's account makes on it."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pytest
import yaml

from joinbench.clusters.base import Owner
from joinbench.clusters.connection import Connection
from joinbench.clusters.kubernetes.provider import Kubernetes
from joinbench.common.deadline import Deadline
from joinbench.common.errors import JoinbenchError
from joinbench.spec import ClusterSpec
from tests.support.servers import wait_for

INFRA = Path(__file__).parents[3] / "infra/kubernetes"
NAMESPACE = "bench"
HOST = "10.77.0.1"
"""The testbed's own address, in a network namespace with no way out."""
ADMIN = f"{os.getenv('TESTBED_DIR')}/kubernetes/run/admin.kubeconfig"
_KINDS = "daskclusters,daskworkergroups,jobs,deployments,replicasets,pods,services,secrets,netpol"


def kubectl(*arguments, stdin=None, namespace=NAMESPACE, check=True):
    command = ["kubectl", "--kubeconfig", ADMIN, "--namespace", namespace, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout


def apply(*manifests):
    kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(manifests))


def get(kinds, *options):
    return json.loads(kubectl("get", kinds, "-o", "json", *options))["items"]


def everything():
    """Each object in the namespace, with what would show that it was replaced or disturbed."""
    return {
        f"{each['kind']}/{each['metadata']['name']}": (
            each["metadata"]["uid"],
            each["metadata"].get("deletionTimestamp"),
        )
        for each in get(_KINDS)
    }


def wait_until(condition, what, timeout_s=120):
    """As `wait_for`, at a pace that leaves the cores to the cluster."""
    return wait_for(condition, what, timeout_s, pause_s=1)


def kubeconfig_of(account, path):
    config = yaml.safe_load(Path(ADMIN).read_text())
    config["users"][0]["user"] = {"token": kubectl("create", "token", account).strip()}
    config["contexts"][0]["context"]["namespace"] = NAMESPACE
    path.write_text(yaml.safe_dump(config))
    return str(path)


def cluster_spec(kubernetes=None, **keys):
    given = {"image": "localhost/dask:1", **(kubernetes or {})}
    return {"provider": "kubernetes", "memory_limit": "1GiB", "kubernetes": given, **keys}


def spec_file(folder, cluster, engines=("dask-tasks",), **keys):
    workload = {"rows": 100_000, "engines": list(engines)}
    path = folder / "spec.yaml"
    path.write_text(
        yaml.safe_dump({"cluster": cluster, "workload": workload, "repeats": 1, **keys})
    )
    return path


def provider(cluster):
    return Kubernetes(ClusterSpec.model_validate(cluster), Owner(uuid4().hex))


@contextmanager
def started(cluster, seconds=180):
    """Provision and tear down as the flow does."""
    connection = Connection(provider(cluster), Path())
    try:
        with connection.diagnosing():
            connection.open(Deadline("deadlines.provision", seconds), [])
            yield connection
    finally:
        connection.close(Deadline("deadlines.teardown", 120))
    assert not get("pods,services,jobs", "-l", f"joinbench-run={connection.provider.owner.run_id}")


def failure_of(cluster, seconds=180):
    """What the user is told."""
    with pytest.raises(JoinbenchError) as caught, started(cluster, seconds):
        pass
    told = "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    print(told)
    return told
