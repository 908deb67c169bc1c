"""dask-jobqueue's YAML files."""

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from joinbench.advisor.jobqueue.config import defaults
from joinbench.advisor.resources.nodes import Node
from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.keys import RENAMED, Keys, kind_of
from joinbench.common.errors import BadInput
from tests.advisor.support import assert_finds, figures, jobqueue, serious

GIB = 2**30
EXTRA, ARGS, SKIP = "job-extra-directives", "worker-extra-args", "job-directives-skip"
CUDA = "worker-command: dask_cuda.cli"

# The system, its settings, and the finding: severity, setting and phrases.
FAULTS = [
    ("lsf", "walltime: '03:00:00'", "error", "walltime", "-W", "hours:minutes", "'03:00'"),
    ("lsf", "walltime: 3:00:00; lsf-units: mb", "warning", "walltime", "10800", "'03:00'"),
    ("slurm", "walltime: 1:00:00", "warning", "walltime", "3600", "60 hours", "'01:00:00'"),
    ("slurm", "walltime: 2h", "error", "walltime", "'02:00:00'"),
    ("slurm", "walltime: '1:00:00:00'", "error", "walltime", "'24:00:00'"),
    ("slurm", "walltime: '02:00'", "warning", "walltime", "2 minutes", "'02:00:00'"),
    ("slurm", "walltime: 7200", "note", "walltime", "120 hours"),
    ("pbs", "walltime: 30", "warning", "walltime", "30 seconds"),
    ("pbs", "walltime: 1-00:00:00", "error", "walltime", "'24:00:00'"),
    ("lsf", "memory: 6GB", "warning", "lsf-units", "kB", "-M 6000000", "-M 6000."),
    ("lsf", "lsf-units: mb; mem: 32000", "warning", "mem", "killed"),
    ("lsf", "mem: 32GB", "error", "mem", "bytes"),
    ("lsf", "lsf-units: bytes", "error", "lsf-units"),
    ("slurm", "memory: 32", "error", "memory", "bytes"),
    ("slurm", "memory: 32 gigs", "error", "memory", "unit"),
    ("slurm", "memory: 500MB", "warning", "memory", "whole job's"),
    ("slurm", "job-mem: 32GiB", "error", "job-mem", "16G"),
    ("slurm", "job-mem: 8G", "warning", "job-mem", "8 GiB", "killed"),
    ("slurm", "job-mem: 64G", "note", "job-mem", "Raise memory"),
    ("slurm", "job-cpu: 2", "warning", "job-cpu", "8 cores"),
    ("pbs", "resource-spec: select=1:ncpus=4:mem=32gb", "warning", "resource-spec", "for 4"),
    ("pbs", "resource-spec: select=1:ncpus=8:mem=4gb", "warning", "resource-spec", "4 GiB"),
    ("pbs", "resource-spec: select=4:ncpus=8:mem=32gb", "warning", "resource-spec", "4 nodes"),
    ("pbs", "resource-spec: nodes=3:ppn=8", "warning", "resource-spec", "3 nodes"),
    ("sge", "", "warning", "resource-spec", "m_mem_free"),
    ("sge", "resource-spec: m_mem_free=2G", "warning", "resource-spec", "2 GiB"),
    ("sge", "resource-spec: m_mem_free=32G", "note", "cores", "-pe"),
    ("slurm", "cores: 200; memory: 2TB", "warning", "cores", "total", "scale(jobs=N)"),
    ("slurm", "memory: 20TB", "warning", "memory", "total"),
    ("slurm", "cores: '8'", "error", "cores", "without quotes"),
    ("slurm", "cores: 0", "error", "cores"),
    ("slurm", "processes: 3", "warning", "processes", "2 idle"),
    ("slurm", "processes: 16", "warning", "processes", "--nthreads 0"),
    ("slurm", f"queue: fat-nodes; {SKIP}: ['-n']", "warning", SKIP, "`-n 1`", "`-p fat-nodes`"),
    ("slurm", f"{SKIP}: ['-t']", "warning", SKIP, "--cpus-per-task=8", "-t 00:30:00"),
    ("slurm", "account: a-J; header-skip: ['-J']", "warning", "header-skip", "`-A a-J`"),
    ("slurm", f"{SKIP}: --mem", "warning", SKIP, "list"),
    ("slurm", f"{SKIP}: ['--qos']", "note", SKIP, "no line"),
    ("slurm", f"{EXTRA}: ['--mem-per-cpu=4G']", "error", EXTRA, "--mem=30G", SKIP),
    ("slurm", f"{EXTRA}: ['--time=2:00:00']", "warning", EXTRA, "-t 00:30:00"),
    ("slurm", f"{EXTRA}: ['-N 4']", "warning", EXTRA, "more nodes"),
    ("slurm", f"{EXTRA}: ['-N 4', '-n 4']", "warning", EXTRA, "only on the first"),
    ("slurm", f"{EXTRA}: ['--ntasks-per-node=8']", "warning", EXTRA, "-n 1"),
    ("slurm", f"{EXTRA}: ['#SBATCH --qos=high']", "warning", EXTRA, "comment"),
    ("slurm", f"{EXTRA}: ['qos=high']", "error", EXTRA, "hyphen"),
    ("slurm", f"{EXTRA}: ['--exclusiv=user', '--partiton=a']", "error", EXTRA, "--partition"),
    ("slurm", f"{EXTRA}: --exclusive", "error", EXTRA, "['--exclusive']"),
    ("slurm", f"{EXTRA}:", "error", EXTRA, "[]"),
    ("slurm", f"{EXTRA}: [{{--qos: high}}]", "error", EXTRA, "quotes"),
    ("slurm", "job-script-prologue: [ls, '#SBATCH -q a']", "warning", "job-script-prologue"),
    (
        *("slurm", f"job-extra: ['--qos=high']; {EXTRA}: ['--exclusive']"),
        *("warning", "job-extra", "old name", "ignored", "--qos=high"),
    ),
    ("slurm", "env-extra: [a]; job-script-prologue: [b]", "warning", "env-extra", "ignored"),
    ("slurm", f"extra: [--no-dashboard]; {ARGS}: [--nanny]", "warning", "extra", "ignored"),
    ("pbs", "project: a; account: b", "warning", "project", "ignored"),
    ("slurm", "job-extra: ['--qos=high']", "note", "job-extra", EXTRA),
    ("slurm", "walltim: '1:00:00'", "warning", "walltim", "Did you mean walltime?"),
    ("slurm", "partition: short", "warning", "partition", "queue"),
    ("slurm", "threads: 2", "warning", "threads", "divided"),
    ("slurm", "n_workers: 4", "warning", "n-workers", "keyword"),
    ("lsf", "lsf-units: mb; account: a", "warning", "account", "project"),
    ("slurm", "account: 0123", "warning", "account", "83", "'0123'"),
    ("slurm", "shebang: #!/bin/zsh", "error", "shebang", "quotes"),
    (
        *("slurm", f"walltime: '01:00:00'; {ARGS}: ['--lifetime', '90m']"),
        *("warning", ARGS, "walltime", "--lifetime", "killed 30 minutes before"),
    ),
    (
        "pbs",
        f"{ARGS}: [--lifetime=28m, --lifetime-stagger 4m]",
        "warning",
        ARGS,
        "2 minutes before",
    ),
    ("slurm", f"{ARGS}: ['--lifetime', '0:55:00']", "error", ARGS, "55m"),
    ("slurm", f"{ARGS}: ['--nprocs', 4]", "error", ARGS, "--nworkers"),
    ("slurm", f"{ARGS}: ['--life-time', 5m]", "error", ARGS, "Did you mean --lifetime?"),
    ("slurm", f"{ARGS}: ['--rmm-pool-size', 1GB]", "error", ARGS, "GPU workers"),
    ("slurm", f"{ARGS}: ['--nthreads', 1]", "warning", ARGS, "overrides"),
    ("slurm", f"{ARGS}: ['--no-nanny']", "error", ARGS, "nanny"),
    ("slurm", f"{ARGS}: --lifetime 5m", "error", ARGS, "list"),
    (
        "slurm",
        f"{CUDA}; processes: 1; {EXTRA}: [--gres=gpu:4]",
        "warning",
        "processes",
        "whole job",
    ),
    ("slurm", f"{CUDA}; {EXTRA}: ['--gpus=a100:2']", "warning", "processes", "processes: 2"),
    ("slurm", CUDA, "warning", "worker-command", "no GPU"),
    ("slurm", "worker-command: dask-cuda-worker", "error", "worker-command", "dask_cuda.cli"),
    ("slurm", "worker-command: dask worker", "warning", "worker-command", "one worker"),
    ("slurm", "local-directory: ~/spill", "warning", "local-directory", "shared", "$TMPDIR"),
    ("slurm", "local-directory: /p/lustre1/me", "warning", "local-directory", "shared"),
    ("slurm", "local-directory: $SCRATCH/dask", "warning", "local-directory", "shared"),
    ("slurm", "log-directory: $HOME/logs", "warning", "log-directory", "literally"),
    ("slurm", "interface: ib0", "note", "interface", "scheduler", "scheduler-options", "host"),
]

