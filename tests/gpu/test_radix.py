"""What is particular to the radix join on a GPU. Runs on hardware, and on the stand-in.

tests/accelerator holds its answers to pandas.
"""

from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dask.sizeof import sizeof
from distributed.protocol import deserialize, serialize
from distributed.spill import SpillBuffer

from joinbench import join
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.measure.link_probe import buffer_maker
from joinbench_accelerator.columns import arrays_of
from joinbench_accelerator.dask.graph import on_device
from joinbench_accelerator.exchange.p2p.spill import SpillFile
from joinbench_accelerator.frames.gpu.cupy_frames import CupyFrames
from joinbench_accelerator.frames.schema import dtypes_of, schema_of
from joinbench_accelerator.kernels.base import kernels_of
from joinbench_accelerator.kernels.gpu import memory
from joinbench_accelerator.plan.query import query_of
from joinbench_accelerator.plan.strategy import Strategy
from joinbench_accelerator.radix import moving, result
from joinbench_accelerator.radix.survey import Decision
from tests.accelerator.support import HOWS, OnGpu, from_parts, merged, partitioned, rows_of

pytestmark = pytest.mark.gpu


def table(rows, seed, distinct=500):
    random = np.random.default_rng(seed)
    text = pd.Series(random.integers(0, 10**9, rows).astype(str), dtype="str")
    return pd.DataFrame(
        {
            "k": random.integers(0, distinct, rows),
            "number": np.arange(rows),
            "text": text.mask(random.random(rows) < 0.1),
        }
    )


