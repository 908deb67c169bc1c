"""The search, on made-up times whose truth is known; what it may vary; and what it writes."""

import math
import random
import re
import runpy
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest
import yaml

from joinbench.analysis.intervals import ratio_of
from joinbench.common.errors import BadInput
from joinbench.flows.tune import run_trial
from joinbench.many_runs.tuning import exports
from joinbench.many_runs.tuning.search import Search, Trial
from joinbench.many_runs.tuning.space import Space, changed, starting_point
from joinbench.many_runs.tuning.study import conclude
from joinbench.report.tuning import verdict
from joinbench.single_run.preflight import check
from joinbench.spec.reading import read_file
from tests.support import command, records
from tests.support.servers import wait_for
from tests.workloads.files.support import pair

FACTORS = {"a": [1, 0.5, 2], "b": [1, 0.8, None], "c": [1, 1.5]}
"""What each value of a setting does to the time. None runs out of memory."""


def dimension(name):
    def around(leader):
        rest = {key: value for key, value in leader.items() if key != name}
        return [rest, *({**rest, name: value} for value in range(1, len(FACTORS[name])))]

    return around


def machine(seed, factors=FACTORS, noise=0.05):
    chance = random.Random(seed)

    def measure(phase, changes, give_up_s):
        effects = [factors[name][changes.get(name, 0)] for name in factors]
        seconds = None if None in effects else math.prod(effects) * chance.lognormvariate(0, noise)
        dropped = bool(seconds and give_up_s and seconds > give_up_s)
        return Trial(phase=phase, changes=dict(changes), seconds=seconds, cost=1, dropped=dropped)

    return measure


def searched(measure, budget=100, trials=()):
    search = Search(measure, budget, list(trials))
    winner = search.explore([dimension(name) for name in FACTORS])
    return search, winner, search.confirm(winner)


def test_it_finds_the_best_past_slow_and_failing_candidates():
    search, winner, gain = searched(machine(0))
    assert winner.changes == {"a": 1, "b": 1}
    assert gain.low < 2.5 < gain.high
    assert any(trial.dropped for trial in search.trials)
    assert any(trial.seconds is None for trial in search.trials)
    confirming = [bool(trial.changes) for trial in search.trials if trial.phase == "confirm"]
    assert confirming == [False, True, True, False, False, True]


def test_untried_values_come_before_those_that_have_lost():
    factors = {"a": [1, 0.8, 1.2], "b": [1, 0.8, 0.4], "c": [1, 0.8]}
    # The start, each of the five other values once, and the confirmation.
    _, winner, gain = searched(machine(0, factors, noise=0), budget=10)
    assert winner.changes == {"a": 1, "b": 2, "c": 1}
    assert gain.value == pytest.approx(1 / (0.8 * 0.4 * 0.8))


def test_among_equals_it_claims_a_gain_no_more_often_than_its_interval_allows():
    equal = {name: [1] * len(values) for name, values in FACTORS.items()}
    outcomes = [searched(machine(seed, equal)) for seed in range(400)]
    assert sum(bool(winner.changes) for _, winner, _ in outcomes) > 150, "noise does pick winners"
    assert sum(bool(gain and gain.low > 1) for _, _, gain in outcomes) <= 0.025 * 400


@pytest.mark.parametrize("budget", [1, 5, 6, 8, 10])
def test_it_keeps_to_its_budget_and_saves_enough_to_confirm(budget):
    search, winner, gain = searched(machine(0), budget)
    assert (search.spent <= budget, search.ran_out) == (True, True)
    assert (gain is not None) == bool(winner.changes) == (budget >= 6)


def test_it_resumes_from_any_point_without_measuring_anything_twice():
    whole, _, _ = searched(machine(0, noise=0))
    for done in range(len(whole.trials) + 1):
        resumed, _, _ = searched(machine(0, noise=0), trials=whole.trials[:done])
        assert resumed.trials == whole.trials


def test_a_start_that_cannot_run_is_rescued():
    _, winner, gain = searched(machine(0, FACTORS | {"a": [None, 1, None]}))
    assert (winner.changes["a"], gain) == (1, None)


def test_the_interval_holds_the_true_ratio_95_times_in_100():
    chance = random.Random(0)

    def times(scale):
        return [scale * chance.lognormvariate(0, 0.1) for _ in range(3)]

    ratios = [ratio_of(times(3), times(2)) for _ in range(2000)]
    assert sum(ratio.low < 1.5 < ratio.high for ratio in ratios) == pytest.approx(1900, abs=30)


def space(given, **first):
    return Space(starting_point(check(given)), records.run(**first))


