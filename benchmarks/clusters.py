"""The studies' clusters on this machine: a process to each worker, or hundreds in a few."""

import asyncio
import logging
import multiprocessing
import resource
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import dask
import psutil
from distributed import Client, LocalCluster, Scheduler, Worker

PROCESSES = 8
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
# A worker's periodic chores would otherwise take all of two cores.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.tick.cycle": "60s",
    "distributed.admin.tick.limit": "1h",
    "distributed.worker.memory.monitor-interval": "60s",
    "distributed.comm.timeouts.connect": "300s",
    "distributed.comm.timeouts.tcp": "300s",
}


@contextmanager
def workers(count, **settings):
    loopback = "127.0.0.1:0"
    with (
        TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=loopback,
            worker_dashboard_address=loopback,
            local_directory=folder,
            silence_logs=logging.ERROR,
            **settings,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _serve(start, *arguments):
    async def main():
        servers = await start(*arguments)
        await asyncio.gather(*(server.finished() for server in servers))

    logging.disable(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with dask.config.set(QUIET):
        asyncio.run(main())


async def _scheduler(addresses):
    scheduler = await Scheduler(port=0, **LOOPBACK)
    addresses.put(scheduler.address)
    return [scheduler]


async def _workers(address, count, folder):
    settings = LOOPBACK | {"local_directory": folder}
    # Each takes the whole process's memory for its own, so no smaller limit would do.
    return [await Worker(address, nthreads=1, memory_limit="8GB", **settings) for _ in range(count)]


@contextmanager
def crowd(count):
    """Many workers to a process. Gives a client, and the process that the scheduler has alone."""
    spawning, started = multiprocessing.get_context("spawn"), []

    def start(*arguments):
        started.append(spawning.Process(target=_serve, args=arguments, daemon=True))
        started[-1].start()

    with TemporaryDirectory() as folder:
        try:
            start(_scheduler, addresses := spawning.Queue())
            address = addresses.get(timeout=60)
            for number in range(PROCESSES):
                start(_workers, address, len(range(number, count, PROCESSES)), folder)
            with Client(address, timeout=300) as client:
                client.wait_for_workers(count, timeout=600)
                yield client, psutil.Process(started[0].pid)
        finally:
            for process in reversed(started):
                process.kill()
                process.join()
