"""From samples to figures, warnings and causes."""

import math
import random
import re
from datetime import timedelta
from statistics import median

import pytest

from joinbench.analysis import choices
from joinbench.analysis.bottleneck import find_bottleneck
from joinbench.analysis.capacity import Capacity, capacity_of, check_fit
from joinbench.analysis.intervals import ratio_of
from joinbench.analysis.summary import summarise
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.measure.records import Stage
from joinbench.measure.task_stream import outsized_s, stalled_s, stream_figures
from joinbench.report.html.sample_charts import splits
from tests.support.engines import workload
from tests.support.records import NOON, A, B, load, run, sample, worker


def test_figures_come_from_accepted_samples_alone():
    others = [sample(9, status="rehearsal", repeat=0), sample(8, status="rejected", reason="died")]
    summary = summarise(run(samples=[*others, sample(1), sample(3), sample(2)]))
    (result,) = summary.results
    assert (result.samples_s, result.median_s, result.spread) == ([1, 3, 2], 2, 0.5)
    assert result.throughput_bytes_per_s == 3 * 2**30
    assert [aside.reason for aside in summary.set_aside] == ["died"]


def test_an_engine_that_was_once_wrong_has_no_figures():
    (result,) = summarise(run(samples=[sample(), sample(status="wrong")])).results
    assert (result.verified, result.samples_s, result.median_s) == (False, [], None)
    assert result.throughput_bytes_per_s is None


def test_what_one_worker_could_not_measure_is_null_and_not_a_smaller_sum():
    loads = {A: load(spill_s=None, peak_host_bytes=5), B: load(spill_s=1.0, peak_host_bytes=7)}
    breakdown = summarise(run(samples=[sample(loads=loads)])).results[0].breakdown
    assert (breakdown.spill_s, breakdown.peak_host_bytes, breakdown.compute_s) == (None, 7, 1.6)


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        ([sample(1), sample(1.5), sample(1)], "noisy"),
        ([sample(0.05)] * 3, "Use more rows"),
        ([sample()], "Use more repeats"),
        ([sample(other_tasks=1)] * 3, "other tasks"),
        ([sample(loads={A: load(spilled_bytes=1)})] * 3, "spilled"),
        ([sample(engine="dask-broadcast")] * 3, "would not broadcast"),
    ],
)
def test_doubtful_samples_get_one_warning(samples, words):
    (warning,) = summarise(run(samples=samples, engines=[samples[0].engine])).warnings
    assert words in warning


def test_steady_samples_get_none():
    assert summarise(run()).warnings == []


@pytest.mark.parametrize(
    ("least", "samples", "missed"),
    [
        ("5GiB/s", [sample()], None),
        ("7GiB/s", [sample()], "reached 6.00 GiB/s"),
        ("1B/s", [], "no thr"),
    ],
)
def test_a_limit_is_missed_by_a_low_figure_or_by_none(least, samples, missed):
    found = summarise(run({"limits": {"min_throughput": least}}, samples=samples)).missed_limits
    assert [missed in limit for limit in found] == [True] * bool(missed)


@pytest.mark.parametrize(
    ("first", "second", "kind", "blamed"),
    [
        ({}, {}, "compute", None),
        ({"compute_s": 0.3, "wait_s": 0.6}, {"compute_s": 0.3, "wait_s": 0.6}, "network", None),
        ({"compute_s": 0.2}, {"compute_s": 0.2}, "overhead", None),
        ({"spill_s": 0.4, "spilled_bytes": 2**30}, {}, "spill", None),
        ({"compute_s": 0.3}, {"compute_s": 0.9}, "straggler", B),
        ({"compute_s": 0.3}, {"compute_s": 0.9, "task_input_bytes": 2**36}, "skew", B),
        ({}, {"outsized_s": 0.1}, "skew", B),
    ],
)
def test_bottlenecks(first, second, kind, blamed):
    found = find_bottleneck([sample(loads={A: load(**first), B: load(**second)})], run())
    assert (found.kind, found.worker) == (kind, blamed)


@pytest.mark.parametrize(("threads", "wait_s"), [(1, 2), (2, 6)])
def test_a_transfer_costs_only_while_a_thread_is_idle(threads, wait_s):
    spans = [[["compute", 0, 3]], [["transfer", 1, 4], ["transfer", 2, 5], ["compute", 6, 7]]]
    figures = stream_figures([{"input_bytes": 1, "spans": each} for each in spans], threads)
    assert (figures["compute_s"], figures["wait_s"]) == (4, wait_s)


def test_workers_that_wait_in_turns_stall_the_whole_cluster():
    spans = [[["transfer", 0, 4], ["compute", 4, 5]], [["transfer", 4, 9], ["compute", 9, 10]]]
    assert stalled_s([{"spans": each} for each in spans]) == 8
    loads = {at: load(compute_s=1, wait_s=wait_s) for at, wait_s in ((A, 4), (B, 5))}
    assert find_bottleneck([sample(10, loads=loads, stalled_s=8)], run()).network_gain == 5


def test_only_the_extra_bytes_of_a_task_far_larger_than_its_like_count_as_outsized():
    def task(group, worker, size_bytes):
        sizes = {"input_bytes": size_bytes, "output_bytes": None}
        return {"group": group, "worker": worker, "spans": [["compute", 1, 3]], **sizes}

    even = [task("left", A, 1000), task("left", B, 1200), task("alone", A, 10**6)]
    assert outsized_s(even) == {}
    assert outsized_s([*even, task("right", A, 10), task("right", B, 40)]) == {B: 1.5}