def test_a_local_cluster_keeps_its_cores_memory_and_rows_in_every_layout():
    given = {
        "cluster": {"device": "cpu", "memory_limit": "256MiB"},
        "workload": {"rows_per_worker": 50},
    }
    workers = [records.worker(at, memory_limit_bytes=2**28) for at in (records.A, records.B)]
    options = (found := space(given, workers=workers)).options()
    assert options.keys() >= {"partitions", "shuffle", "allocator", "threads"}
    spec = changed(found.start, options["threads"][1]).spec
    assert (spec.cluster.workers, spec.cluster.threads_per_worker) == (1, 2)
    assert (spec.cluster.memory_limit, spec.workload.rows) == (2**29, 100)


def test_on_an_attached_cluster_only_the_join_varies():
    assert space({"cluster": {"address": "tcp://h:1"}}).options().keys() == {
        "partitions",
        "shuffle",
    }


def test_gpu_workers_vary_their_memory_settings(monkeypatch):
    monkeypatch.setattr("joinbench.clusters.cuda.faults", lambda cluster: [])
    workers = [records.worker(gpu_memory_bytes=10 * 2**30)] * 2
    options = space({"cluster": {"device": "gpu"}}, device="gpu", workers=workers).options()
    assert not options.keys() & {"threads", "allocator"}
    assert [each["cluster.gpu.rmm_pool_size"] for each in options["pool"]] == [
        None,
        5 * 2**30,
        9 * 2**30,
    ]
    assert len(options["spill"]) == 3


