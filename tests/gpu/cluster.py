"""Clusters on the stand-in GPU libraries. They run in processes of their own, so that the stand-in
is never imported by the test that uses them.
"""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
STANDIN = Path(__file__).with_name("standin")
REAL_CUPY = ROOT / ".venv/cupy"
"""An environment that make test-kernels makes."""
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


def environment(*folders, **variables):
    """This process's environment, with `folders` and the tests importable and no GPU hidden."""
    inherited = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    return {**inherited, "PYTHONPATH": os.pathsep.join(map(str, [*folders, ROOT])), **variables}


@contextmanager
def process(*arguments, env):
    """A Python process, which is ended with all its children."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as started:
        try:
            yield started
        finally:
            started.stdin.close()
            started.terminate()
            with suppress(subprocess.TimeoutExpired):
                started.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(started.pid, signal.SIGKILL)


@contextmanager
def serving(module, *arguments, env):
    """The address of the cluster that running `module` passes to `serve`."""
    with process("-m", module, *arguments, env=env) as server:
        address = server.stdout.readline().strip()
        assert address, f"{module} exited with {server.wait()} before its cluster was up"
        yield address


def cupy_alone(folder):
    """Fills the folder with the stand-ins for CuPy and the driver, and no others."""
    for name in ("cupy.py", "cupy-0.dist-info"):
        (folder / name).symlink_to(STANDIN / name)
    return _with_driver(folder)


def stubbed_driver(folder):
    """Fills the folder with what lets the real CuPy run with no GPU."""
    (folder / "cupy.py").symlink_to(STANDIN / "_real_cupy.py")
    return _with_driver(folder)


def _with_driver(folder):
    for name in ("pynvml.py", "_machine.py", "_emulator"):
        (folder / name).symlink_to(STANDIN / name)
    return folder


def standin_cluster(libraries=STANDIN, **variables):
    """A scheduler and two one-thread workers on loopback, each worker with a stand-in GPU.

        with standin_cluster() as address:
            joinbench.run({"cluster": {"address": address, "device": "gpu"}})

    `variables` go into their environment: ``STANDIN_GPUS="0"`` leaves the libraries without a GPU.
    """
    return serving("tests.gpu.cluster", env=environment(libraries, **variables))


def serve(cluster):
    """Print the cluster's address, and close it when the parent says so or dies."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with cluster:
        print(cluster.scheduler_address, flush=True)
        sys.stdin.read()


def two_workers(on_one_card=False, **options):
    """They also share a card if there is only one."""
    cards = _cards()[:1] if on_one_card else _cards()
    return _cluster_on((cards * 2)[:2], **options)


def one_worker(**options):
    return _cluster_on(_cards()[:1], **options)


def _cards():
    from joinbench.clusters import cuda
    from joinbench.spec import ClusterSpec

    return cuda.cluster_options(ClusterSpec())["CUDA_VISIBLE_DEVICES"] or ["0"]


def _cluster_on(cards, **options):
    from joinbench.clusters.gpu_cluster import GpuCluster

    return GpuCluster(CUDA_VISIBLE_DEVICES=cards, n_workers=len(cards), **LOOPBACK, **options)


if __name__ == "__main__":
    serve(two_workers())