def pieces_of(gpu, ways, rows=20_000, how="outer"):
    tables = [table(rows, seed, distinct=rows // 2) for seed in (0, 1)]
    schema = schema_of(CupyFrames(), dtypes_of(tables), query_of(tables, how, [["k"], ["k"]]))
    frames = [[gpu.from_host(table)] for table in tables]
    return schema, on_device(
        moving.split, schema, Decision(Strategy(buckets=5)), [ways], 0, *frames
    )


def listed(frames):
    return [
        {n: series.to_arrow().to_pylist() for n, series in frame.columns.items()}
        for frame in frames
    ]


def test_a_task_that_is_run_again_gives_its_rows_in_the_same_order(gpu):
    # Dask may have built some partitions from the first run, and builds the rest from the second.
    runs = []
    for _ in range(3):
        schema, pieces = pieces_of(gpu, 1)
        runs.append(listed(on_device(result.match, schema, 1, 4, pieces).frames))
    assert len(runs[0]) == 4
    assert runs[0] == runs[1] == runs[2]


@pytest.mark.parametrize("family", ["cuda", "dask"], ids=["ucx", "tcp"])
def test_a_piece_is_sent_as_its_own_buffers_and_over_ucx_from_the_device(gpu, family):
    schema, (piece, *_) = pieces_of(gpu, 4)
    header, frames = serialize(piece, serializers=(family, "pickle"), on_error="raise")
    on_gpu = [frame for frame in frames if hasattr(frame, "__cuda_array_interface__")]
    sent_bytes = sum(frame.nbytes if hasattr(frame, "nbytes") else len(frame) for frame in frames)
    assert sent_bytes == pytest.approx(sizeof(piece), rel=0.02)
    assert sum(frame.nbytes for frame in on_gpu) == pytest.approx(
        sent_bytes * (family == "cuda"), 0.02
    )

    received = deserialize(header, frames)
    columns = [column for shard in received for block in shard.hashed for column in block]
    arrays = [array for column in columns for array in arrays_of(column)]
    assert {type(array) for array in arrays} == {gpu.arrays.ndarray}
    here, there = (
        on_device(result.match, schema, 4, 1, [given]).frames for given in (piece, received)
    )
    assert listed(here) == listed(there)


def exhausted(size_bytes):
    raise MemoryError(f"Out of memory allocating {size_bytes:,} bytes")


def test_a_join_that_does_not_fit_names_its_sizes_and_the_setting(gpu, monkeypatch):
    schema, pieces = pieces_of(gpu, 1)

    monkeypatch.setattr(memory, "allocator", lambda: exhausted)
    with pytest.raises(JoinbenchError) as refusal:
        on_device(result.match, schema, 1, 1, pieces)
    assert refusal.match(
        r"match step was given 1\.\d+ MiB on a GPU of [\d.]+ GiB.*allocating [\d,]+"
    )
    assert refusal.match("cluster.gpu.device_memory_limit")


def test_a_piece_that_finds_no_room_fails_the_task_that_needs_it_and_not_the_transfer(
    gpu, monkeypatch
):
    schema, (piece,) = pieces_of(gpu, 1, rows=2000)
    sent = serialize(piece, serializers=("dask", "pickle"), on_error="raise")
    with gpu.arrays.cuda.using_allocator(exhausted):
        received = deserialize(*sent)
    monkeypatch.setattr(memory, "allocator", lambda: exhausted)
    with pytest.raises(JoinbenchError, match=r"was to receive [\d.]+ kiB.*\n.*device_memory_limit"):
        on_device(result.match, schema, 1, 1, [received])


@pytest.mark.parametrize("then", ["used", "spilled again", "sent"])
def test_a_spilled_result_outlives_a_moment_with_no_room_to_read_it_back(gpu, tmp_path, then):
    schema, (piece,) = pieces_of(gpu, 1, rows=300)
    frame, store = gpu.from_host(table(300, 0)), SpillBuffer(str(tmp_path), target=2**30)
    store.update(piece=piece, frame=deserialize(*serialize(frame)))
    piece = on_device(result.match, schema, 1, 1, [piece]).frames

    def spill():
        while store.fast:
            assert store.evict() > 0

    spill()
    with gpu.arrays.cuda.using_allocator(exhausted):
        found = {key: store[key] for key in ("piece", "frame")}
        with pytest.raises(JoinbenchError, match="does not fit on the GPU"):
            len(found["frame"])
        if then == "spilled again":
            spill()
        sent = {key: serialize(value) for key, value in found.items()}
    found = {key: deserialize(*sent[key]) if then == "sent" else store[key] for key in found}
    assert listed(on_device(result.match, schema, 1, 1, [found["piece"]]).frames) == listed(piece)
    assert listed([gpu.rows(found["frame"], range(300))]) == listed([frame])


def test_an_array_that_finds_no_room_is_whole_once_there_is_some(gpu):
    values = np.arange(12.0).reshape(3, 4)
    header = {"shape": values.shape, "typestr": values.dtype.str, "strides": values.strides}
    with gpu.arrays.cuda.using_allocator(exhausted):
        array = memory._received_array(header, [values.data])
    other = gpu.arrays.asarray(values)
    assert (np.concatenate([other, array]).get() == np.tile(values, (2, 1))).all()
    assert ((array * 2 - array[0]).get() == values * 2 - values[0]).all()
    assert float(array.sum().get()) == values.sum()


def test_what_is_received_or_loaded_takes_no_pinned_memory(gpu, copied_bytes, tmp_path):
    _, (piece,) = pieces_of(gpu, 1, rows=2000)
    (block,), file = piece[0].hashed, SpillFile("gpu", tmp_path, lambda *_: None)
    records = file.write(block, np.array([0, 2000]))
    sent = serialize(piece, serializers=("dask", "pickle"), on_error="raise")
    header = {"shape": (2000,), "typestr": "<f8", "strides": (8,)}
    for load in (
        lambda: deserialize(*sent),
        lambda: memory._received_array(header, [bytes(16_000)]),
        lambda: file.read(records, 0),
        lambda: gpu.from_host(table(2000, 0)),
        lambda: buffer_maker()("device", 2**20),
    ):
        # The real pool would hand out a block that it had kept.
        gpu.arrays.get_default_pinned_memory_pool().free_all_blocks()
        copied_bytes.clear()
        load()
        assert (copied_bytes["to device"] >= 16_000, copied_bytes["pinned"]) == (True, 0)
    file.close()


@pytest.mark.parametrize("how", ["outer", "leftsemi"])
def test_a_slot_whose_buckets_exceed_the_cache_sorts_them_again(gpu, monkeypatch, how):
    def bucket_rows_and_answer():
        schema, pieces = pieces_of(gpu, 2, rows=4000, how=how)
        largest.clear()
        frames = on_device(result.match, schema, 2, 1, pieces[:1]).frames
        return max(largest), rows_of(*map(pd.DataFrame, listed(frames)))

    def watched(building, *others):
        largest.append(np.diff(building.bounds).sum(axis=0).max())
        return match(building, *others)

    kernels, largest = kernels_of("gpu"), []
    match = kernels.match
    monkeypatch.setattr(kernels, "match", watched)
    before, expected = bucket_rows_and_answer()
    OnGpu().tune(monkeypatch, bucket_rows=50, most_bucket_rows=200)
    after, found = bucket_rows_and_answer()
    assert before > 200 > after
    assert found == expected


def test_rows_that_p2p_sorts_again_keep_their_own_values(gpu, monkeypatch):
    # A semi join builds from the right side, though P2P chose its buckets by the smaller one.
    left, right, device = table(40, 0), table(400, 1), OnGpu()
    device.tune(monkeypatch, bucket_rows=10, most_bucket_rows=20)
    monkeypatch.setattr("joinbench_accelerator.plan.route._p2p_reason", lambda *_: "a test says so")
    with dask.config.set(scheduler="sync"):
        found = device.join(partitioned(left), partitioned(right), "k", "leftsemi").compute()
    assert rows_of(found) == rows_of(left[left["k"].isin(right["k"])])


def test_memory_comes_from_an_rmm_pool_where_there_is_one(gpu):
    rmm = pytest.importorskip("rmm")
    before, used = rmm.mr.get_current_device_resource(), {}
    try:
        for has_pool in (False, True):
            rmm.reinitialize(pool_allocator=has_pool, initial_pool_size=2**26)
            memory.allocator.cache_clear()
            memory.allocator()
            schema, pieces = pieces_of(gpu, 1, rows=2000)
            counter = rmm.mr.StatisticsResourceAdaptor(rmm.mr.get_current_device_resource())
            rmm.mr.set_current_device_resource(counter)
            memory.cupy_pool().reset_peak()
            on_device(result.match, schema, 1, 1, pieces)
            used[has_pool] = (
                counter.allocation_counts.peak_bytes > 0,
                memory.cupy_pool().peak_bytes > 0,
            )
            del pieces
    finally:
        rmm.mr.set_current_device_resource(before)
        memory.allocator.cache_clear()
    assert used == {False: (False, True), True: (True, False)}


def in_cudf(gpu, frame):
    from joinbench_accelerator.frames.gpu.cudf_frames import to_cudf

    whole = to_cudf(gpu.from_host(frame))
    half = len(frame) // 2
    return from_parts([whole.iloc[:half], whole.iloc[half:]], whole.iloc[:0])


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("on", [["k"], ["text"], ["price", "k"]], ids=str)
def test_join_takes_and_gives_dask_cudf_frames(gpu, cudf, how, on):
    def side(rows, seed):
        frame, numbers = table(rows, seed, distinct=30), np.arange(rows)
        prices = [Decimal(int(number % 3)) / 4 if number % 7 else None for number in numbers]
        return frame.assign(
            text=frame["text"].str[:2],
            id=numbers + 2**60,
            when=pd.to_datetime(numbers, unit="s", utc=True),
            price=pd.array(prices, pd.ArrowDtype(pa.decimal128(5, 2))),
            tags=pd.array([[number] for number in numbers], pd.ArrowDtype(pa.list_(pa.int64()))),
        )

    left, right = side(60, 0), side(45, 1)
    with dask.config.set(scheduler="sync"):
        joined = join(in_cudf(gpu, left), in_cudf(gpu, right), on, how)
        parts = dask.compute(*joined.to_delayed())
    assert isinstance(joined._meta, cudf.DataFrame)
    assert all(dict(part.dtypes) == dict(joined.dtypes) for part in parts)

    def rows(columns):
        return rows_of(
            pd.DataFrame({n: list(map(str, column.to_pylist())) for n, column in columns})
        )

    expected = merged(
        *(
            table.astype({"id": "Int64", "k": "Int64", "number": "Int64"})
            for table in (left, right)
        ),
        on,
        how,
    )
    found = sum((rows((n, part[n].to_arrow()) for n in part.columns) for part in parts), rows_of())
    assert found == rows((name, pa.array(expected[name])) for name in expected)


def test_cudf_frames_are_joined_on_an_index(gpu, cudf):
    left, right = pd.DataFrame({"k": [1, 2, 2]}, [7, 8, 9]), pd.DataFrame({"v": [0.5, 1.5]}, [2, 3])
    tables = [from_parts([table], table.iloc[:0]) for table in map(cudf.from_pandas, (left, right))]
    options = {"left_on": "k", "right_index": True, "indicator": True}
    with dask.config.set(scheduler="sync"):
        parts = dask.compute(*join(*tables, how="left", **options).to_delayed())
    found = pd.concat(part.to_pandas() for part in parts if len(part)).sort_index()
    assert rows_of(found.reset_index()) == rows_of(
        left.merge(right, "left", **options).reset_index()
    )


def test_cudf_frames_are_joined_without_a_copy_to_the_host(gpu, cudf, copied_bytes):
    left, right = (in_cudf(gpu, table(40_000, seed, 10**5)) for seed in (0, 1))
    with dask.config.set(scheduler="sync"):
        joined = join(left, right, "k")
        copied_bytes.clear()
        rows = sum(map(len, dask.compute(*joined.to_delayed())))
    assert rows > 10_000
    # The survey's samples of 1,024 keys, and the buckets' bounds.
    assert copied_bytes["to host"] < 40_000


def test_a_cudf_table_is_not_joined_to_a_pandas_one(gpu, cudf):
    frame = table(4, 0)
    with pytest.raises(BadInput, match="right table is held by cuDF, and the left one is not"):
        join(dd.from_pandas(frame), in_cudf(gpu, frame), "k")