@pytest.mark.slow
def test_the_written_python_starts_that_cluster_and_joins(tmp_path):
    given = {
        "cluster": {
            "device": "cpu",
            "workers": 1,
            "threads_per_worker": 2,
            "allocator": "keep-heap",
        },
        "workload": {"engines": "dask-p2p", "partitions": 3},
    }
    spec = check(given).spec
    exports.write(spec, tmp_path)
    assert check(read_file(tmp_path / "spec.yaml")).spec == spec
    assert yaml.safe_load((tmp_path / "dask.yaml").read_text())["dataframe"]["shuffle"] == {
        "method": "p2p"
    }
    script = (
        "import cluster, os, dask.dataframe as dd\n"
        "with cluster.start() as client:\n"
        "    table = dd.from_dict({'k': range(9)}, npartitions=1)\n"
        "    joined = cluster.join(table, table, on='k')\n"
        "    heap = client.submit(os.getenv, 'MALLOC_MMAP_MAX_').result()\n"
        "    print(*client.nthreads().values(), heap, joined.npartitions, len(joined))\n"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.split() == ["2", "0", "3", "9"]


def test_batch_settings_are_written_as_dask_jobqueue_takes_them(tmp_path, monkeypatch):
    import dask

    jobqueue = {"cores": 8, "processes": 4, "memory": "16GB", "queue": "fat"}
    given = {"cluster": {"provider": "slurm", "workers": 8, "jobqueue": jobqueue}}
    with dask.config.set({"jobqueue.slurm.job-script-prologue": ["export API_TOKEN=hunter2"]}):
        exports.write(check(given, dry_run=True).spec, tmp_path)
    assert not any("hunter2" in path.read_text() for path in tmp_path.iterdir())
    written = yaml.safe_load((tmp_path / "dask.yaml").read_text())["jobqueue"]["slurm"]
    assert written.items() >= {"cores": 8, "processes": 4, "queue": "fat"}.items()
    monkeypatch.setattr(dask.config, "config", {})
    assert callable(runpy.run_path(str(tmp_path / "cluster.py"))["start"])
    assert "cluster.scale(jobs=2)" in (tmp_path / "cluster.py").read_text()


def concluded(search):
    winner = search.explore([dimension(name) for name in FACTORS])
    return conclude(starting_point(check({})), search, winner, search.confirm(winner), "seconds")


def test_a_budget_that_the_first_trial_takes_says_what_one_candidate_needs():
    def measure(phase, changes, give_up_s):
        return Trial(phase=phase, changes=dict(changes), seconds=1, cost=170)

    tuned = concluded(Search(measure, 180))
    assert (tuned.verdict, tuned.has_settings) == ("untested", False)
    minutes = int(re.match(r"No candidate ran: .*170 s.*--budget (\d+)m", verdict(tuned))[1])
    again = concluded(Search(measure, 60 * minutes))
    assert (again.verdict, again.ran_out, again.has_settings) == ("no-gain", True, False)
    assert concluded(Search(measure, 10**6)).has_settings


@pytest.mark.parametrize("engines", [None, ["dask-tasks", "radix"]])
def test_a_gain_is_over_the_plan_that_dask_chooses(engines):
    options = space({"workload": {"engines": engines}}).options()["shuffle"]
    tried = [name for option in options for name in option["workload.engines"]]
    assert tried == ["dask", "dask-tasks", "dask-p2p", "dask-broadcast"]


def test_radix_is_tuned_against_itself():
    found = space({"workload": {"engines": ["radix", "dask"]}})
    assert (found.start.spec.workload.engines, found.options().get("shuffle")) == (("radix",), None)


def test_tables_that_p2p_cannot_move_start_from_the_task_shuffle(tmp_path):
    left, right = pair(tmp_path, {"k": [1], "tags": [[1]]}, {"k": [1]})
    given = {"files": {"left": left, "right": right, "keys": "k"}, "partitions": 2}
    options = space({"workload": given}).options()["shuffle"]
    assert options == [{"workload.engines": [name]} for name in ("dask-tasks", "dask-broadcast")]


@pytest.mark.parametrize(
    ("engine", "method", "options"),
    [
        ("dask", None, ""),
        ("dask-tasks", "tasks", ", shuffle_method='tasks', broadcast=False"),
        ("dask-p2p", "p2p", ", shuffle_method='p2p', broadcast=False"),
        ("dask-broadcast", "tasks", ", shuffle_method='tasks', broadcast=True"),
    ],
)
def test_the_plan_that_is_written_is_the_one_that_was_measured(tmp_path, engine, method, options):
    exports.write(check({"workload": {"engines": engine}}).spec, tmp_path)
    settings = {"dataframe": {"shuffle": {"method": method}}} if method else {}
    assert yaml.safe_load((tmp_path / "dask.yaml").read_text()) == settings
    python = (tmp_path / "cluster.py").read_text()
    assert f"dask.config.update(dask.config.config, {settings})" in python
    assert python.endswith(f"return left.merge(right, on=on, how=how{options})\n")


@pytest.mark.slow
def test_a_real_search_with_no_room_for_a_candidate_writes_nothing(prefect, tmp_path):
    settings = ("--set", "workload.rows=2e4", "--set", "repeats=1", "--set", "cluster.workers=1")
    done = command.joinbench("tune", *settings, "--budget", "1s", "-o", tmp_path)
    assert (done.code, list(tmp_path.iterdir())) == (1, [])
    assert re.match(r"No candidate ran: .*--budget \d+m", done.out)


def test_the_verdict_says_that_other_clients_ran_beside_its_trials(monkeypatch):
    shared = records.run(samples=[records.sample(other_tasks_s=0.5)] * 3)
    monkeypatch.setattr("joinbench.flows.tune.run_within", lambda journal: shared)
    trial = run_trial(check({}), Mock(), "seconds", "search", {}, None)
    said = verdict(concluded(Search(machine(0), 0, [trial])))
    assert f"Run {shared.id[:8]}: The cluster was running other tasks too, which took 1.5" in said


def test_a_user_s_file_is_never_replaced(tmp_path):
    (tmp_path / "cluster.py").write_text("mine")
    with pytest.raises(BadInput, match="not joinbench's to replace"):
        exports.write(check({}).spec, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_real_search_is_interrupted_and_resumes(home, prefect, tmp_path):
    from tests.support.clusters import dask_cluster

    with dask_cluster(tmp_path) as client:
        settings = {"cluster.address": client.scheduler.address, "workload.rows": "2e4"}
        settings |= {"workload.partitions": 24, "repeats": 1, "warmup.enabled": "false"}
        arguments = [
            part for key, value in settings.items() for part in ("--set", f"{key}={value}")
        ]
        arguments = ["tune", *arguments, "--json", "-o", tmp_path / "tuned"]
        process = command.start(*arguments)
        wait_for(lambda: list(home.glob("tuning/*.json")) or process.poll(), "the first trial")
        process.send_signal(signal.SIGINT)
        stopped = command.finish(process)
        assert (stopped.code, "resumes" in stopped.err) == (1, True)
        tuned = command.joinbench(*arguments).json
    assert tuned["trials"][0]["run_id"][:8] in stopped.err
    assert tuned["gain"]["low"] <= tuned["gain"]["value"] <= tuned["gain"]["high"]
    assert [trial["phase"] for trial in tuned["trials"]].count("confirm") == 6
    written = check(read_file(tmp_path / "tuned/spec.yaml")).spec
    assert written.model_dump(mode="json") == tuned["spec"]
    assert list(home.glob("tuning/*.json")) == []
