"""The array workload: its known answers against NumPy's, and its check against broken results."""

import numpy as np
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st

from joinbench.common.errors import BadInput
from joinbench.devices import get_device
from joinbench.measure import inputs, meter, watch
from joinbench.measure.sample import take_sample
from joinbench.single_run.preflight import check
from joinbench.spec.array import OPERATIONS
from joinbench.workloads.array import operations as arrays
from joinbench.workloads.array.field import DailyField, answer_of_block
from joinbench.workloads.base import Answer
from tests.support.engines import workload

CPU = get_device("cpu")


def by_numpy(field, operation):
    values = field.block(list(map(range, field.shape)), CPU)
    seasons = np.arange(len(values)) // 90 % 4
    normals = np.stack([values[seasons == season].mean(axis=0) for season in np.unique(seasons)])
    weights = np.broadcast_to(np.array(field.weights)[:, None], values.shape)
    return {
        "rechunk": values,
        "temporal_mean": values.mean(axis=0),
        "spatial_mean": np.average(values, axis=(1, 2), weights=weights),
        "climatology": normals,
        "anomaly": values - normals[seasons],
    }[operation]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 800), st.integers(1, 7), st.integers(1, 7)),
    shares=st.integers(1, 3),
    operation=st.sampled_from(OPERATIONS),
)
def test_the_closed_forms_are_numpys_answers_to_the_bit(shape, shares, operation):
    field = DailyField(shape, 2**12, "temporal")
    known = sum((field.known_answer(operation, at, shares, CPU) for at in range(shares)), Answer())
    result = by_numpy(field, operation)
    assert known == answer_of_block(result, list(map(range, result.shape)), result.shape, CPU)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    chunk_bytes=st.integers(2**16, 2**28),
    count=st.integers(1, 2000),
    chunking=st.sampled_from(["temporal", "spatial", "auto"]),
)
def test_the_array_and_its_chunks_are_near_the_sizes_asked_for(chunk_bytes, count, chunking):
    field = DailyField.of_size(chunk_bytes * count, chunk_bytes, chunking)
    assert 0.5 < field.size_bytes / (chunk_bytes * count) <= 1
    assert tuple(map(sum, field.chunks())) == field.shape
    assert count / 2 <= np.prod(list(map(len, field.chunks()))) <= 2 * count


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        Client(n_workers=2, processes=False, set_as_default=False, **quiet) as client,
        client.as_current(),
    ):
        client.register_plugin(watch.Watch("t"), name=watch.name_of("t"))
        client.register_plugin(meter.Meter(), name=meter.Meter.name_of("t"))
        yield client


def job_of(chunks, chunking):
    array = {"chunks_per_worker": chunks, "chunk_size": 2**16, "chunking": chunking}
    return inputs.Job("t", "cpu", workload(array=array))


def sampled(client, chunking, operations, chunks=6):
    job = job_of(chunks, chunking)
    assert inputs.generate(client, job).input_bytes == job.workload.field.size_bytes
    return [
        take_sample(client, job, name, 1, inputs.known_answer(client, job, name))[0]
        for name in operations
    ]


@pytest.mark.parametrize("chunking", ["temporal", "spatial", "auto"])
def test_every_operation_gives_its_known_answer(client, chunking):
    samples = sampled(client, chunking, OPERATIONS)
    assert [(each.status, each.reason) for each in samples] == [("accepted", None)] * 5


def test_a_rechunk_with_nothing_to_do_keeps_its_input(client):
    samples = sampled(client, "temporal", ["rechunk"] * 2, chunks=1)
    assert [each.status for each in samples] == ["accepted"] * 2


@pytest.mark.parametrize(
    ("name", "broken", "words"),
    [
        ("rechunk", lambda values, *_: values + 0, "its chunks are not spatial"),
        ("rechunk", lambda values, *rest: arrays.rechunk(values[::-1], *rest), "other contents"),
        ("temporal_mean", lambda values, *_: values[1:].mean(axis=0), "other contents"),
        ("temporal_mean", lambda values, *_: values.mean(axis=0, dtype="f4"), "float32"),
        ("spatial_mean", lambda values, *_: values.mean(axis=(1, 2)), "other contents"),
        ("anomaly", lambda values, *_: values - values.mean(axis=0), "other contents"),
        ("climatology", lambda values, *_: values.mean(axis=0), "its shape is"),
    ],
)
def test_a_broken_operation_is_caught(client, monkeypatch, name, broken, words):
    monkeypatch.setitem(arrays.OPERATIONS, name, broken)
    (sample,) = sampled(client, "temporal", [name])
    assert sample.status == "wrong"
    assert words in sample.reason


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kind": "array", "rows": 10}, "workload.rows: this is for joins"),
        ({"kind": "join", "array": {"chunking": "auto"}}, "Set workload.kind to array"),
        ({"array": {"operations": "anomoly"}}, "did you mean anomaly"),
        ({"array": {"size": "1TB", "chunk_size": "1MB"}}, "the limit is 100,000"),
        ({"array": {"size": "500TB", "chunk_size": "8GB"}}, "of free disk"),
    ],
)
def test_bad_array_settings_are_named(settings, words):
    with pytest.raises(BadInput, match=words):
        check({"cluster": {"device": "cpu"}, "workload": settings})


def test_every_repeat_starts_with_each_input_on_the_worker_that_made_it(client):
    job = job_of(6, "temporal")
    inputs.generate(client, job)
    (blocks,) = inputs.in_place(client, job)
    homes = dict(client.who_has(blocks))
    # As Dask's memory manager may leave them: one copy of each, and all on one worker.
    client.replicate(blocks)
    client.run_on_scheduler(watch.restore_placement, dict.fromkeys(homes, min(client.nthreads())))
    assert len({tuple(holders) for holders in client.who_has(blocks).values()}) == 1
    inputs.in_place(client, job)
    assert dict(client.who_has(blocks)) == homes