SOUND = [
    ("slurm", "queue: a-n; account: b; walltime: 00:45:00; local-directory: /scratch/$USER"),
    ("slurm", f"{SKIP}: ['--mem']; {EXTRA}: ['--mem-per-cpu=4G', '--qos=\"low\"', '-N 1']"),
    ("slurm", f"walltime: 1-00:00:00; job-mem: '0'; {ARGS}: ['--resources a=1,b=2']"),
    ("slurm", f"walltime: '01:00:00'; {ARGS}: [--lifetime, 55m, --lifetime-stagger, 4m]"),
    ("slurm", f"{ARGS}: [--preload, mine, --its-own-flag]; job-extra: {{-C fast}}"),
    (
        "slurm",
        f"{CUDA}; processes: 2; {EXTRA}: [--gres=gpu:v100:2]; {ARGS}: [--rmm-pool-size, 9GB]",
    ),
    ("slurm", "cores: 256; memory: 1.5TB; job_mem: 1500GB; local_directory: $TMPDIR"),
    ("pbs", "walltime: 12:00:00; interface: ib0; resource-spec: select=1:ncpus=48:mem=200G"),
    ("pbs", "memory: 32GiB; resource-spec: 'nodes=1:ppn=8,mem=32gb'; job-extra: ['-m n']"),
    ("moab", f"resource-spec: pmem=64G; {EXTRA}: ['-M none']"),
    ("lsf", "lsf-units: mb; walltime: 3:00; project: p; use-stdin: false"),
    ("sge", f"walltime: '86400'; resource-spec: h_vmem=4G; {EXTRA}: ['-pe smp 8']"),
    ("htcondor", f"disk: 5GB; {EXTRA}: {{'+Flavour': short}}"),
    ("oar", "queue: default"),
]


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: f"{case[0]} {case[1]}")
def test_fault_is_found_with_its_remedy(plan_of, case):
    assert_finds(plan_of(jobqueue(*case[:2])), *case[2:])


