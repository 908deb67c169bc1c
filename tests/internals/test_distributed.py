"""Dask's workers and scheduler still keep the state that `internals.distributed` reads."""

import asyncio
import threading
import time

import dask.datasets
import numpy as np
import pytest
from distributed import Client, get_worker, profile, secede, wait, worker_client
from distributed.system import MEMORY_LIMIT

from joinbench.internals import distributed as internals
from joinbench.measure import readers, watch
from joinbench.measure.profiler import Profiler
from joinbench_accelerator.internals.distributed import allowance
from tests.support.servers import wait_for

SIZE_BYTES = 2**20
gate = threading.Event()


@pytest.fixture
def client(tmp_path):
    """Its workers are in this process, and talk through sockets."""
    gate.clear()
    with Client(
        n_workers=2,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        memory_limit=MEMORY_LIMIT,
        local_directory=tmp_path,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as client:
        yield client
        gate.set()


@pytest.fixture
def workers(client):
    return list(client.cluster.workers.values())


@pytest.fixture
def held(client, workers):
    """An array on the first worker."""
    future = client.submit(np.ones, SIZE_BYTES, "u1", key="held", workers=[workers[0].address])
    wait(future)
    return future


def test_a_task_is_told_its_workers_limits(client, workers):
    for worker in workers:
        worker.memory_manager.memory_limit = 2**40
    assert client.submit(allowance).result() == (2**40, 2)
    assert allowance() == (MEMORY_LIMIT, 1)


def test_a_transfer_is_counted_timed_and_recorded(client, workers, held):
    source, target = workers
    client.register_plugin(watch.Watch("t"), name=watch.name_of("t"))
    assert client.run_on_scheduler(watch.start_recording, "t", client.id) == 0
    wait(client.submit(np.copy, held, key="copy", workers=[target.address]))
    (task,), _ = client.run_on_scheduler(watch.stop_recording, "t", [])
    assert {span[0] for span in task.pop("spans")} == {"transfer", "compute"}
    sizes = {"input_bytes": SIZE_BYTES, "output_bytes": SIZE_BYTES}
    assert task == {"name": "copy", "group": "copy", "worker": target.address, **sizes}
    wait_for(lambda: internals.served_bytes(source) == SIZE_BYTES, "the transfer's count")
    assert min(readers.transfer_s(target), *map(readers.serialize_s, workers)) > 0
    assert internals.transfers_since(source, 0) == {"held": (SIZE_BYTES, 0)}
    assert internals.transfers_since(target, 0)["held"][1] > 0
    assert internals.transfers_since(source, time.time() + 60) == {}


def delegate():
    with worker_client() as inner:
        return inner.submit(abs, -1, key="delegated").result()


def test_a_client_s_tasks_are_told_from_another_s_and_include_those_that_they_submit(client):
    client.register_plugin(watch.Watch("t"), name=watch.name_of("t"))
    client.run_on_scheduler(watch.start_recording, "t", client.id)
    with Client(client.scheduler.address, set_as_default=False) as colleague:
        assert colleague.submit(abs, -2, key=("theirs", 0)).result() == 2
    assert client.submit(delegate, key="ours").result() == 1
    seen = [("theirs", 0), "ours", "delegated"]
    tasks, are_others = client.run_on_scheduler(watch.stop_recording, "t", seen)
    assert {task["name"] for task in tasks} == {"ours", "delegated"}
    assert list(are_others) == [True, False, False]


def test_what_p2p_sends_is_counted(client, workers):
    table = dask.datasets.timeseries("2000-01-01", "2000-01-05", freq="1min")[["id"]]
    wait(client.persist(table.shuffle("id", shuffle_method="p2p")))
    assert sum(map(readers.p2p_send_s, workers)) > 0
    assert sum(map(readers.transfer_bytes, workers)) > sum(map(internals.served_bytes, workers))


def test_a_spill_is_counted_and_not_read_back(workers, held):
    worker = workers[0]
    assert (list(internals.unspilled(worker)), readers.spilled_bytes(worker)) == (["held"], 0)
    worker.data.evict()
    assert internals.unspilled(worker) == {}
    assert readers.spilled_bytes(worker) > 0
    assert readers.spill_s(worker) > 0


def block():
    gate.wait()


def block_outside_the_pool():
    secede()
    block()


def test_tasks_that_left_the_pool_are_neither_running_nor_profiled(client, workers):
    worker, scheduler = workers[0], client.cluster.scheduler
    running = [
        client.submit(task, workers=[worker.address]) for task in (block, block_outside_the_pool)
    ]
    wait_for(lambda: scheduler.workers[worker.address].long_running, "a task to leave the pool")
    assert internals.running_tasks(scheduler) == 1

    def profiled():
        profiler = client.sync(on_loop, Profiler, worker)
        client.sync(on_loop, profiler.stop)
        return {stack for task in profiler.tasks().values() for stack in task.stacks}

    def blocked():
        return [stack for stack in profiled() if stack.count(";wait (") == 2]

    (stack,) = wait_for(blocked, "a task to wait at the gate")
    assert profiled() == {stack}
    frame = f";block (your test_distributed.py:{block.__code__.co_firstlineno + 1});wait ("
    assert stack.startswith("block;") and frame in stack and "worker.py" not in stack
    gate.set()
    wait(running)
    assert profiled() == set()


def test_a_look_that_comes_late_stands_for_all_the_time_since_the_last(client, workers):
    running = client.submit(block, workers=[workers[0].address])
    wait_for(lambda: workers[0].active_threads, "the task to start")

    async def held_up():
        profiler = Profiler(workers[0])
        # As when a task keeps the GIL.
        time.sleep(0.3)
        await asyncio.sleep(0.02)
        profiler.stop()
        return profiler.tasks()[running.key]

    task = client.sync(held_up)
    assert sum(task.stacks.values()) >= 30


def test_dask_s_profiler_still_has_its_name():
    ended = threading.Event()
    profile.watch(stop=ended.is_set)
    names = {thread.name for thread in threading.enumerate()}
    ended.set()
    assert internals.PROFILER_THREAD in names


async def on_loop(function, *arguments):
    return function(*arguments)


def test_a_running_task_can_find_that_it_was_cancelled(client, workers):
    worker = workers[0]
    future = client.submit(block, workers=[worker.address])
    wait_for(lambda: worker.active_threads, "the task to start")
    assert not internals.is_cancelled(worker, future.key)
    future.cancel()
    wait_for(lambda: internals.is_cancelled(worker, future.key), "the cancellation")
    assert client.submit(lambda: get_worker().get_current_task(), key="own").result() == "own"


def test_a_fetch_leaves_its_connection_open(client, workers, held):
    source, target = workers
    assert internals.idle_connection(target, source.address) is None
    assert client.sync(internals.fetch, target, "held", source.address)["held"].nbytes == SIZE_BYTES
    assert internals.idle_connection(target, source.address).peer_address == source.address


def test_a_result_is_moved_and_then_dropped(client, workers, held):
    home = workers[1].address

    def away():
        return client.sync(on_loop, internals.request_placement, scheduler, {"held": home})

    scheduler = client.cluster.scheduler
    assert away() == [home]
    wait_for(lambda: not away() and "held" not in workers[0].data, "the move")
    assert "held" in workers[1].data
    internals.drop(client, [held])
    assert "held" not in workers[1].data


def test_the_scheduler_logs_when_workers_join_and_pause(client, workers):
    scheduler, address = client.cluster.scheduler, workers[0].address
    joined = internals.joined_at(scheduler)
    assert set(joined) == {worker.address for worker in workers}
    assert scheduler.time_started <= min(joined.values()) <= time.time()

    def statuses():
        return [internals.new_status(event) for _, event in scheduler.get_events(address)]

    client.sync(on_loop, setattr, workers[0], "status", type(workers[0].status).paused)
    wait_for(lambda: "paused" in statuses(), "the pause")


def test_dask_still_says_how_it_would_divide_a_machine():
    from joinbench.internals.distributed import machine_bytes, usual_layout

    assert [usual_layout(cores) for cores in (4, 16, 24)] == [(4, 1), (4, 4), (6, 4)]
    assert machine_bytes() > 2**28