def test_workers_on_one_node_share_its_memory_and_disk():
    crowded = [worker(memory_limit_bytes=None), worker(memory_limit_bytes=2**35)]
    assert capacity_of([*crowded, worker(node="n2")], "cpu") == Capacity(2**35 + 2**33, 2**41)


def test_data_that_merely_spills_gets_a_warning():
    footprint = workload(rows=2**25).footprint()
    assert check_fit(footprint, Capacity(2**33, 0)) == []
    assert "will spill" in check_fit(footprint, Capacity(2**30, 2**30))[0]
    with pytest.raises(BadInput, match=r"1\.00 GiB of memory and 1\.00 MiB of free disk"):
        check_fit(footprint, Capacity(2**30, 2**20))


@pytest.mark.parametrize(
    ("device", "versions", "why"),
    [("gpu", {"cudf-cu12": "1", "dask-cudf": "1"}, "needs cupy"), ("cpu", {}, "needs numba")],
)
def test_radix_is_left_out_by_default_and_refused_when_asked_for(device, versions, why):
    workers = [worker(versions=versions | {"numba": "1", "cupy": "1"}), worker(versions=versions)]
    engines, (note,) = choices.choose_engines(workload(), device, workers)
    assert engines == ["dask-tasks", "dask"]
    assert why in note
    with pytest.raises(BadInput, match=why):
        choices.choose_engines(workload(engines=["radix"]), device, workers)


def test_nothing_falls_back_silently():
    with pytest.raises(BadInput, match="1 of 2 workers cannot use a GPU"):
        choices.choose_device("gpu", {A: "No driver."}, 2)
    with pytest.raises(BadInput, match="the workers speak tcp"):
        choices.check_protocol("ucx", [worker()])


def test_versions_that_differ_are_named_with_their_places():
    def reports(**on_worker):
        usual = {"python": "3.11.7.final.0", "dask": "2026.7.1"}
        same, other = {"packages": usual}, {"packages": usual | on_worker}
        return {"client": same, "scheduler": same, "workers": {A: same, B: other}}

    assert choices.version_mismatches(reports(python="3.11.2.final.0")) == []
    (warning,) = choices.version_mismatches(reports(dask="2025.1.0"))
    assert "dask is 2026.7.1 here, 2026.7.1 on the scheduler, 2025.1.0 and 2026.7.1 on" in warning
    with pytest.raises(JoinbenchError, match=r"3\.11 and 3\.12 on the workers"):
        choices.version_mismatches(reports(python="3.12.0.final.0"))


def test_cost_leaves_out_the_queue():
    end = Stage(name="teardown", started_at=NOON + timedelta(hours=2), seconds=1800)
    record = run(
        {"cluster": {"price": {"worker_hour": 1, "gpu_hour": 10}}},
        device="gpu",
        queue_s=3600,
        workers=[worker(gpu_uuid="a"), worker(gpu_uuid="b"), worker(gpu_uuid="b", late=True)],
    )
    assert summarise(record).cost is None
    record.stages.append(end)
    cost = summarise(record).cost
    assert (cost.worker_hours, cost.gpu_hours, cost.money, cost.currency) == (3, 3, 33, "USD")


def test_the_first_time_is_never_that_of_a_rejected_sample():
    samples = [sample(9, status="rejected", repeat=0), sample(2, status="rehearsal", repeat=0)]
    assert summarise(run(samples=[*samples, sample()])).results[0].first_s == 2


def busy(seconds, share):
    loads = {at: load(compute_s=share * seconds, wait_s=0.0) for at in (A, B)}
    return sample(seconds, loads=loads)


@pytest.mark.parametrize(
    ("samples", "kind", "words"),
    [
        ([busy(1, 0.9), busy(2, 0.4), busy(3, 0.37)], "overhead", "computed only 40%"),
        ([busy(1, 0.9), busy(2, 0.6), busy(3, 0.5), busy(9, 0.8)], "compute", "computed 60%"),
        ([busy(1, 0.4), busy(2, 0.47), busy(9, 0.37)], "overhead", "2 of 3 samples showed it"),
    ],
)
def test_the_bottleneck_s_figures_are_those_of_the_table_and_the_plot(samples, kind, words):
    record = run(samples=samples)
    (result,) = summarise(record).results
    (plotted,) = splits(record)
    assert (result.bottleneck.kind, words in result.bottleneck.message) == (kind, True)
    share = plotted.seconds[0] / sum(plotted.seconds)
    assert set(re.findall(r"\d+%", result.bottleneck.message)) <= {f"{share:.0%}"}
    assert result.breakdown.compute_s == 2 * plotted.seconds[0]


def test_an_interval_has_student_s_t_for_every_number_of_samples():
    times_s = [math.exp(each) for each in (-1, -1, 1, 1)]
    error = math.sqrt(4 / 3 * (1 / 4 + 1 / 4))
    assert math.log(ratio_of(times_s, times_s).high) / error == pytest.approx(2.447, abs=5e-4)


def test_a_ratio_is_that_of_the_medians_and_lies_in_its_interval():
    chance = random.Random(0)
    for _ in range(300):
        sides = [[chance.paretovariate(1) for _ in range(chance.randint(2, 9))] for _ in "ab"]
        ratio = ratio_of(*sides)
        assert ratio.low <= ratio.value == median(sides[0]) / median(sides[1]) <= ratio.high