@pytest.mark.parametrize(("system", "lines"), SOUND)
def test_sound_settings_get_notes_at_most(plan_of, system, lines):
    plan = plan_of(jobqueue(system, lines))
    assert serious(plan) == []
    assert "--nthreads" in plan.job_script


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_key_that_dask_jobqueue_ships_has_a_type(system):
    for key, default in defaults()[system].items():
        assert key.replace("-", "_") in Keys.model_fields | RENAMED
        assert default is None or isinstance(default, list) == (kind_of(key) == "list")


def test_cores_and_memory_are_missed_together(plan_of):
    plan = plan_of("jobqueue:\n  slurm:\n    queue: short\n")
    for key in ("cores", "memory"):
        assert_finds(plan, "error", key, "cores and memory have no default")
    assert figures(plan) == (None, None, None, None)


def test_every_fault_is_found_at_once(plan_of):
    plan = plan_of(jobqueue("slurm", "cores: many; walltime: 1h; qeue: a; local-directory: ~/a"))
    assert {f.setting for f in serious(plan)} == {"cores", "walltime", "qeue", "local-directory"}


@pytest.mark.parametrize(
    ("lines", "workers", "expected"),
    [
        ("cores: 24; memory: 96GiB", None, (1, 6, 4, 16 * GIB)),
        ("cores: 4; memory: 8GiB", 9, (3, 12, 1, 2 * GIB)),
        ("cores: 7; memory: 7GiB", 7, (1, 7, 1, GIB)),
        ("processes: 1; memory: 2GB", 3, (3, 3, 8, int(1.86 * GIB))),
        (f"{ARGS}: [--nworkers, 2, --nthreads=3, --memory-limit, 1GiB]", 8, (2, 4, 3, GIB)),
        (f"{CUDA}; processes: 1; memory: 8GiB; {EXTRA}: [-G 4]", 2, (2, 8, 8, 8 * GIB)),
    ],
)
def test_figures(plan_of, lines, workers, expected):
    assert figures(plan_of(jobqueue("slurm", lines), workers=workers)) == expected


