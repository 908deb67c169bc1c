"""joinbench's own specs."""

import dask
import pytest

from joinbench.advisor.resources.nodes import Node
from joinbench.spec.providers import PROVIDERS
from tests.advisor.support import assert_finds, figures, serious

GIB = 2**30


def test_local_spec_is_one_machine_and_no_job(plan_of):
    plan = plan_of(
        "cluster: {device: cpu, workers: 3, threads_per_worker: 2, memory_limit: 256MiB}"
    )
    assert (figures(plan), serious(plan)) == ((0, 3, 2, GIB // 4), [])
    assert "n_workers=3" in plan.python
    sources = {setting.name: setting.source for setting in plan.settings}
    assert (sources["workers"], sources["protocol"]) == ("yaml", "default")


def test_local_limits_that_exceed_the_machine(plan_of):
    plan = plan_of("cluster: {device: cpu, memory_limit: 3GiB}", node=Node(8, 4 * GIB))
    assert_finds(plan, "warning", "cluster.memory_limit", "each worker's")


def test_attaching_claims_no_figures(plan_of):
    plan = plan_of("cluster: {address: 'tcp://scheduler:8786'}")
    assert (figures(plan), serious(plan)) == ((0, None, None, None), [])


@pytest.mark.parametrize("provider", sorted(set(PROVIDERS) - {"attach"}))
def test_every_provider_has_a_picture(plan_of, provider):
    plan = plan_of(f"cluster: {{provider: {provider}, device: cpu, memory_limit: 1GiB}}", workers=3)
    assert (plan.system, *figures(plan)[1:]) == (provider, 3, 1, GIB)


def test_batch_spec_is_rounded_up_to_whole_jobs(plan_of, monkeypatch):
    plan = plan_of("cluster: {provider: slurm, workers: 5, jobqueue: {cores: 8, memory: 32GiB}}")
    assert (figures(plan), serious(plan)) == ((2, 8, 2, 8 * GIB), [])
    assert "#SBATCH --mem=32G" in plan.job_script
    sources = {setting.name: setting.source for setting in plan.settings}
    assert (sources["cores"], sources["walltime"]) == ("keyword", "default")


@pytest.mark.parametrize(
    "case",
    [
        ("lsf", "walltime: '03:00:00'", "error", "walltime", "'03:00'"),
        ("lsf", "memory: 6GB", "warning", "lsf-units", "-M 6000000"),
        ("slurm", "qeue: a", "error", "qeue", "queue"),
        ("slurm", "queue: a-n, job_directives_skip: [-n]", "warning", "job_directives_skip", "a-n"),
        ("slurm", "worker-extra-args: [--lifetime, 90m]", "warning", "worker-extra-args", "killed"),
        (
            "slurm",
            "job-extra: [--qos=a], job-extra-directives: [-H]",
            "error",
            "job-extra",
            "job-extra-directives replaces it",
        ),
        ("slurm", "local_directory: ~/spill", "warning", "local_directory", "shared"),
        ("slurm", "interface: ib9", "note", "interface", "ib9"),
    ],
    ids=lambda case: case[1],
)
def test_jobqueue_keys_are_checked_in_a_spec_too(plan_of, case):
    provider, keys, severity, key, phrase = case
    plan = plan_of(f"cluster: {{provider: {provider}, jobqueue: {{{keys}}}}}")
    assert_finds(plan, severity, f"cluster.jobqueue.{key}", phrase)


def test_a_spec_reads_an_unquoted_walltime_as_written(plan_of):
    plan = plan_of("cluster:\n  provider: slurm\n  jobqueue:\n    walltime: 1:00:00\n")
    assert (plan.walltime_s, serious(plan)) == (3600, [])


def test_what_run_would_refuse_is_an_error(plan_of):
    plan = plan_of("repeats: 0\ncluster: {wokers: 2, device: cpu}\n")
    assert {finding.setting for finding in serious(plan)} == {"repeats", "cluster.wokers"}


def test_the_users_tables_are_not_opened(plan_of):
    plan = plan_of(
        "cluster: {device: cpu}\nworkload: {files: {left: a.csv, right: b.csv, keys: k}}"
    )
    assert serious(plan) == []


def test_a_plan_and_a_run_take_each_setting_from_the_same_place(plan_of, tmp_path, monkeypatch):
    import dask_jobqueue  # noqa: F401 (loads its defaults)

    (site := tmp_path / "dask/site.yaml").parent.mkdir()
    site.write_text("jobqueue: {slurm: {queue: a, account: b}, large: {queue: c, account: null}}")
    sections = dask.config.merge(*dask.config.defaults, dask.config.collect(dask.config.paths))
    monkeypatch.setitem(dask.config.config, "jobqueue", sections["jobqueue"])
    sections["jobqueue"]["slurm"]["walltime"] = "02:00:00"
    plan = plan_of("cluster: {provider: slurm, jobqueue: {config_name: large}}", "spec.yaml")
    found = {setting.name: (setting.value, setting.where) for setting in plan.settings}
    assert [found[key] for key in ("queue", "account", "walltime")] == [
        ("c", str(site)),
        ("b", str(site)),
        ("02:00:00", "dask.config"),
    ]
    assert all(line in plan.job_script for line in ("-p c", "-A b", "-t 02:00:00"))
