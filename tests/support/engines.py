"""Datasets and engines on a cluster, without the pipeline around them."""

from contextlib import contextmanager

from distributed import futures_of, wait

from joinbench.devices import get_device
from joinbench.engines import get_engine
from joinbench.engines.on_dask import table_of
from joinbench.measure.metrics import METRICS
from joinbench.workloads import workload_of
from joinbench.workloads.answer import SIDES, answer_of
from joinbench.workloads.base import Answer
from joinbench.workloads.join.dataset import Join
from joinbench.workloads.join.tables import place_partitions

CPU = get_device("cpu")


def placed(client, dataset, partitions, device=CPU):
    made = place_partitions(client, dataset, [partitions] * 2, device)
    wait(futures_of(made))
    return made


def persisted(client, dataset, partitions):
    """Both tables as Dask DataFrames, which any worker can make again if one is lost."""
    tables = []
    for side in SIDES:
        made = [
            client.submit(dataset.partition, side, index, partitions, CPU, pure=False)
            for index in range(partitions)
        ]
        wait(made)
        tables.append(table_of(made, dataset.meta(side)))
    return tables


@contextmanager
def engine_for(client, name, dataset, how="inner", device=CPU, partitions=2):
    """Loaded, and ready to run."""
    engine = get_engine(name)(
        client, Join(dataset, how, device, placed(client, dataset, partitions, device))
    )
    try:
        engine.load()
        yield engine
    finally:
        engine.release()


def answer_given(client, joined, columns, device=CPU):
    parts = futures_of(client.persist(joined))
    return sum(
        client.gather(client.map(answer_of, parts, columns=columns, device=device)), Answer()
    )


def workload(**settings):
    """As a spec's `workload` gives it, on one worker."""
    from joinbench.spec import WorkloadSpec

    return workload_of({"workload": WorkloadSpec(**settings).model_dump()}).sized(1)


def start_meter(dask_worker):
    names = ("peak_device_bytes", "device_spilled_bytes")
    dask_worker.test_meter = {name: METRICS[name].read(dask_worker) for name in names}


def stop_meter(dask_worker):
    return {name: read() for name, read in vars(dask_worker).pop("test_meter").items()}