def test_scale_counts_workers_unless_told_jobs(plan_of):
    scaling = plan_of(jobqueue("slurm"), workers=6).scaling
    assert [(s.call, s.jobs, s.workers) for s in scaling] == [
        ("scale(6)", 2, 8),
        ("scale(jobs=6)", 6, 24),
    ]


def test_each_setting_says_where_it_came_from(plan_of, tmp_path, monkeypatch):
    (tmp_path / "dask").mkdir()
    (tmp_path / "dask/site.yaml").write_text(jobqueue("slurm", "queue: a; walltime: 2:00:00"))
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__MEMORY", "16GiB")
    plan = plan_of("jobqueue:\n  slurm: {cores: 2, memory: 1GB}\n", "mine.yaml")
    found = {s.name: (s.value, s.source, s.where, s.required) for s in plan.settings}
    assert found["cores"] == (2, "yaml", str(tmp_path / "mine.yaml"), True)
    assert found["memory"] == ("16GiB", "environment", "DASK_JOBQUEUE__SLURM__MEMORY", True)
    assert found["queue"] == ("a", "yaml", str(tmp_path / "dask/site.yaml"), False)
    assert found["death-timeout"] == (60, "default", None, False)
    assert "--mem=16G" in plan.job_script
    assert_finds(plan, "warning", "walltime", "2:00:00")


@pytest.mark.parametrize(("system", "lines"), SOUND)
def test_its_yaml_gives_the_same_script(plan_of, system, lines):
    plan = plan_of(jobqueue(system, lines))
    assert plan_of(plan.yaml).job_script == plan.job_script


def test_missing_interface_is_an_error_where_jobs_are_submitted(plan_of, install):
    install("sbatch")
    assert_finds(plan_of(jobqueue("slurm", "interface: ib9")), "error", "interface", "ib9")
    for options in ("{host: login1}", "{interface: lo}"):
        plan = plan_of(jobqueue("slurm", f"interface: ib9; scheduler-options: {options}"))
        assert not [finding for finding in plan.findings if "ib9" in finding.message]


def test_lsf_conf_settles_the_unit(plan_of, tmp_path):
    (tmp_path / "lsf.conf").write_text("LSF_UNIT_FOR_LIMITS=MB\n")
    plan = plan_of(jobqueue("lsf", "memory: 6GB"))
    assert serious(plan) == []
    assert "#BSUB -M 6000\n" in plan.job_script


