"""Talk to the SLURM testbed, and open clusters on it without the pipeline around them."""

import subprocess
import sys
from pathlib import Path
from uuid import uuid4

from joinbench.clusters.base import Owner, get_provider
from joinbench.clusters.connection import Connection
from joinbench.common.deadline import Deadline
from joinbench.spec import ClusterSpec
from tests.gpu.cluster import ROOT, STANDIN
from tests.support.servers import wait_for

NETWORK, ADDRESS = "net0", "10.78.0.1"
GPU_LIBRARIES = f"{Path(sys.prefix, 'dask-cuda')}:{STANDIN}:{ROOT}"
"""The real dask-cuda, on stand-ins for CUDA."""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def queue():
    """The state of each job that has not ended, by id."""
    return dict(line.split() for line in slurm("squeue", "-h", "-o", "%A %T").splitlines())


def sbatch(*options, command):
    return slurm("sbatch", "--parsable", "--mem=1G", *map(str, options), "--wrap", command)


def wait_until_ended(*jobs):
    wait_for(lambda: not set(jobs) & queue().keys(), f"the end of {jobs}", timeout_s=240)


def connection(logs, **cluster):
    spec = ClusterSpec(**{"provider": "slurm", "workers": 1, "interface": NETWORK} | cluster)
    provider = get_provider(spec.provider)(spec, Owner(uuid4().hex))
    assert provider.faults() + provider.machine_faults() == []
    return Connection(provider, logs)


def seconds(count):
    return Deadline("deadlines.provision", count)


def message_of(caught):
    """As the run would store it."""
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