def test_a_shared_folder_is_harmless_when_nothing_spills(plan_of):
    never = "distributed:\n  worker:\n    memory: {target: false, spill: False}\n"
    assert serious(plan_of(jobqueue("slurm", "local-directory: /home/me") + never)) == []
    plan = plan_of(jobqueue("slurm") + "temporary-directory: /home/me\n")
    assert_finds(plan, "warning", "temporary-directory", "shared")


def test_a_given_node_turns_a_total_into_an_error(plan_of):
    plan = plan_of(jobqueue("pbs", "cores: 96; memory: 512GB"), node=Node(48, 256 * 10**9))
    assert_finds(plan, "error", "cores", "has 48", "scale(jobs=N)")
    assert_finds(plan, "error", "memory")


def test_the_section_that_was_filled_in_is_chosen(plan_of):
    template = {name: dict(section) for name, section in defaults().items()}
    template["slurm"] |= {"cores": 2, "memory": "4GiB"}
    plan = plan_of(yaml.safe_dump({"jobqueue": template}))
    assert (plan.system, serious(plan)) == ("slurm", [])


def test_other_sections_are_named_and_can_be_chosen(plan_of):
    both = jobqueue("pbs") + jobqueue("slurm", "cores: 1").removeprefix("jobqueue:\n")
    assert_finds(plan_of(both), "note", "jobqueue", "--section slurm")
    assert plan_of(both, section="slurm").workers == 1


def test_a_key_indented_too_little_is_named(plan_of):
    assert_finds(plan_of(jobqueue("slurm") + "  queue: a\n"), "warning", "queue", "Indent")


def test_directives_kept_as_comments_do_not_make_it_a_script(plan_of):
    assert plan_of("#SBATCH -N 4\n" + jobqueue("slurm")).kind == "jobqueue"


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("jobqueue:\n  slrum: {cores: 1}\n", "Did you mean slurm?"),
        ("jobqueue:\n", "no section"),
        ("slurm: {cores: 1}\n", "under `jobqueue:`"),
        ("cores: 1\n", "under `jobqueue:`"),
        ("# jobqueue:\n", "all comments"),
        ("\n", "is empty"),
        ("colour: red\n", "no key of a spec"),
        ("jobqueue:\n\tslurm: {}\n", "not tabs"),
        (jobqueue("slurm", "queue: a; queue: b"), "queue is given twice"),
        ("#" * 300_000, "256 KiB"),
    ],
    ids=range(10),
)
def test_a_file_that_says_nothing_is_refused(plan_of, content, phrase):
    with pytest.raises(BadInput, match=phrase):
        plan_of(content)


SCALARS = st.sampled_from(
    [None, True, 0, -1, 3, 1.5, 10**30, "", "a b", "4", "1GB", "'", "%s", "-n"]
)


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_no_value_ends_in_a_traceback(plan_of, data):
    system = data.draw(st.sampled_from(sorted(defaults())))
    values = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(SCALARS, SCALARS, max_size=1)
    keys = st.sampled_from([*defaults()[system], "header-skip", "project"])
    section = {"cores": 4, "memory": "8GB"} | data.draw(st.dictionaries(keys, values, max_size=3))
    plan = plan_of(yaml.safe_dump({"jobqueue": {system: section}}))
    assert plan.job_script or any(finding.severity == "error" for finding in plan.findings)


@pytest.mark.parametrize("workers", ["", CUDA])
def test_no_advice_rests_on_a_count_of_gpus_that_only_the_site_knows(plan_of, workers):
    lines = f"cores: 4; processes: 4; {EXTRA}: ['-pe smp 4', '-l gpu=4']; {workers}"
    plan = plan_of(jobqueue("sge", lines), node=Node(32, 500 * GIB, 4))
    (said,) = [finding.message for finding in plan.findings if "gpu" in finding.message.lower()]
    assert "for each slot at some sites" in said
